//===- Rewriter.h - The vocabulary of the rewrites --------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_REWRITER_H
#define BRAZE_CODEGEN_REWRITER_H

#include "braze/Dialect/Prim/IR/Builder.h"

#include "mlir/IR/PatternMatch.h"

namespace braze::codegen {

class Rewriter;

/// A tensor value with C++ operators. The operands of an operator must have the
/// same shape and type.
class Term : public Value {
public:
  Term() = default;
  Term(Rewriter &rewriter, Value value) : Value(value), rewriter(&rewriter) {}

  Shape shape() const { return prim::shapeOf(*this); }
  /// `value` in every element of a tensor of this shape and type.
  Term like(Size value) const;
  /// Like `like`, for a floating-point value.
  Term filledWith(double value) const;
  Term to(DType dtype) const;
  /// Rounds a float32 of magnitude below 2^22 to the nearest integer, in two
  /// cheap instructions.
  Term roundedTo(DType dtype) const;
  Term reshaped(const Shape &shape) const;
  Term apply(prim::UnaryKind kind) const;
  /// Broadcasts to `shape`. Axis `i` becomes axis `axes[i]` of the result.
  Term spread(const Shape &shape, const Axes &axes) const;
  /// The elements at `positions` along `axis`.
  Term at(Value positions, int64_t axis = 0) const;
  Term combine(prim::BinaryKind kind, Value other) const;
  Term reduce(prim::BinaryKind kind, const Axes &axes) const;
  /// `onTrue` where this boolean tensor is true, and `onFalse` elsewhere.
  Term choose(Value onTrue, Value onFalse) const;
  /// The elements where `mask` holds, and the identity of `kind` elsewhere.
  Term only(Term mask, prim::BinaryKind kind) const;

  Term operator+(Term other) const {
    return combine(prim::BinaryKind::Add, other);
  }
  Term operator-(Term other) const {
    return combine(prim::BinaryKind::Sub, other);
  }
  Term operator/(Term other) const {
    return combine(prim::BinaryKind::Div, other);
  }
  Term operator*(Term other) const {
    return combine(prim::BinaryKind::Mul, other);
  }
  Term operator&(Term other) const {
    return combine(prim::BinaryKind::And, other);
  }
  Term operator|(Term other) const {
    return combine(prim::BinaryKind::Or, other);
  }
  Term operator~() const;
  Term operator<(Term other) const {
    return compare(prim::Predicate::Lt, other);
  }
  Term operator<=(Term other) const {
    return compare(prim::Predicate::Le, other);
  }
  Term equals(Term other) const { return compare(prim::Predicate::Eq, other); }

  Term operator+(Size other) const { return *this + like(other); }
  Term operator*(Size other) const { return *this * like(other); }
  Term operator/(Size other) const {
    return combine(prim::BinaryKind::Div, like(other));
  }
  /// Whether each integer lies in [0, extent).
  Term isBelow(Size extent) const {
    return (like(0) <= *this) & (*this < like(extent));
  }

private:
  Term compare(prim::Predicate predicate, Term other) const;

  Rewriter *rewriter = nullptr;
};

using Terms = SmallVector<Term>;

class Rewriter : public prim::Builder {
public:
  using Builder::Builder;

  Term operator()(Value value) { return {*this, value}; }
  Term count(const Shape &shape, int64_t axis = 0) {
    return {*this, iota(shape, axis)};
  }

  using Body = function_ref<Terms(Size, const Terms &)>;
  /// Runs `body` for 1, 2, 4, ... below `limit`.
  Terms repeatDoubling(Size limit, const Terms &inits, Body body);
  /// Runs `body` for `first`, half of that, and so on down to 1.
  Terms repeatHalving(Size first, const Terms &inits, Body body);
  /// What `build` gives, or `otherwise` if `size` is 0.
  Value unlessEmpty(Size size, Value otherwise, function_ref<Value()> build);

private:
  Terms repeat(Size symbol, Size first, Size next, Size condition,
               const Terms &inits, Body body);
};

/// A pattern that gives an op's result in other primitives.
template <typename Op>
class Rewrite : public mlir::OpRewritePattern<Op> {
public:
  using mlir::OpRewritePattern<Op>::OpRewritePattern;

  /// To leave the op to another pattern, builds nothing and returns null.
  virtual Value rewrite(Rewriter &rewriter, Op op) const = 0;

  LogicalResult matchAndRewrite(Op op,
                                mlir::PatternRewriter &driver) const final {
    Rewriter rewriter(driver, op);
    Value replacement = rewrite(rewriter, op);
    if (!replacement)
      return failure();
    driver.replaceOp(op, replacement);
    return success();
  }
};

/// A reduction that returns one element exactly, if all the others are its
/// identity.
inline prim::BinaryKind getPickingKind(Value value) {
  return prim::dtypeOf(value) == DType::Bool ? prim::BinaryKind::Or
                                             : prim::BinaryKind::Max;
}

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_REWRITER_H
