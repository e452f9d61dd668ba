//===- Rounding.h - Rounds and packs one weight -----------------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
#define BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H

#include "Codes.h"

namespace braze {

/// The operands of a `prim.dequantize` that comes near to `matrices`, which are
/// `[..., depth, columns]`. `format` is a value of the option `quantize`.
SmallVector<Value> roundWeights(codegen::Rewriter &rewriter, Value matrices,
                                StringRef format, int64_t width);

/// The same for `[depth, columns]` that have been rounded already. Bytes have a
/// scale for each column, and no zero. Nibbles are uint8 codes with a scale and
/// a zero for each of their groups.
SmallVector<Value> packCodes(codegen::Rewriter &rewriter, const Affine &matrix,
                             int64_t bits, int64_t width);

/// A NaN becomes `least`.
codegen::Term clamp(codegen::Term x, double least, double most);

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
