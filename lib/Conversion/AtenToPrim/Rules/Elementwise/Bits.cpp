//===- Bits.cpp - Shifts, and the fields of floats ------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// The signed integer type that is as wide as `dtype`.
DType rules::getBitsType(DType dtype) {
  return *dtypeFromKind('i', getInfo(dtype).bytes);
}

Tensor rules::signBit(Tensor x) {
  return (isFloat(x.dtype()) ? x.bitcast(getBitsType(x.dtype())) : x) < 0;
}

Tensor rules::copySign(Tensor magnitude, Tensor sign) {
  return where(signBit(sign), -abs(magnitude), abs(magnitude));
}

static Tensor nextAfter(Tensor x, Tensor target) {
  expectFloat(x);
  DType dtype = x.dtype(), bitsType = getBitsType(dtype);
  Tensor start = where(eq(x, 0), copySign(x, target), x);
  Tensor bits = start.bitcast(bitsType);
  Tensor next =
      where(eq(x < target, signBit(start)), bits - 1, bits + 1).bitcast(dtype);
  return where(ne(x, x) | ne(target, target), NAN,
               where(eq(x, target), target, next));
}

static std::tuple<Tensor, Tensor> splitExponent(Tensor given) {
  expectFloat(given);
  Tensor x = toComputeType(given);
  bool isDouble = x.dtype() == DType::Float64;
  int digits = isDouble ? DBL_MANT_DIG : FLT_MANT_DIG;
  int bias = (isDouble ? DBL_MAX_EXP : FLT_MAX_EXP) - 2;

  Tensor isSubnormal = abs(x) < (isDouble ? DBL_MIN : double(FLT_MIN));
  Tensor bits = where(isSubnormal, x * std::ldexp(1.0, digits), x)
                    .bitcast(getBitsType(x.dtype()));
  Tensor exponent = ((bits >> (digits - 1)) & (2 * bias + 3)) - bias;
  Tensor fraction = (bits - (exponent << (digits - 1))).bitcast(x.dtype());
  exponent = where(isSubnormal, exponent - digits, exponent);
  Tensor isOrdinary = ne(x, 0) & (abs(x) < HUGE_VAL);
  return {where(isOrdinary, fraction, x).to(given.dtype()),
          where(isOrdinary, exponent, 0).to(DType::Int32)};
}

void rules::addBitRules(RuleSet &rules) {
  rules.pointwise("bitwise_left_shift", Promote::Common, operator<<);
  rules.pointwise("bitwise_right_shift", Promote::Common, operator>>);
  rules.alias("__lshift__", "bitwise_left_shift");
  rules.alias("__rshift__", "bitwise_right_shift");
  rules.pointwise("signbit", Promote::None, signBit);
  rules.pointwise("copysign", Promote::IntToFloat, copySign);
  rules.pointwise("nextafter", Promote::Common, nextAfter);
  rules.add("frexp.Tensor", splitExponent);
  rules.add("view.dtype", [](const TensorRef &x, DType dtype) {
    if (dtype == x.dtype())
      return x.alias();
    if (getInfo(dtype).bytes != getInfo(x.dtype()).bytes ||
        dtype == DType::Bool)
      unsupported("it views {} as {}", getInfo(x.dtype()).name,
                  getInfo(dtype).name);
    Tensor value = x.read();
    TensorRef result(x.dtype() == DType::Bool ? value.to(dtype)
                                              : value.bitcast(dtype),
                     std::nullopt);
    result.mayAlias(x);
    result.protect("a view of another dtype");
    return result;
  });
}
