//===- MergeProjections.cpp - Joins products of one input -----------------===//

#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace braze::prim {
#define GEN_PASS_DEF_MERGEPROJECTIONSPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

namespace {
/// A matmul by frozen weights, plus any frozen bias, whose users are all views.
struct Projection {
  MatmulOp product;
  /// Null if there is none.
  Value bias;
  Value result;
};
} // namespace

static std::optional<Projection> matchProjection(MatmulOp op) {
  prim::TensorType weights = typeOf(op.getRhs());
  if (weights.getRank() != 2 || !isStatic(weights.getDims()) ||
      !isFloat(weights.getDType()) || !dependsOnWeightsAlone(op.getRhs()) ||
      dependsOnWeightsAlone(op.getLhs()))
    return std::nullopt;
  Projection projection{op, {}, op};
  auto sum = op->hasOneUse() ? dyn_cast<BinaryOp>(*op->user_begin()) : nullptr;
  auto bias = sum && sum.getKind() == BinaryKind::Add
                  ? sum.getRhs().getDefiningOp<BroadcastOp>()
                  : nullptr;
  if (bias && sum->getBlock() == op->getBlock() &&
      bias.getAxes() == ArrayRef(op.getType().getRank() - 1) &&
      dependsOnWeightsAlone(bias.getInput()))
    projection = {op, bias.getInput(), sum};
  // After merging, arithmetic on the result could not fuse into the epilogue.
  auto isViewed = [](Operation *user) { return user->hasTrait<View>(); };
  return llvm::all_of(projection.result.getUsers(), isViewed)
             ? std::optional(projection)
             : std::nullopt;
}

/// Moves what `value` is computed from to before `place`.
static void hoist(Value value, Operation *place) {
  Operation *op = value.getDefiningOp();
  if (op->getBlock() != place->getBlock() || op->isBeforeInBlock(place))
    return;
  for (Value operand : op->getOperands())
    hoist(operand, place);
  op->moveBefore(place);
}

static void merge(ArrayRef<Projection> group) {
  MatmulOp first = group.front().product;
  SmallVector<Value> weights, biases;
  for (Projection each : group) {
    hoist(weights.emplace_back(each.product.getRhs()), first);
    if (each.bias)
      hoist(biases.emplace_back(each.bias), first);
  }
  Builder builder(first.getContext());
  builder.moveBefore(first);
  Value joined = builder.matmul(first.getLhs(), builder.concat(weights, 1));
  Shape starts(typeOf(joined).getRank(), 0);
  if (!biases.empty())
    joined = builder.binary(BinaryKind::Add, joined,
                            builder.broadcast(builder.concat(biases, 0),
                                              shapeOf(joined),
                                              std::ssize(starts) - 1));
  for (Projection each : group) {
    each.result.replaceAllUsesWith(
        builder.slice(joined, starts, shapeOf(each.result)));
    starts.back() = starts.back() + shapeOf(each.result).back();
  }
}

namespace {
struct MergeProjectionsPass
    : prim::impl::MergeProjectionsPassBase<MergeProjectionsPass> {
  void runOnOperation() override {
    constexpr size_t mostMerged = 16;
    llvm::MapVector<std::tuple<Value, Block *, unsigned>,
                    SmallVector<Projection>>
        groups;
    getOperation().walk([&](MatmulOp op) {
      if (std::optional<Projection> projection = matchProjection(op))
        groups[{op.getLhs(), op->getBlock(), bool(projection->bias)}].push_back(
            *projection);
    });
    for (const SmallVector<Projection> &group : groups.values())
      if (group.size() > 1 && group.size() <= mostMerged)
        merge(group);
  }
};
} // namespace
