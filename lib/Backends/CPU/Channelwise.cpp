//===- Channelwise.cpp - Convolution with narrow groups -------------------===//

#include "Channelwise.h"

#include "Generators.h"
#include "braze/Codegen/ContractionShape.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {

/// Vectors run across the groups, as a depthwise convolution needs. A block of
/// neighbouring pixels is computed together, and shares its loads.
class ChannelwiseGenerator {
public:
  ChannelwiseGenerator(ElementEmitter &emitter, CompositeOp anchor);

  void generate();
  void generateRow(const Index &place, Size first, int64_t count) {
    row = place;
    firstFeature = first;
    features = count;
    generateFixedRow();
  }

private:
  /// The input's column under a tap of a pixel.
  Size getColumn(Size pixel, Size tap) {
    return pixel * op.getStrides().back() + tap * op.getDilations().back() -
           op.getPadding().back();
  }
  /// Adds the terms of one row of taps, for one channel of each group.
  Vals addRow(const Index &source, const Index &taps, Size channel,
              Size feature, Vals sums);
  Vals sumBlock(Size feature);
  /// A block that `isGuarded` may reach past either end of the row.
  void generateBlock(Size first, int64_t count, bool isGuarded);
  /// The blocks at the edges have code of their own, without the padding's
  /// taps.
  void generateFixedRow();
  void generateSegment(Size segment);

  static constexpr int64_t segmentBlocks = 16, mostSpilled = 1024;

  ElementEmitter &emitter;
  LoopNest &nest;
  CompositeOp anchor;
  ConvolutionOp op;
  Shape input, filter, result;
  /// The last spatial axis, in the input and the result.
  int64_t along;
  int64_t groupFeatures, lanes, block = 8;
  /// This task's image, and its position along the other spatial axes.
  Index row;
  /// The features that are being generated.
  Size firstFeature;
  int64_t features;
  /// The block that is being generated.
  struct {
    Size first;
    int64_t count = 0;
    bool isGuarded = false;
  } pixels;
  Value spill;
};

} // namespace

ChannelwiseGenerator::ChannelwiseGenerator(ElementEmitter &emitter,
                                           CompositeOp anchor)
    : emitter(emitter), nest(emitter.getNest()), anchor(anchor),
      op(cast<ConvolutionOp>(ContractionShape(anchor).op)),
      input(shapeOf(op.getInput())), filter(shapeOf(op.getFilter())),
      result(shapeOf(op)), along(std::ssize(input) - 2),
      groupFeatures(filter.back().getValue() / int64_t(op.getGroups())),
      // A vector holds whole groups, so a fixed shuffle gives each lane its
      // input channel.
      lanes(std::max<int64_t>(emitter.getLanes() / groupFeatures, 1) *
            groupFeatures),
      features(result.back().getValue()),
      spill(nest.getBuilder().allocateLocal(
          dtypeOf(op),
          block * std::min(result.back().getValue(), mostSpilled))) {
  // Seven divides the widths of most image models.
  if (mod(result[along], 8) != 0 && mod(result[along], 7) == 0)
    block = 7;
}

Vals ChannelwiseGenerator::addRow(const Index &source, const Index &taps,
                                  Size channel, Size feature, Vals sums) {
  constexpr int64_t mostUnrolled = 32;
  DType dtype = dtypeOf(op);
  auto addTerm = [&](Vals &totals, int64_t pixel, Size tap) {
    Size column = getColumn(pixels.first + pixel, tap);
    if (isKnownLess(column, 0) || isKnownAtMost(input[along], column))
      return;
    Val x;
    if (pixels.isGuarded)
      x = nest.memoize(this, join(source, {column, channel, feature}), [&] {
        return emitter.paddedElement(
            op.getInput(),
            join(source,
                 {column,
                  floorDiv(feature, groupFeatures) * filter[along] + channel}),
            nest.getBuilder().number(0, dtypeOf(op.getInput())));
      });
    else
      x = emitter.element(
          op.getInput(),
          join(source,
               {column,
                floorDiv(feature, groupFeatures) * filter[along] + channel}));
    Val weight =
        emitter.element(op.getFilter(), join(taps, {tap, channel, feature}));
    totals[pixel] = multiplyAdd(x.to(dtype), weight.to(dtype), totals[pixel]);
  };
  int64_t width = filter[along - 1].getValue();
  if (width > mostUnrolled)
    return nest.loop(width, sums, [&](Size tap, Vals carried) {
      for (int64_t pixel = 0; pixel < pixels.count; ++pixel)
        addTerm(carried, pixel, tap);
      return carried;
    });

  // The terms are ordered by input column, so that each input occupies a
  // register only briefly.
  SmallVector<std::array<int64_t, 3>> terms;
  for (int64_t pixel = 0; pixel < pixels.count; ++pixel)
    for (int64_t tap = 0; tap < width; ++tap)
      terms.push_back({getColumn(pixel, tap).getValue(), pixel, tap});
  llvm::sort(terms);
  for (auto [column, pixel, tap] : terms)
    addTerm(sums, pixel, tap);
  return sums;
}

Vals ChannelwiseGenerator::sumBlock(Size feature) {
  auto descend = [&](auto &self, const Index &source, const Index &taps,
                     const Vals &sums) -> Vals {
    size_t axis = taps.size();
    if (std::ssize(source) == along)
      return nest.loop(filter[along], sums, [&](Size channel, const Vals &x) {
        return addRow(source, taps, channel, feature, x);
      });
    int64_t dilation = op.getDilations()[axis];
    Size top = row[axis + 1] * op.getStrides()[axis] - op.getPadding()[axis];
    return nest.loop(
        max(ceilDiv(-top, dilation), 0),
        min(ceilDiv(input[axis + 1] - top, dilation), filter[axis]),
        filter[axis] + 1, sums, [&](Size tap, const Vals &x) {
          Size position = nest.bindInScope(nest.evaluate(top + tap * dilation),
                                           input[axis + 1]);
          return self(self, join(source, {position}), join(taps, {tap}), x);
        });
  };
  Val zero = nest.getBuilder().number(0, dtypeOf(op));
  return descend(descend, {row.front()}, {},
                 Vals(pixels.count, zero.splat(nest.countLanes(feature))));
}

void ChannelwiseGenerator::generateBlock(Size first, int64_t count,
                                         bool isGuarded) {
  pixels = {first, count, isGuarded};
  if (!isGuarded && emitter.hasShortEpilogue())
    return nest.vectorLoop(features, lanes, [&](Size offset) {
      Size feature = firstFeature + offset;
      for (auto [i, sum] : llvm::enumerate(sumBlock(feature)))
        emitter.finishAnchor(anchor, join(row, {first + int64_t(i), feature}),
                             sum);
    });

  // A long epilogue is a loop of its own, and so is compiled once.
  nest.blockLoop(
      features, mostSpilled / lanes * lanes, [&](Size done, int64_t run) {
        Size start = firstFeature + done;
        nest.loop(run / lanes, [&](Size i) {
          Size offset = i * lanes + nest.lane(lanes);
          for (auto [pixel, sum] : llvm::enumerate(sumBlock(start + offset)))
            nest.store(spill, offset + int64_t(pixel) * run, sum);
        });
        if (int64_t rest = run % lanes) {
          Size offset = run - rest + nest.lane(rest);
          for (auto [pixel, sum] : llvm::enumerate(sumBlock(start + offset)))
            nest.store(spill, offset + int64_t(pixel) * run, sum);
        }
        nest.loop(isGuarded ? min(result[along] - first, count) : count,
                  [&](Size pixel) {
                    nest.vectorLoop(run, 2 * emitter.getLanes(), [&](Size i) {
                      emitter.finishAnchor(
                          anchor, join(row, {first + pixel, start + i}),
                          nest.load(spill, dtypeOf(op), pixel * run + i));
                    });
                  });
      });
}

void ChannelwiseGenerator::generateFixedRow() {
  int64_t width = result[along].getValue();
  auto isInside = [&](int64_t first) {
    return first + block <= width && getColumn(first, 0).getValue() >= 0 &&
           getColumn(first + block - 1, filter[along - 1] - 1).getValue() <
               input[along].getValue();
  };
  for (int64_t first = 0; first < width;) {
    int64_t inner = 0;
    while (isInside(first + inner * block))
      ++inner;
    if (inner)
      nest.loop(inner, [&](Size i) {
        generateBlock(first + i * block, block, /*isGuarded=*/false);
      });
    else
      generateBlock(first, std::min(block, width - first), /*isGuarded=*/false);
    first += std::max<int64_t>(inner, 1) * block;
  }
}

void ChannelwiseGenerator::generateSegment(Size segment) {
  Size blocks = ceilDiv(result[along], block), start = segment * segmentBlocks;
  nest.loop(start, min(start + segmentBlocks, blocks), blocks, [&](Size i) {
    Size first = i * block;
    Size room = min(min(getColumn(first, 0), result[along] - first - block),
                    input[along] - 1 -
                        getColumn(first + block - 1, filter[along - 1] - 1));
    Val isInside = nest.evaluate(room) >= 0;
    // Nothing may be loaded for the block before it is known to be inside.
    nest.when(isInside, [&] {
      generateBlock(nest.bindInScope(nest.evaluate(first), result[along] + 1),
                    block, /*isGuarded=*/false);
    });
    nest.when(~isInside,
              [&] { generateBlock(first, block, /*isGuarded=*/true); });
  });
}

bool cpu::hasFixedRows(ConvolutionOp op) {
  // Wider padding would mean many blocks with code of their own, and a wider
  // row too few tasks.
  constexpr int64_t mostReach = 16, mostWidth = 512;
  int64_t along = op.getType().getRank() - 2;
  Size width = shapeOf(op)[along];
  return shapeOf(op.getInput())[along].isConstant() && width.isConstant() &&
         width.getValue() <= mostWidth &&
         isKnownAtMost(shapeOf(op.getFilter())[along - 1] *
                               op.getDilations().back() +
                           op.getPadding().back(),
                       mostReach);
}

void ChannelwiseGenerator::generate() {
  bool isFixed = hasFixedRows(op);
  Shape tasks =
      join(ArrayRef(result).take_front(along).vec(),
           {isFixed ? 1 : ceilDiv(result[along], block * segmentBlocks)});
  Size work = floorDiv(product(result) * product(getDepthShape(op)), lanes);
  emitter.getFrame().parallel(product(tasks), work + emitter.estimateWork(),
                              [&](Size task) {
                                row = delinearize(task, tasks);
                                Size segment = row.back();
                                row.pop_back();
                                if (isFixed)
                                  generateFixedRow();
                                else
                                  generateSegment(segment);
                              });
}

void cpu::generateChannelwiseRow(ElementEmitter &emitter, CompositeOp anchor,
                                 const Index &row, Size firstFeature,
                                 int64_t count) {
  ChannelwiseGenerator(emitter, anchor).generateRow(row, firstFeature, count);
}

void cpu::generateChannelwise(ElementEmitter &emitter, CompositeOp op) {
  ChannelwiseGenerator(emitter, op).generate();
}
