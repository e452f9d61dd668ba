//===- Suppression.cpp - Non-maximum suppression of sorted boxes ----------===//

#include "Generators.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

/// Each box that is still kept is compared, in vectors, with the later ones of
/// its group.
void cpu::generateSuppression(ElementEmitter &emitter, CompositeOp op) {
  assert(emitter.getKernel().getRoot() == op && "it cannot have an epilogue");
  LoopNest &nest = emitter.getNest();
  Value boxes = op.getInputs()[0];
  Size count = shapeOf(boxes)[1];
  Val one = nest.getBuilder().integer(1, dtypeOf(op));
  auto hide = [&](Size box, Size other) {
    auto side = [&](int64_t row, Size i) {
      return emitter.element(boxes, {row, i});
    };
    auto share = [&](int64_t low) {
      Val start = select(side(low, box) < side(low, other), side(low, other),
                         side(low, box)),
          end = select(side(low + 2, other) < side(low + 2, box),
                       side(low + 2, other), side(low + 2, box));
      return select(end - start > 0, end - start, end.like(0));
    };
    Val both = share(0) * share(1),
        ratio = both / (side(4, box) + side(4, other) - both);
    emitter.storeOutput(other,
                        select(ratio > emitter.element(op.getInputs()[2], {}),
                               one.like(0), emitter.loadOutput(other)));
  };
  emitter.getFrame().parallel(1, count * count, [&](Size) {
    nest.vectorLoop(count + 1, emitter.getLanes(),
                    [&](Size i) { emitter.storeOutput(i, one); });
    nest.loop(count, [&](Size box) {
      nest.when(ne(emitter.loadOutput(box), 0), [&] {
        Size end = nest.bindClamped(emitter.element(op.getInputs()[1], box),
                                    count + 1);
        nest.vectorLoop(max(end - box - 1, 0), emitter.getLanes(),
                        [&](Size i) { hide(box, box + 1 + i); });
      });
    });
  });
}
