//===- NarrowSlices.cpp - Computes only the part that is used -------------===//

#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"

namespace braze::prim {
#define GEN_PASS_DEF_NARROWSLICESPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

namespace {
/// The elements that a slice takes.
struct Part {
  static Part of(SliceOp op) {
    return {op.getStarts(), shapeOf(op), op.getSteps()};
  }
  static Part whole(Value value) {
    size_t rank = typeOf(value).getRank();
    return {Shape(rank, 0), shapeOf(value), Axes(rank, 1)};
  }

  /// Cuts `axis` as `other` cuts its axis `from`.
  void copyAxis(int64_t axis, const Part &other, int64_t from) {
    starts[axis] = other.starts[from];
    sizes[axis] = other.sizes[from];
    steps[axis] = other.steps[from];
  }
  Value take(Builder &builder, Value value) const {
    return builder.slice(value, starts, sizes, steps);
  }
  bool cutsAlike(const Part &other, int64_t axis) const {
    return starts[axis] == other.starts[axis] &&
           sizes[axis] == other.sizes[axis] && steps[axis] == other.steps[axis];
  }

  Shape starts, sizes;
  Axes steps;
};
} // namespace

/// The part of `value` that is used, if it is small. It is cut along the axes
/// on which all users agree.
static std::optional<Part> findUsedPart(Value value) {
  constexpr double mostShare = 0.25;
  std::optional<Part> used;
  Part whole = Part::whole(value);
  for (Operation *user : value.getUsers()) {
    auto slice = dyn_cast<SliceOp>(user);
    if (!slice || user->getBlock() != value.getParentBlock())
      return std::nullopt;
    Part own = Part::of(slice);
    if (!used)
      used = own;
    for (int64_t axis = 0; axis < std::ssize(whole.sizes); ++axis)
      if (!used->cutsAlike(own, axis))
        used->copyAxis(axis, whole, axis);
  }
  if (!used)
    return std::nullopt;
  Operation *op = value.getDefiningOp();
  double share = 1;
  for (auto [size, extent] : llvm::zip(used->sizes, whole.sizes))
    if (size != extent)
      share *= double(guess(op, size)) / double(guess(op, extent));
  return share <= mostShare ? used : std::nullopt;
}

/// Null unless the reshape leaves each cut axis as it is.
static Value narrowReshape(Builder &builder, ReshapeOp op, const Part &part) {
  ArrayRef<Size> from = typeOf(op.getInput()).getDims(),
                 to = op.getType().getDims();
  Part input = Part::whole(op.getInput());
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (part.cutsAlike(Part::whole(op), int64_t(axis)))
      continue;
    Axes axes = axisRange(0, std::ssize(from));
    auto same = llvm::find_if(axes, [&](int64_t other) {
      return from[other] == to[axis] &&
             product(from.take_front(other)) == product(to.take_front(axis));
    });
    if (same == axes.end())
      return {};
    input.copyAxis(*same, part, int64_t(axis));
  }
  return builder.reshape(input.take(builder, op.getInput()), part.sizes);
}

static Value narrowMatmul(Builder &builder, MatmulOp op, const Part &part) {
  int64_t last = op.getType().getRank() - 1;
  // Weights cannot be packed ahead of time if the first column varies.
  if (!part.starts[last].isConstant())
    return {};
  Part left = Part::whole(op.getLhs()), right = Part::whole(op.getRhs());
  int64_t rightLast = std::ssize(right.sizes) - 1;
  for (int64_t axis = 0; axis < last; ++axis)
    left.copyAxis(axis, part, axis);
  for (int64_t axis = 0; axis < rightLast - 1; ++axis)
    right.copyAxis(axis, part, axis);
  if (part.sizes[last].isConstant())
    right.copyAxis(rightLast, part, last);
  else if (!part.cutsAlike(Part::whole(op), last))
    return {};
  Value lhs = left.take(builder, op.getLhs());
  return builder.matmul(lhs, right.take(builder, op.getRhs()));
}

/// Computes `part` of the op's result from slices of its operands; or null.
static Value narrow(Builder &builder, Operation *operation, const Part &part) {
  auto takeEach = [&](ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value x) { return part.take(builder, x); });
  };
  // Axis `i` of the result is axis `axes[i]` of `input`.
  auto takeAlong = [&](Value input, ArrayRef<int64_t> axes) {
    Part wider = Part::whole(input);
    for (auto [from, axis] : llvm::enumerate(axes))
      wider.copyAxis(axis, part, int64_t(from));
    return wider.take(builder, input);
  };
  if (operation->hasTrait<Elementwise>())
    return builder.elementwise(operation, takeEach(operation->getOperands()));
  return TypeSwitch<Operation *, Value>(operation)
      .Case([&](ReshapeOp op) { return narrowReshape(builder, op, part); })
      .Case([&](MatmulOp op) { return narrowMatmul(builder, op, part); })
      .Case<BroadcastOp, SliceOp>(
          [&](auto op) { return part.take(builder, op); })
      .Case([&](TransposeOp op) {
        return builder.transpose(takeAlong(op.getInput(), op.getPermutation()),
                                 op.getPermutation());
      })
      .Case([&](ReduceOp op) {
        Axes kept = otherAxes(op.getAxes(), typeOf(op.getInput()).getRank());
        return builder.reduce(op.getKind(), takeAlong(op.getInput(), kept),
                              op.getAxes());
      })
      .Case([&](GatherOp op) {
        return builder.gather(op.getSource(), takeEach(op.getIndices()));
      })
      .Default(Value());
}

/// Whether the composite only reduces along axes that `part` leaves whole.
static bool worksOnWholeRows(CompositeOp op, const Part &part) {
  return llvm::all_of(op.getBody().front(), [&](Operation &inner) {
    auto reduce = dyn_cast<ReduceOp>(inner);
    if (!reduce)
      return isGenerated(&inner) || inner.hasTrait<Elementwise>() ||
             isa<BroadcastOp, ReshapeOp, YieldOp>(inner);
    return shapeOf(reduce.getInput()) == shapeOf(op) &&
           llvm::all_of(reduce.getAxes(), [&](int64_t axis) {
             return part.cutsAlike(Part::whole(op), axis);
           });
  });
}

static void replaceSlices(Operation *op, const Part &part) {
  SmallVector<Operation *> users(op->getUsers());
  // The part is computed after the checks that keep it in range.
  Builder builder(op->getContext());
  builder.moveBefore(*llvm::min_element(
      users, [](auto *lhs, auto *rhs) { return lhs->isBeforeInBlock(rhs); }));
  builder.setLoc(op->getLoc());
  Value narrowed = narrow(builder, op, part);
  if (!narrowed)
    return;
  for (Operation *user : users) {
    Part rest = Part::of(cast<SliceOp>(user));
    for (int64_t axis = 0; axis < std::ssize(part.sizes); ++axis)
      if (rest.cutsAlike(part, axis))
        rest.copyAxis(axis, Part::whole(narrowed), axis);
    Builder here(op->getContext());
    here.moveBefore(user);
    user->replaceAllUsesWith(ValueRange(rest.take(here, narrowed)));
    user->erase();
  }
}

/// Narrows `op`, and erases it if it is then dead, so that it does not count as
/// a user of its operands.
static void visit(Operation *op) {
  if (op->getNumResults() != 1 || !mlir::isMemoryEffectFree(op) ||
      op->hasTrait<RunsOnHost>())
    return;
  Value result = op->getResult(0);
  if (std::optional<Part> part = findUsedPart(result);
      part && !dependsOnWeightsAlone(result))
    replaceSlices(op, *part);
  if (op->use_empty())
    op->erase();
}

namespace {
struct NarrowSlicesPass : prim::impl::NarrowSlicesPassBase<NarrowSlicesPass> {
  /// Walks backwards, since narrowing an op puts slices on its operands.
  void narrowBlock(Block &block) {
    for (Operation *next = block.getTerminator(); next;) {
      Operation *op = std::exchange(next, next->getPrevNode());
      auto composite = dyn_cast<CompositeOp>(op);
      std::optional<Part> part =
          composite ? findUsedPart(composite) : std::nullopt;
      if (part && worksOnWholeRows(composite, *part)) {
        Operation *after = op->getNextNode();
        composite.expand();
        next = after->getPrevNode();
        continue;
      }
      if (op->hasTrait<RunsOnHost>())
        for (mlir::Region &region : op->getRegions())
          narrowBlock(region.front());
      visit(op);
    }
  }

  void runOnOperation() override {
    if (!getOperation().isExternal())
      narrowBlock(getOperation().front());
  }
};
} // namespace
