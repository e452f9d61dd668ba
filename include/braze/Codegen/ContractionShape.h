//===- ContractionShape.h - Matmul and convolution as one -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_CONTRACTIONSHAPE_H
#define BRAZE_CODEGEN_CONTRACTIONSHAPE_H

#include "braze/Dialect/Prim/IR/Prim.h"

namespace braze::codegen {

/// Describes a matmul or a convolution as `out[batch, row, column] =
/// sum(lhs[batch, row, k] * rhs[batch, k, column])`. A convolution's rows are
/// its pixels, its batch is its groups, and `k` runs over taps and channels.
struct ContractionShape {
  explicit ContractionShape(Operation *op);
  /// Describes the contraction whose result the composite yields.
  explicit ContractionShape(prim::CompositeOp anchor)
      : ContractionShape(
            anchor.getBody().front().back().getOperand(0).getDefiningOp()) {}

  /// A convolution must have no padding.
  Index getLhsIndex(Size batch, Size row, const Index &k) const;
  Index getResultIndex(Size batch, Size row, Size column) const;

  Operation *op;
  Shape batchShape, rowShape, depthShape;
  Size batches, rows, columns, depth;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_CONTRACTIONSHAPE_H
