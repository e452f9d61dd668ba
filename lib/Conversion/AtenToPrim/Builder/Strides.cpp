//===- Strides.cpp - The arithmetic of PyTorch's strides ------------------===//

#include "Builder/Strides.h"

#include "llvm/ADT/STLExtras.h"

using namespace braze;
using namespace braze::rules;

Shape rules::stridesInOrder(const Shape &shape, const Axes &order) {
  return pick(contiguousStrides(pick(shape, order)), invertPermutation(order));
}

Axes rules::findOrder(const Shape &strides) {
  Axes order = axisRange(0, std::ssize(strides));
  if (!isStatic(strides))
    return order;
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return std::pair(strides[rhs].getValue(), lhs) <
           std::pair(strides[lhs].getValue(), rhs);
  });
  return order;
}

bool rules::sameStrides(const Shape &shape, const Shape &lhs,
                        const Shape &rhs) {
  Axes axes = nonUnitAxes(shape);
  return product(shape) == 0 || pick(lhs, axes) == pick(rhs, axes);
}

std::optional<Shape> rules::viewStrides(const Shape &from, const Shape &strides,
                                        const Shape &to) {
  if (sameStrides(from, strides, contiguousStrides(from)))
    return contiguousStrides(to);
  // Each run of axes that is contiguous in itself must be made of whole axes of
  // the new shape.
  Axes axes = nonUnitAxes(from);
  Shape result(to.size(), 1);
  size_t next = to.size();
  while (!axes.empty()) {
    Size stride = strides[axes.back()], run = 1;
    do {
      run = run * from[axes.back()];
      axes.pop_back();
    } while (!axes.empty() && strides[axes.back()] == run * stride);
    for (Size covered = 1; covered != run; covered = covered * to[next]) {
      if (next == 0)
        return std::nullopt;
      result[--next] = covered * stride;
    }
  }
  return result;
}
