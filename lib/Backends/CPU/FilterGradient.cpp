//===- FilterGradient.cpp - The gradient of a convolution's filter --------===//
//
// Each weight sums, over all pixels, the image under its tap times the gradient
// of its feature. The image is read where it lies, through a table of the
// pixels' offsets, so no patch is copied.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

static ArrayRef<int64_t> getAxes(CompositeOp op, StringRef name) {
  return op->getAttrOfType<mlir::DenseI64ArrayAttr>(name);
}

namespace {
/// A task owns the weights of a few channels and of one panel of features, for
/// one piece of the pixels. Its rows are the pairs of a tap and a channel.
class FilterGradientGenerator {
public:
  FilterGradientGenerator(ElementEmitter &emitter, CompositeOp op,
                          const Target &target);

  void generate();

private:
  void chooseTile(const Target &target);
  /// Fills `offsets` and `panel` for `count` pixels.
  void stage(Size firstPixel, Size count);
  void addTile(Size firstRow, int64_t height, Size count);
  void finish(Size piece);

  /// A panel of this many pixels stays in the first-level cache.
  static constexpr int64_t chunkPixels = 96;

  ElementEmitter &emitter;
  LoopNest &nest;
  CodeBuilder &builder;
  CompositeOp op;
  Value gradient, image;
  DType dtype, totalType;
  /// The batch, and then the spatial axes of the gradient.
  Shape pixelShape, tapShape;
  Size pieceLength;
  /// The channels and the features are those of one group.
  int64_t taps, channels, features, groups;
  /// In a depthwise convolution each feature has its own channel, and a panel
  /// spans many groups.
  bool isDepthwise;
  int64_t lanes, vectors = 1, width = 0, tileRows = 0, blockChannels = 0;
  Value offsets, panel, totals;
  /// Where this task starts. `firstChannel` counts within the group, and the
  /// other two count across all groups.
  Size firstChannel, firstImageChannel, firstFeature;
};
} // namespace

FilterGradientGenerator::FilterGradientGenerator(ElementEmitter &emitter,
                                                 CompositeOp op,
                                                 const Target &target)
    : emitter(emitter), nest(emitter.getNest()), builder(nest.getBuilder()),
      op(op), gradient(op.getInputs()[0]), image(op.getInputs()[1]),
      dtype(dtypeOf(op)), pixelShape(typeOf(gradient).getDims().drop_back()),
      tapShape(getAxes(op, tapsAttrName).begin(),
               getAxes(op, tapsAttrName).end()),
      pieceLength(ceilDiv(product(pixelShape), shapeOf(op)[0])),
      taps(product(tapShape).getValue()),
      channels(shapeOf(op)[2].getValue() / taps),
      features(shapeOf(op)[1].getValue()),
      groups(shapeOf(image).back().getValue() / channels),
      isDepthwise(channels == 1 && features == groups),
      lanes(target.getLanes(dtype)) {
  if (isDepthwise)
    groups = 1;
  features /= groups;
  totalType = isLongContraction(dtype, floorDiv(pieceLength, chunkPixels))
                  ? DType::Float64
                  : dtype;
  chooseTile(target);
  offsets = builder.allocateLocal(DType::Int64, chunkPixels);
  panel = builder.allocateLocal(dtype, chunkPixels * width);
  totals = builder.allocateLocal(totalType, blockChannels * taps * width);
}

/// A last panel or block overlaps the one before it, so all are whole.
void FilterGradientGenerator::chooseTile(const Target &target) {
  constexpr int64_t mostTotals = 16384;
  if (features < lanes)
    lanes = int64_t(llvm::bit_floor(uint64_t(features)));
  // As in `choosePanelVectors`, in half cycles for each pixel and row.
  auto cost = [&](int64_t count) {
    auto rows = double(target.getTileRows(count)), columns = double(count);
    return double(llvm::divideCeil(features, count * lanes)) *
           (std::max(rows * columns, rows + columns + 1) / rows + 0.1);
  };
  int64_t widest = std::min({isDepthwise ? 2 : target.registers / 8,
                             features / lanes, mostTotals / (taps * lanes)});
  for (int64_t count = 2; count <= widest; ++count)
    vectors = cost(count) < cost(vectors) ? count : vectors;
  width = vectors * lanes;
  tileRows = target.getTileRows(vectors);

  int64_t most = std::clamp<int64_t>(filterGradientRows / taps, 1, channels);
  blockChannels =
      int64_t(llvm::divideCeil(channels, llvm::divideCeil(channels, most)));
}

void FilterGradientGenerator::stage(Size firstPixel, Size count) {
  ArrayRef<int64_t> strides = getAxes(op, stridesAttrName);
  nest.loop(0, count, chunkPixels, [&](Size k) {
    Index pixel = delinearize(
        nest.bindInScope(nest.evaluate(firstPixel + k), product(pixelShape)),
        pixelShape);
    Index corner = join(pixel, {0});
    for (auto [axis, stride] : llvm::enumerate(strides))
      corner[axis + 1] = corner[axis + 1] * stride;
    nest.store(offsets, k, nest.evaluate(linearize(corner, shapeOf(image))));
    for (int64_t v = 0; v < vectors; ++v) {
      Size column = v * lanes + nest.lane(lanes);
      nest.store(
          panel, k * width + column,
          emitter.element(gradient, join(pixel, {firstFeature + column})));
    }
  });
}

void FilterGradientGenerator::addTile(Size firstRow, int64_t height,
                                      Size count) {
  ArrayRef<int64_t> dilations = getAxes(op, dilationsAttrName);
  // The rows of a tile are neighbours in the image, and `totals` has them in
  // the filter's order.
  SmallVector<Value> starts;
  Index places;
  for (int64_t i = 0; i < height; ++i) {
    Index row = delinearize(firstRow + i, Shape{taps, blockChannels});
    Index index = join(join({0}, delinearize(row[0], tapShape)),
                       {firstImageChannel + row[1]});
    for (auto [axis, dilation] : llvm::enumerate(dilations))
      index[axis + 1] = index[axis + 1] * dilation;
    starts.push_back(emitter.addressOf(image, index));
    places.push_back((row[1] * taps + row[0]) * width);
  }

  auto addPixel = [&](Size k, Vals sums) {
    Size offset = nest.bindInScope(nest.load(offsets, DType::Int64, k),
                                   typeOf(image).getNumElements());
    Vals right;
    for (int64_t v = 0; v < vectors; ++v)
      right.push_back(
          nest.load(panel, dtype, k * width + v * lanes + nest.lane(lanes)));
    for (int64_t i = 0; i < height; ++i) {
      Val left = isDepthwise ? Val()
                             : nest.load(starts[i], dtype, offset).splat(lanes);
      for (int64_t v = 0; v < vectors; ++v) {
        if (isDepthwise)
          left = nest.load(starts[i], dtype,
                           offset + v * lanes + nest.lane(lanes));
        sums[i * vectors + v] =
            multiplyAdd(left, right[v], sums[i * vectors + v]);
      }
    }
    return sums;
  };
  Vals sums = nest.unrolledLoop(
      count, /*factor=*/4,
      Vals(height * vectors, builder.number(0, dtype).splat(lanes)), addPixel);
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    Size slot = places[i / vectors] + i % vectors * lanes + nest.lane(lanes);
    nest.store(totals, slot,
               nest.load(totals, totalType, slot) + sums[i].to(totalType));
  }
}

/// The filter has its features first, so the totals are transposed.
void FilterGradientGenerator::finish(Size piece) {
  nest.loop(vectors, [&](Size v) {
    nest.vectorLoop(blockChannels * taps, emitter.getLanes(), [&](Size row) {
      nest.tileLoop(lanes, [&](Size i) {
        Size column = v * lanes + i;
        emitter.finishAnchor(
            op, {piece, firstFeature + column, firstChannel * taps + row},
            nest.load(totals, totalType, row * width + column).to(dtype));
      });
    });
  });
}

void FilterGradientGenerator::generate() {
  Size pixels = product(pixelShape);
  int64_t rows = blockChannels * taps;
  Shape tasks{shapeOf(op)[0], groups, ceilDiv(features, width),
              ceilDiv(channels, blockChannels)};
  Size work =
      floorDiv((pixels + 4) * (groups * features * channels * taps), 2 * lanes);
  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index place = delinearize(task, tasks);
    auto locate = [&](Size block, int64_t length, int64_t extent) {
      return extent % length == 0
                 ? block * length
                 : nest.bindClamped(nest.evaluate(block * length),
                                    extent - length + 1);
    };
    firstFeature = place[1] * features + locate(place[2], width, features);
    firstChannel = locate(place[3], blockChannels, channels);
    firstImageChannel =
        isDepthwise ? firstFeature : place[1] * channels + firstChannel;

    nest.vectorLoop(rows * width, emitter.getLanes(), [&](Size i) {
      nest.store(totals, i, builder.number(0, totalType));
    });
    Size first = place[0] * pieceLength,
         length = max(min(pixels - first, pieceLength), 0);
    nest.loop(0, ceilDiv(length, chunkPixels),
              ceilDiv(pieceLength, chunkPixels), [&](Size chunk) {
                Size count = min(length - chunk * chunkPixels, chunkPixels);
                stage(first + chunk * chunkPixels, count);
                nest.blockLoop(rows, tileRows, [&](Size row, int64_t height) {
                  addTile(row, height, count);
                });
              });
    finish(place[0]);
  });
}

bool cpu::isDirectFilterGradient(CompositeOp op) {
  // The totals of one channel must fit a task's stack.
  constexpr int64_t mostTaps = 1024;
  if (op.getName() != filterGradientName || op.getType().getNumElements() == 0)
    return false;
  ArrayRef<int64_t> taps = getAxes(op, tapsAttrName);
  return isStatic(shapeOf(op)) &&
         shapeOf(op.getInputs()[1]).back().isConstant() &&
         product(Shape(taps.begin(), taps.end())).getValue() <= mostTaps;
}

void cpu::generateFilterGradient(ElementEmitter &emitter, CompositeOp op,
                                 const Target &target) {
  FilterGradientGenerator(emitter, op, target).generate();
}
