//===- SplitKeys.cpp - Gives the keys of a few queries more tasks ---------===//

#include "braze/Codegen/SplitKeys.h"

#include "AttentionRows.h"
#include "Target.h"
#include "braze/Backends/CPU/Passes.h"

namespace braze::cpu {
#define GEN_PASS_DEF_SPLITKEYSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::prim;

/// Null if the op is best left whole.
static Value splitIfFew(AttentionOp op, const cpu::Target &target) {
  constexpr int64_t leastKeys = 128, enoughTasks = 32;
  SizeRanges ranges = getSizeRanges(op);
  Shape key = shapeOf(op.getKey());
  Size queries = shapeOf(op)[1], heads = key[0] * key[1];
  int64_t mostFew = cpu::countFewQueries(target),
          leastHeads = ranges.get(heads).hint.value_or(ranges.guess(heads)),
          mostParts = enoughTasks / std::max<int64_t>(leastHeads, 1);
  if (mostParts < 2 || queries == key[2] ||
      ranges.isAtLeast(queries, mostFew + 1) ||
      ranges.isAtMost(key[2], 2 * leastKeys - 1))
    return {};

  codegen::Rewriter rewriter(op.getContext());
  rewriter.moveBefore(op);
  auto build = [&](bool splits) {
    return splits ? splitKeys(rewriter, op,
                              min(floorDiv(key[2], leastKeys), mostParts))
                  : rewriter.clone(*op)->getResult(0);
  };
  Size condition = min(mostFew + 1 - queries, key[2] - 2 * leastKeys + 1);
  return ranges.isAtLeast(condition, 1) ? build(true)
                                        : rewriter.branch(condition, build);
}

namespace {
struct SplitKeysPass : cpu::impl::SplitKeysPassBase<SplitKeysPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<cpu::Target> target = cpu::Target::parseFor(getOperation(), arch);
    if (failed(target))
      return signalPassFailure();
    getOperation().walk([&](AttentionOp op) {
      if (op->getParentOfType<CompositeOp>() || dependsOnWeightsAlone(op))
        return;
      if (Value replacement = splitIfFew(op, *target)) {
        op.replaceAllUsesWith(replacement);
        op.erase();
      }
    });
    // The parts are few, so their join is fastest as separate ops.
    getOperation().walk([](CompositeOp op) {
      if (op.getName() == codegen::joinedPartsName)
        op.expand();
    });
  }
};
} // namespace
