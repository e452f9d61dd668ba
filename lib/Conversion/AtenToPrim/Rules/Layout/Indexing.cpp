//===- Indexing.cpp - Reading and writing through indices and masks -------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

using Subscripts = std::vector<std::optional<Tensor>>;

Tensor rules::checkIndex(Tensor index, Size size, bool wraps) {
  expect(index.dtype() == DType::Int64 || index.dtype() == DType::Int32,
         "expected indices of type int64 or int32, got {}",
         getInfo(index.dtype()).name);
  index = index.to(DType::Int64);
  requireAll((index >= (wraps ? -size : 0)) & (index < size),
             "index {} is out of bounds for size {}", {index, size});
  return wraps ? where(index < 0, index + size, index) : index;
}

Tensors rules::indicesAlong(const Shape &shape, int64_t axis, Tensor index) {
  Shape result = join(join(pick(shape, axisRange(0, axis)), index.shape()),
                      pick(shape, axisRange(axis + 1, std::ssize(shape))));
  Tensors indices;
  for (int64_t i = 0; i < std::ssize(shape); ++i)
    indices.push_back(i == axis
                          ? broadcastAt(index, result, axis)
                          : iota(result, i < axis ? i : i + index.rank() - 1));
  return indices;
}

Tensors rules::indicesLike(Tensor index, int64_t axis) {
  Tensors indices;
  for (int64_t i = 0; i < index.rank(); ++i)
    indices.push_back(i == axis ? index : iota(index.shape(), i));
  return indices;
}

Tensor rules::indexSelect(Tensor x, int64_t axis, Tensor index) {
  return gather(x,
                indicesAlong(x.shape(), axis, checkIndex(index, x.size(axis))));
}

Tensor rules::findSegments(Tensor starts, Size count) {
  Tensor marks =
      scatter(full({count + 1}, 0, DType::Int64), {starts}, 1, Combine::Sum);
  return slice(scan(Combine::Sum, marks, 0), 0, 0, count) - 1;
}

Tensor rules::takeAlong(Tensor x, int64_t axis, Tensor positions) {
  return x.rank() ? gather(x, indicesLike(positions, wrapAxis(axis, x.rank())))
                  : x;
}

Tensors rules::findTrue(Tensor mask, std::optional<Size> known) {
  Tensor flat = reshape(mask.to(DType::Bool), {mask.numel()});
  Size count = known ? *known : readCount(sum(flat.to(DType::Int64), {0}));
  // False elements all go to one slot past the end.
  auto compact = [&](const Tensors &in) {
    Tensor slots =
        where(in[0], scan(Combine::Sum, in[0].to(DType::Int64), 0) - 1, count);
    return scatter(full({count + 1}, 0, DType::Int64), {slots},
                   iota(in[0].shape()));
  };
  Tensor found = slice(composite("find_true", {flat}, compact), 0, 0, count);

  Shape strides = contiguousStrides(mask.shape());
  Tensors coordinates;
  for (int64_t axis = 0; axis < mask.rank(); ++axis) {
    Tensor quotient = found / strides[axis];
    coordinates.push_back(axis ? quotient % mask.size(axis) : quotient);
  }
  return coordinates;
}

/// One checked index, or none, for each axis of `x`.
static Subscripts expandSubscripts(Tensor x, const Subscripts &subscripts) {
  Subscripts expanded;
  for (const std::optional<Tensor> &subscript : subscripts) {
    int64_t axis = std::ssize(expanded);
    bool isMask = subscript && isUnsigned(subscript->dtype());
    expect(axis + (isMask ? subscript->rank() : 1) <= x.rank(),
           "too many indices for a tensor of rank {}", x.rank());
    if (!subscript) {
      expanded.emplace_back();
    } else if (!isMask) {
      expanded.emplace_back(checkIndex(*subscript, x.size(axis), true));
    } else {
      if (subscript->rank() == 0)
        unsupported("its mask has rank 0");
      Shape covered =
          pick(x.shape(), axisRange(axis, axis + subscript->rank()));
      for (Tensor coordinate : findTrue(matchShape(*subscript, covered)))
        expanded.emplace_back(coordinate);
    }
  }
  expanded.resize(x.rank());
  return expanded;
}

/// NumPy's advanced indexing, as one index tensor for each axis of `x`.
static Tensors resolveSubscripts(Tensor x, const Subscripts &given) {
  Subscripts subscripts = expandSubscripts(x, given);
  Axes indexed;
  Tensors indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (const std::optional<Tensor> &index = subscripts[axis]) {
      indexed.push_back(axis);
      indices.push_back(*index);
    }
  }
  expect(!indexed.empty(), "expected at least one index");

  // The indices' axes take their place if they are adjacent, else come first.
  bool areAdjacent = indexed.back() - indexed.front() < std::ssize(indexed);
  int64_t place = areAdjacent ? indexed.front() : 0;
  Axes carried = otherAxes(indexed, x.rank());
  Shape common = broadcastShapes(indices), shape = pick(x.shape(), carried);
  shape.insert(shape.begin() + place, common.begin(), common.end());

  for (Tensor &index : indices)
    index = broadcastAt(broadcastTo(index, common), shape, place);
  for (int64_t i = 0; i < std::ssize(carried); ++i)
    indices.push_back(iota(shape, i < place ? i : i + std::ssize(common)));
  return pick(indices, invertPermutation(join(indexed, carried)));
}

/// The mask, if `subscripts` are a single boolean mask over leading axes.
static std::optional<Tensor> getOnlyMask(const Subscripts &subscripts) {
  std::optional<Tensor> first =
      subscripts.size() == 1 ? subscripts[0] : std::nullopt;
  return first && first->dtype() == DType::Bool ? first : std::nullopt;
}

static Tensor indexPut(Tensor x, const Subscripts &subscripts, Tensor values,
                       bool accumulates) {
  if (!values.isWeak() && values.numel() != 1)
    expectSameType(x, values);
  // `x[mask] = number` needs no positions.
  if (std::optional<Tensor> mask = getOnlyMask(subscripts);
      mask && values.numel() == 1 && !accumulates && mask->rank() <= x.rank()) {
    Shape covered = pick(x.shape(), axisRange(0, mask->rank()));
    return where(broadcastAt(matchShape(*mask, covered), x.shape(), 0),
                 reshape(values, {}).to(x.dtype()), x);
  }
  return scatter(x, resolveSubscripts(x, subscripts), values,
                 accumulates ? std::optional(Combine::Sum) : std::nullopt);
}

static Tensor gatherAlong(Tensor x, int64_t axis, Tensor index,
                          Ignored /*sparseGrad*/) {
  axis = wrapAxis(axis, x.rank());
  if (index.numel() == 0)
    return full(index.shape(), 0, x.dtype());
  Shape shape = index.shape();
  x = x.rank() ? x : unsqueeze(x, 0);
  index = index.rank() ? index : unsqueeze(index, 0);
  expect(index.rank() == x.rank(), "expected an index of rank {}", x.rank());
  for (int64_t other : otherAxes({{axis}}, x.rank()))
    requireAtMost(index.size(other), x.size(other),
                  "an index of size {} exceeds its tensor's size {}",
                  {index.size(other), x.size(other)});
  return reshape(gather(x, indicesLike(checkIndex(index, x.size(axis)), axis)),
                 shape);
}

void rules::addIndexingRules(RuleSet &rules) {
  rules.add("index", [](Tensor x, const Subscripts &subscripts) {
    return gather(x, resolveSubscripts(x, subscripts));
  });
  rules.alias("_unsafe_index", "index");
  rules.add("index_put", indexPut);
  rules.alias("_unsafe_index_put", "index_put");
  rules.add("_index_put_impl",
            [](Tensor x, const Subscripts &subscripts, Tensor values,
               bool accumulates, Ignored /*isUnsafe*/) {
              return indexPut(x, subscripts, values, accumulates);
            });
  rules.add("take", [](Tensor x, Tensor index) {
    return gather(reshape(x, {x.numel()}),
                  {checkIndex(index, x.numel(), true)});
  });
  rules.add("put", [](Tensor x, Tensor index, Tensor values, bool accumulates) {
    expectSameType(x, values);
    return reshape(indexPut(reshape(x, {x.numel()}),
                            {checkIndex(index, x.numel(), true)},
                            reshape(values, index.shape()), accumulates),
                   x.shape());
  });
  rules.add("gather", gatherAlong);
  rules.add("index_select", [](Tensor x, int64_t axis, Tensor index) {
    expect(index.rank() <= 1, "expected an index of rank 0 or 1");
    axis = wrapAxis(axis, x.rank());
    index = reshape(index, {index.numel()});
    return x.rank() ? indexSelect(x, axis, index)
                    : reshape(indexSelect(unsqueeze(x, 0), 0, index), {});
  });
  rules.add("nonzero", [](Tensor x) {
    if (x.rank() == 0)
      return TensorRef(
          full({readCount(x.to(DType::Bool)), 0}, 0, DType::Int64));
    return TensorRef(stack(findTrue(x), 1), std::nullopt);
  });
  rules.add("nonzero_static", [](Tensor x, Size count, Size filler) {
    Tensor all = full({count, x.rank()}, filler, DType::Int64);
    if (x.rank() == 0)
      return all;
    Tensor found = stack(findTrue(x), 1);
    return updateSlice(all, slice(found, 0, 0, min(found.size(0), count)),
                       {0, 0});
  });
  rules.add("masked_scatter", [](Tensor x, Tensor mask, Tensor source) {
    expectSameType(x, source);
    Shape shape = broadcastShapes({x, mask});
    Tensor flat =
        reshape(broadcastTo(mask, shape), {product(shape)}).to(DType::Int64);
    requireAll(sum(flat, {0}) <= source.numel(),
               "the source has fewer elements than the mask selects");
    // A dummy first element is read at positions before the first selected one.
    source =
        concat({full({1}, 0, x.dtype()), reshape(source, {source.numel()})}, 0);
    return where(
        mask, reshape(gather(source, {scan(Combine::Sum, flat, 0)}), shape), x);
  });
  rules.add("masked_scatter_backward",
            [](Tensor gradient, Tensor mask, const Shape &shape) {
              Shape flat{gradient.numel()};
              Size count = product(shape);
              mask = reshape(broadcastTo(mask, gradient.shape()), flat);
              // What is not selected lands in a spare first element.
              Tensor places =
                  where(mask, scan(Combine::Sum, mask.to(DType::Int64), 0), 0);
              Tensor all = scatter(full({count + 1}, 0, gradient.dtype()),
                                   {places}, reshape(gradient, flat));
              return reshape(slice(all, 0, 1, count), shape);
            });
  rules.add("masked_select", [](Tensor x, Tensor mask) {
    expect(mask.dtype() == DType::Bool, "expected a boolean mask");
    Shape shape = broadcastShapes({x, mask}), flat{product(shape)};
    return gather(reshape(broadcastTo(x, shape), flat),
                  findTrue(reshape(broadcastTo(mask, shape), flat)));
  });
}
