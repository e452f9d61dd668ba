//===- Powers.cpp - Powers and remainders ---------------------------------===//

#include "FloatParts.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;

namespace {
Val truncate(Val x) {
  return {
      x.getBuilder(),
      x.getBuilder().callIntrinsic("llvm.trunc", x.get().getType(), x.get()),
      x.getDType()};
}

/// A double-double number: the unevaluated sum `high + low`.
struct Pair {
  Val high, low;
};

Pair exactSum(Val a, Val b) {
  Val sum = a + b, fromB = sum - a;
  return {sum, (a - (sum - fromB)) + (b - fromB)};
}

Pair exactProduct(Val a, Val b) {
  Val product = a * b;
  return {product, multiplyAdd(a, b, -product)};
}

/// The natural logarithm of a positive, finite float64.
Pair logarithm(Val x) {
  constexpr double ln2High = std::numbers::ln2, ln2Low = 0x1.abc9e3b39803fp-56;
  Normalized parts(x);
  Val whole = parts.exponent, m = parts.fraction;

  // log(m) = 2 atanh(s) = 2s + 2s^3 / 3 + ..., with s = (m - 1) / (m + 1).
  Pair divisor = exactSum(m, x.like(1));
  Val s = (m - 1) / divisor.high;
  Val sLow =
      (multiplyAdd(-s, divisor.high, m - 1) - s * divisor.low) / divisor.high;
  Pair square = exactProduct(s, s), cube = exactProduct(square.high, s);
  Pair third = exactProduct(cube.high, x.like(2. / 3));
  Val z = square.high;
  Coefficients series;
  for (int power = 5; power <= 25; power += 2)
    series.push_back(2. / power);
  Val rest = third.low + (cube.low + square.low * s) * (2. / 3) +
             cube.high * 0x1.5555555555555p-55 + 2 * sLow / (1 - z) +
             cube.high * z * polynomial(z, series);

  Pair scaled = exactProduct(whole, x.like(ln2High)),
       own = exactSum(s * 2, third.high);
  Pair sum = exactSum(scaled.high, own.high);
  return exactSum(sum.high,
                  sum.low + own.low + rest + scaled.low + whole * ln2Low);
}

/// Computes `exp(exponent * log(magnitude))`. The exponent multiplies the error
/// of the logarithm, so the logarithm is computed with twice the precision.
Val raiseMagnitude(Val magnitude, Val exponent) {
  if (magnitude.getDType() == DType::Float32)
    return exp(exponent.to(DType::Float64) * log(magnitude.to(DType::Float64)))
        .to(DType::Float32);
  Pair digits = logarithm(magnitude);
  Val high =
      select(magnitude < HUGE_VAL,
             select(eq(magnitude, 0), magnitude.like(-HUGE_VAL), digits.high),
             magnitude);
  Pair product = exactProduct(exponent, high);
  Val extra = multiplyAdd(exponent, digits.low, product.low);
  return expOfSum(product.high,
                  select(abs(product.high) < 750, extra, extra.like(0)));
}

Val getBiasedExponent(Val magnitude) {
  FloatFormat format(magnitude);
  return magnitude.bitcast(format.word) >> format.mantissaBits;
}

/// Computes `x * 2^exponent` in two steps, so that the exponent may have twice
/// the normal range.
Val scale(Val x, Val exponent) {
  FloatFormat format(x);
  Val half = exponent >> 1;
  return x * format.toPower(half + format.bias) *
         format.toPower(exponent - half + format.bias);
}
} // namespace

Val codegen::pow(Val base, Val exponent) {
  Val magnitude = abs(base), one = base.like(1);
  Val result = select(eq(magnitude, 1) & eq(exponent, exponent), one,
                      raiseMagnitude(magnitude, exponent));

  Val isWhole = eq(truncate(exponent), exponent);
  Val isOdd = isWhole & ne(truncate(exponent * 0.5) * 2, exponent);
  result = select(isOdd, copySign(result, base), result);
  result = select((base < 0) & (magnitude < HUGE_VAL) & ~isWhole,
                  base.like(NAN), result);
  return select(eq(base, 1) | eq(exponent, 0), one, result);
}

Val codegen::fmod(Val x, Val divisor, function_ref<Val()> slowly) {
  // The rounded quotient is right or too great by one, and either way the rest
  // is exact.
  Val y = abs(divisor), quotient = truncate(abs(x) / y);
  Val rest = multiplyAdd(-quotient, y, abs(x));
  Val isNear =
      (quotient < std::ldexp(1, FloatFormat(x).mantissaBits)) & (y < HUGE_VAL);
  return unlessFar(~isNear, copySign(select(rest < 0, rest + y, rest), x),
                   slowly);
}

Val codegen::fmodOfLarge(Val x, Val divisor) {
  // Each step takes off a multiple of the divisor, scaled so that the quotient
  // is finite. What is left is exact, and may be negative.
  Val y = abs(divisor), isValid = (abs(x) < HUGE_VAL) & (y > 0);
  Val rest =
      x.getBuilder()
          .loopWhile(
              abs(x), [&](const Vals &r) { return isValid & (abs(r[0]) >= y); },
              [&](const Vals &r) {
                constexpr int mostQuotientBits = 900;
                Val step =
                    scale(y, max(getBiasedExponent(abs(r[0])) -
                                     getBiasedExponent(y) - mostQuotientBits,
                                 0));
                Val quotient = truncate(r[0] / step);
                return Vals{multiplyAdd(-quotient, step, r[0])};
              })
          .front();
  return select(isValid, copySign(select(rest < 0, rest + y, rest), x),
                x.like(NAN));
}
