//===- LongSums.h - Keeps long float32 sums accurate ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_LONGSUMS_H
#define BRAZE_CODEGEN_LONGSUMS_H

// A float32 sum loses digits as its total outgrows its terms, and after 2^24
// equal ones it stops growing. Every generator guards against that with these.

#include "braze/Codegen/LoopNest.h"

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

/// Runs `takeStep` for each of `steps`, on a state that starts with the sums.
/// After every `stride` steps those are carried over into `totals`, which it
/// returns.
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
