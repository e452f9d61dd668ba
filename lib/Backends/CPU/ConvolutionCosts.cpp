//===- ConvolutionCosts.cpp - Chooses among ways to convolve --------------===//

#include "ConvolutionCosts.h"

#include "braze/Codegen/Backend.h"

using namespace braze;
using namespace braze::cpu;
using namespace braze::prim;

/// The batch, height and width to tune for. A dynamic batch counts as one
/// image, and a dynamic side as at least 14, which is usual deep in a network.
static Shape guessImages(ConvolutionOp op) {
  constexpr int64_t leastSide = 14, usualSide = 56;
  SizeRanges ranges = getSizeRanges(op);
  Shape sizes = op.getType().getDims().drop_back();
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (!size.isConstant())
      size = axis == 0 ? 1
                       : std::max(ranges.get(size).hint.value_or(usualSide),
                                  leastSide);
  return sizes;
}

int64_t cpu::countTiles(ConvolutionOp op, int64_t side) {
  Shape images = guessImages(op);
  return (images[0] * ceilDiv(images[1], side) * ceilDiv(images[2], side))
      .getValue();
}

/// Estimates the cycles of a 3x3 convolution: by Winograd's method if `tile` is
/// not 0, and else directly, with `terms` products in each lane at once.
/// Loading the weights partly overlaps the products, and each transformed
/// element is written and read again.
static double estimateCycles(ConvolutionOp op, const Target &target,
                             int64_t tile, double terms = 1) {
  constexpr double cyclesPerByte = 0.3, cyclesPerTransformed = 0.9;
  Shape filter = shapeOf(op.getFilter());
  auto channels = double(filter[2].getValue()),
       features = double(filter[3].getValue());
  // A filter that is being trained is transformed and packed in each call.
  double cyclesToPrepare = dependsOnWeightsAlone(op.getFilter()) ? 0 : 1.5;
  int64_t side = std::max<int64_t>(tile, 1);
  auto tiles = double(countTiles(op, side)),
       points = double((side + 2) * (side + 2));
  double compute =
             tiles / (1.7 * terms * double(target.getLanes(DType::Float32))),
         fetch = cyclesPerByte * (terms > 1 ? 1 : 4);
  return points *
         (channels * features *
              (std::max(compute, fetch) + 0.3 * std::min(compute, fetch) +
               (tile ? cyclesToPrepare : 0)) +
          (tile ? tiles * (channels + features) * cyclesPerTransformed : 0));
}

static bool suitsWinograd(ConvolutionOp op) {
  constexpr int64_t leastChannels = 16;
  Shape filter = shapeOf(op.getFilter()), result = shapeOf(op);
  Axes ones{1, 1};
  return filter.size() == 4 && filter[0] == 3 && filter[1] == 3 &&
         op.getStrides().vec() == ones && op.getDilations().vec() == ones &&
         op.getGroups() == 1 && product(result) != 0 &&
         !isKnownLess(min(filter[2], filter[3]), leastChannels);
}

int64_t cpu::chooseWinogradTile(ConvolutionOp op, const Target &target) {
  if (!suitsWinograd(op) || dtypeOf(op.getInput()) != DType::Float32)
    return 0;
  return std::ranges::min({0, 2, 4}, {}, [&](int64_t tile) {
    return estimateCycles(op, target, tile);
  });
}

IntegerWinogradPlan::IntegerWinogradPlan(ConvolutionOp op,
                                         const Target &target) {
  constexpr int64_t stackBytes = 490 << 10, mostTiles = 72, enoughTasks = 8,
                    leastPanels = 2;
  Shape filter = shapeOf(op.getFilter());
  // One row fewer leaves a register for each product before it is added.
  int64_t all = countTiles(op, 2), mostRows = target.getTileRows(2) - 1,
          channels = filter[2].getValue(),
          width = 2 * target.getLanes(DType::Int32);
  // The stack holds 4 points of a panel, and 16 of each tile's input and sums.
  int64_t most = std::min((stackBytes - 8 * channels * width) /
                              (32 * channels + 64 * width),
                          mostTiles),
          blocks = ceilDiv(all, most).getValue();
  tiles = ceilDiv(all, blocks).getValue();
  rows = std::ranges::min({mostRows, mostRows - 1}, {}, [&](int64_t count) {
    return llvm::alignTo(tiles, count);
  });
  tiles = std::min(int64_t(llvm::alignTo(tiles, rows)), most / rows * rows);
  Size allPanels = ceilDiv(filter[3], width);
  panels = max(ceilDiv(allPanels, ceilDiv(enoughTasks, blocks)), leastPanels)
               .getValue();
}

/// The number of quantized products that a lane computes in the time of one
/// float product. It is lower without VNNI, since the additions are then
/// separate instructions.
static double countTerms(DType codes, const Target &target) {
  if (codes == DType::Int16)
    return target.hasVnni ? 2 : 1.5;
  return target.sumsInShorts() ? 2.3 : 4;
}

/// Like `countTerms`, for integer Winograd; 0 if that does not apply.
static double countWinogradTerms(ConvolutionOp op, const Target &target) {
  // Each transform costs as much as this many products of what it transforms.
  constexpr double ofInput = 3, ofFilter = 5, ofOutput = 8;
  Shape filter = shapeOf(op.getFilter());
  if (!suitsWinograd(op) || target.native.isArm() ||
      9 * filter[2].getValue() > codegen::mostNarrowDepth)
    return 0;
  IntegerWinogradPlan plan(op, target);
  int64_t width = 2 * target.getLanes(DType::Int32);
  double saving = 9 * double(countTiles(op, 1)) / 16 /
                  double(llvm::alignTo(countTiles(op, 2), plan.rows));
  return countTerms(DType::Int16, target) * saving /
         (1 + ofInput / double(min(plan.panels * width, filter[3]).getValue()) +
          ofFilter / double(plan.tiles) +
          ofOutput / double(filter[2].getValue()));
}

bool cpu::prefersIntegerWinograd(ConvolutionOp op, DType codes,
                                 const Target &target) {
  return countWinogradTerms(op, target) > countTerms(codes, target);
}

bool cpu::isFasterInFloats(ConvolutionOp op, DType codes, const Target &target,
                           bool mayUseWinograd) {
  // With fewer terms, scaling and rounding the sums outweighs the products.
  constexpr int64_t leastDepth = 48;
  // Quantization gets a bonus, since it also saves the neighbouring layers a
  // conversion and makes the file smaller.
  constexpr double favour = 0.7;
  if (product(typeOf(op.getFilter()).getDims().drop_back()).getValue() <
      leastDepth)
    return true;
  int64_t tile = mayUseWinograd ? chooseWinogradTile(op, target) : 0;
  double terms =
      std::max(countTerms(codes, target), countWinogradTerms(op, target));
  return tile && estimateCycles(op, target, tile) <
                     favour * estimateCycles(op, target, 0, terms);
}
