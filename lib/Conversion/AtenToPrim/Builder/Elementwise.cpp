//===- Elementwise.cpp - Type promotion, and elementwise functions --------===//

#include "Builder/Emitter.h"

using namespace braze;
using namespace braze::rules;
using prim::BinaryKind;
using prim::Predicate;
using prim::UnaryKind;

/// The type promotion category: 0 for bool, 1 for integers and 2 for floats.
static int categoryOf(DType dtype) {
  return int(dtype != DType::Bool) + int(isFloat(dtype));
}

static DType promoteTypes(DType lhs, DType rhs) {
  if (categoryOf(lhs) != categoryOf(rhs))
    return categoryOf(lhs) > categoryOf(rhs) ? lhs : rhs;
  if (lhs != rhs && getInfo(lhs).bytes == getInfo(rhs).bytes)
    return isFloat(lhs) ? DType::Float32 : DType::Int16;
  return getInfo(lhs).bytes > getInfo(rhs).bytes ? lhs : rhs;
}

DType rules::getDefaultDType() { return Emitter::get().defaultDType; }

DType rules::resultType(const Tensors &operands) {
  // Promotion ranks three groups: tensors of rank 1 or more, tensors of rank 0,
  // and numbers. A later group counts only if it is of a higher category.
  std::array<std::optional<DType>, 3> groups;
  bool onlyNumbers = llvm::all_of(operands, std::mem_fn(&Tensor::isWeak));
  for (Tensor x : operands) {
    DType dtype = x.dtype();
    if (x.isWeak() && isFloat(dtype) && !onlyNumbers)
      dtype = getDefaultDType();
    std::optional<DType> &group = groups[x.isWeak() ? 2 : x.rank() == 0];
    group = promoteTypes(group.value_or(dtype), dtype);
  }
  DType result = DType::Bool;
  for (std::optional<DType> group : groups)
    if (group && categoryOf(*group) > categoryOf(result))
      result = *group;
  return result;
}

bool rules::canCast(DType from, DType to) {
  return categoryOf(from) <= categoryOf(to);
}

namespace {
/// Two operands with one type and shape.
struct Pair {
  Pair(Tensor left, Tensor right, const Shape &shape)
      : dtype(resultType({left, right})),
        lhs(Emitter::widen(broadcastTo(left.toUnrounded(dtype), shape))),
        rhs(Emitter::widen(broadcastTo(right.toUnrounded(dtype), shape))),
        weak(left.isWeak() && right.isWeak()) {}
  Pair(Tensor left, Tensor right)
      : Pair(left, right, broadcastShapes({left, right})) {}

  DType dtype;
  Value lhs, rhs;
  bool weak;
};
} // namespace

/// `onBools` is what the function means for booleans, if anything.
static Tensor binary(BinaryKind kind, std::optional<BinaryKind> onBools,
                     Tensor lhs, Tensor rhs) {
  Pair pair(lhs, rhs);
  if (pair.dtype == DType::Bool) {
    if (!onBools)
      invalid("it is not defined for booleans");
    kind = *onBools;
  }
  expect(kind < BinaryKind::And || !isFloat(pair.dtype),
         "it is not defined for floats");
  return Emitter::wrapAs(Emitter::get().binary(kind, pair.lhs, pair.rhs),
                         pair.dtype, pair.weak);
}

Tensor rules::operator+(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Add, BinaryKind::Or, lhs, rhs);
}
Tensor rules::operator-(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Sub, std::nullopt, lhs, rhs);
}
Tensor rules::operator*(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Mul, BinaryKind::And, lhs, rhs);
}
Tensor rules::operator/(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Div, std::nullopt, lhs, rhs);
}
Tensor rules::operator%(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Rem, std::nullopt, lhs, rhs);
}
Tensor rules::operator&(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::And, BinaryKind::And, lhs, rhs);
}
Tensor rules::operator|(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Or, BinaryKind::Or, lhs, rhs);
}
Tensor rules::operator^(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Xor, BinaryKind::Xor, lhs, rhs);
}
Tensor rules::operator<<(Tensor x, Tensor count) {
  return binary(BinaryKind::Shl, std::nullopt, x, count);
}
Tensor rules::operator>>(Tensor x, Tensor count) {
  return binary(BinaryKind::Shr, std::nullopt, x, count);
}
Tensor rules::multiplyAdd(Tensor a, Tensor b, Tensor c) {
  Pair pair(a * b, c);
  return Emitter::wrapAs(Emitter::get().binary(BinaryKind::Add, pair.lhs,
                                               pair.rhs, /*isFused=*/true),
                         pair.dtype, pair.weak);
}

/// Horner's rule, on the coefficients from `first` on that are `step` apart.
static Tensor applyHorner(Tensor x, ArrayRef<double> coefficients, size_t first,
                          size_t step) {
  return first + step >= coefficients.size()
             ? coefficients[first]
             : multiplyAdd(applyHorner(x, coefficients, first + step, step), x,
                           coefficients[first]);
}

Tensor rules::polynomial(Tensor x, const std::vector<double> &coefficients) {
  // A long polynomial is split into even and odd terms, which makes two shorter
  // dependency chains.
  constexpr size_t mostInChain = 7;
  if (coefficients.size() <= mostInChain)
    return applyHorner(x, coefficients, 0, 1);
  Tensor rest = multiplyAdd(applyHorner(x * x, coefficients, 2, 2), x,
                            applyHorner(x * x, coefficients, 1, 2));
  return multiplyAdd(rest, x, coefficients.front());
}

Tensor rules::power(Tensor base, Tensor exponent) {
  return binary(BinaryKind::Pow, std::nullopt, base, exponent);
}
Tensor rules::minimum(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Min, BinaryKind::And, lhs, rhs);
}
Tensor rules::maximum(Tensor lhs, Tensor rhs) {
  return binary(BinaryKind::Max, BinaryKind::Or, lhs, rhs);
}

static Tensor compare(Predicate predicate, Tensor lhs, Tensor rhs) {
  DType dtype = resultType({lhs, rhs});
  Pair pair(lhs.to(dtype), rhs.to(dtype));
  return Emitter::wrap(Emitter::get().compare(predicate, pair.lhs, pair.rhs),
                       lhs.isWeak() && rhs.isWeak());
}

Tensor rules::eq(Tensor lhs, Tensor rhs) {
  return compare(Predicate::Eq, lhs, rhs);
}
Tensor rules::ne(Tensor lhs, Tensor rhs) {
  return compare(Predicate::Ne, lhs, rhs);
}
Tensor rules::operator<(Tensor lhs, Tensor rhs) {
  return compare(Predicate::Lt, lhs, rhs);
}
Tensor rules::operator<=(Tensor lhs, Tensor rhs) {
  return compare(Predicate::Le, lhs, rhs);
}

Tensor rules::where(Tensor condition, Tensor onTrue, Tensor onFalse) {
  expect(condition.dtype() == DType::Bool, "expected a boolean mask, got {}",
         getInfo(condition.dtype()).name);
  if (onTrue.isWeak() && onFalse.isWeak() && !condition.isWeak())
    onTrue = onTrue.to(resultType({condition, onTrue, onFalse}));
  Shape shape = broadcastShapes({condition, onTrue, onFalse});
  Pair pair(onTrue, onFalse, shape);
  Value mask = Emitter::unwrap(broadcastTo(condition, shape));
  return Emitter::wrapAs(Emitter::get().select(mask, pair.lhs, pair.rhs),
                         pair.dtype, pair.weak);
}

static Tensor unary(UnaryKind kind, Tensor x) {
  if (kind == UnaryKind::Not)
    expect(!isFloat(x.dtype()), "it is not defined for floats");
  else
    expect(x.dtype() != DType::Bool, "it is not defined for booleans");
  return Emitter::wrapAs(Emitter::get().unary(kind, Emitter::widen(x)),
                         x.dtype(), x.isWeak());
}

static Tensor rounding(UnaryKind kind, Tensor x) {
  return isFloat(x.dtype()) || x.dtype() == DType::Bool ? unary(kind, x) : x;
}

static Tensor analytic(UnaryKind kind, Tensor x) {
  expectFloat(x);
  return unary(kind, x);
}

Tensor rules::operator-(Tensor x) { return unary(UnaryKind::Neg, x); }
Tensor rules::operator~(Tensor x) { return unary(UnaryKind::Not, x); }
Tensor rules::abs(Tensor x) { return unary(UnaryKind::Abs, x); }
Tensor rules::floor(Tensor x) { return rounding(UnaryKind::Floor, x); }
Tensor rules::ceil(Tensor x) { return rounding(UnaryKind::Ceil, x); }
Tensor rules::round(Tensor x) { return rounding(UnaryKind::Round, x); }
Tensor rules::trunc(Tensor x) { return rounding(UnaryKind::Trunc, x); }
Tensor rules::sqrt(Tensor x) { return analytic(UnaryKind::Sqrt, x); }
Tensor rules::exp(Tensor x) { return analytic(UnaryKind::Exp, x); }
Tensor rules::expm1(Tensor x) { return analytic(UnaryKind::Expm1, x); }
Tensor rules::log(Tensor x) { return analytic(UnaryKind::Log, x); }
Tensor rules::log1p(Tensor x) { return analytic(UnaryKind::Log1p, x); }
Tensor rules::tanh(Tensor x) { return analytic(UnaryKind::Tanh, x); }
Tensor rules::erf(Tensor x) { return analytic(UnaryKind::Erf, x); }
Tensor rules::sin(Tensor x) { return analytic(UnaryKind::Sin, x); }
Tensor rules::cos(Tensor x) { return analytic(UnaryKind::Cos, x); }
