//===- Trigonometry.cpp - Circular and hyperbolic functions ---------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

using std::numbers::ln2;
using std::numbers::pi;

/// The arctangent of an `x` in [0, 1].
static Tensor atanOfFraction(Tensor x) {
  std::vector<double> series{-0.33333297,  0.199984898,   -0.142636468,
                             0.109491825,  -0.0839493112, 0.0578153604,
                             -0.031039157, 0.0108415435,  -0.00177755884};
  if (x.dtype() == DType::Float64)
    series = {
        -0.33333333333333047,    0.1999999999994855,     -0.14285714282424065,
        0.11111111002908445,     -0.090909069342999479,  0.076922790742453072,
        -0.06666398043365475,    0.058804931641561473,   -0.052533683855988843,
        0.047218238968860908,    -0.042178981615244994,  0.036616259433876205,
        -0.029863789286330587,   0.021936255457721771,   -0.013855297264953661,
        0.0071647681628076634,   -0.0028687225859010016, 0.00082564574234895268,
        -0.00015093977561975358, 1.3103537512510688e-5};
  return multiplyAdd(x * x * x, polynomial(x * x, series), x);
}

Tensor rules::atan2(Tensor y, Tensor x) {
  Tensor low = minimum(abs(x), abs(y)), high = maximum(abs(x), abs(y));
  // Two zeros and two infinities have no quotient, but they have an angle.
  Tensor ratio = where(eq(low, high), (high > 0).to(x.dtype()), low / high);
  Tensor angle = atanOfFraction(ratio);
  angle = where(abs(y) > abs(x), pi / 2 - angle, angle);
  return copySign(where(signBit(x), pi - angle, angle), y);
}

static Tensor otherLeg(Tensor x) { return sqrt((1 - x) * (1 + x)); }

/// exp(x) / 2, computed so that it stays finite just past where exp(x)
/// overflows.
static Tensor halfExp(Tensor x) {
  Tensor root = exp(x * 0.5);
  return root * 0.5 * root;
}

Tensor rules::sinh(Tensor x) {
  Tensor grown = expm1(abs(x));
  return copySign(
      where(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, halfExp(abs(x))),
      x);
}

Tensor rules::cosh(Tensor x) {
  Tensor grown = exp(abs(x));
  return where(abs(x) < 20, (grown + 1 / grown) * 0.5, halfExp(abs(x)));
}

/// Beyond this magnitude, adding 1 to `x * x` makes no difference.
static constexpr double large = 0x1p28;

static Tensor asinh(Tensor x) {
  Tensor a = abs(x);
  return copySign(
      where(a < large, log1p(a + a * a / (1 + sqrt(1 + a * a))), log(a) + ln2),
      x);
}

static Tensor acosh(Tensor x) {
  return where(x < large, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)),
               log(x) + ln2);
}

static Tensor atanh(Tensor x) {
  return copySign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x);
}

Tensor rules::hypot(Tensor x, Tensor y) {
  Tensor low = minimum(abs(x), abs(y)), high = maximum(abs(x), abs(y));
  Tensor ratio = where(eq(high, 0), 0, low / high);
  return where(eq(abs(x), HUGE_VAL) | eq(abs(y), HUGE_VAL), HUGE_VAL,
               high * sqrt(1 + ratio * ratio));
}

void rules::addTrigonometryRules(RuleSet &rules) {
  auto add = [&](const std::string &name, Tensor (*function)(Tensor)) {
    rules.pointwise(name, Promote::IntToFloat, [=](Tensor x) {
      return function(toComputeType(x)).toUnrounded(x.dtype());
    });
    if (name.starts_with('a'))
      rules.alias("arc" + name.substr(1), name);
  };
  add("sin", sin);
  add("cos", cos);
  add("tan", [](Tensor x) { return sin(x) / cos(x); });
  add("asin", [](Tensor x) { return atan2(x, otherLeg(x)); });
  add("acos", [](Tensor x) { return atan2(otherLeg(x), x); });
  add("atan", [](Tensor x) { return atan2(x, full({}, 1, x.dtype())); });
  add("sinh", sinh);
  add("cosh", cosh);
  add("tanh", tanh);
  add("asinh", asinh);
  add("acosh", acosh);
  add("atanh", atanh);

  rules.pointwise("atan2", Promote::IntToFloat, [](Tensor y, Tensor x) {
    return atan2(toComputeType(y), toComputeType(x)).toUnrounded(x.dtype());
  });
  rules.alias("arctan2", "atan2");
  rules.pointwise("hypot", Promote::Common, [](Tensor x, Tensor y) {
    expectFloat(x);
    return hypot(toComputeType(x), toComputeType(y)).toUnrounded(x.dtype());
  });
}
