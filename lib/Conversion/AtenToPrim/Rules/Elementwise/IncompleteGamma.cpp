//===- IncompleteGamma.cpp - The regularized incomplete gammas ------------===//

#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

/// From here on the iterations are slow, and one term of an expansion is exact.
constexpr double largeShape = 1e6;

/// The smaller tail, over `x^a exp(-x) / gamma(a)`. It is a power series where
/// `isLower`, and else a continued fraction by Lentz's method.
static Tensor iterate(Tensor a, Tensor x, Tensor isLower) {
  constexpr int unrolled = 8, mostRounds = 4096;
  Tensor first = 1 / where(isLower, a, x + 1 - a);
  auto advance = [&](Size round, const Tensors &in) {
    Tensor total = in[0], term = in[1], ratio = in[2], change = 0.0;
    for (int i = 1; i <= unrolled; ++i) {
      Tensor k = Tensor(round * unrolled + i).to(DType::Float64),
             above = k * (a - k), below = x + 1 - a + k * 2;
      term = where(isLower, term * x, 1) /
             where(isLower, a + k, above * term + below);
      ratio = below + above / ratio;
      change = where(isLower, term, total * (term * ratio - 1));
      total = total + change;
    }
    return Tensors{total, term, ratio, abs(change) > abs(total) * 0x1p-50};
  };
  return repeatWhile(
      mostRounds, {first, first, full(first.shape(), HUGE_VAL, DType::Float64)},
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

static Tensor integrate(Tensor a, Tensor x, bool isUpper) {
  Tensor isOrdinary = (a > 0) & (a < largeShape) & (x > 0) & (x < HUGE_VAL),
         isLower = x < a + 1;
  Tensor tail = iterate(where(isOrdinary, a, 1), where(isOrdinary, x, 0),
                        isLower | ~isOrdinary) *
                exp(a * log(x) - x - lgamma(a));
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
                      return integrate(a.to(DType::Float64),
                                       x.to(DType::Float64), isUpper)
                          .to(a.dtype());
                    });
}
