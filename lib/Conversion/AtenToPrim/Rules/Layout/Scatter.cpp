//===- Scatter.cpp - Scatters, with and without a reduction ---------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

using Apply =
    std::function<Tensor(Tensor base, const Tensors &indices, Tensor updates)>;

/// Checks the operands of a scatter along `axis`, and hands `apply` the part of
/// `source` that `index` covers.
static Tensor scatterAlong(Tensor x, int64_t axis, Tensor index, Tensor source,
                           const Apply &apply) {
  axis = wrapAxis(axis, x.rank());
  if (source.isWeak())
    source = broadcastTo(fitNumber(source, x.dtype(), eq(index.numel(), 0)),
                         index.shape());
  expectSameType(x, source);
  if (index.numel() == 0)
    return x;

  Shape shape = x.shape();
  for (Tensor *operand : {&x, &index, &source})
    if (operand->rank() == 0)
      *operand = unsqueeze(*operand, 0);
  expect(index.rank() == x.rank() && source.rank() == x.rank(),
         "expected an index and a source of rank {}", x.rank());
  for (int64_t i = 0; i < x.rank(); ++i) {
    Size size = index.size(i);
    Size room = i == axis ? source.size(i) : min(source.size(i), x.size(i));
    requireAtMost(size, room,
                  "an index of size {} exceeds its tensor's size {}",
                  {size, room});
    source = slice(source, i, 0, size);
  }
  Tensors indices = indicesLike(checkIndex(index, x.size(axis)), axis);
  return reshape(apply(x, indices, source), shape);
}

static Apply combining(std::optional<Combine> combine) {
  return [=](Tensor base, const Tensors &indices, Tensor updates) {
    return scatter(base, indices, updates, combine);
  };
}

Combine rules::parseReduction(const std::string &name) {
  if (name == "sum" || name == "add" || name == "mean")
    return Combine::Sum;
  if (name == "prod" || name == "multiply")
    return Combine::Product;
  if (name == "amax" || name == "max")
    return Combine::Max;
  expect(name == "amin" || name == "min", "unknown reduction '{}'", name);
  return Combine::Min;
}

static Apply reducing(const std::string &name, bool includesSelf) {
  Combine combine = parseReduction(name);
  return [=](Tensor base, const Tensors &indices, Tensor updates) {
    if (!includesSelf)
      base = scatter(base, indices, identityOf(combine, base.dtype()));
    Tensor result = scatter(base, indices, updates, combine);
    if (name != "mean")
      return result;
    Tensor counts = full(base.shape(), int(includesSelf), base.dtype());
    counts = scatter(counts, indices, 1, Combine::Sum);
    counts = where(eq(counts, 0), 1, counts);
    return isFloat(base.dtype()) ? result / counts
                                 : floorDivide(result, counts);
  };
}

/// Scatters whole slices along `axis`; a `source` of rank 0 fills them.
static Tensor scatterSlices(Tensor x, int64_t axis, Tensor index, Tensor source,
                            const Apply &apply, bool wraps = false) {
  expectSameType(x, source);
  expect(index.rank() <= 1, "expected an index of rank 0 or 1");
  axis = wrapAxis(axis, x.rank());
  Shape shape = x.shape();
  x = x.rank() ? x : unsqueeze(x, 0);
  index = checkIndex(reshape(index, {index.numel()}), x.size(axis), wraps);
  if (source.rank())
    source = matchShape(source, withSize(x.shape(), axis, index.numel()));
  return reshape(apply(x, indicesAlong(x.shape(), axis, index), source), shape);
}

static Tensor reduceSegments(Tensor x, const std::string &reduction,
                             std::optional<Tensor> lengths,
                             std::optional<Tensor> indices,
                             std::optional<Tensor> offsets, int64_t axis,
                             bool isUnchecked, std::optional<Scalar> initial) {
  expectFloat(x);
  axis = wrapAxis(axis, x.rank());
  expect(!indices && (lengths || offsets), "expected lengths or offsets");
  Tensor given = (offsets ? *offsets : *lengths).to(DType::Int64);
  expect(given.rank() == axis + 1, "expected bounds of rank {}", axis + 1);
  Size count = given.size(-1) - int(offsets.has_value()), size = x.size(axis);
  Tensor ends =
      offsets ? slice(given, -1, 1, count) : scan(Combine::Sum, given, -1);
  Tensor starts = offsets ? slice(given, -1, 0, count) : ends - given;
  requireAll((starts >= 0) & (starts <= ends) & (ends <= size),
             "the segments must rise, and stay within the data");
  if (!offsets && !isUnchecked)
    requireAll(eq(sum(given, {-1}), size),
               "the lengths must sum to the data's size");

  // Elements outside every segment go to an extra segment, which is dropped.
  Tensor position = iota(withSize(ends.shape(), axis, size), axis);
  Tensor segment = where(position < reduce(Combine::Min, starts, {-1}, true),
                         count, searchSorted(ends, position, true));
  Combine combine = parseReduction(reduction);
  Tensor base = full(withSize(x.shape(), axis, count + 1),
                     initial ? fitNumber(*initial, x.dtype())
                             : identityOf(combine, x.dtype()),
                     x.dtype());
  Tensor result =
      slice(scatter(base, indicesLike(broadcastAt(segment, x.shape(), 0), axis),
                    x, combine),
            axis, 0, count);
  if (reduction != "mean")
    return result;
  return result / broadcastAt(maximum(ends - starts, int(initial.has_value())),
                              result.shape(), 0);
}

/// Registers the op that gives `x` with `source` in the place of a view.
template <typename... Params>
static void addViewScatter(RuleSet &rules, const char *name,
                           TensorRef (*makeView)(const TensorRef &,
                                                 Params...)) {
  rules.add(name, [=](Tensor x, Tensor source, Params... rest) {
    TensorRef copy(x), view = makeView(copy, rest...);
    view.write(matchShape(source, view.shape()));
    return copy.read();
  });
}

void rules::addScatterRules(RuleSet &rules) {
  addViewScatter(rules, "slice_scatter", sliceView);
  addViewScatter(rules, "select_scatter", selectView);
  addViewScatter(rules, "diagonal_scatter", diagonalView);
  rules.add("segment_reduce", reduceSegments);
  rules.add("index_reduce",
            [](Tensor x, int64_t axis, Tensor index, Tensor source,
               const std::string &reduction, bool includesSelf) {
              return scatterSlices(x, axis, index, source,
                                   reducing(reduction, includesSelf));
            });
  rules.add("scatter", [](Tensor x, int64_t axis, Tensor index, Tensor source,
                          const std::optional<std::string> &reduction) {
    return scatterAlong(x, axis, index, source,
                        reduction ? reducing(*reduction, true) : combining({}));
  });
  rules.add(
      "scatter_add", [](Tensor x, int64_t axis, Tensor index, Tensor source) {
        return scatterAlong(x, axis, index, source, combining(Combine::Sum));
      });
  rules.add("scatter_reduce",
            [](Tensor x, int64_t axis, Tensor index, Tensor source,
               const std::string &reduction, bool includesSelf) {
              return scatterAlong(x, axis, index, source,
                                  reducing(reduction, includesSelf));
            });
  rules.add("index_add", [](Tensor x, int64_t axis, Tensor index, Tensor source,
                            Scalar alpha) {
    return scatterSlices(x, axis, index,
                         source * fitNumber(alpha, source.dtype()),
                         combining(Combine::Sum));
  });
  rules.add("index_copy",
            [](Tensor x, int64_t axis, Tensor index, Tensor source) {
              return scatterSlices(x, axis, index, source, combining({}));
            });
  rules.add("index_fill",
            [](Tensor x, int64_t axis, Tensor index, Tensor value) {
              expect(value.rank() == 0, "expected a value of rank 0");
              return scatterSlices(x, axis, index, fitNumber(value, x.dtype()),
                                   combining({}),
                                   /*wraps=*/true);
            });
}
