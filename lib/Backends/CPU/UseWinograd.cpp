//===- UseWinograd.cpp - Rewrites 3x3 convolutions as batched products ----===//

#include "ConvolutionCosts.h"
#include "Generators.h"
#include "Panels.h"
#include "ToomCook.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::cpu {
#define GEN_PASS_DEF_USEWINOGRADPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;

using namespace braze::prim;

/// Applies `matrix` along the first two axes.
static Value transform(Builder &builder, const Matrix &matrix, Value x) {
  SmallVector<Value> numbers;
  for (const std::vector<double> &row : matrix)
    for (double number : row)
      numbers.push_back(
          builder.reshape(builder.floatConstant(number, dtypeOf(x)), Size(1)));
  Size rows = std::ssize(matrix), columns = std::ssize(matrix.front());
  Value factors = builder.reshape(builder.concat(numbers, 0), {rows, columns});
  Shape space = join({rows, rows}, shapeOf(x));
  Value both =
      builder.binary(BinaryKind::Mul, builder.broadcast(factors, space, {0, 2}),
                     builder.broadcast(factors, space, {1, 3}));
  return builder.reduce(
      BinaryKind::Add,
      builder.binary(
          BinaryKind::Mul, both,
          builder.broadcast(x, space, axisRange(2, std::ssize(space)))),
      {2, 3});
}

/// Gathers the input patch of each tile. `space` is `[patch rows, patch
/// columns, images, tile rows, tile columns, channels]`.
static Value cutTiles(Builder &builder, Value image, const Shape &space,
                      int64_t tile, ArrayRef<int64_t> padding) {
  Shape padded = shapeOf(image);
  SmallVector<Value> indices{builder.iota(space, 2)};
  for (int64_t i : {0, 1}) {
    padded[i + 1] = max(padded[i + 1] + padding[i], space[i + 3] * tile + 2);
    Value first =
        builder.binary(BinaryKind::Mul, builder.iota(space, i + 3),
                       builder.broadcast(builder.intConstant(tile), space, {}));
    indices.push_back(
        builder.binary(BinaryKind::Add, first, builder.iota(space, i)));
  }
  indices.push_back(builder.iota(space, 5));
  return builder.gather(
      builder.pad(image, {0, padding[0], padding[1], 0}, padded), indices);
}

/// The number of rows in each point's matrix. A transform touches all points at
/// once, so a row of padding keeps them from falling into one set of the cache.
static Size countRows(Size tiles, Size channels, Size features) {
  constexpr int64_t leastTiles = 64, setElements = 512;
  bool collides = mod(tiles * channels, setElements) == 0 ||
                  mod(tiles * features, setElements) == 0;
  return tiles + int(collides && isKnownAtMost(leastTiles, tiles));
}

/// A fused kernel keeps the transformed tiles in the cache, but reads the whole
/// filter again in each task.
static bool isWorthFusing(ConvolutionOp op, int64_t tile,
                          const Target &target) {
  constexpr int64_t leastTasks = 8;
  Shape filter = shapeOf(op.getFilter());
  int64_t channels = filter[2].getValue(), features = filter[3].getValue(),
          inTask = countTilesInTask(tile, channels, features, target),
          filterBytes = (tile + 2) * (tile + 2) * channels * features * 4;
  return inTask > 0 && countTiles(op, tile) >= leastTasks * inTask &&
         filterBytes <= target.cacheBytes * (inTask > 8 ? 5 : 2) / 4;
}

static Value rewrite(Builder &builder, ConvolutionOp op, int64_t tile,
                     const Target &target) {
  ToomCook matrices(tile);
  Shape result = shapeOf(op),
        tiles{result[0], ceilDiv(result[1], tile), ceilDiv(result[2], tile)};
  Size side = tile + 2, channels = shapeOf(op.getInput()).back(),
       features = result.back();
  Shape points{side * side, product(tiles), channels};
  Size rows = countRows(product(tiles), channels, features);
  auto keep = [&](CompositeOp composite) {
    composite.setFusion(Fusion::Contiguous);
    composite->setAttr(tileAttrName, builder.getI64IntegerAttr(tile));
    return composite;
  };

  auto convolve = [&](Value image, Value weights) {
    return builder.emit<ConvolutionOp>(op.getType(), image, weights,
                                       op.getStrides(), op.getDilations(),
                                       op.getPadding(), op.getGroups());
  };
  // The filter is transformed straight into the panels that the product needs,
  // so that the product's packing folds away.
  bool isFused = isWorthFusing(op, tile, target);
  int64_t lanes = target.getLanes(DType::Float32),
          wanted = lanes * (isFused ? 2
                                    : target.choosePanelVectors(
                                          rows, features, DType::Float32));
  int64_t width = mod(features, wanted) == 0 ? wanted : features.getValue();
  Shape matrixShape{side * side, channels, features};
  Value filter = unpackPanels(
      builder,
      keep(builder.composite(
          winogradFilterName, op.getFilter(),
          [&](ValueRange x) {
            Value transformed = transform(builder, matrices.filter, x[0]);
            return packPanels(builder,
                              builder.reshape(transformed, matrixShape), width);
          })),
      matrixShape);
  if (isFused) {
    Value panels = packPanels(builder, filter, wanted);
    return keep(
        builder.composite(winogradName, {op.getInput(), panels, op.getFilter()},
                          [&](ValueRange x) { return convolve(x[0], x[2]); }));
  }

  CompositeOp input = keep(
      builder.composite(winogradInputName, op.getInput(), [&](ValueRange x) {
        Value patches =
            cutTiles(builder, x[0], join(join({side, side}, tiles), {channels}),
                     tile, op.getPadding());
        return builder.pad(
            builder.reshape(transform(builder, matrices.input, patches),
                            points),
            Shape(3, 0), withSize(points, 1, rows));
      }));
  input->setAttr(paddingAttrName, op.getPaddingAttr());
  input->setAttr(countsAttrName, SizesAttr::get(builder.getContext(), tiles));
  return keep(builder.composite(
      winogradOutputName,
      {op.getInput(), op.getFilter(), builder.matmul(input, filter)},
      [&](ValueRange x) { return convolve(x[0], x[1]); }));
}

namespace {
struct UseWinogradPass : cpu::impl::UseWinogradPassBase<UseWinogradPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> target = Target::parseFor(getOperation(), arch);
    if (failed(target))
      return signalPassFailure();
    Builder builder(&getContext());
    getOperation().walk([&](ConvolutionOp op) {
      if (op->getParentOfType<CompositeOp>())
        return;
      builder.moveBefore(op);
      int64_t tile = chooseWinogradTile(op, *target);
      if (!tile || llvm::any_of(op.getPadding(),
                                [](int64_t padding) { return padding < 0; }))
        return;
      op.replaceAllUsesWith(rewrite(builder, op, tile, *target));
      op.erase();
    });
  }
};
} // namespace
