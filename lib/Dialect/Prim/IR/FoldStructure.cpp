//===- FoldStructure.cpp - Simpler forms of views, joins and reductions ---===//

#include "braze/Dialect/Prim/IR/Builder.h"

using namespace braze;
using namespace braze::prim;
using mlir::OpFoldResult;

static bool isWhole(Value whole, Value part, ArrayRef<Size> starts,
                    ArrayRef<int64_t> steps) {
  return whole.getType() == part.getType() &&
         llvm::all_of(starts, [](Size start) { return start == 0; }) &&
         llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() && llvm::is_sorted(getAxes())
             ? getInput()
             : Value();
}

/// A canonical broadcast really repeats its input. That input has no axis of
/// size 1, and is not itself a broadcast.
Value BroadcastOp::simplify(Builder &builder) {
  ArrayRef<Size> shape = getType().getDims();
  if (llvm::is_contained(typeOf(getInput()).getDims(), Size(1)) ||
      getAxes().vec() == nonUnitAxes(shape))
    return builder.broadcast(getInput(), shape, getAxes());
  if (auto inner = getInput().getDefiningOp<BroadcastOp>())
    return builder.broadcast(inner.getInput(), shape,
                             pick(getAxes(), inner.getAxes()));
  return {};
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

Value ReshapeOp::simplify(Builder &builder) {
  ArrayRef<Size> from = typeOf(getInput()).getDims(), to = getType().getDims();
  if (auto inner = getInput().getDefiningOp<ReshapeOp>())
    return builder.reshape(inner.getInput(), to);

  // A broadcast stays outermost, so that work on it is done before it repeats.
  auto inner = getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return {};
  Axes before = nonUnitAxes(from), after = nonUnitAxes(to);
  if (!inner.getAxes().empty() && pick(from, before) != pick(to, after))
    return {};
  Axes renamed(from.size(), 0);
  for (auto [old, next] : llvm::zip(before, after))
    renamed[old] = next;
  return builder.broadcast(inner.getInput(), to,
                           pick(renamed, inner.getAxes()));
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  return llvm::is_sorted(getPermutation()) ? getInput() : Value();
}

Value TransposeOp::simplify(Builder &builder) {
  ArrayRef<Size> shape = getType().getDims();
  ArrayRef<int64_t> permutation = getPermutation();
  if (llvm::is_sorted(pick(permutation, nonUnitAxes(shape))))
    return builder.reshape(getInput(), shape);
  if (auto inner = getInput().getDefiningOp<TransposeOp>())
    return builder.transpose(inner.getInput(),
                             pick(inner.getPermutation(), permutation));
  if (auto inner = getInput().getDefiningOp<BroadcastOp>())
    return builder.broadcast(
        inner.getInput(), shape,
        pick(invertPermutation(permutation), inner.getAxes()));
  return {};
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  return isWhole(getInput(), *this, getStarts(), getSteps()) ? getInput()
                                                             : Value();
}

/// The operand of `concat` that is all of the slice, if there is one.
static Value findPart(SliceOp op, ConcatOp concat) {
  auto axis = int64_t(concat.getAxis());
  Shape starts(op.getType().getRank(), 0);
  for (Value part : concat.getInputs()) {
    if (part.getType() == op.getType() && op.getStarts() == ArrayRef(starts) &&
        op.getSteps()[axis] == 1)
      return part;
    starts[axis] = starts[axis] + shapeOf(part)[axis];
  }
  return {};
}

Value SliceOp::simplify(Builder &builder) {
  ArrayRef<Size> sizes = getType().getDims();
  if (product(sizes) == 0)
    return builder.zeros(sizes, dtypeOf(*this));
  if (auto inner = getInput().getDefiningOp<BroadcastOp>()) {
    ArrayRef<int64_t> axes = inner.getAxes();
    return builder.broadcast(
        builder.slice(inner.getInput(), pick(getStarts(), axes),
                      pick(sizes, axes), pick(getSteps(), axes)),
        sizes, axes);
  }
  if (auto concat = getInput().getDefiningOp<ConcatOp>())
    return findPart(*this, concat);
  auto inner = getInput().getDefiningOp<SliceOp>();
  if (!inner)
    return {};
  Axes steps = getSteps().vec();
  for (auto [step, innerStep] : llvm::zip(steps, inner.getSteps()))
    step *= innerStep;
  return builder.slice(inner.getInput(), mapViewIndex(inner, getStarts()),
                       sizes, steps);
}

OpFoldResult UpdateSliceOp::fold(FoldAdaptor) {
  if (isWhole(getBase(), getUpdate(), getStarts(), getSteps()))
    return getUpdate();
  return typeOf(getUpdate()).getNumElements() == 0 ? getBase() : Value();
}

static SmallVector<Value> getNonEmptyParts(ConcatOp op) {
  return llvm::filter_to_vector(ValueRange(op.getInputs()), [&](Value input) {
    return typeOf(input).getDims()[op.getAxis()] != 0;
  });
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  SmallVector<Value> parts = getNonEmptyParts(*this);
  if (parts.size() > 1)
    return {};
  return parts.empty() ? getInputs().front() : parts.front();
}

/// One slice for both, if `second` goes on along `axis` where `first` ends.
static Value joinSlices(Builder &builder, Value first, Value second,
                        int64_t axis) {
  auto front = first.getDefiningOp<SliceOp>(),
       back = second.getDefiningOp<SliceOp>();
  if (!front || !back || front.getInput() != back.getInput() ||
      front.getSteps() != back.getSteps())
    return {};
  Shape shape = shapeOf(first), starts = front.getStarts();
  Size end = starts[axis] + shape[axis] * front.getSteps()[axis];
  if (back.getStarts().vec() != withSize(starts, axis, end))
    return {};
  return builder.slice(
      front.getInput(), starts,
      withSize(shape, axis, shape[axis] + shapeOf(second)[axis]),
      front.getSteps());
}

Value ConcatOp::simplify(Builder &builder) {
  SmallVector<Value> parts;
  for (Value part : getNonEmptyParts(*this)) {
    Value both = parts.empty() ? Value()
                               : joinSlices(builder, parts.back(), part,
                                            int64_t(getAxis()));
    if (both)
      parts.back() = both;
    else
      parts.push_back(part);
  }
  if (parts.empty() || parts.size() == getInputs().size())
    return {};
  return builder.concat(parts, int64_t(getAxis()));
}

Value ReduceOp::simplify(Builder &builder) {
  if (product(pick(shapeOf(getInput()), getAxes())) == 1)
    return builder.reshape(getInput(), getType().getDims());

  // Reducing the parts of a short concatenation saves building it.
  constexpr size_t mostParts = 16;
  auto joined = getInput().getDefiningOp<ConcatOp>();
  if (!joined || joined.getInputs().size() > mostParts ||
      !llvm::is_contained(getAxes(), int64_t(joined.getAxis())))
    return {};
  Value total;
  for (Value part : joined.getInputs()) {
    Value next = builder.reduce(getKind(), part, getAxes());
    total = total ? builder.binary(getKind(), total, next) : next;
  }
  return total;
}
