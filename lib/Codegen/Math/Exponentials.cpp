//===- Exponentials.cpp - Exponentials, logarithms and their kin ----------===//

#include "FloatParts.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;
using std::numbers::ln2;
using std::numbers::log2e;

namespace {
/// ln 2 in two parts. The first has so few bits that its product with an
/// exponent is exact.
std::pair<double, double> splitLn2(const FloatFormat &format) {
  return format.choose(std::pair(0x1.62e4p-1, ln2 - 0x1.62e4p-1),
                       std::pair(0x1.62e42feep-1, 0x1.a39ef35793c76p-33));
}

/// exp(r) - 1, for |r| <= ln(2) / 2.
Val growthOf(Val r) {
  Coefficients series = FloatFormat(r).choose<Coefficients>(
      {0.500000005, 0.166665411, 0.0416663528, 0.00836676592, 0.00139411189},
      {0.50000000000000056, 0.16666666666666677, 0.041666666666573077,
       0.0083333333333214238, 0.0013888888932511072, 0.00019841269886584962,
       2.4801504318888373e-5, 2.755724379497624e-6, 2.7626368812298987e-7,
       2.5109168595471287e-8});
  return multiplyAdd(r * r, polynomial(r, series), r);
}

/// exp(x) * 2^offset = scale * (1 + growth), where the scale must be normal.
struct Exponential {
  Exponential(Val x, Val offset, Val extra = {}) {
    FloatFormat format(x);
    auto [high, low] = splitLn2(format);
    Val shifter = offset + (format.getShifter() + format.bias);
    Val shifted = multiplyAdd(x, x.like(log2e), shifter),
        whole = shifted - shifter;
    Val r = multiplyAdd(whole, x.like(-high), x);
    r = extra ? r + multiplyAdd(whole, x.like(-low), extra)
              : multiplyAdd(whole, x.like(-low), r);
    scale = format.toPower(shifted);
    growth = growthOf(r);
  }

  Val get() const { return multiplyAdd(growth, scale, scale); }

  Val scale, growth;
};

/// Scales a power by 2^60 or 2^-60 towards 1 while it is computed, and back
/// afterwards, so that subnormal and infinite results come out right.
struct Detour {
  /// Below `least`, the result is 0.
  Detour(Val x, double least) {
    constexpr int distance = 60;
    Val isSmall = x < 0;
    offset = select(isSmall, x.like(distance), x.like(-distance));
    factor = select(isSmall, x.like(std::ldexp(1, -distance)),
                    x.like(std::ldexp(1, distance)));
    // Masked logits are common, and some processors underflow slowly.
    factor = select(x < least, x.like(0), factor);
  }

  Val offset, factor;
};

/// At and above this argument, exp is infinite.
double getOverflow(Val x) { return FloatFormat(x).choose(89, 710); }
/// At and below this argument, exp is negligible when added to 1.
double getNegligible(Val x) { return FloatFormat(x).choose(-18, -40); }
} // namespace

Val codegen::expOfSum(Val x, Val extra) {
  double underflow = FloatFormat(x).choose(-104, -746);
  Detour detour(x, underflow);
  return Exponential(max(min(x, getOverflow(x)), underflow), detour.offset,
                     extra)
             .get() *
         detour.factor;
}

Val codegen::exp(Val x) { return expOfSum(x, {}); }

Val codegen::exp2(Val x) {
  FloatFormat format(x);
  double underflow = -format.bias - format.mantissaBits - 1;
  Detour detour(x, underflow);
  x = max(min(x, format.bias + 2), underflow);
  Val shifter = detour.offset + (format.getShifter() + format.bias);
  Val shifted = x + shifter, scale = format.toPower(shifted);
  return multiplyAdd(growthOf((x - (shifted - shifter)) * ln2), scale, scale) *
         detour.factor;
}

Val codegen::expm1(Val x) {
  Exponential half(max(min(x, getOverflow(x)), getNegligible(x)), x.like(-1));
  Val result = multiplyAdd(half.scale, half.growth, half.scale - 0.5) * 2;
  return select(abs(x) < FloatFormat(x).choose(0x1p-25, 0x1p-54), x, result);
}

Val codegen::onePlusExp(Val x) {
  Exponential half(max(min(x, getOverflow(x)), getNegligible(x)), x.like(-1));
  return multiplyAdd(half.get(), x.like(2), x.like(1));
}

Val codegen::expOfNonPositive(Val x) {
  FloatFormat format(x);
  // At this bound the biased exponent is 0, and so is the scale.
  x = max(x, -format.bias * ln2);
  Val shifter = x.like(format.getShifter() + format.bias);
  Val shifted = multiplyAdd(x, x.like(log2e), shifter);
  Val r = multiplyAdd(x, x.like(log2e), shifter - shifted);
  return polynomial(r, {1, 0.693147207, 0.240222281, 0.0555032721,
                        0.00967217174, 0.00134004322}) *
         format.toPower(shifted);
}

Val codegen::log(Val x) {
  FloatFormat format(x);
  auto [high, low] = splitLn2(format);
  Normalized parts(x);
  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  Val f = parts.fraction - 1, s = f / (f + 2), z = s * s;
  Coefficients series = format.choose<Coefficients>(
      {0.666667792, 0.399772475, 0.298789708},
      {0.66666666666667374, 0.39999999999397284, 0.285714287460272,
       0.22222198210343578, 0.18183582981355674, 0.15313573208427563,
       0.14800758926642142});
  Val result = multiplyAdd(s, multiplyAdd(z, polynomial(z, series), -f),
                           parts.exponent * low) +
               f;
  result = multiplyAdd(parts.exponent, x.like(high), result);

  result = select(x < HUGE_VAL, result, x);
  result = select(x < 0, x.like(NAN), result);
  return select(eq(x, 0), x.like(-HUGE_VAL), result);
}

Val codegen::log1p(Val x) {
  // The quotient puts back what rounding 1 + x lost.
  Val sum = x + 1, result = log(sum);
  Val lost = x - (sum - 1);
  result = select(abs(result) < HUGE_VAL, result + lost / sum, result);
  return select(eq(sum, 1), x, result);
}

Val codegen::tanh(Val x) {
  Exponential parts(min(abs(x), -getNegligible(x) / 2 + 1) * 2, x.like(0));
  Val grown = multiplyAdd(parts.scale, parts.growth, parts.scale - 1);
  return copySign(grown / (grown + 2), x);
}

Val codegen::erf(Val x) {
  // Fits of erf(a) / a - 1 below 1, and of log(erfc(a)) from there to where erf
  // rounds to 1.
  FloatFormat format(x);
  Val a = min(abs(x), format.choose(4, 6));
  Coefficients nearZero = format.choose<Coefficients>(
      {0.128379166, -0.376126269, 0.112835975, -0.0268543288, 0.00518931194,
       -0.000801885499, 7.88249711e-5},
      {0.12837916709551257, -0.37612638903183544, 0.1128379167094513,
       -0.026866170643256994, 0.0052239776072699453, -0.00085483259825432251,
       0.00012055295112667001, -1.4924740785377575e-5, 1.6447471190594618e-6,
       -1.6208829856810201e-7, 1.3721520406351094e-8, -7.7985438505499469e-10});
  Coefficients nearOne = format.choose<Coefficients>(
      {-0.000341962343, -1.12708892, -0.638142486, -0.103111457, 0.0218417071,
       -0.00294894595, 0.00018655171},
      {-7.8068152727272532, -5.3526807509864732, -0.94389373352559335,
       -0.010858072740851971, 0.002165476914000285, -0.00042093251617894719,
       7.7030793832591892e-5, -1.2756004579945371e-5, 1.7688527299030422e-6,
       -1.5579070198466719e-7, -1.2330802152959391e-8, 1.0921079081704884e-8,
       -3.7083234319548837e-9, 7.7140898412772676e-10, -1.111496114664991e-10,
       5.5643324255109805e-11, -4.4326268074751953e-12,
       -4.7841387941070137e-12});
  Exponential complement(polynomial(format.isSingle ? a : a - 2.5, nearOne),
                         x.like(0));
  return copySign(select(a < 1, multiplyAdd(a, polynomial(a * a, nearZero), a),
                         1 - complement.get()),
                  x);
}
