//===- Rounding.h - Rounds and packs one weight -----------------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
#define BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H

#include "Codes.h"

namespace braze {

/// The operands of a `prim.dequantize` that approximates `matrices`, which are
/// `[..., depth, columns]`. `format` is a value of the option `quantize`.
SmallVector<Value> roundWeights(codegen::Rewriter &rewriter, Value matrices,
                                StringRef format, int64_t width);

/// The operands of a `prim.dequantize` for a `[depth, columns]` matrix that is
/// already quantized. 8-bit codes have a scale for each column, and no zero
/// point. 4-bit codes come as uint8, with a scale and a zero point per group.
SmallVector<Value> packCodes(codegen::Rewriter &rewriter, const Affine &matrix,
                             int64_t bits, int64_t width);

/// A NaN becomes `least`.
codegen::Term clamp(codegen::Term x, double least, double most);

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
