//===- Softmax.cpp - Softmax and its logarithm ----------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

Tensor rules::softmax(Tensor x, int64_t axis, bool isSafe) {
  expectFloat(x);
  return composite(
      isSafe ? "safe_softmax" : "softmax", {x}, [&](const Tensors &in) {
        Tensor top = reduce(Combine::Max, in[0], {axis}, true);
        Tensor isMasked = eq(top, -HUGE_VAL) & isSafe;
        Tensor weights = exp(in[0] - where(isMasked, 0, top));
        return weights * where(isMasked, 0, 1 / sum(weights, {axis}, true));
      });
}

Tensor rules::logSoftmax(Tensor x, int64_t axis) {
  expectFloat(x);
  return composite("log_softmax", {x}, [&](const Tensors &in) {
    Tensor shifted = in[0] - reduce(Combine::Max, in[0], {axis}, true);
    return shifted - log(sum(exp(shifted), {axis}, true));
  });
}

void rules::addSoftmaxRules(RuleSet &rules) {
  using Function = Tensor (*)(Tensor, int64_t);
  for (const auto &[name, function] :
       {std::pair<std::string, Function>(
            "softmax", [](Tensor x, int64_t axis) { return softmax(x, axis); }),
        {"log_softmax", logSoftmax}}) {
    rules.add(name,
              [function](Tensor x, int64_t axis, std::optional<DType> dtype) {
                return function(x.to(dtype.value_or(x.dtype())), axis);
              });
    rules.add("_" + name, [function](Tensor x, int64_t axis, bool widens) {
      return function(widens ? toComputeType(x) : x, axis);
    });
  }
  rules.add("_safe_softmax",
            [](Tensor x, int64_t axis, std::optional<DType> dtype) {
              return softmax(x.to(dtype.value_or(x.dtype())), axis, true);
            });
}
