//===- IncompleteGamma.cpp - The regularized incomplete gammas ------------===//
//
// A power series gives the lower tail up to `x = a + 1`, and a continued
// fraction gives the upper tail from there on. Both converge slowly near a
// large mean `a`, where Temme's expansion takes over. Each has a fixed number
// of terms, so that the whole function is elementwise and needs no loop.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>
#include <utility>

using namespace braze;
using namespace braze::rules;

/// Temme's expansion serves from this `a` on, within this distance of the mean.
constexpr double largeShape = 20, nearDistance = 0.6;

/// Below this `a` the upper tail is proportional to it, and is too small to be
/// found as 1 less the lower one.
constexpr double tinyShape = 0x1p-26;

/// From here on no tail is left away from the mean, and its weight overflows.
constexpr double largeArgument = 1e30;

/// The lower tail, over `x^a exp(-x) / gamma(a + 1)`. The sum is kept as a
/// scaled fraction, so that no term needs a division.
static Tensor sumSeries(Tensor a, Tensor x, int terms) {
  Tensor scale = 1 / (a + 1), base = a * scale, ratio = x * scale;
  Tensor above = 1.0, below = 1.0;
  for (int k = terms; k > 0; --k) {
    below = below * multiplyAdd(scale, k, base);
    above = multiplyAdd(ratio, above, below);
  }
  return above / below;
}

/// The upper tail, over `x^a exp(-x) / gamma(a)`. The continued fraction is
/// evaluated from its end, as the ratio of two terms of a scaled recurrence.
static Tensor continueFraction(Tensor a, Tensor x, int terms) {
  Tensor scale = 1 / (x + 1), base = (x + 1 - a) * scale,
         square = scale * scale, shape = a * square;
  Tensor above = 0.0, below = 1.0;
  for (int k = terms; k > 0; --k) {
    Tensor numerator = multiplyAdd(square, -k, shape) * k,
           denominator = multiplyAdd(scale, 2 * (k - 1), base);
    above = std::exchange(below,
                          multiplyAdd(denominator, below, numerator * above));
  }
  return above * scale / below;
}

/// The Taylor coefficients of `eta / u`, where `eta^2 / 2 = u - log(1 + u)`.
static std::vector<double> listTemmeCoefficients(int degree) {
  // Those of `u / eta` follow from `u u' = eta (1 + u)`.
  std::vector<double> inverse{1}, coefficients{1};
  for (int n = 1; n <= degree; ++n) {
    double next = inverse[n - 1], product = 0;
    for (int i = 1; i < n; ++i)
      next -= (n - i + 1) * inverse[i] * inverse[n - i];
    inverse.push_back(next / (n + 2));
    for (int i = 1; i <= n; ++i)
      product += inverse[i] * coefficients[n - i];
    coefficients.push_back(-product);
  }
  return coefficients;
}

/// Temme's `eta`: the signed distance of `x` from the mean.
static Tensor measureDistance(Tensor a, Tensor x) {
  Tensor share = (x - a) / a;
  Tensor half =
      where(abs(share) < 1e-3,
            share * share *
                polynomial(share, {1. / 2, -1. / 3, 1. / 4, -1. / 5, 1. / 6}),
            share - log1p(share));
  return copySign(sqrt(half * 2), share);
}

/// Temme's uniform expansion, as one power series in the distance.
static Tensor expandUniformly(Tensor a, Tensor distance, bool isUpper,
                              int terms) {
  std::vector<double> coefficients = listTemmeCoefficients(terms);
  Tensor inverse = 1 / a, total = 0.0, term = 0.0, previous = 0.0;
  for (int n = terms; n > 0; --n) {
    previous = std::exchange(
        term, multiplyAdd(previous, inverse * (n + 1), coefficients[n]));
    total = multiplyAdd(total, distance, term);
  }
  Tensor deviation = distance * sqrt(a * 0.5),
         correction = total * exp(-deviation * deviation) /
                      (multiplyAdd(previous, inverse, 1) * sqrt(a) *
                       std::sqrt(2 * std::numbers::pi));
  int sign = isUpper ? 1 : -1;
  return erfc(deviation * sign) * 0.5 + correction * sign;
}

static Tensor integrate(Tensor a, Tensor x, bool isUpper, bool isDouble) {
  Tensor isLower = x < a + 1, distance = measureDistance(a, x);
  // The series needs the most terms at `a = 20`, and the fraction at `x = 1`.
  Tensor tail = where(isLower, sumSeries(a, x, isDouble ? 58 : 36),
                      continueFraction(a, x, isDouble ? 84 : 30)) *
                exp(a * log(x) - x - lgamma(where(isLower, a + 1, a)));
  tail = where(maximum(a, x) < largeArgument, tail, 0);
  return where((a >= largeShape) & (abs(distance) < nearDistance),
               expandUniformly(a, distance, isUpper, isDouble ? 26 : 14),
               where(eq(isLower, isUpper), 1 - tail, tail));
}

static Tensor findTail(Tensor a, Tensor x, bool isUpper, bool isDouble) {
  Tensor shape = isUpper ? where(x < 2, maximum(a, tinyShape), a) : a;
  Tensor y = integrate(shape, x, isUpper, isDouble);
  if (isUpper)
    y = where(a < shape, y * (a / tinyShape), y);
  Tensor isEmpty = eq(x, 0) | eq(a, HUGE_VAL),
         isWhole = eq(a, 0) | eq(x, HUGE_VAL);
  y = where(isEmpty | isWhole, ne(isWhole, isUpper).to(DType::Float64), y);
  return where((a >= 0) & (x >= 0) & ~(isEmpty & isWhole), y, NAN);
}

void rules::addIncompleteGammaRules(RuleSet &rules) {
  for (bool isUpper : {false, true})
    rules.pointwise(isUpper ? "igammac" : "igamma", Promote::Common,
                    [=](Tensor a, Tensor x) {
                      expectFloat(a);
                      return findTail(a.to(DType::Float64),
                                      x.to(DType::Float64), isUpper,
                                      a.dtype() == DType::Float64)
                          .to(a.dtype());
                    });
}
