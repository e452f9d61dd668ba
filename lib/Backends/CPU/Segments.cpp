//===- Segments.cpp - Groups updates by target, and reduces the groups ----===//

#include "Generators.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

/// A counting sort.
void cpu::generateGroupByKey(ElementEmitter &emitter, CompositeOp op) {
  LoopNest &nest = emitter.getNest();
  Value keys = op.getInputs()[0];
  Size count = shapeOf(keys)[0], groups = shapeOf(op)[0] - count - 1;
  // The clamp keeps an invalid key, whose check has failed, inside the table.
  auto change = [&](Size position, int step) {
    Size group = nest.bindClamped(emitter.element(keys, position), groups + 1);
    Val next = emitter.loadOutput(group) + step;
    emitter.storeOutput(group, next);
    return next;
  };
  emitter.getFrame().parallel(1, count + groups, [&](Size) {
    nest.vectorLoop(groups + 1, emitter.getLanes(),
                    [&](Size i) { emitter.storeOutput(i, nest.evaluate(0)); });
    nest.loop(count, [&](Size i) { change(i, 1); });
    nest.loop(groups + 1, nest.evaluate(0), [&](Size i, const Vals &before) {
      Val end = before[0] + emitter.loadOutput(i);
      emitter.storeOutput(i, end);
      return Vals{end};
    });
    // Each group is filled from its end, which leaves its start in the table.
    nest.loop(count, [&](Size i) {
      Size position = count - 1 - i;
      emitter.storeOutput(groups + 1 + nest.bind(change(position, -1), count),
                          nest.evaluate(position));
    });
  });
}

/// A task for each row of the result. Its updates apply in their order, so the
/// bits are those of a plain scatter.
void cpu::generateSegmentReduce(ElementEmitter &emitter, CompositeOp op,
                                const Target &target) {
  LoopNest &nest = emitter.getNest();
  Value base = op.getInputs()[0], updates = op.getInputs()[1],
        groups = op.getInputs()[3];
  BinaryKind kind = *(*op.getOps<ScatterOp>().begin()).getKind();
  Size targets = shapeOf(op)[0], count = shapeOf(updates)[0];
  int64_t width = shapeOf(op)[1].getValue(), lanes = emitter.getLanes();
  int64_t run = lanes * target.registers / 2;
  Value spill = nest.getBuilder().allocateLocal(dtypeOf(op), run);
  // The updates are read in no regular order, and so are the rows that they
  // gather. Both are prefetched, across the ends of groups. The updates go
  // twice as far ahead, since the addresses of the rows depend on them.
  auto prefetch = [&](Size position, Size first, int64_t columns) {
    constexpr int64_t distance = 12;
    int64_t line = exec::bufferAlignment / getInfo(dtypeOf(op)).bytes;
    for (bool isGathered : {false, true}) {
      Size ahead = nest.bindClamped(
          nest.evaluate(position + (isGathered ? 1 : 2) * distance), count);
      Size update =
          nest.bind(emitter.element(groups, targets + 1 + ahead), count);
      for (int64_t offset = 0; offset < columns; offset += line)
        emitter.prefetch(updates, {update, first + offset}, isGathered);
    }
  };
  // Each update is likely to miss the cache.
  constexpr int64_t cyclesPerUpdate = 20;
  emitter.getFrame().parallel(
      targets, emitter.estimateWork() + count * cyclesPerUpdate, [&](Size row) {
        Size begin = nest.bind(emitter.element(groups, row), count + 1),
             end = nest.bind(emitter.element(groups, row + 1), count + 1);
        nest.blockLoop(width, run, [&](Size first, int64_t columns) {
          Index offsets;
          Vals totals;
          for (int64_t offset = 0; offset < columns; offset += lanes) {
            int64_t own = std::min(lanes, columns - offset);
            totals.push_back(
                emitter
                    .element(base, {row, first + offsets.emplace_back(
                                                     offset + nest.lane(own))})
                    .splat(own));
          }
          totals = nest.loop(
              begin, end, count + 1, totals, [&](Size i, Vals carried) {
                Size update = nest.bindInScope(
                    emitter.element(groups, targets + 1 + i), count);
                prefetch(i, first, columns);
                for (auto [total, offset] : llvm::zip(carried, offsets))
                  total = emitter.combine(
                      kind, total,
                      emitter.element(updates, {update, first + offset}));
                return carried;
              });
          for (auto [total, offset] : llvm::zip(totals, offsets))
            nest.store(spill, offset, total);
          nest.vectorLoop(columns, lanes, [&](Size i) {
            emitter.finishAnchor(op, {row, first + i},
                                 nest.load(spill, dtypeOf(op), i));
          });
        });
      });
}
