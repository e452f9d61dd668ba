//===- BesselFunctions.cpp - Bessel's and Airy's functions ----------------===//
//
// Each function is a power series near zero and an asymptotic series far from
// it. They are computed in float64, whose extra digits absorb cancellation.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

using std::numbers::pi;
using Series = std::vector<double>;

/// The `count` terms of a series that starts at 1, where term `k` is the
/// previous term times `ratio(k)`.
static Series listTerms(int count, const std::function<double(int)> &ratio) {
  Series terms{1};
  for (int k = 1; k < count; ++k)
    terms.push_back(terms.back() * ratio(k));
  return terms;
}

/// The power series of Bessel's J if `sign` is -1, and otherwise of I. With
/// `isWeighted`, it is the digamma-weighted series in Y and K. The order is 0
/// or 1.
static Tensor sumNear(Tensor x, int order, int sign, int count,
                      bool isWeighted = false) {
  Series terms =
      listTerms(count, [&](int k) { return double(sign) / (k * (k + order)); });
  double digammas = order - 2 * std::numbers::egamma;
  for (int k = 0; isWeighted && k < count; ++k) {
    terms[k] *= digammas;
    digammas += 1.0 / (k + 1) + 1.0 / (k + 1 + order);
  }
  Tensor total = polynomial(x * x * 0.25, terms);
  return order ? total * x * 0.5 : total;
}

/// The coefficients of Hankel's asymptotic expansion.
static Series listFarTerms(double order, int count) {
  return listTerms(count, [&](int k) {
    return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k);
  });
}

/// Hankel's expansion around `cos(x - phase)`, without its decaying amplitude.
static Tensor sumWave(Tensor x, double order, double phase, int count) {
  std::array<Series, 2> halves;
  Series terms = listFarTerms(order, count);
  for (int k = 0; k < count; ++k)
    halves[k % 2].push_back(terms[k]);
  Tensor even = polynomial(-1 / (x * x), halves[0]),
         odd = polynomial(-1 / (x * x), halves[1]) / x;
  // Subtracting the phase from a large `x` would round.
  double c = std::cos(phase), s = std::sin(phase);
  return cos(x) * (even * c + odd * s) + sin(x) * (even * s - odd * c);
}

/// The modified Bessel function I, times exp(-|x|).
static Tensor scaleGrowing(Tensor given, int order) {
  Tensor x = abs(given);
  Tensor y =
      where(x < 20, sumNear(x, order, 1, 35) * exp(-x),
            polynomial(-1 / x, listFarTerms(order, 24)) / sqrt(x * (2 * pi)));
  return order ? copySign(y, given) : y;
}

/// The modified Bessel function K, times exp(x). Far from zero it is an
/// integral with a Gaussian weight, for which the trapezoidal rule converges
/// exponentially.
static Tensor scaleDecaying(Tensor x, int order) {
  constexpr double step = 0.33;
  constexpr int nodes = 19;
  Tensor far = 0.0;
  for (int k = nodes - 1; k >= 0; --k) {
    double square = k * k * step * step;
    Tensor term = (k ? 2 : 1) * step * std::exp(-square) / sqrt(x * 2 + square);
    far = far + (order ? term * (1 + square / x) : term);
  }
  Tensor near = sumNear(x, order, 1, 14, true) * 0.5 -
                log(x * 0.5) * sumNear(x, order, 1, 14);
  near = where(eq(x, 0), HUGE_VAL, order ? 1 / x - near : near);
  return where(x <= 2, near * exp(x), far);
}

static Tensor oscillate(Tensor given, int order, bool isSecondKind) {
  constexpr int nearTerms = 30, farTerms = 24;
  Tensor x = isSecondKind ? given : abs(given),
         near = sumNear(x, order, -1, nearTerms);
  if (isSecondKind) {
    near = log(x * 0.5) * near * 2 - sumNear(x, order, -1, nearTerms, true);
    near = where(eq(x, 0), -HUGE_VAL, (order ? near - 2 / x : near) / pi);
  }
  double phase = (2 * (order + isSecondKind) + 1) * pi / 4;
  Tensor y = where(x < 12, near,
                   sumWave(x, order, phase, farTerms) * sqrt(2 / pi / x));
  return order && !isSecondKind ? where(given < 0, -y, y) : y;
}

static Tensor airy(Tensor x) {
  constexpr int terms = 24, farTerms = 18;
  auto sumCubes = [&](int shift) {
    return polynomial(x * x * x, listTerms(terms, [&](int k) {
                        return 1.0 / (3 * k * (3 * k + shift));
                      }));
  };
  Tensor near = sumCubes(-1) / (std::cbrt(9) * std::tgamma(2.0 / 3)) -
                sumCubes(1) * x / (std::cbrt(3) * std::tgamma(1.0 / 3));
  Tensor root = sqrt(abs(x)), z = abs(x) * root * (2.0 / 3);
  Tensor far =
      where(x < 0, sumWave(z, 1.0 / 3, pi / 4, farTerms),
            exp(-z) * 0.5 * polynomial(1 / z, listFarTerms(1.0 / 3, farTerms)));
  return where(eq(x, HUGE_VAL), NAN,
               where((x > -7) & (x < 5.5), near, far / sqrt(root * pi)));
}

void rules::addBesselRules(RuleSet &rules) {
  auto add = [&](const std::string &name,
                 const std::function<Tensor(Tensor)> &function) {
    rules.pointwise(name, Promote::IntToFloat, [=](Tensor x) {
      return function(x.to(DType::Float64)).to(x.dtype());
    });
  };
  for (int order : {0, 1}) {
    auto name = [&](std::string_view stem) {
      return fmt::format("special_{}{}", stem, order);
    };
    add(name("i") + "e", [=](Tensor x) { return scaleGrowing(x, order); });
    add(name("i"),
        [=](Tensor x) { return scaleGrowing(x, order) * exp(abs(x)); });
    rules.alias(name("modified_bessel_i"), name("i"));
    add(name("scaled_modified_bessel_k"),
        [=](Tensor x) { return scaleDecaying(x, order); });
    add(name("modified_bessel_k"),
        [=](Tensor x) { return scaleDecaying(x, order) * exp(-x); });
    add(name("bessel_j"), [=](Tensor x) { return oscillate(x, order, false); });
    add(name("bessel_y"), [=](Tensor x) { return oscillate(x, order, true); });
  }
  rules.alias("i0", "special_i0");
  add("special_airy_ai", airy);
  add("special_spherical_bessel_j0", [](Tensor x) {
    return where(eq(x, 0), 1, where(eq(abs(x), HUGE_VAL), 0, sin(x) / x));
  });
}
