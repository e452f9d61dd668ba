//===- AdvanceWrites.cpp - Overwrite arguments as early as is safe --------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"

namespace braze::exec {
#define GEN_PASS_DEF_ADVANCEWRITESPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

/// Such as the factors of an optimizer's update, which must not hold it back.
static bool isTiny(DispatchOp op) {
  return !op.getOutputs().empty() &&
         isKnownAtMost(prim::typeOf(op.getResult(0)).getNumBytes(),
                       bufferAlignment);
}

/// Whether the op only decides if the call fails. A call-out that takes and
/// gives nothing asks the other processes whether theirs has.
static bool isCheck(Operation *op) {
  if (auto dispatch = dyn_cast<DispatchOp>(op))
    return dispatch.getBlame().has_value();
  if (auto call = dyn_cast<prim::CallOutOp>(op))
    return call.getInputs().empty() && call->use_empty();
  return isa<prim::RequireOp>(op);
}

/// Moves the checks, the tiny kernels and `writes` up to their dependencies.
/// None passes an op that can fail, so the first failure stays the first.
static void advance(Block &body, const LateWrites &writes) {
  // An op that advances takes the place of its latest dependency, and is sorted
  // just behind that.
  DenseMap<Operation *, int64_t> places;
  SmallVector<Operation *> ops;
  int64_t barrier = 0;
  for (Operation &op : body) {
    int64_t place = std::ssize(ops);
    auto dispatch = dyn_cast<DispatchOp>(op);
    SmallVector<Value> written;
    for (Value result : op.getResults())
      if (Value argument = writes.lookup(result))
        written.push_back(argument);
    if (isCheck(&op) || !written.empty() || (dispatch && isTiny(dispatch))) {
      place = barrier;
      for (Value operand : op.getOperands())
        place = std::max(place, places.lookup(operand.getDefiningOp()));
      for (Value argument : written)
        for (Operation *reader : argument.getUsers())
          place = std::max(place,
                           places.lookup(body.findAncestorOpInBlock(*reader)));
    }
    if (isFallible(&op))
      barrier = place;
    places[&op] = place;
    ops.push_back(&op);
  }
  llvm::sort(ops, [&](Operation *a, Operation *b) {
    return places[a] == places[b] ? a->isBeforeInBlock(b)
                                  : places[a] < places[b];
  });
  for (Operation *op : ops)
    op->moveBefore(&body, body.end());
}

namespace {
struct AdvanceWritesPass
    : exec::impl::AdvanceWritesPassBase<AdvanceWritesPass> {
  void runOnOperation() override;
};
} // namespace

void AdvanceWritesPass::runOnOperation() {
  mlir::func::FuncOp function = getOperation();
  auto isWrite = [&](unsigned result) {
    return function.getResultAttr(result, prim::writesAttrName) != nullptr;
  };
  if (!function.getBody().hasOneBlock() ||
      llvm::none_of(llvm::seq(function.getNumResults()), isWrite))
    return;
  // Once the checks have moved up, more writes come after the last of them.
  for (int round = 0; round < 2; ++round)
    advance(function.front(), findLateWrites(function));
}
