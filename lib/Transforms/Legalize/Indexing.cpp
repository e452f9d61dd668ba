//===- Indexing.cpp - Rewrites of the ops that move elements --------------===//

#include "Rewrites.h"
#include "braze/Dialect/Prim/Transforms/RowScatter.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Value ConcatInGroups::rewrite(Rewriter &rewriter, ConcatOp op) const {
  constexpr size_t groupSize = mostConcatInputs / 2;
  if (op.getInputs().size() <= mostConcatInputs)
    return {};
  SmallVector<Value> parts(op.getInputs());
  while (parts.size() > 1) {
    SmallVector<Value> groups;
    for (size_t i = 0; i < parts.size(); i += groupSize)
      groups.push_back(
          rewriter.concat(ArrayRef(parts).drop_front(i).take_front(groupSize),
                          int64_t(op.getAxis())));
    parts = groups;
  }
  return parts.front();
}

Value ConcatByUpdates::rewrite(Rewriter &rewriter, ConcatOp op) const {
  Value result = rewriter.zeros(shapeOf(op), dtypeOf(op));
  Shape starts(op.getType().getRank(), 0);
  for (Value part : op.getInputs()) {
    result = rewriter.updateSlice(result, part, starts);
    starts[op.getAxis()] = starts[op.getAxis()] + shapeOf(part)[op.getAxis()];
  }
  return result;
}

Value UpdateByGather::rewrite(Rewriter &rewriter, UpdateSliceOp op) const {
  Shape shape = shapeOf(op), part = shapeOf(op.getUpdate());
  if (shape.empty())
    return op.getUpdate();
  return rewriter.unlessEmpty(product(part), op.getBase(), [&] {
    SmallVector<Value> positions;
    Term isUpdated;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      int64_t step = op.getSteps()[axis];
      Term distance = rewriter.count(shape, axis) + -op.getStarts()[axis],
           position = distance / step;
      Term isHit =
          (position * step).equals(distance) & position.isBelow(part[axis]);
      isUpdated = isUpdated ? isUpdated & isHit : isHit;
      // `prim.gather` does not clamp an iota, so positions outside the update
      // are replaced by 0.
      positions.push_back(part[axis] == shape[axis]
                              ? position
                              : position.only(isHit, BinaryKind::Add));
    }
    return isUpdated.choose(rewriter.gather(op.getUpdate(), positions),
                            op.getBase());
  });
}

Value GatherByComparing::rewrite(Rewriter &rewriter, GatherOp op) const {
  Shape source = shapeOf(op.getSource()), space = shapeOf(op);
  Axes own = axisRange(0, std::ssize(space)), places;
  for (auto [indices, extent] : llvm::zip(op.getIndices(), source)) {
    std::optional<int64_t> axis = matchIotaAxis(indices);
    bool isCarried =
        axis && space[*axis] == extent && !llvm::is_contained(places, *axis);
    places.push_back(isCarried ? *axis : std::ssize(space));
    if (!isCarried)
      space.push_back(extent);
  }
  Term candidates = rewriter(op.getSource()).spread(space, places);
  BinaryKind kind = getPickingKind(candidates);
  for (auto [indices, place] : llvm::zip(op.getIndices(), places))
    if (place >= std::ssize(own))
      candidates = candidates.only(rewriter(indices)
                                       .spread(space, own)
                                       .equals(rewriter.count(space, place)),
                                   kind);
  return candidates.reduce(kind, otherAxes(own, std::ssize(space)));
}

namespace {
/// For each row of the base: whether any update targets it, and all such
/// updates combined into one row.
struct Gathered {
  Term isHit, rows;
};
} // namespace

static Gathered gatherBySorting(Rewriter &rewriter, const RowScatter &scatter,
                                std::optional<BinaryKind> kind) {
  Shape updates{scatter.count, scatter.width};
  Term order = rewriter(rewriter.sort(scatter.keys, 0)),
       keys = rewriter(scatter.keys).at(order);
  Term rows = rewriter(scatter.updates).at(order.spread(updates, {0}));
  if (kind)
    rows =
        rewriter
            .repeatDoubling(
                scatter.count, {rows},
                [&](Size distance, const Terms &x) {
                  Term before = rewriter.count({scatter.count}) + -distance;
                  Term continues = before.isBelow(scatter.count) &
                                   keys.at(before).equals(keys);
                  Term joined =
                      x[0].at(before.spread(updates, {0})).combine(*kind, x[0]);
                  return Terms{
                      continues.spread(updates, {0}).choose(joined, x[0])};
                })
            .front();

  Term target = rewriter.count({scatter.targets});
  Term end =
      rewriter
          .repeatDoubling(scatter.count + 1,
                          {target.like(0), target.like(scatter.count)},
                          [&](Size, const Terms &bounds) {
                            Term middle = (bounds[0] + bounds[1]) / 2;
                            Term isAfter = (middle < bounds[1]) &
                                           (keys.at(middle) <= target);
                            return Terms{isAfter.choose(middle + 1, bounds[0]),
                                         isAfter.choose(bounds[1], middle)};
                          })
          .front();
  Term last = end + -1;
  return {last.isBelow(scatter.count) & keys.at(last).equals(target),
          rows.at(last.spread(shapeOf(scatter.base), {0}))};
}

static Gathered gatherByComparing(Rewriter &rewriter, const RowScatter &scatter,
                                  std::optional<BinaryKind> kind) {
  Shape pairs{scatter.targets, scatter.count},
      space = join(pairs, {scatter.width});
  auto matchIn = [&](const Shape &shape) {
    return rewriter(scatter.keys)
        .spread(shape, {1})
        .equals(rewriter.count(shape, 0));
  };
  Term last = rewriter.count(pairs, 1)
                  .only(matchIn(pairs), BinaryKind::Max)
                  .reduce(BinaryKind::Max, {1});
  Term counts = kind ? matchIn(space)
                     : last.spread(space, {0}).equals(rewriter.count(space, 1));
  BinaryKind joining = kind.value_or(getPickingKind(scatter.base));
  return {last.isBelow(scatter.count), rewriter(scatter.updates)
                                           .spread(space, {1, 2})
                                           .only(counts, joining)
                                           .reduce(joining, {1})};
}

static Value scatterByGathering(Rewriter &rewriter, ScatterOp op,
                                decltype(gatherBySorting) *gather) {
  return rewriter.unlessEmpty(
      typeOf(op.getUpdates()).getNumElements(), op.getBase(), [&] {
        RowScatter scatter(rewriter, op);
        std::optional<BinaryKind> kind = op.getKind();
        auto [isHit, rows] = gather(rewriter, scatter, kind);
        Term base = rewriter(scatter.base);
        return scatter.restoreBase(
            isHit.spread(base.shape(), {0})
                .choose(kind ? base.combine(*kind, rows) : rows, base));
      });
}

Value ScatterBySorting::rewrite(Rewriter &rewriter, ScatterOp op) const {
  return scatterByGathering(rewriter, op, gatherBySorting);
}

Value ScatterByComparing::rewrite(Rewriter &rewriter, ScatterOp op) const {
  return scatterByGathering(rewriter, op, gatherByComparing);
}
