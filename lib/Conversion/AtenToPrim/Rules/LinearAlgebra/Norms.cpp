//===- Norms.cpp - Lengths of vectors, and distances between them ---------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

Tensor rules::vectorNorm(Tensor x, double order, const Axes &axes,
                         bool keepDims) {
  expectFloat(x);
  if (order < 0 || order == HUGE_VAL)
    requireAtMost(1, countAlong(x, axes), "an empty vector has no such norm");
  if (std::isinf(order))
    return reduce(order > 0 ? Combine::Max : Combine::Min, abs(x), axes,
                  keepDims);
  if (order == 0)
    return sum(ne(x, 0).to(x.dtype()), axes, keepDims);
  if (order == 1 || countAlong(x, axes) == 1)
    return sum(abs(x), axes, keepDims);
  if (order == 2)
    return sqrt(sum(x * x, axes, keepDims));
  return power(sum(power(abs(x), order), axes, keepDims), 1 / order);
}

static Tensor norm(Tensor x, std::optional<double> order,
                   const std::optional<Axes> &axes,
                   std::optional<bool> keepDims, std::optional<DType> dtype) {
  return vectorNorm(x.to(dtype.value_or(x.dtype())), order.value_or(2),
                    orAll(axes, x), keepDims.value_or(false));
}

static Tensor subtractVectors(Tensor lhs, Tensor rhs) {
  expectSameType(lhs, rhs);
  return lhs - matchSize(rhs, -1, lhs.size(-1));
}

/// The difference between each row of `lhs` and each row of `rhs`.
static Tensor findGaps(Tensor lhs, Tensor rhs) {
  expect(lhs.rank() >= 2 && rhs.rank() >= 2, "expected ranks of 2 or more");
  return subtractVectors(unsqueeze(lhs, -2), unsqueeze(rhs, -3));
}

/// The difference between each row of `x` and each later row.
static Tensor findPairGaps(Tensor x) {
  expect(x.rank() == 2, "expected a matrix");
  Size rows = x.size(0);
  Size count = max(floorDiv(rows * (rows - 1), 2), 0);
  auto getStart = [&](Tensor row) {
    return row * (2 * rows - 1 - row) / Size(2);
  };
  // Mark where each row's pairs start. A running sum of the marks then gives
  // each pair's first row.
  Tensor marks = scatter(full({count}, 0, DType::Int64),
                         {getStart(iota({max(rows - 2, 0)}) + 1)}, 1);
  Tensor first = scan(Combine::Sum, marks, 0),
         second = iota({count}) - getStart(first) + first + 1;
  return subtractVectors(gather(x, indicesAlong(x.shape(), 0, first)),
                         gather(x, indicesAlong(x.shape(), 0, second)));
}

/// The gradient of the `gaps`, from that of their `distances`.
static Tensor differentiateDistance(Tensor gradient, Tensor gaps,
                                    Tensor distances, double order) {
  Shape each = withSize(gaps.shape(), gaps.rank() - 1, 1);
  distances = reshape(distances, each);
  Tensor sign = where(gaps < 0, -1, (gaps > 0).to(gaps.dtype())), slope = sign;
  if (order == 0)
    slope = sign * 0;
  else if (order == HUGE_VAL)
    slope = where(eq(abs(gaps), distances), sign, 0);
  else if (order != 1)
    slope = where(eq(gaps, 0) | eq(distances, 0), 0,
                  order == 2 ? gaps / distances
                             : sign * power(abs(gaps) / distances, order - 1));
  return reshape(gradient, each) * slope;
}

static Tensor distance(Tensor gaps, double order) {
  expect(order >= 0, "the order cannot be negative");
  return gaps.size(-1) == 0 ? sum(gaps, {-1})
                            : vectorNorm(gaps, order, {-1}, false);
}

void rules::addNormRules(RuleSet &rules) {
  rules.add("linalg_vector_norm", norm);
  rules.add("norm", norm);
  rules.add("_cdist_forward",
            [](Tensor lhs, Tensor rhs, double order, Ignored /*method*/) {
              return distance(findGaps(lhs, rhs), order);
            });
  rules.add("_cdist_backward", [](Tensor gradient, Tensor lhs, Tensor rhs,
                                  double order, Tensor distances) {
    return sum(
        differentiateDistance(gradient, findGaps(lhs, rhs), distances, order),
        {-2});
  });
  rules.add("_pdist_forward", [](Tensor x, double order) {
    return distance(findPairGaps(x), order);
  });
  rules.add("_pdist_backward", [](Tensor gradient, Tensor x, double order,
                                  Tensor distances) {
    return pullBack(
        differentiateDistance(gradient, findPairGaps(x), distances, order), {x},
        [](const Tensors &own) { return findPairGaps(own[0]); })[0];
  });
}
