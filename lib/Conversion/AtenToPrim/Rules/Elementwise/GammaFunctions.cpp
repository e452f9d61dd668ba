//===- GammaFunctions.cpp - The gamma function's relatives ----------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

using std::numbers::pi;

// The gamma functions take and give float64, whose extra digits absorb
// cancellation.

/// From this argument on, the asymptotic series are accurate to float64.
static constexpr int asymptoticStart = 10;

/// The Bernoulli numbers B(2), B(4) and so on.
static constexpr std::array bernoulli{
    1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};

/// The sum of B(2k) / divisor(k) / x^(2k) over the first Bernoulli numbers.
static Tensor sumBernoulli(Tensor x, double (*divisor)(int)) {
  Tensor total = 0.0, step = 1 / (x * x);
  for (int k = std::ssize(bernoulli); k > 0; --k)
    total = (total + bernoulli[k - 1] / divisor(k)) * step;
  return total;
}

Tensor rules::lgamma(Tensor x) {
  Tensor z = where(x < 0, -x, x), rising = z;
  for (int i = 1; i < asymptoticStart; ++i)
    rising = rising * (z + i);
  Tensor isSmall = z < asymptoticStart,
         w = where(isSmall, z + asymptoticStart, z);
  Tensor y = (w - 0.5) * (log(w) - 1) + (std::log(2 * pi) - 1) / 2 +
             w * sumBernoulli(w, [](int k) { return 2.0 * k * (2 * k - 1); });
  y = where(eq(z, 1) | eq(z, 2), 0, y - where(isSmall, log(abs(rising)), 0));
  Tensor reflected = std::log(pi) - log(abs(z * sin((z - round(z)) * pi))) - y;
  // Very near zero, lgamma(x) equals lgamma(-x), and the reflection formula's
  // product would underflow.
  return where(eq(y, HUGE_VAL) | eq(z, HUGE_VAL), HUGE_VAL,
               where(x < -0x1p-70, reflected, y));
}

static Tensor digamma(Tensor x) {
  Tensor z = where(x < 0, 1 - x, x), w = z + asymptoticStart;
  Tensor y = log(w) - 0.5 / w - sumBernoulli(w, [](int k) { return 2.0 * k; });
  for (int i = asymptoticStart - 1; i > 0; --i)
    y = y - 1 / (z + i);
  y = y - 1 / z;
  Tensor angle = (x - round(x)) * pi;
  return where(x < 0,
               where(eq(angle, 0), NAN, y - pi * cos(angle) / sin(angle)), y);
}

/// The sum of (q + k)^-s over every k from 0, for a positive `q`. Euler and
/// Maclaurin's formula gives all but the first terms. A sum that `isCoarse` has
/// only the digits that float32 needs.
static Tensor sumPowers(Tensor s, Tensor q, bool isCoarse) {
  constexpr double mostMultiplied = 16;
  int terms = isCoarse ? asymptoticStart / 2 : asymptoticStart;
  auto invert = [&](Tensor x) {
    std::optional<double> known = s.asDouble();
    if (!known || *known != std::round(*known) || *known > mostMultiplied)
      return isCoarse ? where(eq(x, 1), 1, exp(log(x) * -s)) : power(x, -s);
    Tensor product = x;
    for (int i = 1; i < int(*known); ++i)
      product = product * x;
    return 1 / product;
  };
  Tensor w = q + terms, series = 0.0;
  for (int k = std::ssize(bernoulli); k > 0; --k)
    series = series * (s + (2 * k - 1)) * (s + 2 * k) / (w * w) +
             bernoulli[k - 1] / std::tgamma(2 * k + 1);
  Tensor last = invert(w),
         total = where(eq(last, 0) & (s > 2), 0,
                       last * (w / (s - 1) + 0.5 + series * s / w));
  for (int k = terms - 1; k >= 0; --k)
    total = total + invert(q + k);
  return total;
}

static Tensor zeta(Tensor s, Tensor q, bool isCoarse) {
  auto sumFrom = [&](Tensor start) { return sumPowers(s, start, isCoarse); };
  // The terms where q + k is negative are summed as the difference of two sums
  // with positive starts.
  Tensor isNegative = q <= 0, fraction = q - floor(q);
  Tensor negatives = (sumFrom(1 - fraction) - sumFrom(1 - q)) *
                     (1 - (s - floor(s / 2) * 2) * 2);
  Tensor y = sumFrom(where(isNegative, fraction, q)) +
             where(isNegative, where(eq(s, floor(s)), negatives, NAN), 0);
  y = where(isNegative & eq(fraction, 0), HUGE_VAL, y);
  return where(eq(s, 1), HUGE_VAL, where((s < 1) | eq(q, HUGE_VAL), NAN, y));
}

static Tensor polygamma(int64_t order, Tensor x) {
  expect(order >= 0, "the order cannot be negative");
  if (order == 0)
    return digamma(x);
  if (order > 1)
    return zeta(double(order + 1), x, /*isCoarse=*/false) *
           ((order % 2 ? 1 : -1) * std::tgamma(double(order + 1)));
  Tensor y = sumPowers(2.0, where(x < 0, 1 - x, x), /*isCoarse=*/false),
         wave = sin((x - round(x)) * pi);
  return where(x < 0, pi * pi / (wave * wave) - y,
               where(eq(x, HUGE_VAL), 0, y));
}

void rules::addGammaFunctionRules(RuleSet &rules) {
  auto add = [&](const char *name, Tensor (*function)(Tensor)) {
    rules.pointwise(name, Promote::IntToFloat, [=](Tensor x) {
      return function(x.to(DType::Float64)).to(x.dtype());
    });
  };
  add("lgamma", lgamma);
  add("digamma", digamma);
  rules.pointwise("polygamma", Promote::IntToFloat,
                  [](int64_t order, Tensor x) {
                    return polygamma(order, x.to(DType::Float64)).to(x.dtype());
                  });
  rules.add("polygamma_", [](const TensorRef &x, int64_t order) {
    expectFloat(x.read());
    x.write(polygamma(order, x.read().to(DType::Float64)));
    return x;
  });
  rules.pointwise("special_zeta", Promote::IntToFloat, [](Tensor s, Tensor q) {
    return zeta(s.to(DType::Float64), q.to(DType::Float64),
                s.dtype() != DType::Float64)
        .to(s.dtype());
  });
}
