//===- Padding.cpp - Padding with a number, or with elements --------------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

/// `amounts` holds a pair for each axis from the last; a negative one crops.
static Tensor padWithConstant(Tensor x, const Shape &amounts,
                              std::optional<Scalar> value) {
  expect(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.rank(),
         "expected a pair of amounts for at most {} dimensions", x.rank());
  Shape starts(x.rank(), 0), shape = x.shape();
  Size widest = 0;
  for (int64_t i = 0; i < std::ssize(amounts) / 2; ++i) {
    int64_t axis = x.rank() - 1 - i;
    Size before = amounts[2 * i], after = amounts[2 * i + 1];
    Size kept = shape[axis] + min(before, 0) + min(after, 0);
    requireShape({kept});
    x = slice(x, axis, max(-before, 0), kept);
    starts[axis] = max(before, 0);
    shape[axis] = shape[axis] + before + after;
    widest = max(widest, max(before, after));
  }
  Tensor filler = fitNumber(value.value_or(0), x.dtype(), eq(widest, 0));
  return updateSlice(broadcastTo(filler, shape), x, starts);
}

Tensor rules::padTo(Tensor x, int64_t axis, Size length, Size before) {
  axis = wrapAxis(axis, x.rank());
  return updateSlice(full(withSize(x.shape(), axis, length), 0, x.dtype()),
                     slice(x, axis, 0, min(x.size(axis), length - before)),
                     withSize(Shape(x.rank(), 0), axis, before));
}

/// Maps `position`, which may lie outside an axis by at most `reach`, to the
/// position inside the axis that supplies its value.
using Extend = Tensor (*)(Tensor position, Size size, Size reach);

static Tensor reflect(Tensor position, Size size, Size reach) {
  requireAtMost(reach, size - 1,
                "a padding of {} cannot reflect a dimension of size {}",
                {reach, size});
  return size - 1 - abs(size - 1 - abs(position));
}

static Tensor replicate(Tensor position, Size size, Size /*reach*/) {
  return clamp(position, 0, size - 1);
}

static Tensor wrapAround(Tensor position, Size size, Size reach) {
  requireAtMost(reach, size,
                "a padding of {} wraps a dimension of size {} more than once",
                {reach, size});
  return where(position < 0, position + size,
               where(position < size, position, position - size));
}

static Tensor padWithElements(Tensor x, const Shape &amounts, Extend extend) {
  int64_t count = std::ssize(amounts) / 2;
  expect(
      amounts.size() % 2 == 0 && count > 0 &&
          (x.rank() == count + 1 || x.rank() == count + 2),
      "expected a pair of amounts for all dimensions but the first one or two");
  Shape shape = x.shape();
  Tensors along;
  for (int64_t i = 0; i < count; ++i) {
    int64_t axis = x.rank() - 1 - i;
    Size before = amounts[2 * i], after = amounts[2 * i + 1];
    if (extend == wrapAround) {
      // Only circular padding applies its negative amounts before it pads.
      x = padWithConstant(
          x, join(Shape(2 * i, 0), {min(before, 0), min(after, 0)}), {});
      before = max(before, 0);
      after = max(after, 0);
    }
    shape[axis] = x.size(axis) + before + after;
    along.push_back(
        extend(iota({shape[axis]}) - before, x.size(axis), max(before, after)));
  }
  Tensors indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    indices.push_back(
        axis < x.rank() - count
            ? iota(shape, axis)
            : broadcastAt(along[x.rank() - 1 - axis], shape, axis));
  return gather(x, indices);
}

void rules::addPaddingRules(RuleSet &rules) {
  rules.add("constant_pad_nd", padWithConstant);
  rules.add("pad", [](Tensor x, const Shape &amounts, const std::string &mode,
                      std::optional<Scalar> value) {
    if (mode == "constant")
      return padWithConstant(x, amounts, value);
    expect(!value || value->asDouble() == 0.0, "the mode '{}' takes no value",
           mode);
    if (mode == "circular")
      return padWithElements(x, amounts, wrapAround);
    expect(mode == "reflect" || mode == "replicate", "unknown mode '{}'", mode);
    return padWithElements(x, amounts, mode == "reflect" ? reflect : replicate);
  });
  for (int rank : {1, 2, 3})
    rules.add(fmt::format("replication_pad{}d_backward", rank),
              [](Tensor gradient, Tensor x, const Shape &amounts) {
                return pullBack(gradient, {x}, [&](const Tensors &own) {
                  return padWithElements(own[0], amounts, replicate);
                })[0];
              });
  for (size_t rank : {1, 2, 3})
    for (auto [name, extend] : {std::pair("reflection", &reflect),
                                std::pair("replication", &replicate)})
      rules.add(fmt::format("{}_pad{}d", name, rank),
                [rank, extend](Tensor x, const Shape &amounts) {
                  expect(amounts.size() == 2 * rank, "expected {} amounts",
                         2 * rank);
                  return padWithElements(x, amounts, extend);
                });
}
