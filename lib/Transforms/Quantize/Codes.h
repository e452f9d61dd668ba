//===- Codes.h - Contractions of integers that stand for floats -*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_CODES_H
#define BRAZE_TRANSFORMS_QUANTIZE_CODES_H

#include "braze/Codegen/Rewriter.h"

namespace braze {

/// The type in which scales are computed and applied.
inline constexpr DType real = DType::Float32;

/// The tensor `(codes - zero) * scale`, whose parts have one shape. A part that
/// would change nothing is null.
struct Affine {
  codegen::Term toFloats() const;

  codegen::Term codes, zero, scale;
};

/// False for a convolution whose groups are too narrow for a matrix's kernel.
bool hasWideGroups(Operation *op);
/// Whether the op is a contraction that `multiplyCodes` takes.
bool suitsIntegers(Operation *op);
/// The terms in each of its sums.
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
/// are the result's first.
Axes getRowAxes(Operation *contraction);

/// The int32 sums that the contraction makes of `left`, without its scale, and
/// the int8 `right`. The left side's bytes are turned into `dtype` first.
codegen::Term multiplyCodes(codegen::Rewriter &rewriter, Operation *contraction,
                            Affine left, Value right, DType dtype,
                            bool isBounded = false);
/// Those sums times the scales of both sides, as float32.
codegen::Term scaleSums(codegen::Rewriter &rewriter, Operation *contraction,
                        codegen::Term sums, Value leftScale, Value rightScale);

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_CODES_H
