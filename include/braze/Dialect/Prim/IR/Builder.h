//===- Builder.h - Creates primitives in simplest form ----------*- C++ -*-===//

#ifndef BRAZE_DIALECT_PRIM_IR_BUILDER_H
#define BRAZE_DIALECT_PRIM_IR_BUILDER_H

#include "braze/Dialect/Prim/IR/Prim.h"

#include <unordered_map>

namespace braze::prim {

/// Infers result types, folds and simplifies each op as `--canonicalize` would,
/// and reuses an equal op that it made earlier in the same block. While a
/// Builder lives, its insertion point only moves forward within a block, and
/// its ops are not erased.
class Builder : public OpBuilder {
public:
  explicit Builder(MLIRContext *context)
      : OpBuilder(context), loc(getUnknownLoc()) {}
  /// Builds before `op`, and tells the listener of `rewriter`.
  Builder(const OpBuilder &rewriter, Operation *op)
      : OpBuilder(rewriter), loc(op->getLoc()) {
    setInsertionPoint(op);
  }

  SizeTable &getSizeTable() const { return prim::getSizeTable(getContext()); }
  Location getLoc() const { return loc; }
  void setLoc(Location next) { loc = next; }
  /// Builds before `op` from now on, with its location.
  void moveBefore(Operation *op) {
    setInsertionPoint(op);
    loc = op->getLoc();
  }

  /// Creates the op without simplifying it, or returns an equal earlier op.
  template <typename Op, typename... Args>
  Op emit(Args &&...args) {
    return cast<Op>(insertUnique(makeOp<Op>(std::forward<Args>(args)...)));
  }

  /// Inserts a detached op, or erases it and returns an equal earlier op.
  Operation *insertUnique(Operation *op);

  /// A constant of rank 0. `element` must be an attribute of type `dtype`.
  Value constant(Attribute element, DType dtype);
  Value floatConstant(double value, DType dtype);
  Value intConstant(Size value, DType dtype = DType::Int64);
  /// The identity element of an associative function, as a scalar.
  Value identity(BinaryKind kind, DType dtype);
  Value zeros(ArrayRef<Size> shape, DType dtype);
  /// Counts along `axis`, and repeats along the others.
  Value iota(ArrayRef<Size> shape, int64_t axis);

  Value convert(Value input, DType dtype);
  Value bitcast(Value input, DType dtype);
  Value unary(UnaryKind kind, Value input);
  Value binary(BinaryKind kind, Value lhs, Value rhs, bool isFused = false);
  Value compare(Predicate predicate, Value lhs, Value rhs);
  Value select(Value condition, Value onTrue, Value onFalse);
  /// The elementwise op `like`, applied to other operands.
  Value elementwise(Operation *like, ValueRange operands);

  /// Unlike `prim.broadcast`, this also stretches sizes of 1.
  Value broadcast(Value input, ArrayRef<Size> shape, ArrayRef<int64_t> axes);
  Value reshape(Value input, ArrayRef<Size> shape);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  /// No `steps` means steps of 1.
  Value slice(Value input, ArrayRef<Size> starts, ArrayRef<Size> sizes,
              ArrayRef<int64_t> steps = {});
  Value updateSlice(Value base, Value update, ArrayRef<Size> starts,
                    ArrayRef<int64_t> steps = {});
  /// Places `input` at `starts` among zeros.
  Value pad(Value input, ArrayRef<Size> starts, ArrayRef<Size> shape);
  Value concat(ValueRange inputs, int64_t axis);

  Value reduce(BinaryKind kind, Value input, ArrayRef<int64_t> axes);
  Value matmul(Value lhs, Value rhs);
  Value gather(Value source, ValueRange indices);
  /// Gathers along `axis` alone; `positions` has the shape of the result.
  Value gatherAlong(Value source, int64_t axis, Value positions);
  Value scatter(std::optional<BinaryKind> kind, Value base, Value updates,
                ValueRange indices);
  Value sort(Value keys, int64_t axis, bool isDescending = false);

  /// The optional parts of the op are left for the caller to set.
  AttentionOp attention(Value query, Value key, Value value, Value scale,
                        Hiding hiding);

  void assertAll(Blame blame, Value condition, StringRef message,
                 ValueRange details = {});

  CompositeOp composite(StringRef name, ValueRange inputs,
                        function_ref<Value(ValueRange)> body);
  /// A branch on the host: `build(true)` if `condition` is positive, and else
  /// `build(false)`.
  Value branch(Size condition, function_ref<Value(bool)> build);
  /// A detached block with arguments of these types.
  std::unique_ptr<Block> makeBlock(mlir::TypeRange types) const;
  /// Runs `build` at the end of `block`, which may be thrown away afterwards.
  void within(Block &block, function_ref<void()> build);

  /// Operands of one shape, without the axes along which all are only repeated.
  struct Narrowed {
    SmallVector<Value> operands;
    /// The axes that are left.
    Axes axes;
  };
  /// Drops the axes along which every operand is a broadcast. Returns none if
  /// there is no such axis.
  std::optional<Narrowed> narrow(ValueRange operands);

private:
  template <typename Op, typename... Args>
  Operation *makeOp(Args &&...args) {
    mlir::OperationState state(loc, Op::getOperationName());
    Op::build(*this, state, std::forward<Args>(args)...);
    return Operation::create(state);
  }

  /// Creates the op, and returns its result after folding and simplifying.
  template <typename Op, typename... Args>
  Value emitSimplest(Args &&...args) {
    return insertSimplest(makeOp<Op>(std::forward<Args>(args)...));
  }
  Value insertSimplest(Operation *op);

  Location loc;
  std::unordered_multimap<size_t, Operation *> emitted;
};

/// Erases the ops in `block` and below that have neither uses nor effects, and
/// changes nothing else. It serves where `--canonicalize` would do too much.
void eraseDeadOps(Block &block);

} // namespace braze::prim

#endif // BRAZE_DIALECT_PRIM_IR_BUILDER_H
