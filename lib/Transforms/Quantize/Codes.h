//===- Codes.h - Contractions of integers that stand for floats -*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_CODES_H
#define BRAZE_TRANSFORMS_QUANTIZE_CODES_H

#include "braze/Codegen/Rewriter.h"

namespace braze {

/// The type in which scales are computed and applied.
inline constexpr DType real = DType::Float32;

/// A quantized tensor `(codes - zero) * scale`, where the codes are the stored
/// integers. All three have one shape. `zero` is null for 0, and `scale` for 1.
struct Affine {
  codegen::Term toFloats() const;

  codegen::Term codes, zero, scale;
};

/// False for a grouped convolution whose groups are too narrow for a matmul
/// kernel, and true for any other op.
bool hasWideGroups(Operation *op);
/// Whether the op is a contraction that `multiplyCodes` takes.
bool suitsIntegers(Operation *op);
/// The number of terms in each of the contraction's sums.
int64_t countDepth(Operation *contraction);
/// The greatest magnitude that `multiplyCodes` allows an int16 code.
int64_t findMostWideCode(Operation *contraction);

/// Whether `value` is known to be the same in each run of `run` elements along
/// `axis`, or along all of it.
bool isConstantAlong(Value value, int64_t axis,
                     std::optional<int64_t> run = std::nullopt);
/// The elements of `value` along `axes`, where all other indices are 0.
codegen::Term keepAxes(codegen::Rewriter &rewriter, Value value,
                       const Axes &axes);
/// The axes of a contraction's left side along which its scale may vary. They
/// are also the leading axes of the result.
Axes getRowAxes(Operation *contraction);

/// Rebuilds the contraction on `left`, without its scale, and the int8 `right`,
/// giving int32 sums. The left side's codes are converted to `dtype` first.
codegen::Term multiplyCodes(codegen::Rewriter &rewriter, Operation *contraction,
                            Affine left, Value right, DType dtype,
                            bool isBounded = false);
/// Multiplies the sums from `multiplyCodes` by both sides' scales, in float32.
/// Either scale may be null.
codegen::Term scaleSums(codegen::Rewriter &rewriter, Operation *contraction,
                        codegen::Term sums, Value leftScale, Value rightScale);

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_CODES_H
