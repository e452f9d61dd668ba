//===- Overwriting.cpp - Kernels that may run in place --------------------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"

using namespace braze;

bool exec::mayOverwrite(KernelOp kernel, unsigned argument, unsigned output) {
  Block &body = kernel.getBlock();
  if (kernel.getOutputs()[output].getType() !=
      body.getArgument(argument).getType())
    return false;
  llvm::SmallPtrSet<Value, 8> derived{body.getArgument(argument)};
  for (Operation &op : body.without_terminator()) {
    bool reads = llvm::any_of(op.getOperands(),
                              [&](Value x) { return derived.contains(x); });
    if (op.hasTrait<prim::Elementwise>()) {
      if (reads)
        derived.insert(op.getResult(0));
    } else if (reads || !(isMapOp(&op) || isa<prim::GatherOp>(op))) {
      return false;
    }
  }
  return true;
}

/// Whether nothing reads the operand's value once its owner has run.
static bool isDeadAfter(mlir::OpOperand &use) {
  Operation *user = use.getOwner();
  mlir::Region *home = use.get().getParentRegion();
  for (Operation *op = user; op->getParentRegion() != home;
       op = op->getParentOp())
    if (!isa<prim::IfOp>(op->getParentOp()))
      return false;
  return llvm::all_of(use.get().getUses(), [&](mlir::OpOperand &other) {
    Operation *own = user, *theirs = nullptr;
    while (
        !(theirs = own->getBlock()->findAncestorOpInBlock(*other.getOwner())))
      own = own->getParentOp();
    // Two uses inside the same `prim.if` are on opposite sides, so only one
    // runs.
    return own == theirs ? own != user || &other == &use
                         : theirs->isBeforeInBlock(own);
  });
}

mlir::BlockArgument exec::findUpdatedArgument(Value tensor,
                                              mlir::SymbolTable &kernels) {
  if (auto argument = dyn_cast<mlir::BlockArgument>(tensor))
    return isa<mlir::func::FuncOp>(argument.getOwner()->getParentOp())
               ? argument
               : nullptr;
  auto follow = [&](mlir::OpOperand &use) {
    mlir::BlockArgument home = findUpdatedArgument(use.get(), kernels);
    return home && isDeadAfter(use) ? home : nullptr;
  };
  if (auto dispatch = tensor.getDefiningOp<DispatchOp>())
    return kernels.lookup<KernelOp>(dispatch.getKernel()).isInPlace()
               ? follow(dispatch->getOpOperand(0))
               : nullptr;
  auto branch = tensor.getDefiningOp<prim::IfOp>();
  if (!branch)
    return nullptr;
  auto followSide = [&](mlir::Region &side) {
    return follow(side.front().getTerminator()->getOpOperand(
        cast<mlir::OpResult>(tensor).getResultNumber()));
  };
  mlir::BlockArgument home = followSide(branch.getThenRegion());
  return home && home == followSide(branch.getElseRegion()) &&
                 home.getType() == tensor.getType()
             ? home
             : nullptr;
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

exec::LateWrites exec::findLateWrites(mlir::func::FuncOp function) {
  Block &body = function.front();
  Operation *lastFallible = findLastFallible(body);
  LateWrites writes;
  for (auto [i, value] : llvm::enumerate(body.getTerminator()->getOperands())) {
    auto target = function.getResultAttrOfType<mlir::IntegerAttr>(
        i, prim::writesAttrName);
    Operation *producer = value.getDefiningOp<DispatchOp>();
    if (!target || !producer ||
        (lastFallible && producer->isBeforeInBlock(lastFallible)))
      continue;
    mlir::BlockArgument argument = body.getArgument(target.getInt());
    if (argument.getType() == value.getType() &&
        !function.getArgAttr(target.getInt(), prim::expendableAttrName) &&
        llvm::none_of(argument.getUsers(), [&](Operation *user) {
          return producer->isBeforeInBlock(body.findAncestorOpInBlock(*user));
        }))
      writes.try_emplace(value, argument);
  }
  return writes;
}
