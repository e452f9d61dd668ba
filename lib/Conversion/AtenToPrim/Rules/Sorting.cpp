//===- Sorting.cpp - Sorting, and finding distinct values -----------------===//

#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

static Tensor takeAlong(Tensor x, int64_t axis, Tensor positions) {
  return x.rank() ? gather(x, indicesLike(positions, wrapAxis(axis, x.rank())))
                  : x;
}

static std::tuple<Tensor, Tensor> sort(Tensor x, int64_t axis,
                                       bool isDescending) {
  Tensor positions = argsort(x, axis, isDescending);
  return {takeAlong(x, axis, positions), positions};
}

/// The distinct values, each element's place among them, and their counts. The
/// last two are empty unless asked for.
static std::tuple<Tensor, Tensor, Tensor>
unique(Tensor x, bool sorts, bool wantsInverse, bool wantsCounts) {
  Size count = x.numel();
  Tensor flat = reshape(x, {count}), position = iota({count});
  Tensor order = sorts ? argsort(flat, 0) : position;
  Tensor values = gather(flat, {order});
  Tensor previous = gather(values, {maximum(position - 1, 0)});
  Tensor isFirst = eq(position, 0) | ne(values, previous);
  Tensor distinct = gather(values, findTrue(isFirst));

  Tensor group = scan(Combine::Sum, isFirst.to(DType::Int64), 0) - 1;
  Tensor inverse = full({0}, 0, DType::Int64), counts = inverse;
  if (wantsInverse)
    inverse = reshape(scatter(full({count}, 0, DType::Int64), {order}, group),
                      x.shape());
  if (wantsCounts)
    counts = scatter(full(distinct.shape(), 0, DType::Int64), {group}, 1,
                     Combine::Sum);
  return {distinct, inverse, counts};
}

void rules::addSortingRules(RuleSet &rules) {
  rules.add("sort", sort);
  rules.add("sort",
            [](Tensor x, std::optional<bool> /*isStable*/, int64_t axis,
               bool isDescending) { return sort(x, axis, isDescending); });
  rules.add("argsort", argsort);
  rules.add("argsort",
            [](Tensor x, bool /*isStable*/, int64_t axis, bool isDescending) {
              return argsort(x, axis, isDescending);
            });
  rules.add("_unique2", [](Tensor x, bool /*isSorted*/, bool wantsInverse,
                           bool wantsCounts) {
    return unique(x, true, wantsInverse, wantsCounts);
  });
  rules.add("unique_consecutive",
            [](Tensor x, bool wantsInverse, bool wantsCounts,
               std::optional<int64_t> axis) {
              if (axis && x.rank() != 1)
                unsupported("it compares whole slices");
              return unique(x, false, wantsInverse, wantsCounts);
            });
}
