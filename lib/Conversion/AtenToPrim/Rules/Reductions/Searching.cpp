//===- Searching.cpp - Positions in sorted sequences, and histograms ------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <bit>
#include <cmath>

using namespace braze;
using namespace braze::rules;

Tensor rules::searchSorted(Tensor sorted, Tensor values, bool isRight) {
  expect(sorted.rank() > 0, "expected a sequence of rank 1 or more");
  DType dtype = resultType({sorted, values});
  sorted = sorted.to(dtype);
  values = values.to(dtype);
  if (sorted.rank() > 1)
    values = matchShape(
        values, withSize(sorted.shape(), sorted.rank() - 1, values.size(-1)));
  Size length = sorted.size(-1);
  Tensors bounds{full(values.shape(), 0, DType::Int64),
                 full(values.shape(), length, DType::Int64)};
  if (length == 0)
    return bounds[0];

  // PyTorch's own bisection, so that NaNs and unsorted sequences agree.
  auto halve = [&](Size, const Tensors &range) {
    Tensor low = range[0], high = range[1], middle = (low + high) >> 1;
    Tensor probe = minimum(middle, length - 1);
    Tensor found =
        gather(sorted, sorted.rank() > 1 ? indicesLike(probe, sorted.rank() - 1)
                                         : Tensors{probe});
    Tensor goesLeft =
        (isRight ? found > values : found >= values) | eq(low, high);
    return Tensors{where(goesLeft, low, middle + 1),
                   where(goesLeft, middle, high)};
  };
  Size steps =
      length.isConstant()
          ? Size(std::bit_width(uint64_t(length.getValue())))
          : readCount(sum(((Tensor(length) >> iota({63})) > 0).to(DType::Int64),
                          {0}));
  return repeat(steps, bounds, halve)[0];
}

static Tensor search(Tensor sorted, Tensor values, bool isNarrow, bool isRight,
                     const std::optional<std::string> &side,
                     std::optional<Tensor> order) {
  expect(side.value_or("right") == "right" || (side == "left" && !isRight),
         "the side must be 'left' or 'right', and agree with `right`");
  if (order)
    sorted = takeAlong(
        sorted, -1,
        checkIndex(matchShape(*order, sorted.shape()), sorted.size(-1)));
  return searchSorted(sorted, values, isRight || side == "right")
      .to(isNarrow ? DType::Int32 : DType::Int64);
}

static Tensor countBins(Tensor x, std::optional<Tensor> weights, Size least) {
  expect(x.rank() == 1 && !isFloat(x.dtype()) && x.dtype() != DType::Bool,
         "expected a vector of integers");
  x = x.to(DType::Int64);
  requireAtMost(0, least, "the least length cannot be negative");
  requireAll((x >= 0) & (x < INT64_MAX), "there is no bin {}", {x});
  Size bins = readCount(maximum(reduce(Combine::Max, x, {0}) + 1, least));
  if (!weights)
    return scatter(full({bins}, 0, DType::Int64), {x}, 1, Combine::Sum);
  DType dtype =
      weights->dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  if (x.numel() == 0)
    dtype = DType::Int64;
  return scatter(full({bins}, 0, dtype), {x}, matchShape(*weights, x.shape()),
                 Combine::Sum);
}

static Tensor histogram(Tensor x, Size bins, Scalar givenLow,
                        Scalar givenHigh) {
  expectFloat(x);
  requireAtMost(1, bins, "expected at least one bin");
  x = reshape(x, {x.numel()});
  Tensor isOpen = eq(givenLow, givenHigh) & (Tensor(x.numel()) > 0);
  Tensor low = where(isOpen, reduce(Combine::Min, x, {0}), givenLow),
         high = where(isOpen, reduce(Combine::Max, x, {0}), givenHigh);
  Tensor margin = eq(low, high).to(x.dtype());
  low = (low - margin).to(x.dtype());
  high = (high + margin).to(x.dtype());
  requireAll((low < high) & (high - low < HUGE_VAL),
             "the range must be finite, and rise");
  // PyTorch rounds halves at each step.
  auto step = [](Tensor y) { return y.to(y.dtype()); };
  Tensor bin = minimum(
      step(step(step(x - low) * bins) / step(high - low)).to(DType::Int64),
      bins - 1);
  bin = where((x >= low) & (x <= high), bin, bins);
  return slice(scatter(full({bins + 1}, 0, x.dtype()), {bin}, 1, Combine::Sum),
               0, 0, bins);
}

static Tensor oneHot(Tensor x, Size classes) {
  expect(x.dtype() == DType::Int64, "expected labels of type int64");
  if (classes == -1) {
    requireAtMost(1, x.numel(),
                  "an empty tensor does not tell the number of classes");
    classes = readCount(maximum(reduce(Combine::Max, x, orAll({}, x)) + 1, 0));
  }
  return eq(unsqueeze(checkIndex(x, classes), x.rank()), iota({classes}))
      .to(DType::Int64);
}

void rules::addSearchingRules(RuleSet &rules) {
  rules.add("searchsorted", search);
  rules.add("bucketize",
            [](Tensor values, Tensor boundaries, bool isNarrow, bool isRight) {
              expect(boundaries.rank() == 1, "expected a vector of boundaries");
              return search(boundaries, values, isNarrow, isRight, {}, {});
            });
  rules.add("bincount", countBins);
  rules.add("histc", histogram);
  rules.add("one_hot", oneHot);
}
