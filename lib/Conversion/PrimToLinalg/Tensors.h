//===- Tensors.h - Primitives in linalg and tensor --------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PRIMTOLINALG_TENSORS_H
#define BRAZE_CONVERSION_PRIMTOLINALG_TENSORS_H

#include "Scalars.h"

#include "mlir/IR/IRMapping.h"

namespace braze::upstream {

class TensorBuilder : public ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;

  mlir::RankedTensorType getTensorType(prim::TensorType type);
  /// Emits the computation of `size`, as a value of type `index`.
  Value evaluate(Size size);
  /// Changes which dimensions are static.
  Value castTo(Value tensor, prim::TensorType type);
  /// Whether all elements of a primitive's boolean operand are true.
  Value holdsEverywhere(Value condition);
  /// Converts a pure op and returns its result, or null if it has no upstream
  /// form.
  Value convertOp(Operation *op);
  /// Creates a block with arguments of `types` in `region`, and runs `build` in
  /// it.
  void within(mlir::Region &region, mlir::TypeRange types,
              function_ref<void(ValueRange)> build);

  /// Maps each `prim` tensor to its converted value.
  mlir::IRMapping tensors;
  /// The `index` that each symbol has here.
  DenseMap<const Size::Atom *, Value> symbols;

private:
  using Element = function_ref<Value(ValueRange)>;
  using Exprs = SmallVector<mlir::AffineExpr>;
  struct Operand {
    Value tensor;
    /// The operand's index, as affine expressions of the loop counters.
    Exprs index;
  };

  Value evaluateAtom(const Size::Atom *atom);
  SmallVector<mlir::OpFoldResult> fold(ArrayRef<Size> sizes);
  Exprs counters(const Axes &loops);
  Value makeEmpty(prim::TensorType type);
  Value fill(prim::TensorType type, Value element);
  Value reshape(Value tensor, prim::TensorType from, const Shape &shape);
  /// Pads or crops `input` to `shape`, with `padding` elements of `outside`
  /// before it along each axis.
  Value pad(Value input, ArrayRef<int64_t> padding, const Shape &shape,
            Value outside);
  /// Emits a `linalg.generic`. Loops that the output's index omits are
  /// reductions. `element` takes one element of each input, and then of the
  /// output.
  Value generate(ArrayRef<Operand> inputs, const Operand &output, int64_t loops,
                 Element element);
  /// Emits an elementwise `linalg.generic`. `inputs` are `prim` tensors, and
  /// `element` takes one element of each.
  Value map(prim::TensorType type, ValueRange inputs, Element element);
  /// Threads `tensor` through every index below `shape`, in row-major order.
  Value forEachIndex(const Shape &shape, Value tensor,
                     function_ref<Value(ValueRange, Value)> update);
  SmallVector<Value> clampIndex(ValueRange index, const Shape &shape);
  Value addProduct(ValueRange x, DType dtype);

  Value convertWeight(prim::WeightOp op);
  Value convertSlice(prim::SliceOp op);
  Value convertUpdate(prim::UpdateSliceOp op);
  Value convertConcat(prim::ConcatOp op);
  Value convertScatter(prim::ScatterOp op);
  Value convertScan(prim::ScanOp op);
  Value convertReduce(Value input, prim::BinaryKind kind,
                      ArrayRef<int64_t> axes);
  Value convertWindow(prim::ReduceWindowOp op);
  Value convertMatmul(prim::MatmulOp op);
  Value convertConvolution(prim::ConvolutionOp op);
};

} // namespace braze::upstream

#endif // BRAZE_CONVERSION_PRIMTOLINALG_TENSORS_H
