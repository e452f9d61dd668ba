//===- FloatParts.h - What the elementary functions share -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_MATH_FLOATPARTS_H
#define BRAZE_CODEGEN_MATH_FLOATPARTS_H

#include "braze/Codegen/VectorMath.h"

#include <cmath>

namespace braze::codegen {

/// The bit layout of float32 or float64, whichever `x` has.
struct FloatFormat {
  explicit FloatFormat(Val x)
      : isSingle(x.getDType() == DType::Float32), real(x.getDType()),
        word(isSingle ? DType::Int32 : DType::Int64),
        mantissaBits(isSingle ? 23 : 52), bias(isSingle ? 127 : 1023) {}

  template <typename T>
  T choose(const T &ofSingle, const T &ofDouble) const {
    return isSingle ? ofSingle : ofDouble;
  }
  /// Adding this rounds a float to an integer, and leaves that in the low bits.
  double getShifter() const { return std::ldexp(1.5, mantissaBits); }
  /// The power of two whose biased exponent is in the low bits of `x`.
  Val toPower(Val x) const {
    return (x.bitcast(word) << mantissaBits).bitcast(real);
  }

  bool isSingle;
  DType real, word;
  int mantissaBits, bias;
};

/// Coefficients, which rise in degree.
using Coefficients = std::vector<double>;
Val polynomial(Val x, const Coefficients &coefficients);

/// A positive, finite number, as `2^exponent * fraction`, with a fraction in
/// [sqrt(1/2), sqrt(2)).
struct Normalized {
  explicit Normalized(Val x);
  Val exponent, fraction;
};

/// `exp(x + extra)`, where `extra` is far less than 1.
Val expOfSum(Val x, Val extra);

/// Returns `quick`, with the lanes that are `isFar` taken from `slowly`. The
/// code of `slowly` runs only if there is such a lane.
Val unlessFar(Val isFar, Val quick, function_ref<Val()> slowly);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_MATH_FLOATPARTS_H
