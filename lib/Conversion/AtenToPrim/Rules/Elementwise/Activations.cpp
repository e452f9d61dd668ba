//===- Activations.cpp - Activation functions -----------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <numbers>

using namespace braze;
using namespace braze::rules;

Tensor rules::sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }

/// The standard normal CDF of a float32, within 4e-7. This takes half the
/// instructions of `erf`, whose relative accuracy near 0 is not needed.
static Tensor normalBelow(Tensor x) {
  constexpr double end = 6;
  Tensor a = minimum(abs(x), end);
  Tensor root =
      (end - a) * polynomial(a, {0.140149403, -0.00459758901, -0.0091300769,
                                 -0.000758972606, 0.000534355858, 4.73982289e-5,
                                 -1.64297375e-5, -5.40655079e-6, 2.03923657e-6,
                                 -2.46281108e-7, 1.13192394e-8});
  Tensor tail = (root * root) * (root * root);
  return where(x < 0, tail, 1 - tail);
}

static Tensor gelu(Tensor x, const std::string &approximate) {
  using namespace std::numbers;
  expectFloat(x);
  if (approximate == "none")
    return x.dtype() == DType::Float64
               ? x * 0.5 * (1 + erf(x * (sqrt2 / 2)))
               : x * normalBelow(toComputeType(x)).toUnrounded(x.dtype());
  expect(approximate == "tanh", "unknown approximation '{}'", approximate);
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  constexpr double slope = -2 * sqrt2 * inv_sqrtpi;
  return x / (1 + exp(x * multiplyAdd(x * x, slope * 0.044715, slope)));
}

static Tensor hardtanh(Tensor x, Scalar low, Scalar high) {
  expect(x.dtype() != DType::Bool, "it is not defined for booleans");
  if (isFloat(x.dtype()))
    return clamp(x, low, high);
  return clamp(x, Scalar(fitNumber(low, DType::Int64)),
               Scalar(fitNumber(high, DType::Int64)));
}

/// Halves are compared with the threshold in float32.
static Tensor isAtMost(Tensor x, Scalar threshold) {
  expect(x.dtype() != DType::Bool, "it is not defined for booleans");
  return toComputeType(x) <= fitNumber(threshold, getComputeType(x.dtype()));
}

/// Registers a function that PyTorch defines for floats alone.
template <typename... Params>
static void addForFloats(RuleSet &rules, const char *name,
                         Tensor (*function)(Tensor, Params...)) {
  rules.pointwise(name, Promote::None, [=](Tensor x, Params... rest) {
    expectFloat(x);
    return function(x, rest...);
  });
}

void rules::addActivationRules(RuleSet &rules) {
  rules.pointwise("relu", Promote::None, [](Tensor x) {
    expect(x.dtype() != DType::Bool, "it is not defined for booleans");
    return maximum(x, 0);
  });
  rules.pointwise("hardtanh", Promote::None, hardtanh);
  rules.pointwise("relu6", Promote::None,
                  [](Tensor x) { return hardtanh(x, 0, 6); });
  rules.pointwise(
      "threshold", Promote::None, [](Tensor x, Scalar threshold, Scalar value) {
        return where(isAtMost(x, threshold), fitNumber(value, x.dtype()), x);
      });
  for (const char *name : {"hardshrink_backward", "softshrink_backward"})
    rules.pointwise(name, Promote::Common,
                    [](Tensor gradient, Tensor x, Scalar bound) {
                      return where(abs(x) <= bound, 0, gradient);
                    });
  rules.pointwise("threshold_backward", Promote::Common,
                  [](Tensor gradient, Tensor x, Scalar threshold) {
                    return where(isAtMost(x, threshold), 0, gradient);
                  });
  rules.pointwise(
      "mish_backward", Promote::None, [](Tensor gradient, Tensor x) {
        expectFloat(x);
        Tensor smooth = tanh(log1p(exp(x)));
        Tensor slope = smooth + x * sigmoid(x) * (1 - smooth * smooth);
        return (gradient * slope).toUnrounded(x.dtype());
      });
  rules.pointwise("sigmoid", Promote::IntToFloat, sigmoid);
  rules.pointwise("gelu", Promote::None, gelu);

  addForFloats(rules, "silu", +[](Tensor x) { return x / (1 + exp(-x)); });
  addForFloats(
      rules, "mish", +[](Tensor x) { return x * tanh(log1p(exp(x))); });
  addForFloats(
      rules, "hardsigmoid",
      +[](Tensor x) { return hardtanh(x + 3, 0, 6) / 6; });
  addForFloats(
      rules, "hardswish",
      +[](Tensor x) { return x * hardtanh(x + 3, 0, 6) / 6; });
  addForFloats(
      rules, "leaky_relu",
      +[](Tensor x, Scalar slope) { return where(x > 0, x, x * slope); });
  addForFloats(
      rules, "elu",
      +[](Tensor x, Scalar alpha, Scalar scale, Scalar inputScale) {
        return where(x >= 0, x * scale,
                     expm1(x * inputScale) * (alpha * scale));
      });
  addForFloats(
      rules, "softplus", +[](Tensor x, Scalar beta, Scalar threshold) {
        return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
      });

  rules.add("prelu", [](Tensor x, Tensor slopes) {
    expectFloat(x);
    expectSameType(x, slopes);
    expect(slopes.rank() <= 1, "expected a weight of rank 0 or 1");
    slopes = slopes.numel() == 1
                 ? reshape(slopes, {})
                 : broadcastAt(matchShape(slopes, {x.size(1)}), x.shape(), 1);
    return where(x > 0, x, x * slopes);
  });
  rules.add("glu", [](Tensor x, int64_t axis) {
    expectFloat(x);
    Size half = floorDiv(x.size(axis), 2);
    x = matchSize(x, axis, 2 * half);
    return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
  });
}
