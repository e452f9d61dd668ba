//===- FoldElementwise.cpp - Simpler forms of elementwise primitives ------===//
//
// Scalars fold here because traces compute sizes with them. Anything larger is
// left to the `prepare` function.
//
//===----------------------------------------------------------------------===//

#include "braze/Dialect/Prim/IR/Builder.h"

#include <cmath>

using namespace braze;
using namespace braze::prim;
using mlir::OpFoldResult;

static std::optional<double> matchReal(Attribute element) {
  auto real = llvm::dyn_cast_if_present<mlir::FloatAttr>(element);
  return real ? std::optional(real.getValueAsDouble()) : std::nullopt;
}

static Size foldSize(UnaryKind kind, Size value, DType dtype) {
  if (kind == UnaryKind::Not)
    return (dtype == DType::Bool ? 1 : -1) - value;
  return kind == UnaryKind::Neg ? -value : max(value, -value);
}

static std::optional<Size> foldSizes(BinaryKind kind, Size lhs, Size rhs) {
  bool natural = lhs.isKnownNonNegative() && isKnownLess(0, rhs);
  std::optional<int64_t> left = lhs.getConstant(), right = rhs.getConstant();
  switch (kind) {
  case BinaryKind::Add:
    return lhs + rhs;
  case BinaryKind::Sub:
    return lhs - rhs;
  case BinaryKind::Mul:
    return lhs * rhs;
  case BinaryKind::Min:
    return min(lhs, rhs);
  case BinaryKind::Max:
    return max(lhs, rhs);
  case BinaryKind::Div:
    return natural ? std::optional(floorDiv(lhs, rhs)) : std::nullopt;
  case BinaryKind::Rem:
    return natural ? std::optional(mod(lhs, rhs)) : std::nullopt;
  default:
    break;
  }
  if (!left || !right || kind >= BinaryKind::Shl)
    return std::nullopt;
  if (kind == BinaryKind::Pow) {
    if (*right < 0 || *right > 64)
      return std::nullopt;
    return product(Shape(*right, lhs));
  }
  if (kind == BinaryKind::Xor)
    return *left ^ *right;
  return kind == BinaryKind::And ? *left & *right : *left | *right;
}

static std::optional<double> foldFloats(BinaryKind kind, double lhs,
                                        double rhs) {
  switch (kind) {
  case BinaryKind::Add:
    return lhs + rhs;
  case BinaryKind::Sub:
    return lhs - rhs;
  case BinaryKind::Mul:
    return lhs * rhs;
  case BinaryKind::Div:
    return lhs / rhs;
  case BinaryKind::Rem:
    return std::fmod(lhs, rhs);
  case BinaryKind::Pow:
    return std::pow(lhs, rhs);
  case BinaryKind::Min:
    return lhs < rhs || std::isnan(lhs) ? lhs : rhs;
  case BinaryKind::Max:
    return lhs > rhs || std::isnan(lhs) ? lhs : rhs;
  default:
    return std::nullopt;
  }
}

static std::optional<double> foldFloat(UnaryKind kind, double value) {
  switch (kind) {
  case UnaryKind::Neg:
    return -value;
  case UnaryKind::Abs:
    return std::fabs(value);
  case UnaryKind::Floor:
    return std::floor(value);
  case UnaryKind::Ceil:
    return std::ceil(value);
  case UnaryKind::Round:
    return std::nearbyint(value);
  case UnaryKind::Trunc:
    return std::trunc(value);
  case UnaryKind::Sqrt:
    return std::sqrt(value);
  default:
    return std::nullopt;
  }
}

static std::optional<bool> foldCompare(Predicate predicate, Size lhs,
                                       Size rhs) {
  auto decide = [](bool holds, bool fails) {
    return holds || fails ? std::optional(holds) : std::nullopt;
  };
  switch (predicate) {
  case Predicate::Eq:
    return decide(lhs == rhs, isKnownDifferent(lhs, rhs));
  case Predicate::Ne:
    return decide(isKnownDifferent(lhs, rhs), lhs == rhs);
  case Predicate::Lt:
    return decide(isKnownLess(lhs, rhs), isKnownAtMost(rhs, lhs));
  case Predicate::Le:
    return decide(isKnownAtMost(lhs, rhs), isKnownLess(rhs, lhs));
  }
  return std::nullopt;
}

template <typename Number>
static bool holds(Predicate predicate, Number lhs, Number rhs) {
  if (predicate == Predicate::Lt || predicate == Predicate::Le)
    return predicate == Predicate::Lt ? lhs < rhs : lhs <= rhs;
  return (lhs == rhs) == (predicate == Predicate::Eq);
}

/// Whether `value`, as the right operand, leaves the left one as it is.
static bool isIdentity(BinaryKind kind, Value value) {
  switch (kind) {
  case BinaryKind::Mul:
  case BinaryKind::Div:
    return matchSize(value) == 1 || matchFloat(value) == 1.0;
  case BinaryKind::Add:
  case BinaryKind::Sub:
  case BinaryKind::Or:
  case BinaryKind::Xor:
    return matchSize(value) == 0;
  case BinaryKind::And:
    return dtypeOf(value) == DType::Bool && matchSize(value) == 1;
  default:
    return false;
  }
}

/// `number` as a constant of `op`'s dtype; null unless `number` is a constant.
static OpFoldResult toElement(Value op, std::optional<Size> number) {
  if (!number || !number->isConstant())
    return {};
  return getIntegerElement(op.getContext(), number->getValue(), dtypeOf(op));
}

static OpFoldResult toElement(Value op, std::optional<double> number) {
  if (!number)
    return {};
  return getFloatElement(op.getContext(), *number, dtypeOf(op));
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

OpFoldResult FromSizeOp::fold(FoldAdaptor) {
  return toElement(*this, getValue());
}

OpFoldResult ConvertOp::fold(FoldAdaptor constants) {
  if (getInput().getType() == getType())
    return getInput();
  if (std::optional<int64_t> integer = matchInteger(constants.getInput()))
    return toElement(*this, Size(*integer));
  std::optional<double> real = matchReal(constants.getInput());
  DType dtype = getType().getDType();
  if (!real || isFloat(dtype))
    return toElement(*this, real);
  if (dtype == DType::Bool)
    return toElement(*this, Size(*real != 0));
  // What a float that does not fit becomes is up to the device.
  if (std::fabs(*real) < double(getHighest(dtype)))
    return toElement(*this, Size(int64_t(*real)));
  return {};
}

OpFoldResult BitcastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

OpFoldResult UnaryOp::fold(FoldAdaptor constants) {
  if (std::optional<int64_t> integer = matchInteger(constants.getInput()))
    return toElement(*this, foldSize(getKind(), *integer, dtypeOf(*this)));
  if (std::optional<double> real = matchReal(constants.getInput()))
    return toElement(*this, foldFloat(getKind(), *real));
  return {};
}

OpFoldResult BinaryOp::fold(FoldAdaptor constants) {
  BinaryKind kind = getKind();
  if (isIdentity(kind, getRhs()))
    return getLhs();
  if (kind != BinaryKind::Sub && kind != BinaryKind::Div &&
      isIdentity(kind, getLhs()))
    return getRhs();
  for (Value operand : getOperands())
    if (kind == BinaryKind::And && matchSize(operand) == 0)
      return operand;

  Attribute lhs = constants.getLhs(), rhs = constants.getRhs();
  if (auto left = matchInteger(lhs), right = matchInteger(rhs); left && right)
    return toElement(*this, foldSizes(kind, *left, *right));
  if (auto left = matchReal(lhs), right = matchReal(rhs); left && right)
    return toElement(*this, foldFloats(kind, *left, *right));
  return {};
}

OpFoldResult CompareOp::fold(FoldAdaptor constants) {
  Attribute lhs = constants.getLhs(), rhs = constants.getRhs();
  if (auto left = matchInteger(lhs), right = matchInteger(rhs); left && right)
    return toElement(*this, Size(holds(getPredicate(), *left, *right)));
  if (auto left = matchReal(lhs), right = matchReal(rhs); left && right)
    return toElement(*this, Size(holds(getPredicate(), *left, *right)));
  return {};
}

OpFoldResult SelectOp::fold(FoldAdaptor constants) {
  std::optional<Size> known = matchInteger(constants.getCondition());
  if (!known)
    known = matchSize(getCondition());
  if (known)
    return *known == 0 ? getOnFalse() : getOnTrue();
  return getOnTrue() == getOnFalse() ? getOnTrue() : Value();
}

/// Does the work of `op` once for each distinct element, and then repeats it.
static Value computeBeforeBroadcast(Builder &builder, Operation *op) {
  std::optional<Builder::Narrowed> narrowed = builder.narrow(op->getOperands());
  if (!narrowed)
    return {};
  return builder.broadcast(builder.elementwise(op, narrowed->operands),
                           shapeOf(op->getResult(0)), narrowed->axes);
}

// Arithmetic on sizes belongs in `simplify` and not in `fold`. A fold's result
// must be a constant, which MLIR moves out of the region that binds the size.

static std::optional<Size> matchScalarSize(Value value) {
  return typeOf(value).getRank() == 0 ? matchSize(value) : std::nullopt;
}

Value ConvertOp::simplify(Builder &builder) {
  if (std::optional<Size> size = matchScalarSize(getInput());
      size && size->isConstant())
    return builder.intConstant(*size, dtypeOf(*this));
  return computeBeforeBroadcast(builder, *this);
}

Value BitcastOp::simplify(Builder &builder) {
  return computeBeforeBroadcast(builder, *this);
}

Value UnaryOp::simplify(Builder &builder) {
  DType dtype = dtypeOf(*this);
  if (std::optional<Size> size = matchScalarSize(getInput()))
    return builder.intConstant(foldSize(getKind(), *size, dtype), dtype);
  return computeBeforeBroadcast(builder, *this);
}

Value BinaryOp::simplify(Builder &builder) {
  if (auto lhs = matchScalarSize(getLhs()), rhs = matchScalarSize(getRhs());
      lhs && rhs)
    if (std::optional<Size> folded = foldSizes(getKind(), *lhs, *rhs))
      return builder.intConstant(*folded, dtypeOf(*this));
  return computeBeforeBroadcast(builder, *this);
}

Value CompareOp::simplify(Builder &builder) {
  if (auto lhs = matchScalarSize(getLhs()), rhs = matchScalarSize(getRhs());
      lhs && rhs)
    if (std::optional<bool> folded = foldCompare(getPredicate(), *lhs, *rhs))
      return builder.intConstant(*folded, DType::Bool);
  return computeBeforeBroadcast(builder, *this);
}

Value SelectOp::simplify(Builder &builder) {
  return computeBeforeBroadcast(builder, *this);
}
