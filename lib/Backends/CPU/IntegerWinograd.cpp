//===- IntegerWinograd.cpp - Exact 3x3 convolutions of codes --------------===//
//
// Winograd's F(2, 3) only adds and subtracts, once its filter transform is
// doubled. It is therefore exact on integers, and gives four times each sum.
// Each task transforms the filter on its stack, so the stored weights stay
// int8.
//
//===----------------------------------------------------------------------===//

#include "ConvolutionCosts.h"
#include "Generators.h"
#include "IntegerDots.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

static Val transformInput(function_ref<Val(int64_t)> x, int64_t point) {
  constexpr int64_t pairs[][2] = {{0, 2}, {1, 2}, {2, 1}, {1, 3}};
  Val first = x(pairs[point][0]), second = x(pairs[point][1]);
  return point == 1 ? first + second : first - second;
}

static Val transformFilter(function_ref<Val(int64_t)> x, int64_t point) {
  if (point == 0 || point == 3)
    return x(point ? 2 : 0) * 2;
  Val ends = x(0) + x(2);
  return point == 1 ? ends + x(1) : ends - x(1);
}

static Val transformOutput(function_ref<Val(int64_t)> x, int64_t pixel) {
  return pixel == 0 ? x(0) + x(1) + x(2) : x(1) - x(2) - x(3);
}

namespace {
/// A task is a block of tiles and a group of panels.
class IntegerWinogradGenerator {
public:
  IntegerWinogradGenerator(ElementEmitter &emitter, CompositeOp anchor,
                           const Target &target);

  void generate();

private:
  /// The image, row and column of the task's tile `i`. The last one of all is
  /// repeated, to fill a register tile.
  Index locate(Size i);
  void fillInputs(Size i);
  /// Transforms the panel for one row of the points.
  void fillWeights(Size panel, int64_t row);
  /// Multiplies a register tile, from tile `top` on, at one point.
  void multiply(Size row, Size column, Size top);
  void finish(Size i, Size panel);

  static constexpr int64_t side = 4, points = side * side, vectors = 2;
  static constexpr DType wide = DType::Int16, total = DType::Int32;

  ElementEmitter &emitter;
  LoopNest &nest;
  CodeBuilder &builder;
  CompositeOp anchor;
  const Target &target;
  Value image, panels;
  Shape result, tiles;
  int64_t channels, lanes, width;
  IntegerWinogradPlan plan;
  /// Each pitch is padded by a cache line, so that a tile's points do not all
  /// fall into one set of the cache.
  int64_t inputPitch, weightPitch, productPitch;
  Value inputs, weights, products, pixels;
  Size firstTile;
};
} // namespace

IntegerWinogradGenerator::IntegerWinogradGenerator(ElementEmitter &emitter,
                                                   CompositeOp anchor,
                                                   const Target &target)
    : emitter(emitter), nest(emitter.getNest()), builder(nest.getBuilder()),
      anchor(anchor), target(target), image(anchor.getInputs()[0]),
      panels(anchor.getInputs()[1]), result(shapeOf(anchor)),
      tiles{result[0], ceilDiv(result[1], 2), ceilDiv(result[2], 2)},
      channels(shapeOf(image).back().getValue()), lanes(target.getLanes(total)),
      width(vectors * lanes),
      plan(*anchor.getOps<ConvolutionOp>().begin(), target),
      inputPitch(int64_t(llvm::alignTo(plan.tiles * channels, 32)) | 32),
      weightPitch(channels * width + 32),
      productPitch((plan.tiles * width) | 16),
      inputs(builder.allocateLocal(wide, points * inputPitch)),
      weights(builder.allocateLocal(wide, side * weightPitch)),
      products(builder.allocateLocal(total, points * productPitch)),
      pixels(builder.allocateLocal(total, 4 * width)) {}

Index IntegerWinogradGenerator::locate(Size i) {
  return delinearize(
      nest.bindClamped(nest.evaluate(firstTile + i), product(tiles)), tiles);
}

void IntegerWinogradGenerator::fillInputs(Size i) {
  Index place = locate(i);
  // Reads past the image's edge are clamped. They affect only pixels outside
  // the result.
  auto getPosition = [&](int64_t axis, int64_t step) {
    return nest.bindClamped(nest.evaluate(place[axis] * 2 + step),
                            shapeOf(image)[axis]);
  };
  nest.vectorLoop(channels, 2 * lanes, [&](Size channel) {
    for (int64_t row = 0; row < side; ++row) {
      Vals line;
      for (int64_t x = 0; x < side; ++x)
        line.push_back(transformInput(
            [&](int64_t y) {
              Index index{place[0], getPosition(1, y), getPosition(2, x),
                          channel};
              return emitter.element(image, index).to(wide);
            },
            row));
      for (int64_t column = 0; column < side; ++column)
        nest.store(inputs,
                   (row * side + column) * inputPitch + i * channels + channel,
                   transformInput([&](int64_t x) { return line[x]; }, column));
    }
  });
}

void IntegerWinogradGenerator::fillWeights(Size panel, int64_t row) {
  int64_t words = channels / 2;
  nest.loop(words, [&](Size word) {
    for (int64_t v = 0; v < vectors; ++v) {
      Size lane = v * 2 * lanes + nest.lane(2 * lanes);
      Vals line;
      for (int64_t x = 0; x < 3; ++x)
        line.push_back(transformFilter(
            [&](int64_t y) {
              Index index{0, panel, (y * 3 + x) * words + word, lane};
              return emitter.element(panels, index).to(wide);
            },
            row));
      for (int64_t column = 0; column < side; ++column)
        nest.store(weights, column * weightPitch + word * 2 * width + lane,
                   transformFilter([&](int64_t x) { return line[x]; }, column));
    }
  });
}

void IntegerWinogradGenerator::multiply(Size row, Size column, Size top) {
  constexpr int64_t unrolled = 4;
  Size point = row * side + column;
  auto step = [&](Size word, Vals sums) {
    Vals right;
    for (int64_t v = 0; v < vectors; ++v)
      right.push_back(nest.load(weights, wide,
                                column * weightPitch +
                                    (word * vectors + v) * 2 * lanes +
                                    nest.lane(2 * lanes)));
    for (int64_t i = 0; i < plan.rows; ++i) {
      Size slot = point * inputPitch + (top + i) * channels + word * 2;
      Val left =
          repeatWord(target, nest.load(inputs, wide, slot + nest.lane(2)));
      for (int64_t v = 0; v < vectors; ++v)
        sums[i * vectors + v] =
            addProducts(target, sums[i * vectors + v], left, right[v]);
    }
    return sums;
  };
  Vals sums = nest.unrolledLoop(
      channels / 2, unrolled,
      Vals(plan.rows * vectors, builder.integer(0, total).splat(lanes)), step);
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    nest.store(products,
               point * productPitch + top * width + i * lanes +
                   nest.lane(lanes),
               sums[i]);
}

void IntegerWinogradGenerator::finish(Size i, Size panel) {
  for (int64_t v = 0; v < vectors; ++v) {
    Size lane = v * lanes + nest.lane(lanes);
    std::array<Vals, 2> lines;
    for (int64_t x = 0; x < side; ++x) {
      Vals column;
      for (int64_t y = 0; y < side; ++y)
        column.push_back(nest.load(
            products, total, (y * side + x) * productPitch + i * width + lane));
      for (int64_t y : {0, 1})
        lines[y].push_back(
            transformOutput([&](int64_t k) { return column[k]; }, y));
    }
    for (int64_t pixel = 0; pixel < 4; ++pixel)
      nest.store(pixels, pixel * width + lane,
                 transformOutput([&](int64_t k) { return lines[pixel / 2][k]; },
                                 pixel % 2) >>
                     2);
  }

  Index place = locate(i);
  auto forEachInside = [&](int64_t axis, function_ref<void(Size, Size)> body) {
    nest.loop(0, min(result[axis] - place[axis] * 2, 2), 2, [&](Size step) {
      body(step, nest.bindInScope(nest.evaluate(place[axis] * 2 + step),
                                  result[axis]));
    });
  };
  Size count = mod(result[3], width) == 0
                   ? Size(width)
                   : min(result[3] - panel * width, width);
  forEachInside(1, [&](Size y, Size row) {
    forEachInside(2, [&](Size x, Size column) {
      nest.vectorLoop(count, count.isConstant() ? width : lanes, [&](Size k) {
        emitter.finishAnchor(anchor, {place[0], row, column, panel * width + k},
                             nest.load(pixels, total, (y * 2 + x) * width + k));
      });
    });
  });
}

void IntegerWinogradGenerator::generate() {
  Size allPanels = shapeOf(panels)[1];
  Shape tasks{ceilDiv(product(tiles), plan.tiles),
              ceilDiv(allPanels, plan.panels)};
  Size work = product(tiles) * allPanels * (points * channels / 2);
  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index index = delinearize(task, tasks);
    firstTile = index[0] * plan.tiles;
    Size count = min(product(tiles) - firstTile, plan.tiles),
         registerTiles = ceilDiv(count, plan.rows),
         first = index[1] * plan.panels;
    nest.loop(0, registerTiles * plan.rows, plan.tiles,
              [&](Size i) { fillInputs(i); });
    nest.loop(
        first, min(first + plan.panels, allPanels), allPanels, [&](Size panel) {
          nest.loop(side, [&](Size row) {
            for (int64_t each = 0; each < side; ++each)
              nest.when(eq(nest.evaluate(row), double(each)),
                        [&] { fillWeights(panel, each); });
            nest.loop(side, [&](Size column) {
              nest.loop(registerTiles,
                        [&](Size i) { multiply(row, column, i * plan.rows); });
            });
          });
          nest.loop(0, count, plan.tiles, [&](Size i) { finish(i, panel); });
        });
  });
}

void cpu::generateIntegerWinograd(ElementEmitter &emitter, CompositeOp op,
                                  const Target &target) {
  IntegerWinogradGenerator(emitter, op, target).generate();
}
