//===- InnerProducts.cpp - Products that never leave the cache ------------===//

#include "Channelwise.h"
#include "Generators.h"
#include "RegisterTile.h"
#include "braze/Codegen/ContractionShape.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

static constexpr int64_t panelVectors = 2;

namespace {
/// The contraction with which the work of a composite starts.
struct InnerProduct {
  InnerProduct(ElementEmitter &emitter, CompositeOp anchor,
               const Target &target)
      : emitter(emitter), nest(emitter.getNest()), anchor(anchor),
        problem(&*llvm::find_if(
            anchor.getBody().front(),
            [](Operation &op) { return isa<MatmulOp, ConvolutionOp>(op); })),
        lanes(target.getLanes(real)), width(panelVectors * lanes),
        tileRows(target.getTileRows(panelVectors)) {}

  Value getResult() const { return problem.op->getResult(0); }
  Size countWork() const {
    return floorDiv((problem.rows + 4) * problem.columns * problem.depth,
                    lanes);
  }

  /// The sums of `rows` with one panel of each of `parts`, row by row.
  Vals multiply(const Index &rows, ArrayRef<int64_t> parts, Size panel) {
    int64_t vectors = std::ssize(parts) * panelVectors;
    return multiplyTile(
        nest, problem.depth, vectors,
        Vals(rows.size() * vectors,
             nest.getBuilder().number(0, real).splat(lanes)),
        [&](int64_t row, Size k) {
          Index term = withSize(Index(problem.depthShape.size(), 0),
                                std::ssize(problem.depthShape) - 1, k);
          return emitter.element(anchor.getInputs()[0],
                                 problem.getLhsIndex(0, rows[row], term));
        },
        [&](Size k, int64_t v) {
          return emitter.element(anchor.getInputs()[1],
                                 {parts[v / panelVectors], panel, k,
                                  v % panelVectors * lanes + nest.lane(lanes)});
        });
  }

  /// Hands `body` the panel, and how many of the `columns` lie in it.
  void withPanel(Size panel, int64_t columns,
                 function_ref<void(Size, int64_t)> body) const {
    int64_t whole = columns / width;
    Val number = nest.evaluate(panel);
    if (whole)
      nest.when(number < double(whole),
                [&] { body(nest.bindInScope(number, whole), width); });
    if (columns % width)
      nest.when(eq(number, double(whole)),
                [&] { body(whole, columns % width); });
  }

  ElementEmitter &emitter;
  LoopNest &nest;
  CompositeOp anchor;
  ContractionShape problem;
  int64_t lanes, width, tileRows;
};
} // namespace

/// The number of input rows that `rows` rows of the result read.
static int64_t countInputRows(ConvolutionOp op, int64_t rows) {
  return (rows - 1) * op.getStrides()[0] +
         (shapeOf(op.getFilter())[0].getValue() - 1) * op.getDilations()[0] + 1;
}

int64_t cpu::countStagedRows(ConvolutionOp op, const Target &target) {
  constexpr int64_t mostBytes = 128 << 10, enoughTasks = 12;
  Shape input = shapeOf(op.getInput()), result = shapeOf(op);
  int64_t width = panelVectors * target.getLanes(real),
          groups = int64_t(op.getGroups());
  if (input.size() != 4 || !isStatic(shapeOf(op.getFilter())) ||
      input[3] != groups || result[3] != groups || !hasFixedRows(op) ||
      product(result) == 0 || input[2].getValue() < target.getTileRows(2))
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
      int64_t row = i / panelVectors, offset = i % panelVectors * first.lanes,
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
        first.withPanel(index[2], channels, [&](Size panel, int64_t count) {
          generateStrip(index[0], index[1], panel, count);
        });
      });
}

/// A task is one panel of each gate against a block of rows.
void cpu::generateGatedContraction(ElementEmitter &emitter, CompositeOp op,
                                   const Target &target) {
  constexpr int64_t blockTiles = 8;
  InnerProduct inner(emitter, op, target);
  LoopNest &nest = emitter.getNest();
  const ContractionShape &problem = inner.problem;
  Shape panels = shapeOf(op.getInputs()[1]);
  int64_t gates = panels[0].getValue(), width = inner.width,
          units = problem.columns.getValue() / gates;
  Value spill =
      nest.getBuilder().allocateLocal(real, inner.tileRows * gates * width);
  SmallVector<Value> results{op.getBody().front().back().getOperand(0)};
  if (auto joined = results.front().getDefiningOp<ConcatOp>())
    results = joined.getInputs();

  auto multiply = [&](const Index &rows, Size panel) {
    // Few rows take several gates at once, to have enough independent sums.
    int64_t together =
        std::max<int64_t>((inner.tileRows - 1) / std::ssize(rows) * 5 / 6, 1);
    for (int64_t gate = 0; gate < gates; gate += together) {
      Axes parts = axisRange(gate, std::min(gate + together, gates));
      int64_t vectors = std::ssize(parts) * panelVectors;
      for (auto [i, sum] : llvm::enumerate(inner.multiply(rows, parts, panel)))
        nest.store(spill,
                   (int64_t(i) / vectors * gates + gate) * width +
                       int64_t(i) % vectors * inner.lanes +
                       nest.lane(inner.lanes),
                   sum);
    }
  };
  auto combine = [&](Size row, Size slot, Size firstUnit, Size unit) {
    emitter.supply(inner.getResult(), [&](ArrayRef<Size> index) {
      int64_t gate = (index.back() - firstUnit - unit).getValue() / units;
      return nest.load(spill, real, (slot * gates + gate) * width + unit);
    });
    Index index = problem.getResultIndex(0, row, firstUnit + unit);
    for (auto [i, result] : llvm::enumerate(results))
      emitter.finishAnchor(
          op, withSize(index, 0, index[0] + int64_t(i) * shapeOf(result)[0]),
          emitter.element(result, index));
    emitter.supply({}, {});
  };

  Size tiles = ceilDiv(problem.rows, inner.tileRows);
  auto generateTile = [&](Size tile, Size panel) {
    Size top = tile * inner.tileRows,
         count = min(problem.rows - top, inner.tileRows);
    // A short tile repeats its last row. A dynamic number of rows gets code for
    // three tile heights.
    SmallVector<int64_t> heights{1, inner.tileRows / 2, inner.tileRows};
    if (std::optional<int64_t> rows = problem.rows.getConstant())
      heights = {*rows % inner.tileRows, std::min(*rows, inner.tileRows)};
    int64_t covered = 0;
    for (int64_t height : heights) {
      Val live = nest.evaluate(count);
      if (height > covered)
        nest.when((live > double(covered)) & (live < double(height + 1)), [&] {
          Index rows;
          for (int64_t i = 0; i < height; ++i)
            rows.push_back(nest.bindInScope(
                nest.evaluate(min(top + i, problem.rows - 1)), problem.rows));
          multiply(rows, panel);
        });
      covered = height;
    }
    inner.withPanel(panel, units, [&](Size known, int64_t length) {
      nest.loop(top, top + count, problem.rows, [&](Size row) {
        nest.vectorLoop(length, width, [&](Size unit) {
          combine(row, row - top, known * width, unit);
        });
      });
    });
  };
  Shape tasks{ceilDiv(tiles, blockTiles), panels[1]};
  emitter.getFrame().parallel(
      product(tasks), inner.countWork(), [&](Size task) {
        Index index = delinearize(task, tasks);
        Size start = index[0] * blockTiles;
        nest.loop(start, min(start + blockTiles, tiles), tiles,
                  [&](Size tile) { generateTile(tile, index[1]); });
      });
}
