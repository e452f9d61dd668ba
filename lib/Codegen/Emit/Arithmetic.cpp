//===- Arithmetic.cpp - Operations on scalars and vectors -----------------===//

#include "Halves.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <cmath>

using namespace braze;
using namespace braze::codegen;
namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;

/// Applies `Op` after splatting the operands to the same number of lanes.
template <typename Op, typename... Operands>
static Val apply(DType result, Val first, Operands... rest) {
  CodeBuilder &builder = first.getBuilder();
  unsigned lanes = std::max({first.getLanes(), rest.getLanes()...});
  std::array operands{first.splat(lanes).get(), rest.splat(lanes).get()...};
  return {builder,
          std::apply(
              [&](auto... values) {
                return builder.createOrFold<Op>(builder.getLoc(), values...);
              },
              operands),
          result};
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
static Val binary(Val lhs, Val rhs) {
  DType dtype = lhs.getDType();
  if (isFloat(dtype))
    return apply<FloatOp>(dtype, lhs, rhs);
  return isUnsigned(dtype) ? apply<UnsignedOp>(dtype, lhs, rhs)
                           : apply<SignedOp>(dtype, lhs, rhs);
}

template <typename Op>
static Val castTo(Val x, DType dtype) {
  CodeBuilder &builder = x.getBuilder();
  return {builder,
          builder.createOrFold<Op>(builder.getLoc(),
                                   builder.getValType(dtype, x.getLanes()),
                                   x.get()),
          dtype};
}

unsigned Val::getLanes() const {
  auto vector = dyn_cast<mlir::VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Val Val::like(double number) const { return builder->number(number, dtype); }

/// Out of range, LLVM's conversion is undefined. This gives what PyTorch does
/// on x86: the lowest value of the width that the processor converts to.
static Val floatToInteger(Val x, DType target) {
  DType wide = target == DType::Int64 || target == DType::UInt8 ? DType::Int64
                                                                : DType::Int32;
  Val lowest = x.getBuilder().integer(getLowest(wide), wide);
  return select(abs(x) < -double(getLowest(wide)),
                castTo<arith::FPToSIOp>(x, wide), lowest)
      .to(target);
}

Val Val::to(DType target) const {
  if (target == dtype)
    return *this;
  if (isHalf(dtype))
    return widenHalf(*this).to(target);
  if (isHalf(target))
    return roundToHalf(to(DType::Float32), target);
  if (target == DType::Bool)
    return ne(*this, 0);
  bool widens =
      dtype == DType::Bool || getInfo(target).bytes > getInfo(dtype).bytes;
  if (isFloat(dtype) && !isFloat(target))
    return floatToInteger(*this, target);
  if (isFloat(dtype))
    return widens ? castTo<arith::ExtFOp>(*this, target)
                  : castTo<arith::TruncFOp>(*this, target);
  if (isFloat(target))
    return isUnsigned(dtype) ? castTo<arith::UIToFPOp>(*this, target)
                             : castTo<arith::SIToFPOp>(*this, target);
  if (widens)
    return isUnsigned(dtype) ? castTo<arith::ExtUIOp>(*this, target)
                             : castTo<arith::ExtSIOp>(*this, target);
  if (getInfo(target).bytes == getInfo(dtype).bytes)
    return {*builder, value, target};
  return castTo<arith::TruncIOp>(*this, target);
}

Val Val::bitcast(DType target) const {
  return castTo<arith::BitcastOp>(*this, target);
}

Val Val::splat(unsigned lanes) const {
  if (getLanes() == lanes)
    return *this;
  return {*builder,
          builder->createOrFold<mlir::vector::BroadcastOp>(
              builder->getLoc(), builder->getValType(dtype, lanes), value),
          dtype};
}

Val codegen::operator+(Val lhs, Val rhs) {
  return binary<arith::AddFOp, arith::AddIOp>(lhs, rhs);
}
Val codegen::operator-(Val lhs, Val rhs) {
  return binary<arith::SubFOp, arith::SubIOp>(lhs, rhs);
}
Val codegen::operator*(Val lhs, Val rhs) {
  return binary<arith::MulFOp, arith::MulIOp>(lhs, rhs);
}
Val codegen::operator/(Val lhs, Val rhs) {
  return binary<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(lhs, rhs);
}
Val codegen::operator%(Val lhs, Val rhs) {
  return binary<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(lhs, rhs);
}
Val codegen::operator&(Val lhs, Val rhs) {
  return apply<arith::AndIOp>(lhs.getDType(), lhs, rhs);
}
Val codegen::operator|(Val lhs, Val rhs) {
  return apply<arith::OrIOp>(lhs.getDType(), lhs, rhs);
}
Val codegen::operator^(Val lhs, Val rhs) {
  return apply<arith::XOrIOp>(lhs.getDType(), lhs, rhs);
}
Val codegen::operator<<(Val lhs, Val rhs) {
  return apply<arith::ShLIOp>(lhs.getDType(), lhs, rhs);
}
Val codegen::operator>>(Val lhs, Val rhs) {
  return isUnsigned(lhs.getDType())
             ? apply<arith::ShRUIOp>(lhs.getDType(), lhs, rhs)
             : apply<arith::ShRSIOp>(lhs.getDType(), lhs, rhs);
}

using FloatPredicate = arith::CmpFPredicate;
using IntPredicate = arith::CmpIPredicate;

static Val compare(Val lhs, Val rhs, FloatPredicate onFloats,
                   IntPredicate onSigned, IntPredicate onUnsigned) {
  CodeBuilder &builder = lhs.getBuilder();
  unsigned lanes = std::max(lhs.getLanes(), rhs.getLanes());
  Value left = lhs.splat(lanes).get(), right = rhs.splat(lanes).get();
  Location loc = builder.getLoc();
  IntPredicate onIntegers = isUnsigned(lhs.getDType()) ? onUnsigned : onSigned;
  return {
      builder,
      isFloat(lhs.getDType())
          ? builder.createOrFold<arith::CmpFOp>(loc, onFloats, left, right)
          : builder.createOrFold<arith::CmpIOp>(loc, onIntegers, left, right),
      DType::Bool};
}

Val codegen::operator<(Val lhs, Val rhs) {
  return compare(lhs, rhs, FloatPredicate::OLT, IntPredicate::slt,
                 IntPredicate::ult);
}
Val codegen::operator<=(Val lhs, Val rhs) {
  return compare(lhs, rhs, FloatPredicate::OLE, IntPredicate::sle,
                 IntPredicate::ule);
}
Val codegen::eq(Val lhs, Val rhs) {
  return compare(lhs, rhs, FloatPredicate::OEQ, IntPredicate::eq,
                 IntPredicate::eq);
}
Val codegen::ne(Val lhs, Val rhs) {
  return compare(lhs, rhs, FloatPredicate::UNE, IntPredicate::ne,
                 IntPredicate::ne);
}

/// Implements `min` and `max`. A comparison and a select become one
/// instruction, which propagates a NaN in `lhs`. A NaN in `rhs` takes two more
/// instructions, which are left out if `rhs` is a constant.
static Val choose(Val takesRhs, Val lhs, Val rhs) {
  Val chosen = select(takesRhs, rhs, lhs);
  llvm::APFloat constant(0.0);
  if (!isFloat(lhs.getDType()) ||
      (mlir::matchPattern(rhs.get(), mlir::m_ConstantFloat(&constant)) &&
       !constant.isNaN()))
    return chosen;
  return select(ne(rhs, rhs), rhs, chosen);
}

Val codegen::min(Val lhs, Val rhs) { return choose(rhs < lhs, lhs, rhs); }
Val codegen::max(Val lhs, Val rhs) { return choose(rhs > lhs, lhs, rhs); }

Val codegen::unsignedMin(Val lhs, Val rhs) {
  return apply<arith::MinUIOp>(lhs.getDType(), lhs, rhs);
}

Val codegen::unsignedLess(Val lhs, Val rhs) {
  return compare(lhs, rhs, FloatPredicate::OLT, IntPredicate::ult,
                 IntPredicate::ult);
}

Val codegen::shiftRight(Val x, Val count) {
  return apply<arith::ShRUIOp>(x.getDType(), x, count);
}

Val codegen::multiplyHigh(Val lhs, Val rhs) {
  CodeBuilder &builder = lhs.getBuilder();
  return {builder,
          builder.make<arith::MulUIExtendedOp>(lhs.get(), rhs.get()).getHigh(),
          lhs.getDType()};
}

Val codegen::bitWidth(Val x) {
  CodeBuilder &builder = x.getBuilder();
  Value zeros =
      builder.make<LLVM::CountLeadingZerosOp>(x.get(), /*isZeroPoison=*/false);
  return double(8 * getInfo(x.getDType()).bytes) -
         Val(builder, zeros, x.getDType());
}

Val codegen::operator-(Val x) {
  return isFloat(x.getDType()) ? apply<arith::NegFOp>(x.getDType(), x) : 0 - x;
}

Val codegen::operator~(Val x) { return x ^ x.like(-1); }

Val codegen::abs(Val x) {
  return isFloat(x.getDType()) ? apply<LLVM::FAbsOp>(x.getDType(), x)
                               : select(x < 0, -x, x);
}

Val codegen::sqrt(Val x) { return apply<LLVM::SqrtOp>(x.getDType(), x); }

Val codegen::copySign(Val magnitude, Val sign) {
  return apply<LLVM::CopySignOp>(sign.getDType(), magnitude, sign);
}

Val codegen::multiplyAdd(Val a, Val b, Val c) {
  return isFloat(a.getDType()) ? apply<LLVM::FMulAddOp>(a.getDType(), a, b, c)
                               : a * b + c;
}

Val codegen::select(Val condition, Val onTrue, Val onFalse) {
  return apply<arith::SelectOp>(onTrue.getDType(), condition, onTrue, onFalse);
}
