//===- Strides.h - The arithmetic of PyTorch's strides ----------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_STRIDES_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_STRIDES_H

#include "braze/Support/Shape.h"

#include <optional>

namespace braze::rules {

/// The strides of a dense tensor whose axes lie in `order`.
Shape stridesInOrder(const Shape &shape, const Axes &order);
/// Orders the axes from the outermost to the innermost. If any stride is
/// dynamic, the order is assumed to be row-major.
Axes findOrder(const Shape &strides);
/// Whether two sets of strides address the same elements. The stride of an axis
/// of size 1 does not matter.
bool sameStrides(const Shape &shape, const Shape &lhs, const Shape &rhs);
/// The strides of a view with shape `to`, if one provably exists.
std::optional<Shape> viewStrides(const Shape &from, const Shape &strides,
                                 const Shape &to);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_STRIDES_H
