//===- Trigonometry.cpp - Sines and cosines -------------------------------===//

#include "FloatParts.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;

namespace {
/// magnitude = (quadrant + 4n) * pi / 2 + rest, with |rest| <= pi / 4.
struct Angle {
  Val quadrant, rest;
};

/// Payne and Hanek's method: only those bits of 2 / pi count whose product with
/// the number is neither a multiple of 4 nor far below 1.
Angle reduceLargeAngle(Val magnitude) {
  constexpr uint64_t twoOverPi[] = {0,
                                    0xa2f9836e4e441529,
                                    0xfc2757d1f534ddc0,
                                    0xdb6295993c439041,
                                    0xfe5163abdebbc561,
                                    0xb7246e3a424dd2e0,
                                    0x06492eea09d1921c,
                                    0xfe1deb1cb129a73e,
                                    0xe88235f52ebb4484,
                                    0xe99c7026b45f7e41,
                                    0x3991d639835339f4,
                                    0x9c845f8bbdf9283b,
                                    0x1ff897ffde05980f,
                                    0xef2f118b5a0a6d1f,
                                    0x6d367ecf27cb09b7,
                                    0x4f463f669e5fea2d,
                                    0x7527bac7ebe5f17b,
                                    0x3d0739f78a5292ea,
                                    0x6bfb5fb11f8d5d08,
                                    0x56033046fc7b6bab};
  constexpr DType real = DType::Float64, word = DType::Int64;
  constexpr int mantissaBits = 52, exponentBias = 1023;
  CodeBuilder &builder = magnitude.getBuilder();
  Val unit = builder.integer(int64_t(1) << mantissaBits);
  Val mantissa = (magnitude.bitcast(word) & (unit - 1)) | unit;
  // The window into 2 / pi starts at the bit whose product with the mantissa's
  // last bit is 2.
  Val start = (magnitude.bitcast(word) >> mantissaBits) -
              (exponentBias + mantissaBits + 2 - 64);
  Val first = start >> 6, shift = start & 63;
  Vals words(4, builder.integer(0)), window;
  for (int i = 0; i + 3 < std::ssize(twoOverPi); ++i)
    for (int j = 0; j < 4; ++j)
      words[j] = select(eq(first, i),
                        builder.integer(int64_t(twoOverPi[i + j])), words[j]);
  for (int j = 0; j < 3; ++j)
    window.push_back(
        (words[j] << shift) |
        shiftRight(shiftRight(words[j + 1], shift.like(1)), 63 - shift));

  Val carried = multiplyHigh(mantissa, window[2]),
      low = mantissa * window[1] + carried;
  Val high = mantissa * window[0] + multiplyHigh(mantissa, window[1]) +
             unsignedLess(low, carried).to(word);
  Val quadrant = (high + 0x1p61) >> 62, fraction = high - (quadrant << 62);
  // The fraction is converted in parts, so that a small remainder keeps its
  // digits.
  Val turns = (fraction >> 11).to(real) * 0x1p-51 +
              (fraction & 0x7ff).to(real) * 0x1p-62 +
              shiftRight(low, low.like(1)).to(real) * 0x1p-125;
  return {quadrant, turns * (std::numbers::pi / 2)};
}

/// Cody and Waite's method: pi / 2 is taken off in three parts.
Angle reduceAngle(Val magnitude) {
  using Parts = std::array<double, 3>;
  FloatFormat format(magnitude);
  Val shifter = magnitude.like(format.getShifter());
  Val shifted =
      multiplyAdd(magnitude, magnitude.like(2 * std::numbers::inv_pi), shifter);
  Val whole = shifted - shifter, rest = magnitude;
  for (double part :
       format.choose<Parts>({0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
                            {std::numbers::pi / 2, 0x1.1a62633145c07p-54,
                             -0x1.f1976b7ed8fbcp-110}))
    rest = multiplyAdd(whole, magnitude.like(-part), rest);
  return {shifted.bitcast(format.word), rest};
}

/// The sine or the cosine of `x`, whose magnitude is `angle`.
Val evaluate(Val x, Angle angle, bool isCosine) {
  FloatFormat format(x);
  Val r = angle.rest, z = r * r, quadrant = angle.quadrant + int(isCosine);
  Coefficients ofSine = format.choose<Coefficients>(
      {-0.16666652, 0.00833199766, -0.000194933837},
      {-0.16666666666666631, 0.0083333333333222046, -0.00019841269829670984,
       2.7557313651283124e-6, -2.5050752505144905e-8, 1.5896502954478397e-10});
  Coefficients ofCosine = format.choose<Coefficients>(
      {1, -0.499999996, 0.0416666129, -0.00138864397, 2.43605904e-5},
      {1, -0.5, 0.041666666666666484, -0.001388888888886355,
       2.4801587284850456e-5, -2.7557313302710344e-7, 2.0875604441374867e-9,
       -1.1354329563038041e-11});
  Val sine = multiplyAdd(r * z, polynomial(z, ofSine), r);
  Val result = select(eq(quadrant & 1, 0), sine, polynomial(z, ofCosine));
  Val flips = quadrant << format.choose(30, 62);
  if (!isCosine)
    flips = flips ^ x.bitcast(format.word);
  Val sign = x.like(-0.0).bitcast(format.word);
  return (result.bitcast(format.word) ^ (flips & sign)).bitcast(format.real);
}

Val evaluateUnlessFar(Val x, bool isCosine, function_ref<Val()> slowly) {
  Val magnitude = abs(x);
  return unlessFar(magnitude >= FloatFormat(x).choose(0x1p19, 0x1p40),
                   evaluate(x, reduceAngle(magnitude), isCosine), slowly);
}

Val evaluateLarge(Val x, bool isCosine) {
  return select(abs(x) < HUGE_VAL,
                evaluate(x, reduceLargeAngle(abs(x)), isCosine), x.like(NAN));
}
} // namespace

Val codegen::sin(Val x, function_ref<Val()> slowly) {
  return evaluateUnlessFar(x, /*isCosine=*/false, slowly);
}

Val codegen::cos(Val x, function_ref<Val()> slowly) {
  return evaluateUnlessFar(x, /*isCosine=*/true, slowly);
}

Val codegen::sinOfLarge(Val x) { return evaluateLarge(x, /*isCosine=*/false); }

Val codegen::cosOfLarge(Val x) { return evaluateLarge(x, /*isCosine=*/true); }
