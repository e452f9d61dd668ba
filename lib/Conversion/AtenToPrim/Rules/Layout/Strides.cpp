//===- Strides.cpp - Operators that see a tensor's memory -----------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

TensorRef rules::stridedView(const TensorRef &memory, const Shape &shape,
                             const Shape &strides, Size offset) {
  expect(shape.size() == strides.size(), "expected a stride for each size");
  std::vector<Shape> steps;
  Size end = offset + 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    requireAtMost(0, min(strides[i], offset),
                  "strides and offsets cannot be negative");
    steps.push_back({strides[i]});
    end = end + (shape[i] - 1) * strides[i];
  }
  if (memory.hasCallersStorage() && isKnownLess(memory.size(0), end) &&
      product(shape) != 0)
    unsupported("it reaches beyond the elements of an argument or weight");
  requireAtMost(end * min(product(shape), 1), memory.size(0),
                "a view needs {} elements of a storage with {}",
                {end, memory.size(0)});
  return memory.walk(shape, steps, {offset});
}

/// Refuses an argument or weight, whose storage offset is not known.
static void expectOwnStorage(const TensorRef &x) {
  if (x.hasCallersStorage())
    unsupported("it depends on where an argument or weight lies in its "
                "storage; clone() that first");
}

static TensorRef asStrided(const TensorRef &x, const Shape &shape,
                           const Shape &strides, std::optional<Size> offset) {
  if (offset)
    expectOwnStorage(x);
  return stridedView(x.getMemory(), shape, strides,
                     offset ? *offset : x.getOffset());
}

/// PyTorch writes into a copy of the whole storage, where `x` keeps its place.
static TensorRef scatterStrided(const TensorRef &x, Tensor source,
                                const Shape &shape, const Shape &strides,
                                std::optional<Size> offset) {
  // Called only for its checks that the view is valid for `x`.
  asStrided(x, shape, strides, offset);
  TensorRef copy(x.getMemory().read(), Shape{1});
  stridedView(copy, shape, strides, offset.value_or(x.getOffset()))
      .write(matchShape(source, shape).to(x.dtype()));
  return stridedView(copy, x.shape(), x.getStrides(), x.getOffset());
}

static bool isContiguous(const TensorRef &x, std::optional<int64_t> format) {
  if (format.value_or(0) != 0)
    unsupported("it asks about a format other than the contiguous one");
  Axes axes = nonUnitAxes(x.shape());
  if (product(x.shape()) == 0 ||
      pick(x.getStrides(), axes) == pick(contiguousStrides(x.shape()), axes))
    return true;
  if (!isStatic(x.shape()))
    unsupported("its answer depends on a dynamic size");
  return false;
}

static TensorRef resize(const TensorRef &x, const Shape &shape,
                        std::optional<int64_t> format) {
  if (format.value_or(0) != 0)
    unsupported("it asks for a format other than the contiguous one");
  if (x.shape() == shape)
    return x;
  TensorRef memory = x.getMemory();
  Size offset = x.getOffset(), end = offset + product(shape);
  if (!isKnownAtMost(end, memory.size(0))) {
    Tensor grown = full({max(end, memory.size(0))}, 0, x.dtype());
    TensorRef moved(updateSlice(grown, memory.read(), {0}), Shape{1});
    moved.mayAlias(memory);
    memory = moved;
  }
  x.become(memory.slice(0, offset, product(shape), 1).view(shape));
  return x;
}

void rules::addStrideRules(RuleSet &rules) {
  rules.add("as_strided", asStrided);
  rules.add("as_strided_copy",
            [](const TensorRef &x, const Shape &shape, const Shape &strides,
               std::optional<Size> offset) {
              return asStrided(x, shape, strides, offset).read();
            });
  rules.add("as_strided_scatter", scatterStrided);
  rules.add("resize_", resize);

  rules.add("stride", [](const TensorRef &x) { return x.getStrides(); });
  rules.add("stride", [](const TensorRef &x, int64_t axis) {
    x.size(axis);
    return x.getStrides()[wrapAxis(axis, x.rank())];
  });
  rules.add("storage_offset", [](const TensorRef &x) {
    expectOwnStorage(x);
    return x.getOffset();
  });
  // Gives the offset from the start of an argument or weight, whose own storage
  // offset the recorder knows.
  rules.add("braze::offset_in_input",
            [](const TensorRef &x) { return x.getOffset(); });
  rules.add("is_contiguous", isContiguous);
  for (const char *name : {"stride", "storage_offset", "is_contiguous"})
    rules.alias(std::string("sym_") + name, name);
}
