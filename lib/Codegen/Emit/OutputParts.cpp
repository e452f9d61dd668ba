//===- OutputParts.cpp - Where a kernel's values go in its output ---------===//

#include "OutputParts.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Index OutputPart::locate(Index index) const {
  for (auto [position, start, step] : llvm::zip(index, starts, steps))
    position = start + position * step;
  return index;
}

SmallVector<OutputPart> codegen::listParts(exec::KernelOp kernel) {
  Value output = kernel.getOutput();
  if (!output)
    return {};
  Index starts(typeOf(output).getRank(), 0);
  Axes ones(starts.size(), 1);
  if (auto update = output.getDefiningOp<UpdateSliceOp>())
    return {{update.getUpdate(), update.getStarts(), update.getSteps()}};
  if (auto pad = output.getDefiningOp<PadOp>())
    return {{pad.getInput(), pad.getStarts(), ones}};
  auto concat = output.getDefiningOp<ConcatOp>();
  if (!concat)
    return {{output, starts, ones, kernel.getOutputs().drop_front()}};
  SmallVector<OutputPart> parts;
  Size &start = starts[concat.getAxis()];
  for (Value input : concat.getInputs()) {
    parts.push_back({input, starts, ones});
    start = start + shapeOf(input)[concat.getAxis()];
  }
  return parts;
}

/// All margins are one task, since many tiny tasks would unbalance how the
/// kernel's other tasks are divided among threads.
void ElementEmitter::fillMargins() {
  auto pad = llvm::dyn_cast_if_present<PadOp>(kernel.getRoot());
  if (!pad || !pad.getFiller())
    return;
  Shape whole = shapeOf(pad), inside = shapeOf(pad.getInput());
  ArrayRef<Size> starts = pad.getStarts();
  Value output = frame.getBuffer(kernel.getNumBuffers() - 1);
  frame.parallel(1, 0, [&](Size) {
    Val filler = element(pad.getFiller(), {});
    // Within the input's extent along the earlier axes, a margin is one run.
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      Shape outer = ArrayRef(inside).take_front(axis);
      Size stride = product(ArrayRef(whole).drop_front(axis + 1)),
           end = starts[axis] + inside[axis];
      if (inside[axis] == whole[axis])
        continue;
      nest.loop(product(outer), [&](Size i) {
        Index corner = parts.front().locate(delinearize(i, outer));
        corner.resize(whole.size(), 0);
        auto fill = [&](Size first, Size count) {
          Size offset = linearize(corner, whole) + first * stride;
          nest.vectorLoop(count * stride, lanes, [&](Size j) {
            nest.store(output, offset + j, filler);
          });
        };
        fill(0, starts[axis]);
        fill(end, whole[axis] - end);
      });
    }
  });
}
