//===- Rounding.h - Rounds and packs one weight -----------------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
#define BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H

#include "braze/Codegen/Rewriter.h"

namespace braze {

/// The operands of a `prim.dequantize` that comes near to `matrices`, which are
/// `[..., depth, columns]`. `format` is a value of the option `quantize`.
SmallVector<Value> roundWeights(codegen::Rewriter &rewriter, Value matrices,
                                StringRef format, int64_t width);

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_ROUNDING_H
