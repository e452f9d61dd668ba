//===- SpreadWork.cpp - Gives small results that take long many blocks ----===//

#include "Generators.h"
#include "braze/Backends/CUDA/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::cuda {
#define GEN_PASS_DEF_SPREADWORKPASS
#include "braze/Backends/CUDA/Passes.h.inc"
} // namespace braze::cuda

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

/// The blocks that keep a GPU's memory busy.
constexpr int64_t enoughBlocks = 4 * typicalProcessors;

/// A needless split costs little, so this trusts even a small example.
static int64_t guessFew(Operation *op, Size results) {
  return getSizeRanges(op).get(results).hint.value_or(guess(op, results));
}

/// The threads that reduce each part: one, or a block.
static int64_t getPartTeam(ReduceOp op) {
  // With one thread for each column of a matrix, the loads are already
  // coalesced.
  return !reducesRows(op) &&
                 guess(op, op.getType().getNumElements()) >= 2 * warpLanes
             ? 1
             : blockThreads;
}

int64_t cuda::countParts(ReduceOp op) {
  // Below these, a split saves less time than launching another kernel takes.
  constexpr int64_t leastTerms = 16, leastParts = 4;
  int64_t team = getPartTeam(op),
          results = guessFew(op, op.getType().getNumElements()),
          length =
              guess(op, product(pick(shapeOf(op.getInput()), op.getAxes())));
  if (results == 0)
    return 1;
  int64_t parts = std::min({enoughBlocks * blockThreads / team / results,
                            length / (team * leastTerms), enoughBlocks});
  return parts >= leastParts ? parts : 1;
}

/// The terms are dealt to the parts round-robin, one team's worth at a time.
static Value reduceInParts(Rewriter &rewriter, ReduceOp op) {
  int64_t parts = countParts(op);
  if (parts == 1)
    return {};
  Shape terms = pick(shapeOf(op.getInput()), op.getAxes()),
        space = join({parts}, shapeOf(op.getInput()));
  Axes reduced = op.getAxes().vec();
  for (int64_t &axis : reduced)
    ++axis;
  CompositeOp partial = rewriter.composite(
      reducedPartsName, {op.getInput(), rewriter.intConstant(getPartTeam(op))},
      [&](ValueRange x) {
        Term turn =
            rewriter(rewriter.reshape(rewriter.count({product(terms)}), terms))
                .spread(space, reduced)
                .combine(BinaryKind::Div, rewriter(x[1]).spread(space, {}));
        Term isOwn =
            (turn + turn / parts * -parts).equals(rewriter.count(space, 0));
        return rewriter(x[0])
            .spread(space, axisRange(1, std::ssize(space)))
            .only(isOwn, op.getKind())
            .reduce(op.getKind(), reduced);
      });
  partial.setFusion(Fusion::Once);
  return rewriter.reduce(op.getKind(), partial, 0);
}

static Value attendInParts(Rewriter &rewriter, AttentionOp op) {
  constexpr int64_t leastKeys = 256, mostParts = 32;
  Shape shape = shapeOf(op), rows = ArrayRef(shape).drop_back();
  int64_t parts = std::min(
      {enoughBlocks / 2 / std::max<int64_t>(guessFew(op, product(rows)), 1),
       guess(op, shapeOf(op.getKey())[2]) / leastKeys, mostParts});
  if (!hasFewQueries(op) || parts < 2)
    return {};
  return splitKeys(rewriter, op, parts);
}

namespace {
struct SpreadWorkPass : cuda::impl::SpreadWorkPassBase<SpreadWorkPass> {
  void runOnOperation() override {
    if (getOperation().getName() == exec::prepareName)
      return;
    getOperation().walk([&](Operation *op) {
      if (!isa<ReduceOp, AttentionOp>(op) ||
          op->getParentOfType<CompositeOp>() ||
          typeOf(op->getResult(0)).getNumElements() == 0)
        return;
      Rewriter rewriter(&getContext());
      rewriter.moveBefore(op);
      if (Value replacement =
              isa<ReduceOp>(op)
                  ? reduceInParts(rewriter, cast<ReduceOp>(op))
                  : attendInParts(rewriter, cast<AttentionOp>(op))) {
        op->getResult(0).replaceAllUsesWith(replacement);
        op->erase();
      }
    });
  }
};
} // namespace
