//===- NumberLists.cpp - TorchScript's lists of numbers, and ranges -------===//

#include "Builder/PackedList.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;
using Numbers = const std::vector<Scalar> &;

static void addSummaryRules(RuleSet &rules) {
  for (const std::string type : {"int", "bool", "float"}) {
    rules.add("sum." + type, [isReal = type == "float"](Numbers numbers) {
      Tensor total = isReal ? Tensor(0.0) : Tensor(0);
      for (Scalar number : numbers)
        total = total + number;
      return Scalar(total);
    });
    for (bool isAll : {false, true}) {
      rules.add((isAll ? "all." : "any.") + type, [=](Numbers numbers) {
        Tensor result = isAll;
        for (Scalar number : numbers)
          result = isAll ? result & ne(number, 0) : result | ne(number, 0);
        return Scalar(result);
      });
    }
  }
  for (bool isLeast : {false, true}) {
    rules.add(isLeast ? "prim::min" : "prim::max", [=](Numbers numbers) {
      expect(!numbers.empty(), "an empty list has no extreme");
      Tensor best = numbers[0];
      for (Scalar x : numbers)
        best = isFloat(x.dtype())
                   ? where(isLeast ? x < best : x > best, x, best)
               : isLeast ? minimum(best, x)
                         : maximum(best, x);
      return Scalar(best);
    });
  }
}

static Axes sorted(Axes numbers, std::optional<bool> isReversed) {
  std::ranges::sort(numbers);
  if (isReversed.value_or(false))
    std::ranges::reverse(numbers);
  return numbers;
}

static Object toList(Tensor x) {
  if (x.rank() == 0)
    return Scalar(x);
  if (x.rank() == 1)
    return PackedList({true, x.dtype()}, x, std::nullopt, {}).toObject();
  if (getStatic(x.size(0)) > UINT8_MAX)
    unsupported("it makes a list of each of {} rows", x.size(0).str());
  if (Size lists = product(withSize(x.shape(), x.rank() - 1, 1));
      lists.isConstant())
    expectListLength(lists.getValue());
  std::vector<Object> rows(getStatic(x.size(0)));
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = toList(selectView(TensorRef(x), 0, i).read());
  return Object::list(rows);
}

void rules::addNumberListRules(RuleSet &rules) {
  addSummaryRules(rules);
  rules.add("sorted.int", sorted);
  rules.add("sort.int", [](const ContainerRef &list, bool isReversed) {
    Axes numbers = sorted(Parameter<Axes>::from(list), isReversed);
    edit(list).elements = {numbers.begin(), numbers.end()};
    return None();
  });

  // `depth` and `code` are the nesting depth and the element type of the list's
  // declared type.
  rules.add("prim::tolist", [](Tensor x, int64_t depth, int64_t code) {
    constexpr std::array types{DType::Int64, DType::Float64, DType::Bool};
    if (code < 0 || code >= std::ssize(types))
      unsupported("it makes a list of complex numbers");
    DType dtype = types[code];
    expect(depth == x.rank() && isFloat(dtype) == isFloat(x.dtype()) &&
               (dtype == DType::Bool) == (x.dtype() == DType::Bool),
           "the list's declared type does not suit the tensor");
    return toList(x.to(dtype));
  });
  rules.add("Size", [](const Shape &sizes) { return sizes; });
  rules.add("_infer_size", [](const Shape &lhs, const Shape &rhs) {
    return broadcastShapes(
        {full(lhs, 0, DType::Bool), full(rhs, 0, DType::Bool)});
  });
  rules.alias("broadcast_shapes", "_infer_size");

  // TorchScript lowers `range(start, end, step)` to these two operators.
  rules.add("__range_length", [](Size start, Size end, int64_t step) {
    expect(step != 0, "a range's step cannot be zero");
    return max(
        step > 0 ? ceilDiv(end - start, step) : ceilDiv(start - end, -step), 0);
  });
  rules.add("__derive_index",
            [](Size i, Size start, Size step) { return start + i * step; });
}
