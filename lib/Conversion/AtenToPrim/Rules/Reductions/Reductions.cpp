//===- Reductions.cpp - Sums, means, variances and extremes ---------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

using OptionalAxes = std::optional<Axes>;
using OptionalDType = std::optional<DType>;

Axes rules::orAll(const OptionalAxes &axes, Tensor x) {
  return axes && !axes->empty() ? *axes : axisRange(0, x.rank());
}

Size rules::countAlong(Tensor x, const Axes &axes) {
  Size count = 1;
  for (int64_t axis : axes)
    count = count * (x.rank() ? x.size(axis) : 1);
  return count;
}

Tensor rules::toTotalType(Tensor x, OptionalDType dtype) {
  return x.to(dtype.value_or(isFloat(x.dtype()) ? x.dtype() : DType::Int64));
}

Tensor rules::sum(Tensor x, const Axes &axes, bool keepDims) {
  return reduce(Combine::Sum, x, axes, keepDims);
}

Tensor rules::mean(Tensor x, const Axes &axes, bool keepDims) {
  expectFloat(x);
  return sum(x, axes, keepDims) / countAlong(x, axes);
}

static Tensor extreme(Combine combine, Tensor x, const Axes &axes,
                      bool keepDims) {
  requireAtMost(1, countAlong(x, axes), "an empty tensor has no extreme");
  return reduce(combine, x, axes, keepDims);
}

/// The first position of the extreme, or of a NaN.
static Tensor argExtreme(Combine combine, Tensor x, int64_t axis,
                         bool keepDims) {
  if (x.rank() == 0)
    return full({}, 0, DType::Int64);
  Tensor isHit = eq(x, extreme(combine, x, {axis}, true)) | ne(x, x);
  return reduce(Combine::Min, where(isHit, iota(x.shape(), axis), x.size(axis)),
                {axis}, keepDims);
}

static Tensor variance(Tensor x, const OptionalAxes &given, Tensor correction,
                       bool keepDims) {
  Axes axes = orAll(given, x);
  Tensor centered = x - mean(x, axes, true);
  return sum(centered * centered, axes, keepDims) /
         maximum(Tensor(countAlong(x, axes)) - correction, 0);
}

static void addTotal(RuleSet &rules, const char *name, Combine combine) {
  rules.add(name, [=](Tensor x, OptionalDType dtype) {
    return reduce(combine, toTotalType(x, dtype), orAll({}, x));
  });
  rules.add(name, [=](Tensor x, const OptionalAxes &axes, bool keepDims,
                      OptionalDType dtype) {
    return reduce(combine, toTotalType(x, dtype), orAll(axes, x), keepDims);
  });
  rules.add(name,
            [=](Tensor x, int64_t axis, bool keepDims, OptionalDType dtype) {
              return reduce(combine, toTotalType(x, dtype), {axis}, keepDims);
            });
}

static void addExtreme(RuleSet &rules, const std::string &name,
                       Combine combine) {
  rules.add(name,
            [=](Tensor x) { return extreme(combine, x, orAll({}, x), false); });
  rules.add(name, [=](Tensor x, int64_t axis, bool keepDims) {
    return std::tuple{extreme(combine, x, {axis}, keepDims),
                      argExtreme(combine, x, axis, keepDims)};
  });
  rules.add("a" + name, [=](Tensor x, const Axes &axes, bool keepDims) {
    return extreme(combine, x, orAll(axes, x), keepDims);
  });
  rules.add(
      "arg" + name, [=](Tensor x, std::optional<int64_t> axis, bool keepDims) {
        if (axis)
          return argExtreme(combine, x, *axis, keepDims);
        return reshape(argExtreme(combine, reshape(x, {x.numel()}), 0, false),
                       Shape(keepDims ? x.rank() : 0, 1));
      });
}

static void addLogical(RuleSet &rules, const char *name, Combine combine) {
  auto apply = [=](Tensor x, const Axes &axes, bool keepDims) {
    return reduce(combine, x.to(DType::Bool), axes, keepDims)
        .to(x.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool);
  };
  rules.add(name, [=](Tensor x, int64_t axis, bool keepDims) {
    return apply(x, {axis}, keepDims);
  });
  rules.add(name, [=](Tensor x, const OptionalAxes &axes,
                      std::optional<bool> keepDims) {
    return apply(x, axes.value_or(orAll({}, x)), keepDims.value_or(false));
  });
}

void rules::addReductionRules(RuleSet &rules) {
  addTotal(rules, "sum", Combine::Sum);
  addTotal(rules, "prod", Combine::Product);
  addExtreme(rules, "min", Combine::Min);
  addExtreme(rules, "max", Combine::Max);
  addLogical(rules, "all", Combine::Min);
  addLogical(rules, "any", Combine::Max);
  rules.alias("_is_all_true", "all");
  rules.alias("_is_any_true", "any");

  rules.add("mean", [](Tensor x, OptionalDType dtype) {
    return mean(x.to(dtype.value_or(x.dtype())), orAll({}, x));
  });
  rules.add("mean", [](Tensor x, const OptionalAxes &axes, bool keepDims,
                       OptionalDType dtype) {
    return mean(x.to(dtype.value_or(x.dtype())), orAll(axes, x), keepDims);
  });

  rules.add("logsumexp", [](Tensor x, const Axes &given, bool keepDims) {
    x = x.to(resultType({x, 1.0}));
    Axes axes = orAll(given, x);
    Tensor top = reduce(Combine::Max, x, axes, true);
    top = where(eq(abs(top), HUGE_VAL), 0, top);
    Tensor total = sum(exp(x - top), axes, keepDims);
    return log(total) + reshape(top, total.shape());
  });
  for (bool isDeviation : {false, true}) {
    auto spread = [=](Tensor x, const OptionalAxes &axes,
                      std::optional<Scalar> correction, bool keepDims) {
      Tensor result = variance(
          x, axes, correction.value_or(1).toUnrounded(x.dtype()), keepDims);
      return isDeviation ? sqrt(result) : result;
    };
    std::string name = isDeviation ? "std" : "var";
    rules.add(name, spread);
    rules.add(name, [=](Tensor x, Scalar isUnbiased) {
      return spread(x, {}, isUnbiased, false);
    });
    auto withMean = [=](Tensor x, const OptionalAxes &axes,
                        std::optional<Scalar> correction, bool keepDims) {
      return std::tuple{spread(x, axes, correction, keepDims),
                        mean(x, orAll(axes, x), keepDims)};
    };
    rules.add(name + "_mean", withMean);
    rules.add(name + "_mean", [=](Tensor x, Scalar isUnbiased) {
      return withMean(x, {}, isUnbiased, false);
    });
  }
}
