//===- PlanSorts.cpp - Sorts as runs that blocks sort, and merges ---------===//

#include "Generators.h"
#include "braze/Backends/CUDA/Passes.h"
#include "braze/Codegen/Rewriter.h"
#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::cuda {
#define GEN_PASS_DEF_PLANSORTSPASS
#include "braze/Backends/CUDA/Passes.h.inc"
} // namespace braze::cuda

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {
class SortPlanner {
public:
  explicit SortPlanner(SortOp op)
      : op(op), rewriter(op.getContext()), axis(int64_t(op.getAxis())) {
    rewriter.moveBefore(op);
  }

  /// Replaces the sort, or its user if that needs only the first few.
  void replace();

private:
  Value sort(Term keys);
  /// The first `count` positions of what `sort` gives.
  Value selectFirst(Term keys, int64_t count);
  /// The body of both sorting composites: the order of `keys` within each run.
  Value describeRuns(Value keys, Value run);
  Term sortRuns(Term keys, int64_t run);

  SortOp op;
  Rewriter rewriter;
  int64_t axis;
};
} // namespace

Value SortPlanner::describeRuns(Value keys, Value run) {
  Term order = rewriter(rewriter.sort(keys, axis, op.getDescending()));
  Term runs =
      order.combine(BinaryKind::Div, rewriter(run).spread(order.shape(), {}));
  return order.at(rewriter.sort(runs, axis), axis);
}

Term SortPlanner::sortRuns(Term keys, int64_t run) {
  CompositeOp sorted = rewriter.composite(
      sortRunsName, {keys, rewriter.intConstant(run)},
      [&](ValueRange x) { return describeRuns(x[0], x[1]); });
  sorted.setFusion(Fusion::Once);
  return rewriter(sorted);
}

Value SortPlanner::sort(Term keys) {
  Size length = keys.shape()[axis];
  // A length that varies may well exceed its example's.
  int64_t likely = guess(op, length) * (length.isConstant() ? 1 : 2),
          run = std::clamp<int64_t>(int64_t(llvm::PowerOf2Ceil(likely)), 2,
                                    longestSortedRun);
  Term order = sortRuns(keys, run);
  if (isKnownAtMost(length, run))
    return order;
  auto merge = [&](Size runs, const Terms &before) {
    CompositeOp merged = rewriter.composite(
        mergeRunsName, {keys, rewriter.intConstant(runs * run * 2), before[0]},
        [&](ValueRange x) { return describeRuns(x[0], x[1]); });
    merged.setFusion(Fusion::Strided);
    return Terms{rewriter(merged)};
  };
  return rewriter.repeatDoubling(ceilDiv(length, run), {order}, merge).front();
}

Value SortPlanner::selectFirst(Term keys, int64_t count) {
  constexpr int64_t run = longestSortedRun;
  Shape shape = keys.shape(), wanted = withSize(shape, axis, count);
  Size length = shape[axis];
  if (guess(op, length) <= run || count > run / 4)
    return rewriter.slice(sort(keys), Shape(shape.size(), 0), wanted);

  // Only the first `count` of each sorted run can be among the first `count` of
  // the line. Equal keys keep their order among these candidates.
  Size kept = floorDiv(length, run) * count + min(mod(length, run), count);
  Term place = rewriter.count(withSize(shape, axis, kept), axis);
  Term candidates =
      sortRuns(keys, run).at(place + place / count * (run - count), axis);
  return candidates.at(selectFirst(keys.at(candidates, axis), count), axis);
}

void SortPlanner::replace() {
  Term keys = rewriter(op.getKeys());
  SliceOp first = matchFirstInOrder(op);
  std::optional<int64_t> count =
      first ? shapeOf(first)[axis].getConstant() : std::nullopt;
  if (count > 0) {
    first.replaceAllUsesWith(selectFirst(keys, *count));
    first.erase();
  } else {
    op.replaceAllUsesWith(sort(keys));
  }
  op.erase();
}

namespace {
struct PlanSortsPass : cuda::impl::PlanSortsPassBase<PlanSortsPass> {
  void runOnOperation() override {
    if (getOperation().getName() == exec::prepareName)
      return;
    SmallVector<SortOp> sorts;
    getOperation().walk([&](SortOp op) {
      if (op.getType().getNumElements() != 0 &&
          !op->getParentOfType<CompositeOp>())
        sorts.push_back(op);
    });
    for (SortOp op : sorts)
      SortPlanner(op).replace();
  }
};
} // namespace
