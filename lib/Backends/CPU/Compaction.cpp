//===- Compaction.cpp - The positions at which a mask is true -------------===//

#include "Generators.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

/// Makes one pass, whose only branch skips a vector that is all false. Each
/// position is written to the next free slot, which advances only if the mask
/// is true there.
void cpu::generateCompaction(ElementEmitter &emitter, CompositeOp op) {
  constexpr unsigned lanes = 16;
  assert(emitter.getKernel().getRoot() == op && "it cannot have an epilogue");
  LoopNest &nest = emitter.getNest();
  Value mask = op.getInputs()[0];
  Size length = shapeOf(mask)[0], slots = shapeOf(op)[0];
  emitter.getFrame().parallel(1, length, [&](Size) {
    auto take = [&](Size position, Val isTrue, Val count) {
      emitter.storeOutput(nest.bindClamped(count, slots),
                          nest.evaluate(position));
      return count + isTrue.to(DType::Int64);
    };
    Vals found = nest.vectorLoop(
        length, lanes, nest.evaluate(0), [&](Size i, const Vals &count) {
          Val flags = emitter.element(mask, i).splat(nest.countLanes(i));
          return nest.when(anyLane(flags), count, [&] {
            Val next = count[0];
            for (unsigned lane = 0; lane < flags.getLanes(); ++lane)
              next = take(nest.inLane(i, lane), flags.lane(lane), next);
            return Vals{next};
          });
        });
    nest.loop(nest.bindClamped(found[0], slots), slots, slots,
              [&](Size i) { emitter.storeOutput(i, nest.evaluate(0)); });
  });
}
