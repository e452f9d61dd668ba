//===- Emitter.cpp - Where a rule's primitives go -------------------------===//

#include "Builder/Emitter.h"

#include "Builder/Speculation.h"
#include "braze/Support/SourceSite.h"

using namespace braze;
using namespace braze::rules;

static thread_local Emitter *current = nullptr;

Emitter::Scope::Scope(Emitter &emitter)
    : outer(std::exchange(current, &emitter)) {}

Emitter::Scope::~Scope() { current = outer; }

Emitter &Emitter::get() { return *current; }

SmallVector<Value> Emitter::unwrap(const Tensors &tensors) {
  return llvm::map_to_vector(tensors, [](Tensor x) { return unwrap(x); });
}

Tensor Emitter::wrapAs(Value value, DType dtype, bool weak) {
  if (current->roundsEachStep)
    value = current->convert(value, dtype);
  Tensor tensor = wrap(value, weak);
  if (prim::dtypeOf(value) != dtype)
    tensor.unrounded = dtype;
  return tensor;
}

Tensors Emitter::wrap(ValueRange values) {
  Tensors tensors;
  for (Value value : values)
    tensors.push_back(wrap(value));
  return tensors;
}

Size Emitter::makeUnknown(StringRef prefix, Size::Atom::Kind kind) {
  std::string name;
  do
    name = (prefix + Twine(nextName++)).str();
  while (argumentSymbols.contains(name));
  const Size::Atom *atom = getSizeTable().getAtom(kind, name);
  births[atom] = nextName;
  return Size::of(atom);
}

bool Emitter::isOlder(Size size, unsigned time) const {
  bool isOld = true;
  size.forEachUnknown(
      [&](const Size::Atom *atom) { isOld &= births.lookup(atom) <= time; });
  return isOld;
}

Size Emitter::read(Value scalar, Size::Atom::Kind kind) {
  for (Operation *user : scalar.getUsers())
    if (auto earlier = dyn_cast<prim::ToSizeOp>(user);
        earlier && user->getBlock() == getInsertionBlock())
      return earlier.getSymbol();
  Size symbol = makeUnknown("s", kind);
  prim::ToSizeOp::create(*this, getLoc(), scalar, symbol);
  return symbol;
}

void Emitter::require(prim::Blame blame, Size nonNegative, StringRef message,
                      const Shape &details) {
  if (nonNegative.isKnownNonNegative())
    return;
  // An equality arrives as `min(gap, -gap) >= 0`. One that fixes an argument's
  // dynamic size is reported at compile time.
  const Size::Atom *equation = nonNegative.getAtom();
  if (equation && equation->kind == Size::Atom::Kind::Min &&
      equation->lhs == -equation->rhs && equation->lhs.getTerms().size() == 1 &&
      reportsFixedSizes && !Speculation::isActive()) {
    const auto &[scale, factors] = equation->lhs.getTerms().front();
    if (factors.size() == 1 && argumentSymbols.contains(factors[0]->text))
      throw RuleError(RuleError::Kind::Fixed,
                      fmt::format("{}={}", factors[0]->text,
                                  -equation->lhs.getConstantTerm() / scale));
  }
  emit<prim::RequireOp>(blame, nonNegative, message, details);
}

void Emitter::require(prim::Blame blame, Tensor condition, StringRef message) {
  if (std::optional<Size> size = prim::matchCondition(unwrap(condition)))
    require(blame, *size, message);
  else
    assertAll(blame, unwrap(condition), message);
}

void rules::assumeNotOne(Size size, std::optional<Size> target) {
  if (current->onAssumption && size != target &&
      !(size.isConstant() && (!target || target->isConstant())))
    current->onAssumption(size, target);
}

std::string rules::getSourceFile() {
  SourceSite site = SourceSite::fromLocation(current->getLoc());
  return site.stack.empty() ? "" : site.stack.front().file;
}

StepwiseRounding::StepwiseRounding()
    : wasOn(std::exchange(current->roundsEachStep, true)) {}

StepwiseRounding::~StepwiseRounding() { current->roundsEachStep = wasOn; }

//===----------------------------------------------------------------------===//
// Tensor's members
//===----------------------------------------------------------------------===//

Tensor::Tensor(bool value)
    : Tensor(Emitter::wrap(current->intConstant(value, DType::Bool), true)) {}

Tensor::Tensor(Size value)
    : Tensor(Emitter::wrap(current->intConstant(value), true)) {}

Tensor::Tensor(double value)
    : Tensor(
          Emitter::wrap(current->floatConstant(value, DType::Float64), true)) {}

Shape Tensor::shape() const { return prim::shapeOf(Emitter::peek(*this)); }

Size Tensor::size(int64_t axis) const {
  expect(rank() > 0, "a tensor of rank 0 has no dimension {}", axis);
  return shape()[wrapAxis(axis, rank())];
}

DType Tensor::dtype() const {
  return unrounded.value_or(prim::dtypeOf(Emitter::peek(*this)));
}

Tensor Tensor::to(DType dtype) const {
  return Emitter::wrap(current->convert(Emitter::unwrap(*this), dtype));
}

Tensor Tensor::bitcast(DType dtype) const {
  return Emitter::wrap(current->bitcast(Emitter::unwrap(*this), dtype));
}

Tensor Tensor::toUnrounded(DType dtype) const {
  return Emitter::wrapAs(
      current->convert(Emitter::peek(*this), getComputeType(dtype)), dtype);
}

std::optional<Size> Tensor::asSize() const {
  return prim::matchSize(Emitter::unwrap(*this));
}

std::optional<double> Tensor::asDouble() const {
  if (std::optional<Size> size = asSize(); size && size->isConstant())
    return double(size->getValue());
  return prim::matchFloat(Emitter::unwrap(*this));
}

std::optional<Size> Tensor::asProgression() const {
  Value steps = Emitter::unwrap(*this);
  if (auto convert = steps.getDefiningOp<prim::ConvertOp>();
      convert && dtype() == DType::Int32)
    steps = convert.getInput();
  if (steps.getDefiningOp<prim::IotaOp>())
    return 1;
  auto scaled = steps.getDefiningOp<prim::BinaryOp>();
  if (scaled && scaled.getKind() == prim::BinaryKind::Mul &&
      scaled.getLhs().getDefiningOp<prim::IotaOp>())
    return prim::matchSize(scaled.getRhs());
  return std::nullopt;
}

static Tensor makeNumber(Tensor x) {
  requireEqual(x.numel(), 1, "a tensor with {} elements is not {} number");
  DType dtype = x.dtype();
  if (dtype != DType::Bool)
    dtype = isFloat(dtype) ? DType::Float64 : DType::Int64;
  return Emitter::wrap(Emitter::unwrap(reshape(x, {}).to(dtype)), true);
}

Scalar::Scalar(Tensor tensor) : Tensor(makeNumber(tensor)) {}
