//===- ElementArithmetic.cpp - What the elementwise primitives mean -------===//

#include "braze/Codegen/ElementEmitter.h"
#include "braze/Codegen/VectorMath.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Val ElementEmitter::computeElementwise(Operation *operation, ArrayRef<Val> x) {
  return TypeSwitch<Operation *, Val>(operation)
      .Case([&](ConvertOp op) { return x[0].to(dtypeOf(op)); })
      .Case([&](BitcastOp op) { return x[0].bitcast(dtypeOf(op)); })
      .Case([&](UnaryOp op) { return computeUnary(op.getKind(), x[0]); })
      .Case([&](BinaryOp op) { return combine(op.getKind(), x[0], x[1]); })
      .Case([&](SelectOp) { return select(x[0], x[1], x[2]); })
      .Case([&](CompareOp op) {
        switch (op.getPredicate()) {
        case Predicate::Eq:
          return eq(x[0], x[1]);
        case Predicate::Ne:
          return ne(x[0], x[1]);
        case Predicate::Lt:
          return x[0] < x[1];
        default:
          return x[0] <= x[1];
        }
      });
}

Val ElementEmitter::computeUnary(UnaryKind kind, Val x) {
  switch (kind) {
  case UnaryKind::Not:
    return ~x;
  case UnaryKind::Neg:
    return -x;
  case UnaryKind::Abs:
    return abs(x);
  case UnaryKind::Sqrt:
    return sqrt(x);
  case UnaryKind::Exp:
    return exp(x);
  case UnaryKind::Expm1:
    return expm1(x);
  case UnaryKind::Log:
    return log(x);
  case UnaryKind::Log1p:
    return log1p(x);
  case UnaryKind::Tanh:
    return tanh(x);
  case UnaryKind::Erf:
    return erf(x);
  default:
    return frame.callMath(kind, x);
  }
}

/// Avoids dividing by 0 or -1, on which the processor may trap.
static Val divideIntegers(BinaryKind kind, Val lhs, Val rhs) {
  Val negates = eq(rhs, -1) & (rhs < 0);
  Val divisor = select(eq(rhs, 0) | negates, rhs.like(1), rhs);
  return kind == BinaryKind::Rem ? lhs % divisor
                                 : select(negates, -lhs, lhs / divisor);
}

static Val raiseIntegers(Val base, Val exponent) {
  CodeBuilder &builder = base.getBuilder();
  unsigned lanes = std::max(base.getLanes(), exponent.getLanes());
  Vals squared = builder.loopWhile(
      {base.like(1).splat(lanes), base.splat(lanes), exponent.splat(lanes)},
      [](const Vals &x) { return anyLane(ne(x[2], 0)); },
      [](const Vals &x) {
        return Vals{select(ne(x[2] & 1, 0), x[0] * x[1], x[0]), x[1] * x[1],
                    shiftRight(x[2], x[2].like(1))};
      });
  // Only 1 and -1 have integer reciprocals.
  return select((exponent < 0) & ne(abs(base), 1), base.like(0), squared[0]);
}

/// LLVM leaves a shift by the width or more undefined.
static Val shift(BinaryKind kind, Val x, Val count) {
  Val last = x.like(double(8 * getInfo(x.getDType()).bytes - 1));
  Val bounded = unsignedMin(count, last);
  if (kind == BinaryKind::Shr && !isUnsigned(x.getDType()))
    return x >> bounded;
  return select(unsignedLess(last, count), x.like(0),
                kind == BinaryKind::Shl ? x << bounded : x >> bounded);
}

Val ElementEmitter::combine(BinaryKind kind, Val lhs, Val rhs) {
  bool onFloats = isFloat(lhs.getDType());
  switch (kind) {
  case BinaryKind::Add:
    return lhs + rhs;
  case BinaryKind::Sub:
    return lhs - rhs;
  case BinaryKind::Mul:
    return lhs * rhs;
  case BinaryKind::Div:
    return onFloats ? lhs / rhs : divideIntegers(kind, lhs, rhs);
  case BinaryKind::Rem:
    return onFloats ? frame.callMath(kind, lhs, rhs)
                    : divideIntegers(kind, lhs, rhs);
  case BinaryKind::Pow:
    return onFloats ? frame.callMath(kind, lhs, rhs) : raiseIntegers(lhs, rhs);
  case BinaryKind::Min:
    return min(lhs, rhs);
  case BinaryKind::Max:
    return max(lhs, rhs);
  case BinaryKind::And:
    return lhs & rhs;
  case BinaryKind::Or:
    return lhs | rhs;
  case BinaryKind::Shl:
  case BinaryKind::Shr:
    return shift(kind, lhs, rhs);
  default:
    return lhs ^ rhs;
  }
}

Val ElementEmitter::identity(BinaryKind kind, DType dtype) {
  return builder.constant(getIdentity(builder.getContext(), kind, dtype),
                          dtype);
}
