//===- Logic.cpp - Comparisons, masks and bits ----------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

static Tensor truth(Tensor x) { return x.to(DType::Bool); }

static Tensor isInfinite(Tensor x) {
  return isFloat(x.dtype()) ? eq(abs(x), HUGE_VAL) : ne(x, x);
}

static Tensor haveSameSizes(Tensor x, Tensor y) {
  if (x.rank() != y.rank())
    return false;
  Tensor isAlike = true;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    isAlike = isAlike & eq(x.size(axis), y.size(axis));
  return isAlike;
}

static Scalar allClose(Tensor x, Tensor y, double relative, double absolute,
                       bool isNaNEqual) {
  expect(x.dtype() == y.dtype(), "the operands must have one dtype");
  expect(relative >= 0 && absolute >= 0, "a tolerance cannot be negative");
  Tensor isClose = eq(x, y);
  if (isNaNEqual)
    isClose = isClose | (ne(x, x) & ne(y, y));
  DType dtype = resultType({x, 1.0});
  Tensor distance = abs(x.to(dtype) - y.to(dtype));
  isClose = isClose | ((distance < HUGE_VAL) &
                       (distance <= abs(y.to(dtype) * relative) + absolute));
  return Scalar(reduce(Combine::Min, isClose, orAll({}, isClose)));
}

void rules::addLogicRules(RuleSet &rules) {
  using Binary = std::pair<const char *, Tensor (*)(Tensor, Tensor)>;
  for (auto [name, function] :
       {Binary{"eq", eq}, Binary{"ne", ne}, Binary{"lt", operator<},
        Binary{"le", operator<=}, Binary{"gt", operator>},
        Binary{"ge", operator>=}, Binary{"bitwise_and", operator&},
        Binary{"bitwise_or", operator|}, Binary{"bitwise_xor", operator^}})
    rules.pointwise(name, Promote::Common, function);
  rules.add("eq", isEqual);
  rules.add("ne", [](const Object &x, const Object &y) {
    return Scalar(~isEqual(x, y));
  });
  rules.add("is_same_size",
            [](Tensor x, Tensor y) { return Scalar(haveSameSizes(x, y)); });
  rules.add("allclose", allClose);
  rules.add("equal", [](Tensor x, Tensor y) {
    if (x.rank() != y.rank())
      return Scalar(false);
    Tensor isAlike = haveSameSizes(x, y);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      Size common = min(x.size(axis), y.size(axis));
      x = slice(x, axis, 0, common);
      y = slice(y, axis, 0, common);
    }
    return Scalar(isAlike & reduce(Combine::Min, eq(x, y), orAll({}, x)));
  });
  rules.alias("__and__", "bitwise_and");
  rules.alias("__or__", "bitwise_or");
  rules.alias("__xor__", "bitwise_xor");
  rules.pointwise("bitwise_not", Promote::None, [](Tensor x) { return ~x; });

  rules.pointwise("logical_and", Promote::None,
                  [](Tensor x, Tensor y) { return truth(x) & truth(y); });
  rules.pointwise("logical_or", Promote::None,
                  [](Tensor x, Tensor y) { return truth(x) | truth(y); });
  rules.pointwise("logical_xor", Promote::None,
                  [](Tensor x, Tensor y) { return truth(x) ^ truth(y); });
  rules.pointwise("logical_not", Promote::None,
                  [](Tensor x) { return ~truth(x); });
  rules.alias("__not__", "logical_not");

  rules.pointwise("isnan", Promote::None, [](Tensor x) { return ne(x, x); });
  rules.pointwise("isinf", Promote::None, isInfinite);
  rules.pointwise("isfinite", Promote::None,
                  [](Tensor x) { return eq(x, x) & ~isInfinite(x); });

  rules.pointwise("where", Promote::None, [](Tensor mask, Tensor x, Tensor y) {
    DType dtype = resultType({truth(mask), x, y});
    for (Tensor *side : {&x, &y})
      if (side->isWeak())
        *side = fill({}, *side, dtype);
    return where(mask.dtype() == DType::UInt8 ? truth(mask) : mask, x.to(dtype),
                 y.to(dtype));
  });
  rules.add("masked_fill", [](Tensor x, Tensor mask, Tensor value) {
    expect(value.rank() == 0, "expected a value of rank 0");
    return where(mask, fitNumber(value, x.dtype()), x);
  });
  for (bool isUpper : {false, true}) {
    rules.add(isUpper ? "triu" : "tril", [=](Tensor x, Size diagonal) {
      expect(x.rank() >= 2, "expected a rank of 2 or more");
      Tensor offset = iota(x.shape(), -1) - iota(x.shape(), -2);
      return where(isUpper ? offset >= diagonal : offset <= diagonal, x, false);
    });
  }
}
