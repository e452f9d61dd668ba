//===- Factorizations.cpp - LU, Cholesky and triangular solves ------------===//

#include "Generators.h"
#include "RegisterTile.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
constexpr int64_t tileRows = 4, mostVectors = 3;
/// The bytes for a row of the widest panel, and for that row's entry in
/// `origins`.
constexpr int64_t scratchRowBytes = mostVectors * 64 + 8;

/// LU, Cholesky and the triangular solve each copy a *panel* of columns at a
/// time to scratch memory. Nearly all their work is to solve that panel against
/// a lower triangle, in register tiles.
class PanelGenerator {
public:
  PanelGenerator(ElementEmitter &emitter, CpuFrame &frame, CompositeOp op);

  void generateSolve(bool hasUnitDiagonal);
  void generateCholesky();
  void generateLu();

private:
  using Matrix = function_ref<Val(Size row, Size column)>;

  Size at(Size row, int64_t vector) const {
    return row * width + vector * lanes + nest.lane(lanes);
  }
  Val load(Size offset) { return nest.load(panel, dtype, offset); }
  Val input(int operand, Size row, Size column) {
    return emitter.element(op.getInputs()[operand], join(batch, {row, column}));
  }
  Val output(Size row, Size column) {
    return emitter.loadOutput(join(batch, {row, column}));
  }
  void store(Size row, Size column, Val value) {
    emitter.storeOutput(join(batch, {row, column}), value);
  }
  void clear(Size count);
  /// Runs `body` for the panel's columns, in vectors.
  void forEachColumn(function_ref<void(Size)> body) {
    nest.vectorLoop(min(columns - first, width), lanes, body);
  }
  /// Returns the panel's tile of rows from `top` on, minus `lower` times the
  /// panel's first `depth` rows.
  Vals eliminate(const Index &own, Size top, Size depth, Matrix lower);
  /// The rows of the tile at `top`. A tile past the end repeats the last row.
  Index getTileRows(Size top);
  void storeTile(Size top, const Vals &sums);
  void solve(Size count, Matrix lower, bool hasUnitDiagonal);
  /// Eliminates below the diagonal in one column, after choosing its pivot.
  void pivotOn(Size column);

  ElementEmitter &emitter;
  CpuFrame &frame;
  LoopNest &nest;
  CompositeOp op;
  DType dtype;
  Shape batchShape;
  Size rows, columns;
  int64_t lanes, vectors, width;
  /// For LU, `origins` has the input's row for each row of the output.
  Value panel, origins;
  Index batch;
  /// The panel's first column.
  Size first;
};
} // namespace

static bool solves(CompositeOp op) { return op.getInputs().size() == 2; }

static Size countTaskBytes(CompositeOp op) {
  ArrayRef<Size> shape = typeOf(op.getInputs().back()).getDims();
  return (shape[shape.size() - 2] + tileRows) * scratchRowBytes;
}

/// The panels of a solve are independent, and a task takes this many columns.
static constexpr int64_t taskColumns = 48;

static Size countTasks(CompositeOp op) {
  ArrayRef<Size> shape = op.getType().getDims();
  return product(shape.drop_back(2)) *
         (solves(op) ? ceilDiv(shape.back(), taskColumns) : 1);
}

PanelGenerator::PanelGenerator(ElementEmitter &emitter, CpuFrame &frame,
                               CompositeOp op)
    : emitter(emitter), frame(frame), nest(emitter.getNest()), op(op),
      dtype(dtypeOf(op)), lanes(frame.getVectorBytes() / getInfo(dtype).bytes),
      panel(frame.getOwnScratch(countTaskBytes(op))) {
  ArrayRef<Size> shape = typeOf(op.getInputs().back()).getDims();
  batchShape = shape.drop_back(2);
  rows = shape[shape.size() - 2];
  columns = shape.back();
  // A panel is a whole number of tiles wide, and divides `taskColumns`.
  vectors = lanes < tileRows                ? 2
            : isKnownAtMost(columns, lanes) ? 1
                                            : mostVectors;
  width = vectors * lanes;
  origins = nest.address(panel, dtype, (rows + tileRows) * width);
}

void PanelGenerator::clear(Size count) {
  nest.loop(count, [&](Size row) {
    for (int64_t v = 0; v < vectors; ++v)
      nest.store(panel, at(row, v), nest.getBuilder().number(0, dtype));
  });
}

Index PanelGenerator::getTileRows(Size top) {
  Index own;
  for (int64_t i = 0; i < tileRows; ++i)
    own.push_back(nest.bindClamped(nest.evaluate(top + i), rows));
  return own;
}

Vals PanelGenerator::eliminate(const Index &own, Size top, Size depth,
                               Matrix lower) {
  Vals sums = multiplyTile(
      nest, depth, vectors,
      Vals(tileRows * vectors, nest.getBuilder().number(0, dtype).splat(lanes)),
      [&](int64_t row, Size k) { return lower(own[row], k); },
      [&](Size k, int64_t v) { return load(at(k, v)); });
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    sums[i] = load(at(top + i / vectors, i % vectors)) - sums[i];
  return sums;
}

void PanelGenerator::storeTile(Size top, const Vals &sums) {
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    nest.store(panel, at(top + i / vectors, i % vectors), sums[i]);
}

/// `count` is a whole number of tiles, or all the rows.
void PanelGenerator::solve(Size count, Matrix lower, bool hasUnitDiagonal) {
  nest.loop(
      0, ceilDiv(count, tileRows), ceilDiv(rows, tileRows), [&](Size tile) {
        Size top = tile * tileRows;
        Index own = getTileRows(top);
        Vals sums = eliminate(own, top, top, lower);
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
          int64_t row = i / vectors;
          for (int64_t k = 0; k < row; ++k)
            sums[i] = multiplyAdd(-lower(own[row], own[k]),
                                  sums[k * vectors + i % vectors], sums[i]);
          if (!hasUnitDiagonal)
            sums[i] = sums[i] / lower(own[row], own[row]);
        }
        storeTile(top, sums);
      });
}

void PanelGenerator::generateSolve(bool hasUnitDiagonal) {
  Shape tasks = join(batchShape, {ceilDiv(columns, taskColumns)});
  Size work = floorDiv(
      product(batchShape) * (rows + 16) * rows * (columns + width), 4 * lanes);
  frame.parallelWithScratch(countTasks(op), work, [&](Size task) {
    batch = delinearize(task, tasks);
    Size start = batch.back() * taskColumns;
    batch.pop_back();
    nest.loop(ceilDiv(min(columns - start, taskColumns), width), [&](Size i) {
      first = start + i * width;
      clear(rows + tileRows);
      nest.loop(rows, [&](Size row) {
        forEachColumn([&](Size c) {
          nest.store(panel, row * width + c, input(1, row, first + c));
        });
      });
      solve(
          rows, [&](Size row, Size k) { return input(0, row, k); },
          hasUnitDiagonal);
      nest.loop(rows, [&](Size row) {
        forEachColumn(
            [&](Size c) { store(row, first + c, load(row * width + c)); });
      });
    });
  });
}

/// The panel holds columns of the transpose, which are rows of the result.
void PanelGenerator::generateCholesky() {
  Size work =
      floorDiv(product(batchShape) * (rows + 64) * rows * rows, 12 * lanes);
  frame.parallelWithScratch(countTasks(op), work, [&](Size task) {
    batch = delinearize(task, batchShape);
    nest.loop(ceilDiv(columns, width), [&](Size block) {
      first = block * width;
      Size count = min(columns - first, width);
      clear(first + count);
      nest.loop(0, count, width, [&](Size c) {
        nest.loop(first + c + 1, [&](Size k) {
          nest.store(panel, k * width + c, input(0, first + c, k));
        });
      });
      solve(
          first, [&](Size row, Size k) { return output(row, k); },
          /*hasUnitDiagonal=*/false);
      nest.loop(0, count, width, [&](Size c) {
        Size row = first + c;
        Vals sums = multiplyTile(
            nest, row, vectors,
            Vals(vectors, nest.getBuilder().number(0, dtype).splat(lanes)),
            [&](int64_t, Size k) { return load(k * width + c); },
            [&](Size k, int64_t v) { return load(at(k, v)); });
        for (int64_t v = 0; v < vectors; ++v)
          nest.store(panel, at(row, v), load(at(row, v)) - sums[v]);
        Val root = sqrt(load(row * width + c));
        for (int64_t v = 0; v < vectors; ++v)
          nest.store(panel, at(row, v), load(at(row, v)) / root);
        nest.loop(row, [&](Size k) { store(row, k, load(k * width + c)); });
        store(row, row, root);
        nest.vectorLoop(columns - row - 1, lanes,
                        [&](Size k) { store(row, row + 1 + k, root.like(0)); });
      });
    });
  });
}

void PanelGenerator::pivotOn(Size column) {
  Size row = first + column;
  Vals best =
      nest.loop(row + 1, rows, rows + 1,
                {nest.evaluate(row), abs(load(row * width + column))},
                [&](Size i, const Vals &x) {
                  Val own = abs(load(i * width + column));
                  return Vals{select(own > x[1], nest.evaluate(i), x[0]),
                              select(own > x[1], own, x[1])};
                });
  Size other = nest.bindInScope(best[0], rows);
  store(rows, row, best[0].to(dtype));
  auto exchange = [&](Value base, DType type, Size one, Size another) {
    Val kept = nest.load(base, type, one);
    nest.store(base, one, nest.load(base, type, another));
    nest.store(base, another, kept);
  };
  exchange(origins, DType::Int64, row, other);
  for (int64_t v = 0; v < vectors; ++v)
    exchange(panel, dtype, at(row, v), at(other, v));
  nest.vectorLoop(first, lanes, [&](Size k) {
    Val kept = output(row, k);
    store(row, k, output(other, k));
    store(other, k, kept);
  });

  Val pivot = load(row * width + column);
  pivot = select(eq(pivot, 0), pivot.like(1), pivot);
  Vals tops, places;
  for (int64_t v = 0; v < vectors; ++v) {
    tops.push_back(load(at(row, v)));
    places.push_back(nest.evaluate(at(0, v)).to(dtype) -
                     nest.evaluate(column).to(dtype));
  }
  nest.loop(row + 1, rows, rows + 1, [&](Size i) {
    Val factor = load(i * width + column) / pivot;
    for (int64_t v = 0; v < vectors; ++v) {
      Val own = load(at(i, v));
      nest.store(panel, at(i, v),
                 select(places[v] > 0, multiplyAdd(-factor, tops[v], own),
                        select(places[v] < 0, own, factor)));
    }
  });
}

void PanelGenerator::generateLu() {
  Size work =
      floorDiv(product(batchShape) * (rows + 64) * columns * min(rows, columns),
               6 * lanes);
  auto lower = [&](Size row, Size k) { return output(row, k); };
  frame.parallelWithScratch(countTasks(op), work, [&](Size task) {
    batch = delinearize(task, batchShape);
    nest.loop(rows,
              [&](Size row) { nest.store(origins, row, nest.evaluate(row)); });
    nest.loop(ceilDiv(columns, width), [&](Size block) {
      first = block * width;
      clear(rows + tileRows);
      nest.loop(rows, [&](Size row) {
        Size origin =
            nest.bindInScope(nest.load(origins, DType::Int64, row), rows);
        forEachColumn([&](Size c) {
          nest.store(panel, row * width + c, input(0, origin, first + c));
        });
      });
      forEachColumn([&](Size c) {
        store(rows, first + c, nest.getBuilder().number(0, dtype));
      });
      solve(min(first, rows), lower, /*hasUnitDiagonal=*/true);
      nest.loop(floorDiv(first, tileRows), ceilDiv(rows, tileRows),
                ceilDiv(rows, tileRows) + 1, [&](Size tile) {
                  Size top = tile * tileRows;
                  storeTile(top,
                            eliminate(getTileRows(top), top, first, lower));
                });
      nest.loop(0, min(min(rows, columns) - first, width), width,
                [&](Size column) { pivotOn(column); });
      nest.loop(rows, [&](Size row) {
        forEachColumn(
            [&](Size c) { store(row, first + c, load(row * width + c)); });
      });
    });
  });
}

void cpu::generateExchanges(ElementEmitter &emitter, CpuFrame &frame,
                            CompositeOp op) {
  LoopNest &nest = emitter.getNest();
  Shape lines = op.getType().getDims().drop_back();
  Size length = shapeOf(op).back(), steps = shapeOf(op.getInputs()[1]).back();
  DType dtype = dtypeOf(op);
  Value line = frame.getOwnScratch(length * getInfo(dtype).bytes);
  frame.parallelWithScratch(
      product(lines), op.getType().getNumElements(), [&](Size task) {
        auto at = [&](Size i) { return join(delinearize(task, lines), {i}); };
        nest.loop(length, [&](Size i) {
          nest.store(line, i, emitter.element(op.getInputs()[0], at(i)));
        });
        nest.loop(min(steps, length), [&](Size k) {
          Size other = emitter.indexElement(op.getInputs()[1], at(k), length);
          Val own = nest.load(line, dtype, k);
          nest.store(line, k, nest.load(line, dtype, other));
          nest.store(line, other, own);
        });
        nest.loop(length, [&](Size i) {
          emitter.finishAnchor(op, at(i), nest.load(line, dtype, i));
        });
      });
}

bool cpu::isFactorization(CompositeOp op) {
  return llvm::is_contained(
      {"lu", "cholesky", "solve_lower", "solve_unit_lower"}, op.getName());
}

Size cpu::countFactorizationScratch(CompositeOp op) {
  return CpuFrame::countScratch(countTasks(op), countTaskBytes(op));
}

void cpu::generateFactorization(ElementEmitter &emitter, CpuFrame &frame,
                                CompositeOp op) {
  PanelGenerator generator(emitter, frame, op);
  if (solves(op))
    generator.generateSolve(op.getName() == "solve_unit_lower");
  else if (op.getName() == "lu")
    generator.generateLu();
  else
    generator.generateCholesky();
}
