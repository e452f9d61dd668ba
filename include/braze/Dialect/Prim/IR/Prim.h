//===- Prim.h - The prim dialect --------------------------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_PRIM_IR_PRIM_H
#define BRAZE_DIALECT_PRIM_IR_PRIM_H

#include "braze/Support/DType.h"
#include "braze/Support/LLVM.h"
#include "braze/Support/Shape.h"
#include "braze/Support/SizeRanges.h"
#include "braze/Support/SizeTable.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace braze::prim {
class Builder;

/// Element `i` of the result depends only on element `i` of each operand.
template <typename Op>
class Elementwise : public mlir::OpTrait::TraitBase<Op, Elementwise> {};

/// Each element of the result is one of the operand's, found by arithmetic on
/// its index.
template <typename Op>
class View : public mlir::OpTrait::TraitBase<Op, View> {};

/// The host runs the op between kernels, and its operands are whole buffers.
template <typename Op>
class RunsOnHost : public mlir::OpTrait::TraitBase<Op, RunsOnHost> {};

mlir::Speculation::Speculatability getSpeculatability(Operation *op);

/// The op may run wherever its operands exist, unless it names a symbol that
/// may be unbound there, or relies on a check or a branch to stay in bounds.
template <typename Op>
class SpeculatableIfSafe
    : public mlir::OpTrait::TraitBase<Op, SpeculatableIfSafe> {
public:
  mlir::Speculation::Speculatability getSpeculatability() {
    return prim::getSpeculatability(this->getOperation());
  }
};
} // namespace braze::prim

#include "braze/Dialect/Prim/IR/PrimDialect.h.inc"
#include "braze/Dialect/Prim/IR/PrimEnums.h.inc"
#include "braze/Dialect/Prim/IR/PrimInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "braze/Dialect/Prim/IR/PrimAttributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Prim/IR/PrimTypes.h.inc"
#define GET_OP_CLASSES
#include "braze/Dialect/Prim/IR/PrimOps.h.inc"

namespace braze::prim {

/// On a function's arguments and results: the name that callers know.
inline constexpr llvm::StringLiteral nameAttrName = "prim.name";
/// On a function: its result's containers, as JSON.
inline constexpr llvm::StringLiteral resultStructureAttrName = "prim.structure";
/// On a function: its results are right only if its arguments are contiguous.
inline constexpr llvm::StringLiteral contiguousAttrName = "prim.contiguous";

/// On a function or a kernel: a `RangeAttr` for some of its symbols, by name.
inline constexpr llvm::StringLiteral rangesAttrName = "prim.ranges";
/// On a function: its source changes an attribute of a module.
inline constexpr llvm::StringLiteral changesAttributesAttrName =
    "prim.changes_attributes";

/// On a trailing argument: it is state, which `nameAttrName` identifies.
inline constexpr llvm::StringLiteral stateAttrName = "prim.state";
/// On state: its value before the first call, as the name of a weight or as the
/// number that fills it. Without this, it is the weight of its own name.
inline constexpr llvm::StringLiteral initialAttrName = "prim.initial";
/// On an argument: a failed call may leave it partly updated, so updates can be
/// written to it without waiting for the checks.
inline constexpr llvm::StringLiteral expendableAttrName = "prim.expendable";
/// On a trailing result: the number of the argument whose new value it is.
inline constexpr llvm::StringLiteral writesAttrName = "prim.writes";

/// On a `prim.require`: it checks a bound that the user has declared.
inline constexpr llvm::StringLiteral declaredAttrName = "prim.declared";

/// On a weight that will be converted to linalg: its elements.
inline constexpr llvm::StringLiteral valueAttrName = "prim.value";
/// The i64 weight from which random numbers are drawn, which makes it state.
inline constexpr llvm::StringLiteral randomStateName = "braze.random_state";

/// The composite that multiplies `[rows, depth]` by `[groups, depth, columns]`,
/// with one matrix for each group of rows. A third operand has the i64 row at
/// which each group ends. Rows past the last group give 0.
inline constexpr llvm::StringLiteral groupedMatmulName = "grouped_matmul";

/// The owner of the sizes in `context`'s types and attributes.
SizeTable &getSizeTable(MLIRContext *context);

/// The ranges of the symbols of the function or kernel around `op`.
SizeRanges getSizeRanges(Operation *op);
/// A value of `size` to tune `op` for.
inline int64_t guess(Operation *op, Size size) {
  return size.isConstant() ? size.getValue() : getSizeRanges(op).guess(size);
}

Type getElementType(MLIRContext *context, DType dtype);
TensorType getTensorType(MLIRContext *context, ArrayRef<Size> shape,
                         DType dtype);

inline TensorType typeOf(Value value) {
  return cast<TensorType>(value.getType());
}
inline Shape shapeOf(Value value) { return typeOf(value).getShape(); }
inline DType dtypeOf(Value value) { return typeOf(value).getDType(); }

/// Whether the op yields its elements without reading memory.
inline bool isGenerated(Operation *op) {
  return isa<ConstantOp, IotaOp, FromSizeOp>(op);
}

/// `value` as an element of `dtype`, rounded or wrapped as `Tensor.to` would.
mlir::TypedAttr getIntegerElement(MLIRContext *context, int64_t value,
                                  DType dtype);
/// `dtype` must be a float.
mlir::TypedAttr getFloatElement(MLIRContext *context, double value,
                                DType dtype);
/// The integer in `element`; none if the attribute is null or a float.
std::optional<int64_t> matchInteger(Attribute element);
/// The identity element of an associative function.
mlir::TypedAttr getIdentity(MLIRContext *context, BinaryKind kind, DType dtype);

/// The index into a view's operand of the result's element at `index`.
Index mapViewIndex(Operation *view, ArrayRef<Size> index);

/// The op that makes the elements which `value` is a view of; null for an
/// argument.
Operation *findSource(Value value);
/// The value of every element of `value`, if they are one known number.
std::optional<Size> matchSize(Value value);
std::optional<double> matchFloat(Value value);
/// The axis along which `value` counts 0, 1, 2, ..., if that is all it does.
std::optional<int64_t> matchIotaAxis(Value value);

/// A symbolic index into `value`, with one loop variable for each axis. What is
/// proved at this index holds for every element.
Index makeProbe(Value value, StringRef prefix = "");
/// The element of an i64 tensor at `index`, if it is a short computation on
/// iotas and sizes.
std::optional<Size> matchElement(Value value, ArrayRef<Size> index);
/// Whether `axis` has a stride of 1 in the tensor that `value` is a view of.
bool isContiguousAlong(Value value, int64_t axis);

/// Whether `value` is a short computation on frozen weights and constants, and
/// so will be prepared once.
bool dependsOnWeightsAlone(Value value);

/// Whether the reduced axes are the innermost ones, apart from axes of size 1.
bool reducesRows(ReduceOp op);
/// The sort's only user, if that is a slice of the first positions along the
/// sorted axis, as in `topk`; or null.
SliceOp matchFirstInOrder(SortOp op);

/// Whether a view's index arithmetic is free of divisions.
bool isAffineView(Operation *view);

/// The size that is not negative exactly where a boolean scalar is true, if the
/// scalar depends on sizes alone.
std::optional<Size> matchCondition(Value value);

/// The symbols that `op` binds, of which there are none unless it is a
/// `SizeBinder`.
Shape getBoundSymbols(Operation *op);
/// `size`, with each of `symbols` replaced by its counterpart in `values`.
Size substitute(Size size, ArrayRef<Size> symbols, ArrayRef<Size> values);
/// Checks that each symbol in `body` is bound once, before it is used: as a
/// whole dimension of one of `arguments`, or by an op.
LogicalResult verifySymbols(Block &body, ArrayRef<TensorType> arguments);

/// Visits the unknowns in `op`'s own attributes and types.
void forEachUnknown(Operation *op,
                    function_ref<void(const Size::Atom *)> visit);

} // namespace braze::prim

#endif // BRAZE_DIALECT_PRIM_IR_PRIM_H
