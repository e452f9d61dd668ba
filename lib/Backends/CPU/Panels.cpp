//===- Panels.cpp - The packed right side of a contraction ----------------===//

#include "Panels.h"

#include "llvm/ADT/SetVector.h"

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

/// Adds the ops within `loop` that compute `value`, operands first. False if
/// one of them must stay there.
static bool collectInvariant(Value value, LoopOp loop,
                             llvm::SetVector<Operation *> &ops) {
  Operation *op = value.getDefiningOp();
  if (!loop.getBody().isAncestor(value.getParentRegion()) || ops.contains(op))
    return true;
  // Only ops that rearrange or convert data are hoisted, which keeps the search
  // short.
  bool isLayout = op && (op->hasTrait<View>() || isGenerated(op) ||
                         isa<ConvertOp, ConcatOp, UpdateSliceOp>(op));
  if (!isLayout || !mlir::isPure(op) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) {
        return collectInvariant(operand, loop, ops);
      }))
    return false;
  ops.insert(op);
  return true;
}

bool cpu::isLoopInvariant(Value value, Operation *user) {
  llvm::SetVector<Operation *> ops;
  auto loop = user->getParentOfType<LoopOp>();
  return loop && collectInvariant(value, loop, ops);
}

void cpu::hoistFromLoops(Value value) {
  while (auto loop = value.getParentRegion()->getParentOfType<LoopOp>()) {
    llvm::SetVector<Operation *> ops;
    if (!collectInvariant(value, loop, ops))
      return;
    for (Operation *op : ops)
      op->moveBefore(loop);
  }
}
