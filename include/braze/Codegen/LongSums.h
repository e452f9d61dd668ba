//===- LongSums.h - Keeps long float32 sums accurate ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_LONGSUMS_H
#define BRAZE_CODEGEN_LONGSUMS_H

// A float32 sum loses digits as its total outgrows its terms, and after 2^24
// equal ones it stops growing. Every generator guards against that with these.

#include "braze/Codegen/CodeBuilder.h"

namespace braze::codegen {

/// The terms that a tuned generator adds in one piece of a long contraction.
inline constexpr int64_t termsInPiece = 1024;

/// Whether a contraction may have too many terms for one accumulator.
inline bool isLongContraction(DType dtype, Size depth) {
  return dtype == DType::Float32 && !isKnownAtMost(depth, 4 * termsInPiece);
}

/// Kahan's method: moves `part` into `total`, and leaves in it what rounding
/// has lost. The terms that follow should be added to that.
inline void carryOver(Val &part, Val &total) {
  Val next = total + part, lost = part - (next - total);
  part = select(abs(lost) < HUGE_VAL, lost, lost.like(0));
  total = next;
}

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_LONGSUMS_H
