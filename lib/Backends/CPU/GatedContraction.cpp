//===- GatedContraction.cpp - A recurrent cell's product and gates --------===//

#include "InnerProduct.h"
#include "TileChoices.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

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
      int64_t vectors = std::ssize(parts) * InnerProduct::panelVectors;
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
    // A dynamic number of rows gets code for three tile heights.
    SmallVector<int64_t> heights{1, inner.tileRows / 2, inner.tileRows};
    if (std::optional<int64_t> rows = problem.rows.getConstant())
      heights = {*rows % inner.tileRows, std::min(*rows, inner.tileRows)};
    chooseHeight(nest, count, heights, [&](int64_t height) {
      multiply(bindRows(nest, top, height, problem.rows, problem.rows), panel);
    });
    choosePanel(nest, panel, units, width, [&](Size known, int64_t length) {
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
