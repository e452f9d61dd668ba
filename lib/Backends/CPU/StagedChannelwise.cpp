//===- StagedChannelwise.cpp - A product, then a depthwise filter ---------===//

#include "Channelwise.h"
#include "InnerProduct.h"
#include "TileChoices.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

/// The number of input rows that `rows` rows of the result read.
static int64_t countInputRows(ConvolutionOp op, int64_t rows) {
  return (rows - 1) * op.getStrides()[0] +
         (shapeOf(op.getFilter())[0].getValue() - 1) * op.getDilations()[0] + 1;
}

int64_t cpu::countStagedRows(ConvolutionOp op, const Target &target) {
  constexpr int64_t mostBytes = 128 << 10, enoughTasks = 12;
  Shape input = shapeOf(op.getInput()), result = shapeOf(op);
  int64_t width = InnerProduct::panelVectors * target.getLanes(real),
          groups = int64_t(op.getGroups());
  if (input.size() != 4 || !isStatic(shapeOf(op.getFilter())) ||
      input[3] != groups || result[3] != groups || !hasFixedRows(op) ||
      product(result) == 0 ||
      input[2].getValue() < target.getTileRows(InnerProduct::panelVectors))
    return 0;
  int64_t room = mostBytes / (input[2].getValue() * width * 4),
          height = guess(op, result[1]), rows = height;
  if (!isKnownAtMost(input[1], room))
    while (rows > 0 && countInputRows(op, rows) > room)
      --rows;
  if (rows == 0)
    return 0;
  int64_t strips =
      std::max(ceilDiv(height, rows).getValue(), enoughTasks * width / groups);
  rows = ceilDiv(height, strips).getValue();
  // Neighbouring strips both compute the rows that they share.
  bool isWasteful = strips > 1 && 4 * countInputRows(op, rows) >
                                      5 * rows * op.getStrides()[0];
  return isWasteful ? 0 : rows;
}

/// A task is one panel of channels in a strip of rows. It computes that part of
/// the depthwise convolution's input on its stack, and convolves it there.
void cpu::generateStagedChannelwise(ElementEmitter &emitter, CompositeOp op,
                                    const Target &target) {
  InnerProduct first(emitter, op, target);
  LoopNest &nest = emitter.getNest();
  auto depthwise = cast<ConvolutionOp>(ContractionShape(op).op);
  Shape input = shapeOf(depthwise.getInput()), result = shapeOf(op);
  int64_t stripRows =
              op->getAttrOfType<mlir::IntegerAttr>(tileAttrName).getInt(),
          reach = countInputRows(depthwise, stripRows), width = first.width,
          channels = input[3].getValue(), tileRows = first.tileRows;
  int64_t mostPixels = std::min(reach, input[1].getConstant().value_or(reach)) *
                       input[2].getValue();
  Value stage = nest.getBuilder().allocateLocal(real, mostPixels * width);

  auto fillTile = [&](Size pixel, Size slot, Size panel, int64_t count) {
    Index rows;
    for (int64_t i = 0; i < tileRows; ++i)
      rows.push_back(pixel + i);
    Vals sums = first.multiply(rows, 0, panel);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      int64_t row = i / InnerProduct::panelVectors,
              offset = i % InnerProduct::panelVectors * first.lanes,
              live = std::min(first.lanes, count - offset);
      if (live <= 0)
        continue;
      Size column = offset + nest.lane(live);
      emitter.supply(first.getResult(),
                     [&](ArrayRef<Size>) { return sums[i].lanes(0, live); });
      nest.store(stage, (slot + row) * width + column,
                 emitter.element(depthwise.getInput(),
                                 first.problem.getResultIndex(
                                     0, rows[row], panel * width + column)));
    }
  };
  auto generateStrip = [&](Size image, Size strip, Size panel, int64_t count) {
    Size start = strip * stripRows * depthwise.getStrides()[0] -
                 depthwise.getPadding()[0];
    Size top = max(start, 0),
         pixels = max(min(start + reach, input[1]) - top, 0) * input[2];
    nest.loop(0, ceilDiv(pixels, tileRows), mostPixels, [&](Size tile) {
      // The last tile overlaps the one before it.
      Size slot = min(tile * tileRows, pixels - tileRows);
      fillTile(nest.bindInScope(
                   nest.evaluate((image * input[1] + top) * input[2] + slot),
                   first.problem.rows - tileRows + 1),
               nest.bindInScope(nest.evaluate(slot), mostPixels), panel, count);
    });

    emitter.supply(depthwise.getInput(), [&](ArrayRef<Size> index) {
      Size offset =
          ((index[1] - top) * input[2] + index[2] - panel) * width + index[3];
      return nest.memoize(&stage, offset,
                          [&] { return nest.load(stage, real, offset); });
    });
    nest.loop(strip * stripRows, min((strip + 1) * stripRows, result[1]),
              result[1], [&](Size row) {
                generateChannelwiseRow(emitter, op, {image, row}, panel * width,
                                       count);
              });
    emitter.supply({}, {});
  };

  Shape tasks{result[0], ceilDiv(result[1], stripRows),
              ceilDiv(channels, width)};
  emitter.getFrame().parallel(
      product(tasks), first.countWork() + product(result), [&](Size task) {
        Index index = delinearize(task, tasks);
        choosePanel(nest, index[2], channels, width,
                    [&](Size panel, int64_t count) {
                      generateStrip(index[0], index[1], panel, count);
                    });
      });
}
