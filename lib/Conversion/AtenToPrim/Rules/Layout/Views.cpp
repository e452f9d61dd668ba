//===- Views.cpp - Operators whose results share storage ------------------===//

#include "Builder/PackedList.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

using Views = std::vector<TensorRef>;

/// Fills in the size that is given as -1, if one is.
static Shape inferShape(Shape shape, const Shape &from) {
  auto unknown = std::ranges::find(shape, Size(-1));
  if (unknown == shape.end())
    return shape;
  *unknown = 1;
  requireShape(shape);
  // Cancelling equal sizes first keeps the quotient a plain product.
  Shape remaining = from;
  Size divisor = 1;
  for (Size size : shape) {
    auto twin = std::ranges::find(remaining, size);
    if (twin == remaining.end())
      divisor = divisor * size;
    else
      remaining.erase(twin);
  }
  expect(product(shape) != 0, "a size of -1 is ambiguous beside a size of 0");
  *unknown = floorDiv(product(remaining), divisor);
  return shape;
}

/// `shape`, with `middle` in the place of axes `first` to `last`.
static Shape splice(const Shape &shape, int64_t first, int64_t last,
                    const Shape &middle) {
  return join(join(pick(shape, axisRange(0, first)), middle),
              pick(shape, axisRange(last + 1, std::ssize(shape))));
}

/// Counts a position that may be negative from the front.
static Size fromFront(Size position, Size size) {
  if (position.isKnownNonNegative())
    return position;
  if (isKnownLess(position, 0))
    return position + size;
  return position + size * min(max(-position, 0), 1);
}

TensorRef rules::sliceView(const TensorRef &x, int64_t axis,
                           std::optional<Size> start, std::optional<Size> end,
                           int64_t step) {
  expect(step > 0, "a slice's step must be positive");
  Size size = x.size(axis);
  auto toPosition = [&](Size position) {
    // TorchScript writes an open end as the largest integer.
    if (position.isConstant() && position.getValue() > INT64_MAX / 2)
      return size;
    return max(fromFront(position, size), 0);
  };
  // The length mentions `size` as few times as possible, so that its expression
  // stays short through a chain of slices.
  Size first = toPosition(start.value_or(0));
  Size length = max(min(toPosition(end.value_or(size)), size) - first, 0);
  return x.slice(wrapAxis(axis, x.rank()), min(first, size),
                 floorDiv(length - 1, step) + 1, step);
}

TensorRef rules::selectView(const TensorRef &x, int64_t axis, Size index) {
  Size size = x.size(axis);
  axis = wrapAxis(axis, x.rank());
  requireAtMost(0, min(index + size, size - 1 - index),
                "index {} is out of bounds for size {}", {index, size});
  return x.slice(axis, fromFront(index, size), 1, 1)
      .view(splice(x.shape(), axis, axis, {}));
}

static TensorRef narrow(const TensorRef &x, int64_t axis, Size start,
                        Size length) {
  Size size = x.size(axis);
  start = fromFront(start, size);
  requireAtMost(0, min(min(start, length), size - start - length),
                "a range of {} elements from {} does not fit the tensor",
                {length, start});
  return x.slice(wrapAxis(axis, x.rank()), start, length, 1);
}

static Views splitBySizes(const TensorRef &x, const Shape &sizes,
                          int64_t axis) {
  Views parts;
  Size start = 0;
  for (Size size : sizes) {
    parts.push_back(narrow(x, axis, start, size));
    start = start + size;
  }
  requireEqual(start, x.size(axis), "parts that sum to {} cannot split {}");
  return parts;
}

/// `count` parts of `each` elements, of which the last has what is left.
static Object splitInto(const TensorRef &x, Size count, Size each,
                        int64_t axis) {
  if (!count.isConstant())
    return PackedList::split(x, count, each, axis).toObject();
  expectListLength(count.getValue());
  Shape sizes(count.getValue(), each);
  sizes.back() = x.size(axis) - each * (count - 1);
  Views parts = splitBySizes(x, sizes, axis);
  return Object::list({parts.begin(), parts.end()});
}

static Object split(const TensorRef &x, Size each, int64_t axis) {
  Size size = x.size(axis);
  requireAtMost(min(size, 1), each, "cannot split into parts of size {}",
                {each});
  return splitInto(x, size == each ? 1 : max(ceilDiv(size, max(each, 1)), 1),
                   each, axis);
}

static Object chunk(const TensorRef &x, int64_t most, int64_t axis) {
  expect(most > 0, "expected at least one chunk");
  Size size = x.size(axis), each = ceilDiv(size, most);
  // A multiple of `most` gives all of the chunks, and so does an empty axis.
  Size count = each * most == size
                   ? most
                   : ceilDiv(size, max(each, 1)) + (1 - min(size, 1)) * most;
  return splitInto(x, count, each, axis);
}

static TensorRef squeeze(const TensorRef &x, const Axes &axes) {
  Axes dropped;
  for (int64_t axis : axes) {
    axis = wrapAxis(axis, x.rank());
    if (x.rank() == 0)
      continue;
    Size size = x.size(axis);
    assumeNotOne(size);
    if (size == 1)
      dropped.push_back(axis);
    else
      requireAtMost(1, max(size - 1, 1 - size),
                    "squeeze() was compiled to keep a dimension whose size is "
                    "now 1; name the dimensions to drop");
  }
  return x.view(pick(x.shape(), otherAxes(dropped, x.rank())));
}

static TensorRef transposeView(const TensorRef &x, int64_t first,
                               int64_t second) {
  return x.permute(swapAxes(first, second, x.rank()));
}

/// For each of `axes`, a step of 1 along it.
static std::vector<Shape> unitSteps(const Axes &axes, int64_t rank) {
  std::vector<Shape> steps;
  for (int64_t axis : axes)
    steps.push_back(withSize(Shape(rank, 0), axis, 1));
  return steps;
}

TensorRef rules::diagonalView(const TensorRef &x, Size offset, int64_t first,
                              int64_t second) {
  first = wrapAxis(first, x.rank());
  second = wrapAxis(second, x.rank());
  expect(first != second, "expected two different dimensions");
  Index origin = withSize(withSize(Index(x.rank(), 0), first, max(-offset, 0)),
                          second, max(offset, 0));
  Size length = max(
      min(x.size(first) - origin[first], x.size(second) - origin[second]), 0);
  Axes others = otherAxes({{first, second}}, x.rank());
  std::vector<Shape> steps = unitSteps(join(others, {first}), x.rank());
  steps.back()[second] = 1;
  return x.walk(join(pick(x.shape(), others), {length}), steps, origin);
}

TensorRef rules::unfold(const TensorRef &x, int64_t axis, Size size,
                        Size step) {
  axis = wrapAxis(axis, x.rank());
  Size extent = x.rank() ? x.size(axis) : 1;
  requireAtMost(1, step, "the step must be positive");
  requireAtMost(size, extent,
                "a window of size {} does not fit a dimension of size {}",
                {size, extent});
  if (x.rank() == 0)
    return x.view({1}).slice(0, 0, size, 1);
  std::vector<Shape> steps =
      unitSteps(join(axisRange(0, x.rank()), {axis}), x.rank());
  steps[axis][axis] = step;
  return x.walk(
      join(withSize(x.shape(), axis, floorDiv(extent - size, step) + 1),
           {size}),
      steps, Index(x.rank(), 0));
}

static TensorRef expand(const TensorRef &x, Shape shape,
                        Ignored /*isImplicit*/ = {}) {
  int64_t added = std::ssize(shape) - x.rank();
  for (int64_t axis = std::max<int64_t>(added, 0); axis < std::ssize(shape);
       ++axis)
    if (shape[axis] == -1)
      shape[axis] = x.size(axis - added);
  return x.expand(shape);
}

static void addReshapingRules(RuleSet &rules) {
  rules.add("view", [](const TensorRef &x, const Shape &shape) {
    return x.view(inferShape(shape, x.shape()));
  });
  rules.alias("_unsafe_view", "view");
  rules.add("reshape", [](const TensorRef &x, const Shape &shape) {
    return x.reshape(inferShape(shape, x.shape()));
  });
  rules.add("_reshape_alias",
            [](const TensorRef &x, const Shape &shape, Ignored /*strides*/) {
              return x.view(shape);
            });
  rules.add("ravel", [](const TensorRef &x) {
    return x.contiguous(axisRange(0, x.rank())).view({product(x.shape())});
  });
  rules.add("view_as", [](const TensorRef &x, const TensorRef &like) {
    return x.view(like.shape());
  });
  rules.add("reshape_as", [](const TensorRef &x, const TensorRef &like) {
    return x.reshape(like.shape());
  });
  rules.add("flatten", [](const TensorRef &x, int64_t first, int64_t last) {
    first = wrapAxis(first, x.rank());
    last = wrapAxis(last, x.rank());
    expect(first <= last, "the first dimension cannot follow the last");
    if (x.rank() == 0)
      return x.view({1});
    Size merged = product(pick(x.shape(), axisRange(first, last + 1)));
    return x.reshape(splice(x.shape(), first, last, {merged}));
  });
  rules.add("unflatten",
            [](const TensorRef &x, int64_t axis, const Shape &sizes) {
              Shape parts = inferShape(sizes, {x.size(axis)});
              axis = wrapAxis(axis, x.rank());
              return x.view(splice(x.shape(), axis, axis, parts));
            });
  rules.add("unsqueeze", [](const TensorRef &x, int64_t axis) {
    axis = wrapAxis(axis, x.rank() + 1);
    return x.view(splice(x.shape(), axis, axis - 1, {1}));
  });
  rules.add("squeeze", squeeze);
  rules.add("squeeze", [](const TensorRef &x, std::optional<int64_t> axis) {
    return squeeze(x, axis ? Axes{*axis} : axisRange(0, x.rank()));
  });
  rules.add("expand", expand);
  rules.alias("broadcast_to", "expand");
  rules.add("broadcast_tensors", [](std::vector<TensorRef> tensors) {
    Tensors values;
    for (const TensorRef &x : tensors)
      values.push_back(full(x.shape(), 0, x.dtype()));
    Shape shape = broadcastShapes(values);
    for (TensorRef &x : tensors)
      x = x.shape() == shape ? x : x.expand(shape);
    return tensors;
  });
  rules.add("expand_as", [](const TensorRef &x, const TensorRef &like) {
    return x.expand(like.shape());
  });
  rules.add("detach", [](const TensorRef &x) { return x.alias(); });
  rules.alias("alias", "detach");
  rules.alias("prim::data", "detach");
}

static void addPermutingRules(RuleSet &rules) {
  rules.add("permute", [](const TensorRef &x, Axes axes) {
    for (int64_t &axis : axes)
      axis = wrapAxis(axis, x.rank());
    return x.permute(axes);
  });
  rules.add("transpose", transposeView);
  rules.alias("swapaxes", "transpose");
  rules.add("t", [](const TensorRef &x) {
    expect(x.rank() <= 2, "expected a rank of at most 2");
    return transposeView(x, 0, -1);
  });
  rules.add("mT", [](const TensorRef &x) { return transposeView(x, -2, -1); });
  rules.add("numpy_T", [](const TensorRef &x) {
    Axes axes = axisRange(0, x.rank());
    return x.permute({axes.rbegin(), axes.rend()});
  });
}

static void addSlicingRules(RuleSet &rules) {
  rules.add("slice", sliceView);
  rules.add("select", selectView);
  rules.add("narrow", narrow);
  rules.add("diagonal", diagonalView);
  rules.add("unfold", unfold);
  rules.add("split", split);
  rules.add("split", splitBySizes);
  rules.add("split_with_sizes", splitBySizes);
  rules.add("chunk", chunk);
  // These have no rule, so check the list's length before a decomposition runs.
  for (const char *name : {"tensor_split", "hsplit", "vsplit", "dsplit"})
    rules.precondition(name, [](const TensorRef &, Size count, const Rest &) {
      expectListLength(count.getConstant().value_or(0));
    });
  rules.add("unbind", [](const TensorRef &x, int64_t axis) {
    if (!x.size(axis).isConstant())
      return PackedList::unbind(x, axis).toObject();
    expectListLength(x.size(axis).getValue());
    std::vector<Object> rows;
    for (int64_t i = 0; i < x.size(axis).getValue(); ++i)
      rows.emplace_back(selectView(x, axis, i));
    return Object::list(rows);
  });
}

void rules::addViewRules(RuleSet &rules) {
  addReshapingRules(rules);
  addPermutingRules(rules);
  addSlicingRules(rules);
}
