//===- IncompleteGamma.cpp - The regularized incomplete gammas ------------===//

#include "Rules/Rules.h"

#include <cmath>
#include <numbers>
#include <utility>

using namespace braze;
using namespace braze::rules;

/// From here on the iterations are slow, and one term of an expansion is exact.
constexpr double largeShape = 1e6;

/// From here on no tail is left, and the iterations would overflow.
constexpr double largeArgument = 1e30;

/// The smaller tail, over `x^a exp(-x) / gamma(a)`. It is `a` times that as a
/// power series where `isLower`, and else a continued fraction. Both follow
/// recurrences of a numerator and a denominator, so a round divides only once.
static Tensor iterate(Tensor a, Tensor x, Tensor isLower, Tensor precision) {
  constexpr int unrolled = 8, mostRounds = 4096;
  // A round starts from a numerator of 0 and a denominator of 1, and so finds
  // what to add to the total. It is given the pair before those.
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
  // Where the upper tail is 1 less the lower, it may be as small as `a`.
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
                      // Many more small terms may follow the last one.
                      double precision =
                          a.dtype() == DType::Float64 ? 0x1p-56 : 0x1p-30;
                      return integrate(a.to(DType::Float64),
                                       x.to(DType::Float64), isUpper, precision)
                          .to(a.dtype());
                    });
}
