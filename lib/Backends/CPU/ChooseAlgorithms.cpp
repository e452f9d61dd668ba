//===- ChooseAlgorithms.cpp - Kernels that need scratch memory ------------===//

#include "Generators.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::cpu {
#define GEN_PASS_DEF_CHOOSEALGORITHMSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;
using namespace braze::prim;

/// If `user` gathers one position from each sorted line, returns the tensor of
/// those positions, and else null.
static Value matchPlaces(Operation *user, SortOp op) {
  auto gather = dyn_cast<GatherOp>(user);
  auto axis = int64_t(op.getAxis());
  Shape lines = withSize(shapeOf(op), axis, 1);
  if (!gather || gather.getSource() != op || shapeOf(gather) != lines)
    return {};
  for (int64_t other : nonUnitAxes(lines))
    if (matchIotaAxis(gather.getIndices()[other]) != other)
      return {};
  return gather.getIndices()[axis];
}

/// Replaces the sort, with its user if that needs only a part of the order.
static void rewrite(SortOp op) {
  auto axis = int64_t(op.getAxis());
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  if (user && user->getBlock() != op->getBlock())
    user = nullptr;
  Value places = user ? matchPlaces(user, op) : Value();
  Operation *last = places || matchFirstInOrder(op) ? user : op;
  SmallVector<Value> operands{op.getKeys()};
  if (places)
    operands.push_back(places);

  Builder builder(op.getContext());
  builder.moveBefore(last);
  CompositeOp ordering = builder.composite(
      places ? nthInOrderName : firstInOrderName, operands, [&](ValueRange x) {
        Value order = builder.sort(x[0], axis, op.getDescending());
        return places ? builder.gatherAlong(order, axis, x[1])
                      : builder.slice(order, Shape(op.getType().getRank(), 0),
                                      shapeOf(last->getResult(0)));
      });
  ordering.setFusion(Fusion::Once);
  ordering.setScratch(countOrderingScratch(op));
  last->replaceAllUsesWith(ordering);
}

namespace {
struct ChooseAlgorithmsPass
    : cpu::impl::ChooseAlgorithmsPassBase<ChooseAlgorithmsPass> {
  void runOnOperation() override {
    SmallVector<SortOp> sorts;
    getOperation().walk([&](Operation *op) {
      auto composite = dyn_cast<CompositeOp>(op);
      if (composite && isFactorization(composite))
        composite.setScratch(countFactorizationScratch(composite));
      if (composite && isTrainedAttention(composite))
        composite.setScratch(countTrainedAttentionScratch(composite));
      if (composite && composite.getName() == exchangesName)
        composite.setScratch(composite.getType().getNumBytes());
      if (auto sort = dyn_cast<SortOp>(op);
          sort && sort.getType().getNumElements() != 0 &&
          !op->getParentOfType<CompositeOp>())
        sorts.push_back(sort);
    });
    llvm::for_each(sorts, rewrite);
  }
};
} // namespace
