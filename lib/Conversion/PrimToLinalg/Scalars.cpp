//===- Scalars.cpp - Primitives in arith and math -------------------------===//

#include "Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace braze;
using namespace braze::prim;
using namespace braze::upstream;
namespace arith = mlir::arith;
namespace math = mlir::math;

Type ScalarBuilder::getScalarType(DType dtype) {
  return dtype == DType::UInt8 ? getI8Type()
                               : getElementType(getContext(), dtype);
}

Value ScalarBuilder::constant(Attribute number, DType dtype) {
  if (auto bits = dyn_cast<mlir::IntegerAttr>(number))
    number = getIntegerAttr(getScalarType(dtype), bits.getValue());
  return make<arith::ConstantOp>(cast<mlir::TypedAttr>(number));
}

Value ScalarBuilder::integer(int64_t number, DType dtype) {
  return convert(make<arith::ConstantIntOp>(number, 64), DType::Int64, dtype);
}

Value ScalarBuilder::identity(BinaryKind kind, DType dtype) {
  return constant(getIdentity(getContext(), kind, dtype), dtype);
}

Value ScalarBuilder::convert(Value x, DType from, DType to) {
  if (getScalarType(from) == getScalarType(to))
    return x;
  if (to == DType::Bool)
    return compare(Predicate::Ne, x, identity(BinaryKind::Add, from), from);
  bool isFromFloat = isFloat(from) && !isFloat(to) && to != DType::Int64;
  if (isFromFloat || (isHalf(from) && isHalf(to))) {
    DType between = isFromFloat ? DType::Int64 : DType::Float32;
    return convert(convert(x, from, between), between, to);
  }
  return mlir::convertScalarToDtype(*this, getLoc(), x, getScalarType(to),
                                    isUnsigned(from));
}

Value ScalarBuilder::unary(UnaryKind kind, Value x, DType dtype) {
  switch (kind) {
  case UnaryKind::Not:
    return make<arith::XOrIOp>(x, identity(BinaryKind::And, dtype));
  case UnaryKind::Neg:
    if (isFloat(dtype))
      return make<arith::NegFOp>(x);
    return make<arith::SubIOp>(integer(0, dtype), x);
  case UnaryKind::Abs:
    if (isFloat(dtype))
      return make<math::AbsFOp>(x);
    return isUnsigned(dtype) ? x : make<math::AbsIOp>(x);
  case UnaryKind::Round:
    return make<math::RoundEvenOp>(x);
  default: {
    // The other functions have one name in both dialects.
    mlir::OperationState state(
        getLoc(), ("math." + stringifyUnaryKind(kind)).str(), x, x.getType());
    return OpBuilder::create(state)->getResult(0);
  }
  }
}

Value ScalarBuilder::compare(Predicate predicate, Value lhs, Value rhs,
                             DType dtype) {
  using Float = arith::CmpFPredicate;
  using Int = arith::CmpIPredicate;
  constexpr std::array onFloats{Float::OEQ, Float::UNE, Float::OLT, Float::OLE};
  constexpr std::array onSigned{Int::eq, Int::ne, Int::slt, Int::sle};
  constexpr std::array onUnsigned{Int::eq, Int::ne, Int::ult, Int::ule};
  if (isFloat(dtype))
    return make<arith::CmpFOp>(onFloats[size_t(predicate)], lhs, rhs);
  return make<arith::CmpIOp>(
      (isUnsigned(dtype) ? onUnsigned : onSigned)[size_t(predicate)], lhs, rhs);
}

/// Integer division or remainder. The divisors 0 and -1, for which `arith` may
/// leave the result undefined, are handled separately.
Value ScalarBuilder::divide(BinaryKind kind, Value lhs, Value rhs,
                            DType dtype) {
  Value x = convert(lhs, dtype, DType::Int64),
        divisor = convert(rhs, dtype, DType::Int64);
  auto number = [&](int64_t value) { return integer(value, DType::Int64); };
  Value negates = compare(Predicate::Eq, divisor, number(-1), DType::Int64);
  Value isZero = compare(Predicate::Eq, divisor, number(0), DType::Int64);
  divisor = make<arith::SelectOp>(create<arith::OrIOp>(negates, isZero),
                                  number(1), divisor);
  if (kind == BinaryKind::Rem)
    x = make<arith::RemSIOp>(x, divisor);
  else
    x = make<arith::SelectOp>(negates, make<arith::SubIOp>(number(0), x),
                              make<arith::DivSIOp>(x, divisor));
  return convert(x, DType::Int64, dtype);
}

Value ScalarBuilder::shift(BinaryKind kind, Value x, Value count, DType dtype) {
  Value bounded =
      make<arith::MinUIOp>(count, integer(8 * getInfo(dtype).bytes - 1, dtype));
  if (kind == BinaryKind::Shr && !isUnsigned(dtype))
    return make<arith::ShRSIOp>(x, bounded);
  Value moved = kind == BinaryKind::Shl ? Value(make<arith::ShLIOp>(x, bounded))
                                        : make<arith::ShRUIOp>(x, bounded);
  return make<arith::SelectOp>(compare(Predicate::Eq, count, bounded, dtype),
                               moved, integer(0, dtype));
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
static Value createByType(ScalarBuilder &builder, Value lhs, Value rhs,
                          DType dtype) {
  if (isFloat(dtype))
    return FloatOp::create(builder, lhs, rhs);
  if (isUnsigned(dtype))
    return UnsignedOp::create(builder, lhs, rhs);
  return SignedOp::create(builder, lhs, rhs);
}

Value ScalarBuilder::combine(BinaryKind kind, Value lhs, Value rhs,
                             DType dtype) {
  switch (kind) {
  case BinaryKind::Add:
    return createByType<arith::AddFOp, arith::AddIOp>(*this, lhs, rhs, dtype);
  case BinaryKind::Sub:
    return createByType<arith::SubFOp, arith::SubIOp>(*this, lhs, rhs, dtype);
  case BinaryKind::Mul:
    return createByType<arith::MulFOp, arith::MulIOp>(*this, lhs, rhs, dtype);
  case BinaryKind::Div:
    return isFloat(dtype) ? make<arith::DivFOp>(lhs, rhs)
                          : divide(kind, lhs, rhs, dtype);
  case BinaryKind::Rem:
    return isFloat(dtype) ? make<arith::RemFOp>(lhs, rhs)
                          : divide(kind, lhs, rhs, dtype);
  case BinaryKind::Pow:
    if (dtype == DType::UInt8)
      return convert(combine(kind, convert(lhs, dtype, DType::Int32),
                             convert(rhs, dtype, DType::Int32), DType::Int32),
                     DType::Int32, dtype);
    return createByType<math::PowFOp, math::IPowIOp>(*this, lhs, rhs, dtype);
  case BinaryKind::Min:
    return createByType<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(
        *this, lhs, rhs, dtype);
  case BinaryKind::Max:
    return createByType<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(
        *this, lhs, rhs, dtype);
  case BinaryKind::And:
    return make<arith::AndIOp>(lhs, rhs);
  case BinaryKind::Or:
    return make<arith::OrIOp>(lhs, rhs);
  case BinaryKind::Xor:
    return make<arith::XOrIOp>(lhs, rhs);
  default:
    return shift(kind, lhs, rhs, dtype);
  }
}

Value ScalarBuilder::apply(Operation *operation, ValueRange x) {
  DType dtype = dtypeOf(operation->getOperand(0));
  return TypeSwitch<Operation *, Value>(operation)
      .Case([&](ConvertOp op) { return convert(x[0], dtype, dtypeOf(op)); })
      .Case([&](BitcastOp op) {
        return make<arith::BitcastOp>(getScalarType(dtypeOf(op)), x[0]);
      })
      .Case([&](UnaryOp op) { return unary(op.getKind(), x[0], dtype); })
      .Case(
          [&](BinaryOp op) { return combine(op.getKind(), x[0], x[1], dtype); })
      .Case([&](CompareOp op) {
        return compare(op.getPredicate(), x[0], x[1], dtype);
      })
      .Case([&](SelectOp) { return make<arith::SelectOp>(x[0], x[1], x[2]); });
}
