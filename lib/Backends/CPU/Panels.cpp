//===- Panels.cpp - The packed right side of a contraction ----------------===//

#include "Panels.h"

using namespace braze;
using namespace braze::prim;

/// Only the last panel is padded, so the rest of the matrix is copied once.
Value cpu::packPanels(Builder &builder, Value matrix, int64_t width,
                      int64_t depthRank) {
  Shape shape = shapeOf(matrix), origin(shape.size(), 0);
  int64_t last = std::ssize(shape) - 1, depthAxis = last - depthRank;
  Size count = floorDiv(shape.back(), width), rest = mod(shape.back(), width);
  Axes order = join(join(axisRange(0, depthAxis), {last}),
                    join(axisRange(depthAxis, last), {last + 1}));
  auto cut = [&](Value columns, Size panels) {
    return builder.transpose(
        builder.reshape(columns, join(withSize(shape, last, panels), {width})),
        order);
  };
  Value panels =
      cut(builder.slice(matrix, origin, withSize(shape, last, count * width)),
          count);
  if (rest != 0) {
    Value tail = builder.slice(matrix, withSize(origin, last, count * width),
                               withSize(shape, last, rest));
    tail = cut(builder.pad(tail, origin, withSize(shape, last, width)), 1);
    panels = builder.concat({panels, tail}, depthAxis);
  }
  // The depth is joined last, so that the copy still has a loop for each axis.
  return builder.reshape(
      panels, join(pick(shapeOf(panels), axisRange(0, depthAxis + 1)),
                   {product(pick(shape, axisRange(depthAxis, last))), width}));
}

Value cpu::unpackPanels(Builder &builder, Value panels, const Shape &shape) {
  Shape packed = shapeOf(panels);
  Shape padded = withSize(shape, std::ssize(shape) - 1,
                          packed[packed.size() - 3] * packed.back());
  Axes order = axisRange(0, std::ssize(packed));
  std::swap(order[order.size() - 3], order[order.size() - 2]);
  return builder.slice(
      builder.reshape(builder.transpose(panels, order), padded),
      Shape(shape.size(), 0), shape);
}
