//===- FloatParts.cpp - What the elementary functions share ---------------===//

#include "FloatParts.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;

/// Horner's rule, on the coefficients from `first` on that are `step` apart.
static Val applyHorner(Val x, const Coefficients &coefficients, size_t first,
                       size_t step) {
  Val last = x.like(coefficients[first]);
  return first + step >= coefficients.size()
             ? last
             : multiplyAdd(applyHorner(x, coefficients, first + step, step), x,
                           last);
}

Val codegen::polynomial(Val x, const Coefficients &coefficients) {
  // A long polynomial is split into its even and odd terms, which halves the
  // chain of dependent instructions.
  constexpr size_t mostInChain = 7;
  if (coefficients.size() <= mostInChain)
    return applyHorner(x, coefficients, 0, 1);
  Val square = x * x, odd = applyHorner(square, coefficients, 1, 2);
  Val rest = multiplyAdd(applyHorner(square, coefficients, 2, 2), x, odd);
  return multiplyAdd(rest, x, x.like(coefficients.front()));
}

Normalized::Normalized(Val x) {
  FloatFormat format(x);
  int shift = format.mantissaBits;
  double unit = std::ldexp(1, shift);
  Val isSubnormal = x < std::ldexp(1, 1 - format.bias);
  Val origin = x.like(std::numbers::sqrt2 / 2).bitcast(format.word),
      one = x.like(1).bitcast(format.word);
  Val bits =
      select(isSubnormal, x * unit, x).bitcast(format.word) + (one - origin);
  fraction = ((bits & (unit - 1)) + origin).bitcast(format.real);
  // The biased exponent becomes the low bits of a float, since AVX2 cannot
  // convert 64-bit integers.
  Val biased =
      shiftRight(bits, bits.like(shift)) | x.like(unit).bitcast(format.word);
  exponent = biased.bitcast(format.real) -
             select(isSubnormal, x.like(unit + format.bias + shift),
                    x.like(unit + format.bias));
}

Val codegen::unlessFar(Val isFar, Val quick, function_ref<Val()> slowly) {
  return quick.getBuilder()
      .when(anyLane(isFar), quick,
            [&] { return Vals{select(isFar, slowly(), quick)}; })
      .front();
}
