//===- Sorting.cpp - Sorting, and finding distinct values -----------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

static std::tuple<Tensor, Tensor> sort(Tensor x, int64_t axis,
                                       bool isDescending) {
  Tensor positions = argsort(x, axis, isDescending);
  return {takeAlong(x, axis, positions), positions};
}

static std::tuple<Tensor, Tensor> topK(Tensor x, Size count, int64_t axis,
                                       bool isLargest, Ignored /*isSorted*/) {
  Size size = countAlong(x, {axis});
  requireAtMost(0, min(count, size - count), "cannot take {} of {} elements",
                {count, size});
  Tensor positions = argsort(x, axis, isLargest);
  if (x.rank())
    positions = slice(positions, axis, 0, count);
  return {takeAlong(x, axis, positions), positions};
}

/// Picks one element of each line along `axis`, by its rank in sorted order.
/// `choose` gets the unsorted lines along the last axis, and returns the rank.
/// Nothing else needs the sorted order, so a back end can select instead.
static std::tuple<Tensor, Tensor>
pickSorted(Tensor x, int64_t axis, bool keepDims,
           const std::function<Tensor(Tensor)> &choose) {
  axis = wrapAxis(axis, x.rank());
  Shape shape = keepDims && x.rank()
                    ? withSize(x.shape(), axis, 1)
                    : pick(x.shape(), otherAxes({{axis}}, x.rank()));
  x = x.rank() ? permute(x, join(otherAxes({{axis}}, x.rank()), {axis}))
               : unsqueeze(x, 0);
  requireAtMost(1, x.size(-1), "an empty dimension has no element to pick");
  Tensor place = broadcastTo(choose(x), withSize(x.shape(), x.rank() - 1, 1));
  Tensor position = takeAlong(argsort(x, -1), -1, place);
  return {reshape(takeAlong(x, -1, position), shape), reshape(position, shape)};
}

static void addMedian(RuleSet &rules, const char *name, bool skipsNan) {
  auto median = [=](Tensor x, int64_t axis, bool keepDims) {
    return pickSorted(x, axis, keepDims, [=](Tensor lines) {
      Tensor numbers = sum(eq(lines, lines).to(DType::Int64), {-1}, true);
      Tensor middle = maximum(numbers - 1, 0) / 2;
      return skipsNan ? middle
                      : where(numbers < lines.size(-1), numbers, middle);
    });
  };
  rules.add(name, median);
  rules.add(name, [=](Tensor x) {
    if (x.numel() == 0)
      return full({}, NAN, x.dtype());
    return std::get<0>(median(reshape(x, {x.numel()}), 0, false));
  });
}

/// The least of the most frequent values, and the position where it last
/// occurs.
static std::tuple<Tensor, Tensor> mode(Tensor x, int64_t axis, bool keepDims) {
  return pickSorted(x, axis, keepDims, [](Tensor lines) {
    Tensor sorted = takeAlong(lines, -1, argsort(lines, -1)),
           place = iota(lines.shape(), -1);
    Tensor starts = ne(sorted, takeAlong(sorted, -1, maximum(place - 1, 0))),
           run = place - scan(Combine::Max, where(starts, place, 0), -1);
    Tensor isLongest = eq(run, reduce(Combine::Max, run, {-1}, true));
    return reduce(Combine::Min, where(isLongest, place, lines.size(-1) - 1),
                  {-1}, true);
  });
}

using Distinct = std::tuple<Tensor, Tensor, Tensor>;

static Tensor takeRows(Tensor x, Tensor which) {
  return gather(x, indicesAlong(x.shape(), 0, which));
}

/// For each row but the first, whether it differs from the one before it.
static Tensor findChanges(Tensor rows) {
  Size pairs = max(rows.size(0) - 1, 0);
  return reduce(
      Combine::Max,
      ne(slice(rows, 0, rows.size(0) - pairs, pairs), slice(rows, 0, 0, pairs)),
      {1});
}

/// Reorders the row indices `order` lexicographically by the first `columns`
/// columns, with one stable sort per column from the last to the first.
static Tensor sortByColumns(Tensor rows, Tensor order, Size columns) {
  return repeat(columns, {order}, [&](Size step, const Tensors &in) {
    Tensor keys =
        reshape(slice(rows, 1, columns - 1 - step, 1), {rows.size(0)});
    return Tensors{takeRows(in[0], argsort(takeRows(keys, in[0]), 0))};
  })[0];
}

/// A few columns usually tell the rows apart, so those are tried first.
static Tensor sortRows(Tensor rows) {
  constexpr int64_t fewColumns = 4, moreColumns = 64;
  Size width = rows.size(1);
  Tensor order = iota({rows.size(0)});
  if (width == 1)
    return argsort(reshape(rows, {rows.size(0)}), 0);
  if (isKnownAtMost(width, 2 * fewColumns))
    return sortByColumns(rows, order, width);
  order = sortByColumns(rows, order, min(width, fewColumns));
  Size done = min(width, fewColumns);
  for (Size columns : {min(width, moreColumns), width}) {
    Tensor sorted = takeRows(rows, order);
    Tensor isOpen =
        findChanges(sorted) & ~findChanges(slice(sorted, 1, 0, done));
    Size needed =
        readCount(where(reduce(Combine::Max, isOpen, {0}), columns, 0));
    order = sortByColumns(rows, order, min(needed, width));
    done = columns;
    if (done == width)
      break;
  }
  return order;
}

/// The distinct rows of a matrix, each row's place among them, and their
/// counts.
static Distinct findDistinctRows(Tensor rows, bool sorts) {
  Size count = rows.size(0);
  std::optional<Tensor> order;
  if (sorts) {
    order = sortRows(rows);
    rows = takeRows(rows, *order);
  }
  Tensor changes = findChanges(rows);
  Tensor isFirst = matchShape(
      concat({full({count - changes.size(0)}, true, DType::Bool), changes}, 0),
      {count});
  Tensor starts = findTrue(isFirst)[0];
  Tensor ends = slice(concat({starts, full({1}, count, DType::Int64)}, 0), 0, 1,
                      starts.size(0));
  Tensor group = scan(Combine::Sum, isFirst.to(DType::Int64), 0) - 1;
  return {takeRows(rows, starts),
          order ? scatter(full({count}, 0, DType::Int64), {*order}, group)
                : group,
          ends - starts};
}

/// The last two results are empty unless asked for.
static Distinct uniqueElements(Tensor x, bool sorts, bool wantsInverse,
                               bool wantsCounts) {
  auto [distinct, inverse, counts] =
      findDistinctRows(reshape(x, {x.numel(), 1}), sorts);
  Tensor none = full({0}, 0, DType::Int64);
  return {reshape(distinct, {distinct.size(0)}),
          wantsInverse ? reshape(inverse, x.shape()) : none,
          wantsCounts ? counts : none};
}

static Distinct uniqueSlices(Tensor x, int64_t axis, bool sorts) {
  Size count = x.size(axis);
  Axes order = join({wrapAxis(axis, x.rank())},
                    otherAxes({{wrapAxis(axis, x.rank())}}, x.rank()));
  x = permute(x, order);
  Size width = product(withSize(x.shape(), 0, 1));
  requireAtMost(1, width, "the other dimensions cannot be empty");
  auto [distinct, inverse, counts] =
      findDistinctRows(reshape(x, {count, width}), sorts);
  return {permute(reshape(distinct, withSize(x.shape(), 0, distinct.size(0))),
                  invertPermutation(order)),
          inverse, counts};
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
  rules.add("topk", topK);
  rules.add("mode", mode);
  rules.add("kthvalue", [](Tensor x, Size k, int64_t axis, bool keepDims) {
    return pickSorted(x, axis, keepDims, [=](Tensor lines) {
      requireAtMost(1, min(k, lines.size(-1) + 1 - k),
                    "there is no element {} among {}", {k, lines.size(-1)});
      return Tensor(k - 1);
    });
  });
  addMedian(rules, "median", false);
  addMedian(rules, "nanmedian", true);
  rules.add("_unique", [](Tensor x, bool /*isSorted*/, bool wantsInverse) {
    auto all = uniqueElements(x, true, wantsInverse, false);
    return std::tuple{std::get<0>(all), std::get<1>(all)};
  });
  rules.add("_unique2", [](Tensor x, bool /*isSorted*/, bool wantsInverse,
                           bool wantsCounts) {
    return uniqueElements(x, true, wantsInverse, wantsCounts);
  });
  rules.add("unique_dim", [](Tensor x, int64_t axis, const Rest & /*flags*/) {
    return uniqueSlices(x, axis, true);
  });
  rules.add("unique_consecutive",
            [](Tensor x, bool wantsInverse, bool wantsCounts,
               std::optional<int64_t> axis) {
              return axis && x.rank()
                         ? uniqueSlices(x, *axis, false)
                         : uniqueElements(x, false, wantsInverse, wantsCounts);
            });
}
