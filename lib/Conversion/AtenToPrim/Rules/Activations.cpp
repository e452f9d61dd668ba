//===- Activations.cpp - Activation functions -----------------------------===//

#include "Rules/Rules.h"

#include <numbers>

using namespace braze;
using namespace braze::rules;

Tensor rules::sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }

static Tensor gelu(Tensor x, const std::string &approximate) {
  using namespace std::numbers;
  expectFloat(x);
  if (approximate == "none")
    return x * 0.5 * (1 + erf(x * (sqrt2 / 2)));
  expect(approximate == "tanh", "unknown approximation '{}'", approximate);
  return x * 0.5 *
         (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
}

static Tensor hardtanh(Tensor x, Scalar low, Scalar high) {
  expect(x.dtype() != DType::Bool, "it is not defined for booleans");
  DType bounds = isFloat(x.dtype()) ? x.dtype() : DType::Int64;
  return clamp(x, Scalar(low.to(bounds)), Scalar(high.to(bounds)));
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
        return where(x > 0, x * scale, expm1(x * inputScale) * (alpha * scale));
      });
  addForFloats(
      rules, "softplus", +[](Tensor x, Scalar beta, Scalar threshold) {
        return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
      });

  for (const char *name : {"dropout", "feature_dropout", "alpha_dropout"}) {
    rules.add(name, [](const TensorRef &x, double chance, bool isTraining) {
      expect(0 <= chance && chance <= 1, "a probability cannot be {}", chance);
      if (isTraining && chance > 0)
        unsupported("it is random in training mode; call model.eval() first");
      return x;
    });
  }
}
