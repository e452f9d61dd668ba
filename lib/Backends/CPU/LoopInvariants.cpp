//===- LoopInvariants.cpp - Operands that a loop never changes ------------===//

#include "LoopInvariants.h"

#include "llvm/ADT/SetVector.h"

using namespace braze;
using namespace braze::prim;

/// Adds the ops within `loop` that compute `value`, operands first. False if
/// one of them must stay there.
static bool collectInvariant(Value value, LoopOp loop,
                             llvm::SetVector<Operation *> &ops) {
  Operation *op = value.getDefiningOp();
  if (!loop.getBody().isAncestor(value.getParentRegion()) || ops.contains(op))
    return true;
  // Only ops that rearrange or convert data are hoisted, which keeps the search
  // short.
  bool isLayout = op && (op->hasTrait<View>() || isGenerated(op) ||
                         isa<ConvertOp, ConcatOp, UpdateSliceOp>(op));
  if (!isLayout || !mlir::isPure(op) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) {
        return collectInvariant(operand, loop, ops);
      }))
    return false;
  ops.insert(op);
  return true;
}

bool cpu::isLoopInvariant(Value value, Operation *user) {
  llvm::SetVector<Operation *> ops;
  auto loop = user->getParentOfType<LoopOp>();
  return loop && collectInvariant(value, loop, ops);
}

void cpu::hoistFromLoops(Value value) {
  while (auto loop = value.getParentRegion()->getParentOfType<LoopOp>()) {
    llvm::SetVector<Operation *> ops;
    if (!collectInvariant(value, loop, ops))
      return;
    for (Operation *op : ops)
      op->moveBefore(loop);
  }
}
