//===- RunningSoftmax.h - Softmax over keys that come in steps --*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_RUNNINGSOFTMAX_H
#define BRAZE_BACKENDS_CUDA_RUNNINGSOFTMAX_H

#include "braze/Codegen/LongSums.h"
#include "braze/Codegen/VectorMath.h"

namespace braze::cuda {

/// One step of an online softmax over keys. Its state is the greatest score so
/// far, then sums that are relative to it, and then the Kahan compensation of
/// each sum. The sums are of the weights, and of this thread's part of the
/// weighted values.
class RunningSoftmax {
public:
  /// `top` is the greatest score, with those of this step.
  RunningSoftmax(const codegen::Vals &state, codegen::Val top) : next{top} {
    // While every key is hidden, the weights are zeros and not NaNs.
    origin = select(eq(top, -HUGE_VAL), top.like(0), top);
    codegen::Val decay = weigh(state[0]);
    for (codegen::Val sum : ArrayRef(state).drop_front())
      next.push_back(sum * decay);
  }

  codegen::Val weigh(codegen::Val score) const { return exp(score - origin); }
  /// The sums to which this step adds: of the weights, and then of the values.
  llvm::MutableArrayRef<codegen::Val> getRecent() {
    return llvm::MutableArrayRef(next).take_back(next.size() / 2);
  }
  /// The state after this step.
  codegen::Vals finish() {
    for (auto [part, total] : llvm::zip(getRecent(), llvm::drop_begin(next)))
      carryOver(part, total);
    return next;
  }

private:
  codegen::Val origin;
  codegen::Vals next;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_RUNNINGSOFTMAX_H
