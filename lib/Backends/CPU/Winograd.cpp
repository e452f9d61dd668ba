//===- Winograd.cpp - The transforms around Winograd's products -----------===//

#include "Generators.h"
#include "ToomCook.h"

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

/// Between the first row and the last, each pair is for opposite points, and
/// differs only in the signs of its odd terms.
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

/// Here the columns pair up: even rows take their sum, and odd their
/// difference.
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

/// A task for each tile.
void cpu::generateWinogradInput(ElementEmitter &emitter, CompositeOp op) {
  int64_t tile = getTile(op);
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
        Index place = delinearize(task, tiles);
        nest.vectorLoop(
            shapeOf(op).back(), emitter.getLanes(), [&](Size channel) {
              auto load = [&](int64_t row, int64_t column) {
                return emitter.paddedElement(
                    op.getInputs()[0],
                    {place[0], place[1] * tile + row - padding[0],
                     place[2] * tile + column - padding[1], channel},
                    zero);
              };
              transform(ToomCook(tile).input, applyInput, load,
                        [&](int64_t row, int64_t column, Val y) {
                          emitter.finishAnchor(
                              op, {row * (tile + 2) + column, task, channel},
                              y);
                        });
            });
      });
}

namespace {
/// A task is a tile, whose pixels wait on the stack for a loop that has the
/// epilogue.
///
/// The transforms mix all the pixels of a tile, so each gets the rounding error
/// of the greatest, and any NaN. A pixel that is faint beside the tile's
/// products is therefore computed again, from its own window. Sums of squares
/// over the features, or *energies*, measure both.
class OutputGenerator {
public:
  OutputGenerator(ElementEmitter &emitter, CompositeOp op)
      : emitter(emitter), nest(emitter.getNest()), op(op), tile(getTile(op)),
        result(shapeOf(op)), run(std::min(result.back().getOffset(), mostRun)),
        zero(nest.getBuilder().number(0, real)),
        pixels(nest.getBuilder().allocateLocal(real, tile * tile * run)) {}

  void generate();

private:
  /// The sum, over this run's features, of what `add` adds to a vector.
  Val sumFeatures(function_ref<Val(Size feature, Val sum)> add);
  /// Fills `pixels`, and gives the energy of the tile's products.
  Val transformTile(Size task);
  /// `place` is the pixel's in the result, and `slot` its offset in `pixels`.
  void finishPixel(const Index &place, Size slot, Val tileEnergy);
  void convolvePixel(const Index &place, Size slot, Val skipsZeros);

  static constexpr DType real = DType::Float32;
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
  /// Those that it holds now.
  Size firstFeature;
  int64_t featureCount = 0;
};
} // namespace

Val OutputGenerator::sumFeatures(function_ref<Val(Size, Val)> add) {
  return emitter.reduce(
      {BinaryKind::Add, real, {featureCount}, 1, /*mayVectorize=*/true},
      [&](Val sum, const Index &feature) { return add(feature[0], sum); });
}

Val OutputGenerator::transformTile(Size task) {
  return sumFeatures([&](Size i, Val energy) {
    Val ofColumn;
    auto load = [&](int64_t row, int64_t column) {
      Val product =
          emitter.element(op.getInputs()[2],
                          {row * (tile + 2) + column, task, firstFeature + i});
      // A sum for each column keeps the chain of additions short.
      ofColumn =
          row ? multiplyAdd(product, product, ofColumn) : product * product;
      if (row == tile + 1)
        energy = energy + ofColumn;
      return product;
    };
    transform(ToomCook(tile).output, applyOutput, load,
              [&](int64_t row, int64_t column, Val y) {
                nest.store(pixels, (row * tile + column) * run + i, y);
              });
    return energy;
  });
}

void OutputGenerator::convolvePixel(const Index &place, Size slot,
                                    Val skipsZeros) {
  Operation *convolution = &op.getBody().front().front();
  auto forEachFeature = [&](function_ref<void(Size)> body) {
    nest.vectorLoop(featureCount, emitter.getLanes(), body);
  };
  forEachFeature([&](Size i) { nest.store(pixels, slot + i, zero); });
  Shape depth = getDepthShape(convolution);
  nest.loop(depth[0] * depth[1], [&](Size tap) {
    nest.loop(depth[2], [&](Size channel) {
      Index k = join(delinearize(tap, ArrayRef(depth).drop_back()), {channel});
      Val x = emitter.leftFactor(convolution, join(place, {0}), k);
      nest.when(ne(x, 0) | ~skipsZeros, [&] {
        forEachFeature([&](Size i) {
          Val weight = emitter.rightFactor(convolution,
                                           join(place, {firstFeature + i}), k);
          nest.store(pixels, slot + i,
                     multiplyAdd(x, weight, nest.load(pixels, real, slot + i)));
        });
      });
    });
  });
}

void OutputGenerator::finishPixel(const Index &place, Size slot,
                                  Val tileEnergy) {
  // Ordinary tiles stay far below this ratio of energies, at which the error is
  // about 1e-4 of the pixel.
  constexpr double mostRatio = 1 << 18;
  Val energy = sumFeatures([&](Size i, Val sum) {
    Val y = nest.load(pixels, real, slot + i);
    return multiplyAdd(y, y, sum);
  });
  // Finite products mean finite weights, to which a zero contributes nothing.
  // That keeps a blank background cheap.
  Val isFinite = tileEnergy < HUGE_VAL;
  nest.when(~(isFinite & (tileEnergy * (1 / mostRatio) <= energy)),
            [&] { convolvePixel(place, slot, /*skipsZeros=*/isFinite); });
  nest.vectorLoop(featureCount, emitter.getLanes(), [&](Size i) {
    emitter.finishAnchor(op, join(place, {firstFeature + i}),
                         nest.load(pixels, real, slot + i));
  });
}

void OutputGenerator::generate() {
  Shape tiles{result[0], ceilDiv(result[1], tile), ceilDiv(result[2], tile)};
  Size work =
      typeOf(op.getInputs()[2]).getNumElements() + emitter.estimateWork();
  emitter.getFrame().parallel(product(tiles), work, [&](Size task) {
    Index place = delinearize(task, tiles);
    // Visits a pixel's position in the tile, and in the result.
    auto forEachPixel = [&](int64_t axis, function_ref<void(Size, Size)> body) {
      Size first = place[axis] * tile;
      Size inside =
          mod(result[axis], tile) == 0 ? tile : min(result[axis] - first, tile);
      nest.loop(0, inside, tile, {}, [&](Size i, const Vals &) {
        body(i, nest.bind(nest.evaluate(first + i), result[axis]));
        return Vals();
      });
    };
    nest.blockLoop(result.back().getOffset(), run,
                   [&](Size first, int64_t count) {
                     firstFeature = first;
                     featureCount = count;
                     Val energy = transformTile(task);
                     forEachPixel(1, [&](Size row, Size y) {
                       forEachPixel(2, [&](Size column, Size x) {
                         finishPixel({place[0], y, x},
                                     (row * tile + column) * run, energy);
                       });
                     });
                   });
  });
}

void cpu::generateWinogradOutput(ElementEmitter &emitter, CompositeOp op) {
  OutputGenerator(emitter, op).generate();
}
