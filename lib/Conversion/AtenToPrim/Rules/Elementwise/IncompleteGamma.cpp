//===- IncompleteGamma.cpp - The regularized incomplete gammas ------------===//

#include "Rules/Rules.h"

#include <cmath>
#include <numbers>
#include <utility>

using namespace braze;
using namespace braze::rules;

/// From this `a` on, the iteration is slow, and one term of the asymptotic
/// expansion is accurate enough.
constexpr double largeShape = 1e6;

/// From this `x` on, the upper tail is zero, and the iteration would overflow.
constexpr double largeArgument = 1e30;

/// Computes the lower tail by a power series where `isLower`, and otherwise the
/// upper tail by a continued fraction. The result is divided by
/// `x^a exp(-x) / gamma(a)`, with `a + 1` for `a` in the series' gamma. Both
/// keep a numerator and a denominator, so each round divides only once.
static Tensor iterate(Tensor a, Tensor x, Tensor isLower, Tensor precision) {
  constexpr int unrolled = 8, mostRounds = 4096;
  // Each round starts from a numerator of 0 and a denominator of 1, and so
  // finds the increment of the total. `in[1]` and `in[2]` are the previous
  // numerator and denominator.
  auto advance = [&](Size round, const Tensors &in) {
    Tensor above = 0.0, below = 1.0, lastAbove = in[1], lastBelow = in[2];
    for (int i = 1; i <= unrolled; ++i) {
      Tensor k = Tensor(round * unrolled + i).to(DType::Float64),
             ofLast = where(isLower, x, k * (a - k)),
             ofThis = where(isLower, a + k, x + 1 - a + k * 2),
             term = ofLast * lastAbove, next = multiplyAdd(ofThis, above, term);
      lastAbove = where(isLower, term, std::exchange(above, next));
      next = multiplyAdd(ofThis, below, ofLast * lastBelow);
      lastBelow = where(isLower, 0, std::exchange(below, next));
    }
    Tensor scale = 1 / below, change = above * scale, total = in[0] + change;
    lastAbove = (lastAbove - change * lastBelow) * scale;
    lastBelow = lastBelow * scale;
    return Tensors{total, lastAbove, lastBelow,
                   abs(lastAbove) >
                       abs(total * where(isLower, 1, lastBelow)) * precision};
  };
  Tensor first = 1 / (x + 1 - a);
  return repeatWhile(mostRounds,
                     {where(isLower, 1, first),
                      where(isLower, 1, -first * first),
                      where(isLower, 0, first)},
                     advance)[0];
}

/// Temme's uniform expansion.
static Tensor expandUniformly(Tensor a, Tensor x, bool isUpper) {
  Tensor share = (x - a) / a, isClose = abs(share) < 1e-3;
  Tensor half = where(
             isClose,
             share * share *
                 polynomial(share, {1. / 2, -1. / 3, 1. / 4, -1. / 5, 1. / 6}),
             share - log1p(share)),
         distance = copySign(sqrt(half * 2), share);
  Tensor correction =
      where(isClose, distance / 12 - 1. / 3, 1 / share - 1 / distance) *
      exp(-a * half) / sqrt(a * (2 * std::numbers::pi));
  int sign = isUpper ? 1 : -1;
  return erfc(distance * sqrt(a * 0.5) * sign) * 0.5 + correction * sign;
}

static Tensor integrate(Tensor a, Tensor x, bool isUpper, double precision) {
  Tensor isOrdinary =
             (a > 0) & (a < largeShape) & (x > 0) & (x < largeArgument),
         isLower = x < a + 1;
  Tensor shape = where(isOrdinary, a, 1);
  // An upper tail that is computed as 1 minus the lower may be as small as `a`,
  // so the lower tail needs more precision.
  Tensor wanted =
      isUpper
          ? where(isLower, minimum(maximum(shape, 0x1p-26), 1), 1) * precision
          : Tensor(precision);
  Tensor tail =
      iterate(shape, where(isOrdinary, x, 0), isLower | ~isOrdinary, wanted) *
      exp(a * log(x) - x - lgamma(where(isLower, a + 1, a)));
  Tensor y = where(a < largeShape, where(eq(isLower, isUpper), 1 - tail, tail),
                   expandUniformly(a, x, isUpper));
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
                      // The tolerance is below the dtype's precision, because
                      // many more small terms may follow the last one that is
                      // summed.
                      double precision =
                          a.dtype() == DType::Float64 ? 0x1p-56 : 0x1p-30;
                      return integrate(a.to(DType::Float64),
                                       x.to(DType::Float64), isUpper, precision)
                          .to(a.dtype());
                    });
}
