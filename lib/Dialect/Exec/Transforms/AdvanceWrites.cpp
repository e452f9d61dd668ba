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
  return op.getResult() &&
         isKnownAtMost(prim::typeOf(op.getResult()).getNumBytes(),
                       bufferAlignment);
}

namespace {
struct AdvanceWritesPass
    : exec::impl::AdvanceWritesPassBase<AdvanceWritesPass> {
  void runOnOperation() override;
};
} // namespace

void AdvanceWritesPass::runOnOperation() {
  if (!getOperation().getBody().hasOneBlock())
    return;
  auto writes = findLateWrites(getOperation());
  if (writes.empty())
    return;

  // An op that advances takes the place of its latest dependency, and is sorted
  // just behind that.
  Block &body = getOperation().front();
  Operation *lastFallible = findLastFallible(body);
  DenseMap<Operation *, int64_t> places;
  SmallVector<Operation *> ops;
  for (Operation &op : body) {
    int64_t place = std::ssize(ops);
    auto dispatch = dyn_cast<DispatchOp>(op);
    bool isLate = !lastFallible || lastFallible->isBeforeInBlock(&op);
    if (dispatch && isLate && (writes.contains(&op) || isTiny(dispatch))) {
      place = places.lookup(lastFallible);
      for (Value operand : op.getOperands())
        place = std::max(place, places.lookup(operand.getDefiningOp()));
      if (Value argument = writes.lookup(&op))
        for (Operation *reader : argument.getUsers())
          place = std::max(place,
                           places.lookup(body.findAncestorOpInBlock(*reader)));
    }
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
