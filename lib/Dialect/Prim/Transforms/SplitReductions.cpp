//===- SplitReductions.cpp - Gives long reductions many tasks -------------===//

#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"

namespace braze::prim {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

// Each `split` function below gives the same reduction in two steps, or null if
// that would not pay. Only shapes decide, so the result never depends on the
// number of threads.

/// The reduced axes that come before one that is kept.
static Axes findColumnAxes(ReduceOp op) {
  Shape shape = shapeOf(op.getInput());
  Axes kept = otherAxes(op.getAxes(), std::ssize(shape)), axes;
  std::erase_if(kept, [&](int64_t axis) { return shape[axis] == 1; });
  for (int64_t axis : op.getAxes())
    if (!kept.empty() && axis < kept.back() && shape[axis] != 1)
      axes.push_back(axis);
  return axes;
}

/// Cuts a few tall columns into pieces, which can be reduced in parallel.
static Value splitColumns(Builder &builder, ReduceOp op) {
  constexpr int64_t leastElements = int64_t(1) << 17, taskColumns = 512,
                    enoughTasks = 8, mostPieces = 32, leastPiece = 32;
  Shape shape = shapeOf(op.getInput());
  Axes axes = findColumnAxes(op);
  if (axes.empty())
    return {};
  Size outer = product(ArrayRef(shape).take_front(axes.front())),
       inner = product(ArrayRef(shape).drop_front(axes.back() + 1)),
       length = product(pick(shape, axes));
  if (!length.isConstant() || outer * inner != op.getType().getNumElements() ||
      outer * length * inner != product(shape) ||
      guess(op, product(shape)) < leastElements ||
      guess(op, outer * ceilDiv(inner, taskColumns)) >= enoughTasks)
    return {};
  int64_t pieces = std::min(mostPieces, length.getValue() / leastPiece);
  while (pieces > 1 && length.getValue() % pieces)
    --pieces;
  if (pieces <= 1)
    return {};
  Value parts = builder.reshape(
      op.getInput(), {outer, pieces, floorDiv(length, pieces), inner});
  return builder.reshape(
      builder.reduce(op.getKind(), builder.reduce(op.getKind(), parts, 2), 1),
      shapeOf(op));
}

/// Where both columns and short rows are reduced, reduces the columns first, so
/// that vectors can run across the rows.
static Value splitOffShortRows(Builder &builder, ReduceOp op) {
  constexpr int64_t mostRow = 64, leastColumn = 8;
  Shape shape = shapeOf(op.getInput());
  Axes columns = findColumnAxes(op), rows;
  for (int64_t axis : op.getAxes())
    if (!llvm::is_contained(columns, axis))
      rows.push_back(axis);
  Size row = product(pick(shape, rows));
  if (row == 1 || guess(op, row) > mostRow ||
      guess(op, product(pick(shape, columns))) < leastColumn)
    return {};
  Value partial = builder.reduce(op.getKind(), op.getInput(), columns);
  if (auto first = partial.getDefiningOp<ReduceOp>())
    if (Value better = splitColumns(builder, first))
      partial = better;
  for (int64_t &axis : rows)
    axis -= llvm::count_if(columns, [&](int64_t x) { return x < axis; });
  return builder.reduce(op.getKind(), partial, rows);
}

/// Cuts a few long rows into pieces, which can be reduced in parallel.
static Value splitRows(Builder &builder, ReduceOp op) {
  constexpr int64_t leastLength = int64_t(1) << 16, mostResults = 16,
                    pieceLength = 4096;
  Shape shape = shapeOf(op.getInput());
  Size results = op.getType().getNumElements(),
       length = product(pick(shape, op.getAxes()));
  if (!isKnownAtMost(results, mostResults) || !length.isConstant() ||
      length.getValue() < leastLength)
    return {};

  Axes order =
      join(otherAxes(op.getAxes(), std::ssize(shape)), op.getAxes().vec());
  Value rows = builder.reshape(builder.transpose(op.getInput(), order),
                               {results, length});
  // A piece length that divides the row leaves no tail. The input then has one
  // reader, into which its producer can fuse.
  int64_t piece = pieceLength;
  while (piece > pieceLength / 4 && length.getValue() % piece)
    --piece;
  Size pieces = floorDiv(length, piece), whole = pieces * piece;
  Value body = builder.reshape(builder.slice(rows, {0, 0}, {results, whole}),
                               {results, pieces, piece});
  Value total =
      builder.reduce(op.getKind(), builder.reduce(op.getKind(), body, 2), 1);
  if (whole != length) {
    Value rest = builder.slice(rows, {0, whole}, {results, length - whole});
    total = builder.binary(op.getKind(), total,
                           builder.reduce(op.getKind(), rest, 1));
  }
  return builder.reshape(total, shapeOf(op));
}

namespace {
struct SplitReductionsPass
    : prim::impl::SplitReductionsPassBase<SplitReductionsPass> {
  void runOnOperation() override {
    Builder builder(&getContext());
    getOperation().walk([&](ReduceOp op) {
      builder.moveBefore(op);
      if (op->getParentOfType<CompositeOp>())
        return;
      for (auto *split : {splitRows, splitOffShortRows, splitColumns})
        if (Value replacement = split(builder, op))
          return op.replaceAllUsesWith(replacement);
    });
  }
};
} // namespace
