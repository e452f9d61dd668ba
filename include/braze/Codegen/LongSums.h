//===- LongSums.h - Keeps long float32 sums accurate ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_LONGSUMS_H
#define BRAZE_CODEGEN_LONGSUMS_H

// A float32 sum loses digits as its total outgrows its terms, and after 2^24
// equal terms it stops growing. Generators use these helpers to prevent that.

#include "braze/Codegen/LoopNest.h"

namespace braze::codegen {

/// The terms that a tuned generator adds in one piece of a long contraction.
inline constexpr int64_t termsInPiece = 1024;

/// Whether a contraction may have too many terms for one accumulator.
inline bool isLongContraction(DType dtype, Size depth) {
  return dtype == DType::Float32 && !isKnownAtMost(depth, 4 * termsInPiece);
}

/// Kahan's method: adds `part` to `total`, and leaves the rounding error in
/// `part`. Later terms should be added to `part`.
inline void carryOver(Val &part, Val &total) {
  Val next = total + part, lost = part - (next - total);
  part = select(abs(lost) < HUGE_VAL, lost, lost.like(0));
  total = next;
}

/// Runs `takeStep` `steps` times on `state`, whose first values are partial
/// sums. After every `stride` steps, `carryOver` moves the partial sums into
/// `totals`. Returns the final totals.
inline Vals sumInPieces(LoopNest &nest, Size steps, int64_t stride, Vals state,
                        const Vals &totals, LoopNest::Body takeStep) {
  size_t count = totals.size();
  state.append(totals);
  state = nest.loop(ceilDiv(steps, stride), state, [&](Size i, Vals carried) {
    Vals next(ArrayRef(carried).take_back(count));
    carried = nest.loop(i * stride, min((i + 1) * stride, steps), steps,
                        ArrayRef(carried).drop_back(count), takeStep);
    for (auto [part, total] : llvm::zip(carried, next))
      carryOver(part, total);
    carried.append(next);
    return carried;
  });
  return Vals(ArrayRef(state).take_back(count));
}

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_LONGSUMS_H
