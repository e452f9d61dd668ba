//===- Winograd.cpp - The transforms around Winograd's products -----------===//

#include "Generators.h"
#include "RegisterTile.h"
#include "ToomCook.h"

#include <cfloat>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

/// The sum of the elements of `x` at `first`, `first + step`, ..., each times
/// its coefficient. Null if all those are 0.
static Val combine(ArrayRef<double> coefficients, ArrayRef<Val> x,
                   size_t first = 0, size_t step = 1) {
  Val sum;
  // Backwards, since the last coefficient is 1 and needs no product.
  for (size_t i = x.size(); i-- > 0;) {
    if (i % step != first || coefficients[i] == 0)
      continue;
    if (coefficients[i] == 1)
      sum = sum ? sum + x[i] : x[i];
    else
      sum = sum ? multiplyAdd(x[i], x[i].like(coefficients[i]), sum)
                : x[i] * coefficients[i];
  }
  return sum;
}

/// Applies the input transform. Its inner rows come in pairs, for the points
/// `p` and `-p`, which differ only in the signs of their odd terms.
static Vals applyInput(const Matrix &matrix, ArrayRef<Val> x) {
  Vals y{combine(matrix.front(), x)};
  for (size_t row = 1; row + 1 < matrix.size(); row += 2) {
    Val even = combine(matrix[row], x, 0, 2),
        odd = combine(matrix[row], x, 1, 2);
    y.append({even + odd, even - odd});
  }
  y.push_back(combine(matrix.back(), x));
  return y;
}

/// Applies the output transform. Its inner columns come in pairs, of which even
/// rows use the sum and odd rows the difference.
static Vals applyOutput(const Matrix &matrix, ArrayRef<Val> x) {
  std::array<Vals, 2> folded{Vals(x), Vals(x)};
  for (size_t i = 1; i + 1 < x.size(); i += 2) {
    folded[0][i] = x[i] + x[i + 1];
    folded[1][i] = x[i] - x[i + 1];
  }
  Vals y;
  for (auto [row, given] : llvm::enumerate(matrix)) {
    std::vector<double> coefficients = given;
    for (size_t i = 2; i + 1 < x.size(); i += 2)
      coefficients[i] = 0;
    y.push_back(combine(coefficients, folded[row % 2]));
  }
  return y;
}

static Vals applyFilter(const Matrix &matrix, ArrayRef<Val> x) {
  Vals y;
  for (const std::vector<double> &row : matrix)
    y.push_back(combine(row, x));
  return y;
}

/// Applies a matrix along both axes of a square, and hands `store` each result.
static void transform(const Matrix &matrix,
                      Vals (*apply)(const Matrix &, ArrayRef<Val>),
                      function_ref<Val(int64_t, int64_t)> load,
                      function_ref<void(int64_t, int64_t, Val)> store) {
  int64_t side = std::ssize(matrix.front());
  std::vector<Vals> rows(matrix.size());
  for (int64_t column = 0; column < side; ++column) {
    Vals x;
    for (int64_t row = 0; row < side; ++row)
      x.push_back(load(row, column));
    for (auto [row, y] : llvm::zip(rows, apply(matrix, x)))
      row.push_back(y);
  }
  for (auto [row, x] : llvm::enumerate(rows))
    for (auto [column, y] : llvm::enumerate(apply(matrix, x)))
      store(int64_t(row), int64_t(column), y);
}

static int64_t getTile(CompositeOp op) {
  return op->getAttrOfType<mlir::IntegerAttr>(tileAttrName).getInt();
}

/// Hands `store` each point of the tile at `place`, by image, row and column.
static void
transformInput(ElementEmitter &emitter, CompositeOp op,
               ArrayRef<int64_t> padding, const Index &place,
               function_ref<void(Size point, Size channel, Val)> store) {
  LoopNest &nest = emitter.getNest();
  int64_t tile = getTile(op);
  Value image = op.getInputs()[0];
  Val zero = nest.getBuilder().number(0, dtypeOf(op));
  nest.vectorLoop(shapeOf(image).back(), emitter.getLanes(), [&](Size channel) {
    auto load = [&](int64_t row, int64_t column) {
      return emitter.paddedElement(
          image,
          {place[0], place[1] * tile + row - padding[0],
           place[2] * tile + column - padding[1], channel},
          zero);
    };
    transform(ToomCook(tile).input, applyInput, load,
              [&](int64_t row, int64_t column, Val y) {
                store(row * (tile + 2) + column, channel, y);
              });
  });
}

/// A task for each tile.
void cpu::generateWinogradInput(ElementEmitter &emitter, CompositeOp op) {
  ArrayRef<int64_t> padding =
      op->getAttrOfType<mlir::DenseI64ArrayAttr>(paddingAttrName);
  ArrayRef<Size> tiles =
      op->getAttrOfType<SizesAttr>(countsAttrName).getValues();
  LoopNest &nest = emitter.getNest();
  Val zero = nest.getBuilder().number(0, dtypeOf(op));
  Shape result = shapeOf(op);
  if (result[1] != product(tiles))
    emitter.getFrame().parallel(1, 0, [&](Size) {
      nest.loop(result[0], [&](Size point) {
        nest.vectorLoop(result[2], emitter.getLanes(), [&](Size channel) {
          emitter.finishAnchor(op, {point, product(tiles), channel}, zero);
        });
      });
    });
  emitter.getFrame().parallel(
      product(tiles), op.getType().getNumElements(), [&](Size task) {
        transformInput(emitter, op, padding, delinearize(task, tiles),
                       [&](Size point, Size channel, Val y) {
                         emitter.finishAnchor(op, {point, task, channel}, y);
                       });
      });
}

/// A task for a few channels of one panel.
void cpu::generateWinogradFilter(ElementEmitter &emitter, CompositeOp op) {
  constexpr int64_t blockChannels = 16;
  LoopNest &nest = emitter.getNest();
  int64_t tile = getTile(op);
  Shape result = shapeOf(op),
        tasks{result[1], ceilDiv(result[2], blockChannels)};
  auto transformVector = [&](Size panel, Size channel, Size column) {
    transform(
        ToomCook(tile).filter, applyFilter,
        [&](int64_t i, int64_t j) {
          return emitter.element(op.getInputs()[0],
                                 {i, j, channel, panel * result[3] + column});
        },
        [&](int64_t i, int64_t j, Val y) {
          emitter.finishAnchor(op, {i * (tile + 2) + j, panel, channel, column},
                               y);
        });
  };
  emitter.getFrame().parallel(product(tasks), product(result), [&](Size task) {
    Index place = delinearize(task, tasks);
    Size first = place[1] * blockChannels;
    nest.loop(first, min(first + blockChannels, result[2]), result[2],
              [&](Size channel) {
                nest.vectorLoop(result[3], emitter.getLanes(), [&](Size i) {
                  transformVector(place[0], channel, i);
                });
              });
  });
}

namespace {
/// Turns a tile's products into pixels, which wait on the stack for a loop that
/// has the epilogue.
///
/// The transforms mix all the pixels of a tile, so each gets the rounding error
/// of the largest, and any NaN. A tile in which some pixel is tiny compared
/// with the products is therefore convolved directly instead. Both are measured
/// by their *energy*, which is the sum of squares over the features.
class OutputGenerator {
public:
  OutputGenerator(ElementEmitter &emitter, CompositeOp op)
      : emitter(emitter), nest(emitter.getNest()), op(op), tile(getTile(op)),
        result(shapeOf(op)), run(std::min(result.back().getValue(), mostRun)),
        zero(nest.getBuilder().number(0, real)),
        pixels(nest.getBuilder().allocateLocal(real, tile * tile * run)) {}

  /// The tiles, by image, row and column.
  Shape getTiles() const {
    return {result[0], ceilDiv(result[1], tile), ceilDiv(result[2], tile)};
  }
  using Products = function_ref<Val(Size point, Size feature)>;
  void generateTile(Size number, Products products);

private:
  /// The sum, over this run's features, of what `add` adds to a vector.
  Val sumFeatures(function_ref<Val(Size feature, Val sum)> add);
  /// The offset in `pixels` of a pixel's first feature.
  Size getSlot(Size row, Size column) const {
    return (row * tile + column) * run;
  }
  /// Runs over the tile's rows or columns that lie inside the result.
  Vals loopInside(int64_t axis, ArrayRef<Val> inits, LoopNest::Body body);
  /// Fills `pixels` from the products, and gives their energy.
  Val transformTile(Products products);
  Val findLeastEnergy();
  /// Fills `pixels` from the image and the filter.
  void convolveTile();
  void finishTile();

  static constexpr int64_t mostRun = 256;

  ElementEmitter &emitter;
  LoopNest &nest;
  CompositeOp op;
  int64_t tile;
  Shape result;
  /// The most features that `pixels` holds.
  int64_t run;
  Val zero;
  Value pixels;
  /// This task's tile, by image, row and column.
  Index place;
  /// The features that `pixels` holds now.
  Size firstFeature;
  int64_t featureCount = 0;
};
} // namespace

Val OutputGenerator::sumFeatures(function_ref<Val(Size, Val)> add) {
  return emitter.reduce(
      {BinaryKind::Add, real, {featureCount}, 1, /*mayVectorize=*/true},
      [&](Val sum, const Index &feature) { return add(feature[0], sum); });
}

Val OutputGenerator::transformTile(Products products) {
  return sumFeatures([&](Size i, Val energy) {
    Val ofColumn;
    auto load = [&](int64_t row, int64_t column) {
      Val product = products(row * (tile + 2) + column, firstFeature + i);
      // A sum for each column keeps the chain of additions short.
      ofColumn =
          row ? multiplyAdd(product, product, ofColumn) : product * product;
      if (row == tile + 1)
        energy = energy + ofColumn;
      return product;
    };
    transform(ToomCook(tile).output, applyOutput, load,
              [&](int64_t row, int64_t column, Val y) {
                nest.store(pixels, getSlot(row, column) + i, y);
              });
    return energy;
  });
}

Vals OutputGenerator::loopInside(int64_t axis, ArrayRef<Val> inits,
                                 LoopNest::Body body) {
  Size inside = mod(result[axis], tile) == 0
                    ? tile
                    : min(result[axis] - place[axis] * tile, tile);
  return nest.loop(0, inside, tile, inits, body);
}

Val OutputGenerator::findLeastEnergy() {
  auto visit = [&](Size row, const Vals &start) {
    return loopInside(2, start, [&](Size column, const Vals &least) {
      Val energy = sumFeatures([&](Size i, Val sum) {
        Val y = nest.load(pixels, real, getSlot(row, column) + i);
        return multiplyAdd(y, y, sum);
      });
      return Vals{select(energy < least[0], energy, least[0])};
    });
  };
  return loopInside(1, zero.like(FLT_MAX), visit).front();
}

/// Takes four pixels and two vectors of features at a time. The pixels share
/// the weights' loads, and there are enough independent sums to keep the
/// processor busy.
void OutputGenerator::convolveTile() {
  constexpr int64_t group = 4;
  Operation *convolution = &op.getBody().front().front();
  Shape depth = getDepthShape(convolution);
  auto convolve = [&](Size firstPixel, Size feature) {
    auto addTerm = [&](const Index &k, Vals sums) {
      Val weight =
          emitter.rightFactor(convolution, {firstFeature + feature}, k);
      for (auto [i, sum] : llvm::enumerate(sums)) {
        Index pixel = delinearize(firstPixel + int64_t(i), Shape{tile, tile});
        Val x = emitter.leftFactor(convolution,
                                   {place[0], place[1] * tile + pixel[0],
                                    place[2] * tile + pixel[1], 0},
                                   k);
        sum = multiplyAdd(x, weight, sum);
      }
      return sums;
    };
    Vals sums = nest.loop(
        depth[0] * depth[1], Vals(group, zero.splat(nest.countLanes(feature))),
        [&](Size tap, const Vals &start) {
          Index taps = delinearize(tap, ArrayRef(depth).drop_back());
          return nest.loop(depth[2], start, [&](Size channel, const Vals &x) {
            return addTerm(join(taps, {channel}), x);
          });
        });
    for (auto [i, sum] : llvm::enumerate(sums))
      nest.store(pixels, (firstPixel + int64_t(i)) * run + feature, sum);
  };
  nest.blockLoop(featureCount, 2 * int64_t(emitter.getLanes()),
                 [&](Size first, int64_t count) {
                   nest.loop(tile * tile / group, [&](Size i) {
                     convolve(i * group, first + nest.lane(count));
                   });
                 });
}

void OutputGenerator::finishTile() {
  auto locate = [&](int64_t axis, Size i) {
    return nest.bind(nest.evaluate(place[axis] * tile + i), result[axis]);
  };
  loopInside(1, {}, [&](Size row, const Vals &) {
    return loopInside(2, {}, [&](Size column, const Vals &) {
      Index pixel{place[0], locate(1, row), locate(2, column)};
      nest.vectorLoop(featureCount, 2 * emitter.getLanes(), [&](Size i) {
        emitter.finishAnchor(op, join(pixel, {firstFeature + i}),
                             nest.load(pixels, real, getSlot(row, column) + i));
      });
      return Vals();
    });
  });
}

void OutputGenerator::generateTile(Size number, Products products) {
  // Ordinary tiles stay far below this ratio of energies, at which the error is
  // about 1e-4 of the pixel.
  constexpr double mostRatio = 1 << 18;
  place = delinearize(number, getTiles());
  nest.blockLoop(result.back().getValue(), run, [&](Size first, int64_t count) {
    firstFeature = first;
    featureCount = count;
    Val bound = transformTile(products) * (1 / mostRatio);
    // A NaN or an infinity fails the comparison too.
    nest.when(~(bound <= findLeastEnergy()), [&] { convolveTile(); });
    finishTile();
  });
}

void cpu::generateWinogradOutput(ElementEmitter &emitter, CompositeOp op) {
  OutputGenerator output(emitter, op);
  Value products = op.getInputs()[2];
  Size work = typeOf(products).getNumElements() + emitter.estimateWork();
  emitter.getFrame().parallel(product(output.getTiles()), work, [&](Size task) {
    output.generateTile(task, [&](Size point, Size feature) {
      return emitter.element(products, {point, task, feature});
    });
  });
}

int64_t cpu::countTilesInTask(int64_t tile, int64_t channels, int64_t features,
                              const Target &target) {
  constexpr int64_t mostBytes = 300 << 10, mostRegisterTiles = 4;
  int64_t rows = target.getTileRows(2),
          width = 2 * target.getLanes(DType::Float32);
  int64_t bytes = (tile + 2) * (tile + 2) * rows * 4 *
                  (channels + int64_t(llvm::alignTo(features, width)));
  return std::min(mostBytes / bytes, mostRegisterTiles) * rows;
}

/// A task is a few tiles, whose transforms and products stay on its stack.
void cpu::generateWinograd(ElementEmitter &emitter, CompositeOp op,
                           const Target &target) {
  LoopNest &nest = emitter.getNest();
  Value panels = op.getInputs()[1];
  Shape shape = shapeOf(panels);
  int64_t points = shape[0].getValue(), channels = shape[2].getValue(),
          width = shape[3].getValue(), features = shape[1].getValue() * width,
          lanes = target.getLanes(real), vectors = width / lanes,
          rows = target.getTileRows(vectors);
  int64_t inTask =
      std::max<int64_t>(
          countTilesInTask(getTile(op), channels, features, target) / rows, 1) *
      rows;
  // Each pitch is padded by a cache line, so that a tile's points do not all
  // fall into one set of the cache.
  auto getPitch = [&](int64_t length) {
    return int64_t(llvm::alignTo(inTask * length, 16)) | 16;
  };
  int64_t inputPitch = getPitch(channels), productPitch = getPitch(features);
  Value inputs = nest.getBuilder().allocateLocal(real, points * inputPitch),
        products = nest.getBuilder().allocateLocal(real, points * productPitch);
  auto multiply = [&](Size point, Size panel, Size top) {
    Vals sums = multiplyTile(
        nest, channels, vectors,
        Vals(rows * vectors, nest.getBuilder().number(0, real).splat(lanes)),
        [&](int64_t row, Size k) {
          return nest.load(inputs, real,
                           point * inputPitch + (top + row) * channels + k);
        },
        [&](Size k, int64_t v) {
          return emitter.element(
              panels, {point, panel, k, v * lanes + nest.lane(lanes)});
        });
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      nest.store(products,
                 point * productPitch + (top + i / vectors) * features +
                     panel * width + i % vectors * lanes + nest.lane(lanes),
                 sums[i]);
  };

  OutputGenerator output(emitter, op);
  Shape tiles = output.getTiles();
  ArrayRef<int64_t> padding =
      (*op.getOps<ConvolutionOp>().begin()).getPadding();
  Size work = product(tiles) * (points * channels * features / (2 * lanes));
  emitter.getFrame().parallel(
      ceilDiv(product(tiles), inTask), work, [&](Size task) {
        Size first = task * inTask, count = min(product(tiles) - first, inTask),
             registerTiles = ceilDiv(count, rows);
        // The last tile is repeated to fill a register tile.
        auto getNumber = [&](Size i) {
          return nest.bindClamped(nest.evaluate(first + i), product(tiles));
        };
        nest.loop(0, registerTiles * rows, inTask, [&](Size i) {
          transformInput(emitter, op, padding, delinearize(getNumber(i), tiles),
                         [&](Size point, Size channel, Val y) {
                           nest.store(
                               inputs,
                               point * inputPitch + i * channels + channel, y);
                         });
        });
        nest.loop(points, [&](Size point) {
          nest.loop(shape[1], [&](Size panel) {
            nest.loop(registerTiles,
                      [&](Size i) { multiply(point, panel, i * rows); });
          });
        });
        nest.loop(0, count, inTask, [&](Size i) {
          output.generateTile(getNumber(i), [&](Size point, Size feature) {
            return nest.load(products, real,
                             point * productPitch + i * features + feature);
          });
        });
      });
}
