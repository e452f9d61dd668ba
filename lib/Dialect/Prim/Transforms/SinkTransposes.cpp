//===- SinkTransposes.cpp - Chooses layouts across the graph --------------===//

#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"

namespace braze::prim {
#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

/// The permutation of the first operand that is a transposed activation.
static std::optional<Axes> findPermutation(ValueRange operands) {
  for (Value operand : operands)
    if (auto transpose = operand.getDefiningOp<TransposeOp>())
      if (!transpose.getInput().getDefiningOp<WeightOp>())
        return transpose.getPermutation().vec();
  return std::nullopt;
}

/// Moves the reshape before the transpose. Returns null unless each run of axes
/// that it joins or splits is adjacent and in order before the transpose.
static Value sinkReshape(Builder &builder, ReshapeOp op,
                         TransposeOp transpose) {
  Shape from = shapeOf(transpose), to = shapeOf(op);
  Axes stored = nonUnitAxes(shapeOf(transpose.getInput()));
  // For each axis of the result, where its run starts among `stored`.
  Axes places;
  Size left = 1, right = 1;
  int64_t start = 0, last = 0;
  for (int64_t axis : nonUnitAxes(from)) {
    int64_t place =
        llvm::find(stored, transpose.getPermutation()[axis]) - stored.begin();
    if (left == right)
      start = place;
    else if (place != last + 1)
      return {};
    last = place;
    left = left * from[axis];
    Size covered = right;
    for (size_t end = places.size(); end < to.size() && right != left; ++end) {
      covered = covered * to[end];
      if (covered == left) {
        places.resize(end + 1, start);
        right = left;
      }
    }
  }
  if (left != right || left == 0 || product(to) != left)
    return {};
  places.resize(to.size(), start);

  Axes order = axisRange(0, std::ssize(to));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    auto rank = [&](int64_t axis) {
      // A leading batch of 1 stays in front, as convolutions have it.
      return product(ArrayRef(to).take_front(axis + 1)) == 1 ? -1
                                                             : places[axis];
    };
    return std::pair(rank(lhs), lhs) < std::pair(rank(rhs), rhs);
  });
  return builder.transpose(
      builder.reshape(transpose.getInput(), pick(to, order)),
      invertPermutation(order));
}

/// Whether the gather leaves the axis that is stored last as it is, and its
/// result is soon transposed again, as when an image is resized between
/// convolutions.
static bool isWorthSinking(GatherOp op, const Axes &permutation) {
  constexpr int mostVisited = 16;
  int64_t rank = op.getType().getRank(),
          last = invertPermutation(permutation).back();
  if (rank != std::ssize(permutation) ||
      matchIotaAxis(op.getIndices()[last]) != last)
    return false;
  SmallVector<Operation *> pending(op->getUsers());
  for (size_t i = 0; i < pending.size() && i < mostVisited; ++i) {
    if (isa<TransposeOp>(pending[i]))
      return true;
    if (pending[i]->hasTrait<Elementwise>() ||
        isa<GatherOp, ConcatOp, SliceOp, UpdateSliceOp>(pending[i]))
      llvm::append_range(pending, pending[i]->getUsers());
  }
  return false;
}

/// Computes `op` on operands that are not permuted, and permutes the result.
static Value sink(Builder &builder, Operation *op, const Axes &permutation) {
  Axes inverse = invertPermutation(permutation);
  SmallVector<Value> x;
  for (Value operand : op->getOperands())
    x.push_back(builder.transpose(operand, inverse));
  Shape shape = shapeOf(op->getResult(0));

  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Axes axes = pick(permutation, reduce.getAxes());
    llvm::sort(axes);
    Axes left = otherAxes(axes, std::ssize(permutation)), order;
    for (int64_t axis : permutation)
      if (auto found = llvm::find(left, axis); found != left.end())
        order.push_back(found - left.begin());
    return builder.transpose(builder.reduce(reduce.getKind(), x[0], axes),
                             order);
  }

  Value result =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](ConcatOp concat) {
            return builder.concat(x, permutation[concat.getAxis()]);
          })
          .Case([&](GatherOp) {
            return builder.gather(x[0],
                                  pick(ArrayRef(x).drop_front(), inverse));
          })
          .Case([&](SliceOp slice) {
            return builder.slice(x[0], pick(slice.getStarts(), inverse),
                                 pick(shape, inverse),
                                 pick(slice.getSteps(), inverse));
          })
          .Case([&](UpdateSliceOp update) {
            return builder.updateSlice(x[0], x[1],
                                       pick(update.getStarts(), inverse),
                                       pick(update.getSteps(), inverse));
          })
          .Case([&](ReduceWindowOp window) {
            return builder.emit<ReduceWindowOp>(
                window.getType().withShape(pick(shape, inverse)),
                window.getKind(), x[0], pick(window.getWindow(), inverse),
                pick(window.getStrides(), inverse),
                pick(window.getDilations(), inverse),
                pick(window.getPadding(), inverse));
          })
          .Default([&](Operation *) { return builder.elementwise(op, x); });
  return builder.transpose(result, permutation);
}

/// Rebuilds `op` so that its operands' transposes come after it. Returns null
/// if they cannot move, or should not.
static Value rewrite(Builder &builder, Operation *op);

/// Moves the transpose into the body and puts its inverse at the body's end.
/// Sinking through the body then cancels the two.
static Value sinkComposite(Builder &builder, CompositeOp op,
                           const Axes &permutation) {
  Value input =
      builder.transpose(op.getInputs()[0], invertPermutation(permutation));
  Value inner = builder.composite(op.getName(), input, [&](ValueRange x) {
    mlir::IRMapping copies;
    Block &body = op.getBody().front();
    copies.map(body.getArgument(0), builder.transpose(x[0], permutation));
    for (Operation &original : body.without_terminator()) {
      Operation *copy = builder.clone(original, copies);
      if (Value replacement = rewrite(builder, copy))
        copies.map(original.getResult(0), replacement);
    }
    return builder.transpose(copies.lookup(body.back().getOperand(0)),
                             invertPermutation(permutation));
  });
  return builder.transpose(inner, permutation);
}

static Value rewrite(Builder &builder, Operation *op) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return builder.transpose(transpose.getInput(), transpose.getPermutation());
  if (op->getNumOperands() == 0)
    return {};
  std::optional<Axes> permutation =
      findPermutation(op->getOperands().take_front(
          isa<GatherOp>(op) ? 1 : op->getNumOperands()));
  if (!permutation)
    return {};
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ReshapeOp reshape) {
        return sinkReshape(builder, reshape,
                           reshape.getInput().getDefiningOp<TransposeOp>());
      })
      .Case([&](GatherOp gather) {
        return isWorthSinking(gather, *permutation)
                   ? sink(builder, op, *permutation)
                   : Value();
      })
      .Case([&](CompositeOp composite) {
        bool keepsShape =
            op->getNumOperands() == 1 && !composite.getFusion() &&
            shapeOf(composite) == shapeOf(op->getOperand(0)) &&
            llvm::all_of(composite.getOps(), [](Operation &inner) {
              return !inner.getNumRegions();
            });
        return keepsShape ? sinkComposite(builder, composite, *permutation)
                          : Value();
      })
      .Case([&](UpdateSliceOp update) {
        // Sinking past an update of an argument, such as a KV cache, would copy
        // the whole argument twice.
        Value base = update.getBase();
        while (auto earlier = base.getDefiningOp<UpdateSliceOp>())
          base = earlier.getBase();
        return isa<mlir::BlockArgument>(base) ? Value()
                                              : sink(builder, op, *permutation);
      })
      .Default([&](Operation *) {
        return op->hasTrait<Elementwise>() ||
                       isa<ConcatOp, SliceOp, ReduceOp, ReduceWindowOp>(op)
                   ? sink(builder, op, *permutation)
                   : Value();
      });
}

namespace {
struct SinkTransposesPass
    : prim::impl::SinkTransposesPassBase<SinkTransposesPass> {
  void runOnOperation() override {
    Builder builder(&getContext());
    // New ops go before the one being visited, so the walk never meets them.
    getOperation().walk([&](Operation *op) {
      if (op->getNumResults() != 1)
        return;
      builder.moveBefore(op);
      if (Value replacement = rewrite(builder, op))
        op->getResult(0).replaceAllUsesWith(replacement);
    });
  }
};
} // namespace
