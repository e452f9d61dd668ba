//===- Speculation.cpp - Which primitives may run ahead of their place ----===//

#include "braze/Dialect/Prim/IR/Prim.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace braze;
using namespace braze::prim;

/// Whether each symbol of `op` is bound wherever its operands are defined.
static bool hasBoundSymbols(Operation *op) {
  SmallVector<Type> known(op->getOperandTypes());
  if (auto function = op->getParentOfType<mlir::FunctionOpInterface>())
    llvm::append_range(known, function.getArgumentTypes());
  llvm::SmallPtrSet<const Size::Atom *, 8> bound;
  for (Type type : known)
    if (auto tensor = dyn_cast<TensorType>(type))
      for (Size size : tensor.getDims())
        size.forEachUnknown([&](const Size::Atom *x) { bound.insert(x); });
  bool isBound = true;
  forEachUnknown(op,
                 [&](const Size::Atom *x) { isBound &= bound.contains(x); });
  return isBound;
}

static bool hasValidShape(Operation *op) {
  return llvm::all_of(shapeOf(op->getResult(0)), [&](Size size) {
    return size.isKnownNonNegative() ||
           llvm::any_of(op->getOperands(), [&](Value operand) {
             return llvm::is_contained(typeOf(operand).getDims(), size);
           });
  });
}

static bool liesInside(Value part, Value whole, ArrayRef<Size> starts,
                       ArrayRef<int64_t> steps) {
  for (auto [count, extent, start, step] :
       llvm::zip(shapeOf(part), shapeOf(whole), starts, steps)) {
    Size last = start + (count - 1) * step;
    if (!isKnownAtMost(0, step > 0 ? start : last) ||
        !isKnownLess(step > 0 ? last : start, extent))
      return false;
  }
  return true;
}

/// Whether the indices stay in bounds. A computed index is clamped, so its axis
/// only has to be non-empty. An iota is not clamped, so it must fit.
static bool areInside(ValueRange indices, Value whole) {
  return llvm::all_of_zip(
      indices, shapeOf(whole), [](Value index, Size extent) {
        std::optional<int64_t> axis = matchIotaAxis(index);
        return isKnownAtMost(axis ? shapeOf(index)[*axis] : 1, extent);
      });
}

static bool staysInBounds(Operation *operation) {
  return TypeSwitch<Operation *, bool>(operation)
      .Case([](ReshapeOp op) {
        return op.getType().getNumElements() ==
               typeOf(op.getInput()).getNumElements();
      })
      .Case([](SliceOp op) {
        return liesInside(op, op.getInput(), op.getStarts(), op.getSteps());
      })
      .Case([](UpdateSliceOp op) {
        return liesInside(op.getUpdate(), op, op.getStarts(), op.getSteps());
      })
      .Case([](GatherOp op) {
        return areInside(op.getIndices(), op.getSource());
      })
      .Case([](ScatterOp op) { return areInside(op.getIndices(), op); })
      .Default(true);
}

mlir::Speculation::Speculatability prim::getSpeculatability(Operation *op) {
  if (!hasBoundSymbols(op) || !hasValidShape(op) || !staysInBounds(op))
    return mlir::Speculation::NotSpeculatable;
  return op->getNumRegions() ? mlir::Speculation::RecursivelySpeculatable
                             : mlir::Speculation::Speculatable;
}
