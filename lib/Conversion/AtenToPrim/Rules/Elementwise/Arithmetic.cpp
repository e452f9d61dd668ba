//===- Arithmetic.cpp - Arithmetic and the elementary functions -----------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

using Alpha = std::optional<Scalar>;

/// `x + alpha * y`, or with a `sign` of -1 their difference.
static Tensor add(Tensor x, Tensor y, Alpha alpha, int sign) {
  DType dtype = resultType({x, y});
  x = x.to(dtype);
  y = y.to(dtype);
  if (alpha) {
    expect(isFloat(dtype) || !isFloat(alpha->dtype()),
           "alpha cannot be a float for an integer tensor");
    expect(dtype == DType::Bool || alpha->dtype() != DType::Bool,
           "alpha can be a boolean only for boolean tensors");
    if (alpha->asDouble() != 1.0)
      return x + y * fitNumber(*alpha * sign, dtype);
  }
  return sign < 0 ? x - y : x + y;
}

static Tensor subtract(Tensor x, Tensor y, Alpha alpha) {
  expect(x.dtype() != DType::Bool && y.dtype() != DType::Bool,
         "it is not defined for booleans");
  return add(x, y, alpha, -1);
}

/// PyTorch multiplies and divides halves by a lone number without rounding it.
static Tensor asFactor(Tensor x, DType dtype) {
  return x.numel() == 1 ? x.toUnrounded(dtype) : x.to(dtype);
}

static Tensor checkDivisor(Tensor divisor) {
  if (!isFloat(divisor.dtype()))
    requireAll(ne(divisor, 0), "integer division by zero");
  return divisor;
}

/// Whether truncating division and floor division disagree.
static Tensor roundsUp(Tensor truncatedRemainder, Tensor divisor) {
  return ne(truncatedRemainder, 0) & ne(truncatedRemainder < 0, divisor < 0);
}

Tensor rules::floorDivide(Tensor lhs, Tensor rhs) {
  if (std::optional<Size> left = lhs.asSize(), right = rhs.asSize();
      left && right && lhs.rank() + rhs.rank() == 0 && isKnownLess(0, *right))
    return Tensor(floorDiv(*left, *right)).to(lhs.dtype());
  Tensor rest = lhs % checkDivisor(rhs);
  Tensor correction = roundsUp(rest, rhs).to(lhs.dtype());
  if (!isFloat(lhs.dtype()))
    return lhs / rhs - correction;

  // Flooring the rounded quotient would give 1 // 0.1 = 10, where Python has 9.
  // PyTorch rounds halves at each of these steps, unless the divisor is a
  // number.
  auto step = [&](Tensor x) { return rhs.numel() == 1 ? x : x.to(x.dtype()); };
  Tensor quotient = step(step(step(lhs - rest) / rhs) - correction);
  Tensor whole = floor(quotient);
  whole = where(quotient - whole > 0.5, whole + 1, whole);
  return where(eq(rhs, 0), lhs / rhs,
               where(eq(quotient, 0), lhs / rhs * 0, whole));
}

static Tensor divide(Tensor lhs, Tensor rhs,
                     const std::optional<std::string> &rounding) {
  if (!rounding) {
    DType dtype = resultType({lhs, rhs, 1.0});
    return lhs.to(dtype) / asFactor(rhs, dtype);
  }
  DType dtype = resultType({lhs, rhs});
  if (rounding == "floor")
    return floorDivide(lhs.to(dtype), asFactor(rhs, dtype));
  expect(rounding == "trunc", "unknown rounding mode '{}'", *rounding);
  Tensor quotient = lhs.to(dtype) / checkDivisor(asFactor(rhs, dtype));
  return trunc(rhs.numel() == 1 ? quotient : quotient.to(dtype));
}

static Tensor raise(Tensor base, Tensor exponent) {
  DType dtype = resultType({base, exponent});
  std::optional<double> known =
      exponent.isWeak() ? exponent.asDouble() : std::nullopt;
  if (exponent.isWeak() && !isFloat(dtype)) {
    constexpr auto message = "integers cannot be raised to a negative power";
    expect(known.value_or(0) >= 0, message);
    requireAll(exponent >= 0, message);
  }
  if (exponent.isWeak() && dtype != DType::Float32)
    exponent = fitNumber(exponent, dtype);
  base = base.to(dtype);
  // PyTorch has the same special cases, which differ from pow() at -0 and -inf.
  if (known == 0.0)
    return full(base.shape(), 1, dtype);
  if (known == 1.0)
    return base;
  if (known == 2.0 || known == 3.0)
    return known == 2.0 ? base * base : base * base * base;
  if (known == 0.5)
    return sqrt(base);
  if (known == -0.5 || known == -1.0 || known == -2.0)
    return 1 / raise(base, -*known);
  return power(base, exponent.to(dtype));
}

Tensor rules::clamp(Tensor x, std::optional<Tensor> low,
                    std::optional<Tensor> high) {
  expect(low || high, "expected a lower or an upper bound");
  DType dtype = resultType({x, low.value_or(x), high.value_or(x)});
  auto convert = [&](Tensor bound, bool isUpper) {
    if (!bound.isWeak() || bound.dtype() == dtype)
      return bound.to(dtype);
    if (isFloat(dtype))
      return fitNumber(bound, dtype);
    // A bound may lie outside the dtype's range on the side where it has no
    // effect.
    Tensor lowest = getLowest(dtype), highest = getHighest(dtype);
    requireFit(isUpper ? bound >= lowest : bound <= highest, dtype);
    return minimum(maximum(bound, lowest), highest).to(dtype);
  };
  x = x.to(dtype);
  if (low)
    x = maximum(x, convert(*low, false));
  return high ? minimum(x, convert(*high, true)) : x;
}

static Tensor nanToNum(Tensor x, std::optional<Scalar> nan,
                       std::optional<Scalar> positive,
                       std::optional<Scalar> negative) {
  if (!isFloat(x.dtype()))
    return x;
  double largest = getLargest(x.dtype());
  // Each test is on `x`: a replacement may itself be NaN or infinite.
  Tensor y = where(ne(x, x), nan.value_or(0.0), x);
  y = where(eq(x, HUGE_VAL), positive.value_or(largest), y);
  return where(eq(x, -HUGE_VAL), negative.value_or(-largest), y);
}

Tensor rules::logAddExp(Tensor x, Tensor y) {
  // Subtracting equal infinities would give NaN.
  return maximum(x, y) + log1p(exp(-where(eq(x, y), 0, abs(x - y))));
}

/// The logarithm of `given` to the base in which the logarithm of 2 is
/// `high + low`, where `high` has few bits. The binary exponent is split off
/// first, so that the result is exact at powers of the base; models often go on
/// to round it.
static Tensor logarithm(Tensor given, double high, double low) {
  Tensor x = toComputeType(given);
  DType real = x.dtype(), word = getBitsType(real);
  int digits = real == DType::Float64 ? 52 : 23;
  Tensor isTiny = x < 0x1p-100;
  Tensor bits = where(isTiny, x * std::ldexp(1, digits), x).bitcast(word);
  Tensor shift =
      (bits - full({}, std::numbers::sqrt2 / 2, real).bitcast(word)) >> digits;
  Tensor fraction = where((x > 0) & (x < HUGE_VAL),
                          (bits - (shift << digits)).bitcast(real), x);
  Tensor whole = shift.to(DType::Int32).to(real);
  whole = where(isTiny, whole - digits, whole);
  Tensor rest = log(fraction) * ((high + low) / std::numbers::ln2);
  return multiplyAdd(whole, high,
                     low == 0 ? rest : multiplyAdd(whole, low, rest))
      .toUnrounded(given.dtype());
}

static Tensor roundToDecimals(Tensor x, int64_t decimals) {
  if (decimals == 0)
    return round(x);
  expectFloat(x);
  double scale = std::pow(10.0, std::abs(double(decimals)));
  return decimals < 0 ? round(x / scale) * scale : round(x * scale) / scale;
}

void rules::addArithmeticRules(RuleSet &rules) {
  rules.pointwise("add", Promote::None, [](Tensor x, Tensor y, Alpha alpha) {
    return add(x, y, alpha, 1);
  });
  rules.pointwise("sub", Promote::None, subtract);
  rules.pointwise("rsub", Promote::None, [](Tensor x, Tensor y, Alpha alpha) {
    return subtract(y, x, alpha);
  });
  rules.pointwise("mul", Promote::None, [](Tensor x, Tensor y) {
    DType dtype = resultType({x, y});
    return x.to(dtype) * asFactor(y, dtype);
  });
  rules.pointwise("div", Promote::None, divide);
  rules.pointwise("floor_divide", Promote::None,
                  [](Tensor x, Tensor y) { return divide(x, y, "floor"); });
  rules.pointwise("fmod", Promote::Common,
                  [](Tensor x, Tensor y) { return x % checkDivisor(y); });
  rules.pointwise("remainder", Promote::Common, [](Tensor x, Tensor y) {
    Tensor rest = x % checkDivisor(y);
    return where(roundsUp(rest, y), rest + y, rest);
  });
  rules.pointwise("pow", Promote::None, raise);
  rules.pointwise("square", Promote::None,
                  [](Tensor x) { return raise(x, 2); });
  rules.pointwise("neg", Promote::None, [](Tensor x) { return -x; });
  rules.pointwise("sign", Promote::None, [](Tensor x) {
    DType dtype = x.dtype();
    return isUnsigned(dtype) ? (x > 0).to(dtype)
                             : (x > 0).to(dtype) - (x < 0).to(dtype);
  });
  rules.pointwise("minimum", Promote::Common, minimum);
  rules.pointwise("maximum", Promote::Common, maximum);
  rules.pointwise("clamp", Promote::None, clamp);
  rules.alias("clamp_min", "clamp");
  rules.pointwise("clamp_max", Promote::None,
                  [](Tensor x, Tensor high) { return clamp(x, {}, high); });
  rules.pointwise("nan_to_num", Promote::None, nanToNum);

  using Unary = std::pair<const char *, Tensor (*)(Tensor)>;
  for (auto [name, function] :
       {Unary{"abs", abs}, Unary{"floor", floor}, Unary{"ceil", ceil},
        Unary{"round", round}, Unary{"trunc", trunc}})
    rules.pointwise(name, Promote::None, function);
  for (auto [name, function] :
       {Unary{"sqrt", sqrt}, Unary{"exp", exp}, Unary{"expm1", expm1},
        Unary{"log", log}, Unary{"log1p", log1p}, Unary{"erf", erf}})
    rules.pointwise(name, Promote::IntToFloat, function);
  rules.pointwise("log2", Promote::IntToFloat,
                  [](Tensor x) { return logarithm(x, 1, 0); });
  rules.pointwise("log10", Promote::IntToFloat, [](Tensor x) {
    return logarithm(x, 0x1.344p-2, 0x1.3509f79fef312p-18);
  });
  rules.pointwise("exp2", Promote::IntToFloat,
                  [](Tensor x) { return power(2.0, x); });
  rules.pointwise("round.decimals", Promote::None, roundToDecimals);
  rules.pointwise("fmin", Promote::Common, [](Tensor x, Tensor y) {
    return where(ne(y, y) | (x < y), x, y);
  });
  rules.pointwise("fmax", Promote::Common, [](Tensor x, Tensor y) {
    return where(ne(y, y) | (x > y), x, y);
  });
  rules.pointwise("angle", Promote::IntToFloat, [](Tensor x) {
    return where(ne(x, x), x, (x < 0).to(x.dtype()) * std::numbers::pi);
  });
  rules.pointwise("xlogy", Promote::IntToFloat, [](Tensor x, Tensor y) {
    return where(eq(x, 0) & eq(y, y), 0, x * log(y));
  });
  rules.pointwise("logaddexp", Promote::Common, logAddExp);
  rules.pointwise("rsqrt", Promote::IntToFloat,
                  [](Tensor x) { return 1 / sqrt(x); });
  rules.pointwise("reciprocal", Promote::IntToFloat,
                  [](Tensor x) { return 1 / x; });

  rules.alias("absolute", "abs");
  rules.alias("clip", "clamp");
  rules.alias("divide", "div");
  rules.alias("true_divide", "div");
  rules.alias("multiply", "mul");
  rules.alias("negative", "neg");
  rules.alias("subtract", "sub");
  rules.alias("min.other", "minimum");
  rules.alias("max.other", "maximum");

  // TorchScript's scalar arithmetic has other names or result types for these.
  rules.alias("floordiv", "floor_divide");
  rules.alias("prim::abs", "abs");
  rules.alias("prim::min", "minimum");
  rules.alias("prim::max", "maximum");
  rules.pointwise("pow.int", Promote::IntToFloat, power);
  rules.pointwise("floor.float", Promote::None,
                  [](Tensor x) { return floor(x).to(DType::Int64); });
  rules.pointwise("ceil.float", Promote::None,
                  [](Tensor x) { return ceil(x).to(DType::Int64); });
  rules.pointwise("round.int", Promote::IntToFloat, [](Tensor x) { return x; });
}
