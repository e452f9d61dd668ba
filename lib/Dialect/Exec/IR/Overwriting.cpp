//===- Overwriting.cpp - Kernels that may run in place --------------------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"

using namespace braze;

bool exec::mayOverwrite(KernelOp kernel, unsigned argument) {
  Block &body = kernel.getBlock();
  Value output = kernel.getOutput();
  if (!output || output.getType() != body.getArgument(argument).getType())
    return false;
  llvm::SmallPtrSet<Value, 8> derived{body.getArgument(argument)};
  for (Operation &op : body.without_terminator()) {
    bool reads = llvm::any_of(op.getOperands(),
                              [&](Value x) { return derived.contains(x); });
    if (op.hasTrait<prim::Elementwise>()) {
      if (reads)
        derived.insert(op.getResult(0));
    } else if (reads || !(op.hasTrait<prim::View>() || prim::isGenerated(&op) ||
                          isa<prim::GatherOp>(op))) {
      return false;
    }
  }
  return true;
}

bool exec::isFallible(Operation *op) {
  auto dispatch = dyn_cast<DispatchOp>(op);
  return dispatch ? dispatch.getBlame().has_value() : !isa<PreparedOp>(op);
}

static Operation *findLastFallible(Block &body) {
  for (Operation &op : llvm::reverse(body.without_terminator()))
    if (exec::isFallible(&op))
      return &op;
  return nullptr;
}

DenseMap<Operation *, mlir::BlockArgument>
exec::findLateWrites(mlir::func::FuncOp function) {
  Block &body = function.front();
  Operation *lastFallible = findLastFallible(body);
  DenseMap<Operation *, mlir::BlockArgument> writes;
  for (auto [i, value] : llvm::enumerate(body.getTerminator()->getOperands())) {
    auto target = function.getResultAttrOfType<mlir::IntegerAttr>(
        i, prim::writesAttrName);
    Operation *producer = value.getDefiningOp<DispatchOp>();
    if (!target || !producer ||
        (lastFallible && producer->isBeforeInBlock(lastFallible)))
      continue;
    mlir::BlockArgument argument = body.getArgument(target.getInt());
    if (argument.getType() == value.getType() &&
        llvm::none_of(argument.getUsers(), [&](Operation *user) {
          return producer->isBeforeInBlock(body.findAncestorOpInBlock(*user));
        }))
      writes.try_emplace(producer, argument);
  }
  return writes;
}
