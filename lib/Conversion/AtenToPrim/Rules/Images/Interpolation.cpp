//===- Interpolation.cpp - `interpolate`, as older archives call it -------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;
using Objects = std::vector<Object>;
using Flag = std::optional<bool>;

/// Repeats a single number for `count` axes. Any other value is unchanged.
static Object repeatForAxes(const Object &value, int64_t count) {
  return value.isNumber() ? Object::list(Objects(count, value)) : value;
}

static Object interpolate(const TensorRef &x, const Object &givenSizes,
                          const Object &givenFactors, const std::string &mode,
                          Flag alignsCorners, Flag recomputesFactors,
                          Flag antialiases) {
  if (antialiases.value_or(false))
    unsupported("it antialiases");
  int64_t rank = x.rank() - 2;
  bool isSmooth = mode != "nearest" && mode != "area";
  expect(isSmooth || !alignsCorners, "the mode '{}' aligns no corners", mode);
  Object sizes = repeatForAxes(givenSizes, rank),
         factors = repeatForAxes(givenFactors, rank);
  const RuleSet &rules = RuleSet::get();
  // Unless told otherwise, the factors only decide the sizes.
  if (sizes.is<None>() &&
      (recomputesFactors.value_or(true) || mode == "area")) {
    std::string nearest = fmt::format("upsample_nearest{}d.vec", rank);
    expect(rules.knows(nearest, {}), "expected 3 to 5 dimensions");
    Object resized = rules.call(nearest, Objects{x, None(), factors}, {});
    Shape shape = resized.toTensor().shape();
    sizes = Object::list({shape.begin() + 2, shape.end()});
  }
  if (!sizes.is<None>())
    factors = None();

  std::string name = mode == "area"
                         ? fmt::format("adaptive_avg_pool{}d", rank)
                         : fmt::format("upsample_{}{}d.vec", mode, rank);
  expect(rules.knows(name, {}), "the mode '{}' does not suit {} dimensions",
         mode, x.rank());
  Objects operands{x, sizes};
  if (isSmooth)
    operands.emplace_back(alignsCorners.value_or(false));
  if (mode != "area")
    operands.push_back(factors);
  return rules.call(name, operands, {});
}

void rules::addInterpolationRules(RuleSet &rules) {
  rules.add("__interpolate", interpolate);
  rules.alias("__upsample", "__interpolate");
  rules.add("__upsample_nearest",
            [](const TensorRef &x, const Object &sizes, const Object &factors) {
              return interpolate(x, sizes, factors, "nearest", {}, {}, {});
            });
  rules.add("__upsample_bilinear",
            [](const TensorRef &x, const Object &sizes, const Object &factors) {
              return interpolate(x, sizes, factors, "bilinear", true, {}, {});
            });
}
