//===- RowScatter.h - Any scatter, as one of rows ---------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_PRIM_TRANSFORMS_ROWSCATTER_H
#define BRAZE_DIALECT_PRIM_TRANSFORMS_ROWSCATTER_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::prim {

/// Views a scatter as `base[keys[i], :] <- updates[i, :]`. The columns are the
/// axes that are carried along whole, and on which no other index depends.
class RowScatter {
public:
  RowScatter(Builder &builder, ScatterOp op);

  /// These turn a matrix shaped like `base`, or like `updates`, back into the
  /// shape of the op's own operand.
  Value restoreBase(Value matrix) const {
    return restore(matrix, baseShape, baseOrder);
  }
  Value restoreUpdates(Value matrix) const {
    return restore(matrix, updatesShape, updatesOrder);
  }

  /// Whether the op's base is already the matrix `[targets, width]`.
  bool isOfPlainRows() const {
    return baseOrder == Axes{0, 1} && Shape{targets, width} == baseShape;
  }

  Size targets, count, width;
  /// Their shapes are `[targets, width]`, `[count]` and `[count, width]`.
  Value base, keys, updates;

private:
  Value restore(Value matrix, const Shape &shape, const Axes &order) const;

  Builder &builder;
  Shape baseShape, updatesShape;
  Axes baseOrder, updatesOrder;
};

} // namespace braze::prim

#endif // BRAZE_DIALECT_PRIM_TRANSFORMS_ROWSCATTER_H
