//===- GroupScatters.cpp - Rewrites scatters as reductions of groups ------===//

#include "Generators.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Dialect/Prim/Transforms/RowScatter.h"

namespace braze::cpu {
#define GEN_PASS_DEF_GROUPSCATTERSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;

using namespace braze::prim;

/// Grouping costs a pass over the keys and one over the base. Wide rows repay
/// that: each is then written once, from registers, by one thread.
static bool isWorthGrouping(ScatterOp op, const RowScatter &scatter) {
  constexpr int64_t leastWidth = 4, leastElements = 4096,
                    mostTargetsPerUpdate = 4;
  bool isFilled = scatter.base.getDefiningOp<BroadcastOp>();
  // Columns that are not stored last would be transposed there and back.
  int64_t last = typeOf(op.getUpdates()).getRank() - 1;
  Value first = op.getIndices().front();
  return matchIotaAxis(op.getIndices().back()) == last &&
         (matchIotaAxis(first) != 0 || shapeOf(first).front() == 1) &&
         scatter.width.isConstant() && scatter.width.getValue() >= leastWidth &&
         scatter.targets != 0 &&
         (!scatter.count.isConstant() ||
          guess(op, scatter.count * scatter.width) >= leastElements) &&
         (isFilled || guess(op, scatter.targets) <=
                          mostTargetsPerUpdate * guess(op, scatter.count));
}

/// Scatters with the same keys end up sharing one grouping, once `cse` has run.
static Value groupByKey(Builder &builder, const RowScatter &scatter) {
  CompositeOp groups =
      builder.composite(groupByKeyName, scatter.keys, [&](ValueRange keys) {
        Value ones =
            builder.broadcast(builder.intConstant(1), scatter.count, {});
        Value sizes = builder.scatter(
            BinaryKind::Add, builder.zeros(scatter.targets + 1, DType::Int64),
            ones, builder.binary(BinaryKind::Add, keys[0], ones));
        Value starts =
            builder.emit<ScanOp>(sizes.getType(), BinaryKind::Add, sizes, 0);
        return builder.concat({starts, builder.sort(keys[0], 0)}, 0);
      });
  groups.setFusion(Fusion::Anchor);
  return groups;
}

/// Null if the op is best left as it is.
static Value rewrite(Builder &builder, ScatterOp op) {
  RowScatter scatter(builder, op);
  if (!isWorthGrouping(op, scatter))
    return {};
  CompositeOp reduced = builder.composite(
      segmentReduceName,
      {scatter.base, scatter.updates, scatter.keys,
       groupByKey(builder, scatter)},
      [&](ValueRange x) {
        Shape shape = shapeOf(x[1]);
        return builder.scatter(
            op.getKind(), x[0], x[1],
            {builder.broadcast(x[2], shape, 0), builder.iota(shape, 1)});
      });
  reduced.setFusion(Fusion::Once);
  return scatter.restoreBase(reduced);
}

namespace {
struct GroupScattersPass : cpu::impl::GroupScattersPassBase<GroupScattersPass> {
  void runOnOperation() override {
    Builder builder(&getContext());
    getOperation().walk([&](ScatterOp op) {
      builder.moveBefore(op);
      if (!op.getKind() || op->getParentOfType<CompositeOp>())
        return;
      if (Value replacement = rewrite(builder, op))
        op.replaceAllUsesWith(replacement);
    });
  }
};
} // namespace
