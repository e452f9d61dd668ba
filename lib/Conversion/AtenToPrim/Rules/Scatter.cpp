//===- Scatter.cpp - Scatters, with and without a reduction ---------------===//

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
    source = full(index.shape(), source, x.dtype());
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

static Combine parseReduction(const std::string &name) {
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
                            std::optional<Combine> combine,
                            bool wraps = false) {
  expectSameType(x, source);
  expect(index.rank() <= 1, "expected an index of rank 0 or 1");
  axis = wrapAxis(axis, x.rank());
  Shape shape = x.shape();
  x = x.rank() ? x : unsqueeze(x, 0);
  index = checkIndex(reshape(index, {index.numel()}), x.size(axis), wraps);
  if (source.rank())
    source = matchShape(source, withSize(x.shape(), axis, index.numel()));
  return reshape(
      scatter(x, indicesAlong(x.shape(), axis, index), source, combine), shape);
}

void rules::addScatterRules(RuleSet &rules) {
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
    return scatterSlices(x, axis, index, source * alpha.to(source.dtype()),
                         Combine::Sum);
  });
  rules.add("index_copy",
            [](Tensor x, int64_t axis, Tensor index, Tensor source) {
              return scatterSlices(x, axis, index, source, {});
            });
  rules.add("index_fill",
            [](Tensor x, int64_t axis, Tensor index, Tensor value) {
              expect(value.rank() == 0, "expected a value of rank 0");
              return scatterSlices(x, axis, index, value.to(x.dtype()), {},
                                   /*wraps=*/true);
            });
}
