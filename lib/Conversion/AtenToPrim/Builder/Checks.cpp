//===- Checks.cpp - Checks at compile time or, failing that, run time -----===//

#include "Builder/Emitter.h"

using namespace braze;
using namespace braze::rules;

void rules::expectFloat(Tensor x) {
  expect(isFloat(x.dtype()), "expected a floating-point tensor, got {}",
         getInfo(x.dtype()).name);
}

void rules::expectSameType(Tensor lhs, Tensor rhs) {
  expect(lhs.dtype() == rhs.dtype(), "expected one dtype, got {} and {}",
         getInfo(lhs.dtype()).name, getInfo(rhs.dtype()).name);
}

int64_t rules::wrapAxis(int64_t axis, int64_t rank) {
  int64_t count = std::max<int64_t>(rank, 1);
  expect(-count <= axis && axis < count,
         "dimension {} is out of range for a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

int64_t rules::getStatic(Size size) {
  if (!size.isConstant())
    unsupported(
        "it needs a constant where the value is known only at run time");
  return size.getValue();
}

void rules::requireAtMost(Size lhs, Size rhs, std::string_view message,
                          const Shape &details) {
  if (isKnownAtMost(lhs, rhs))
    return;
  if (isKnownLess(rhs, lhs)) {
    Shape values = join(details, {0, 0});
    invalid(fmt::runtime(message), values[0].str(), values[1].str());
  }
  Emitter::get().require(prim::Blame::Execution, rhs - lhs, message, details);
}

void rules::requireEqual(Size lhs, Size rhs, std::string_view message) {
  requireAtMost(0, min(lhs - rhs, rhs - lhs), message, {lhs, rhs});
}

void rules::requireAll(Tensor condition, std::string_view message,
                       const Tensors &details) {
  if (details.empty())
    return Emitter::get().require(prim::Blame::Execution, condition, message);
  Tensors spread;
  for (Tensor detail : details)
    spread.push_back(broadcastTo(detail.to(DType::Int64), condition.shape()));
  Emitter::get().assertAll(prim::Blame::Execution, Emitter::unwrap(condition),
                           message, Emitter::unwrap(spread));
}

Tensor rules::matchSize(Tensor x, int64_t axis, Size size) {
  if (x.size(axis) == size)
    return x;
  requireEqual(x.size(axis), size,
               fmt::format("a tensor has size {{}} along dimension {} where "
                           "{{}} is expected",
                           wrapAxis(axis, x.rank())));
  return slice(x, axis, 0, size);
}

Tensor rules::matchShape(Tensor x, const Shape &shape) {
  expect(x.rank() == std::ssize(shape), "expected shape {}, got {}",
         toString(shape), toString(x.shape()));
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    x = matchSize(x, axis, shape[axis]);
  return x;
}

void rules::requireShape(const Shape &shape) {
  // Leaves room for the size of an element, and for sums of buffers.
  constexpr double mostElements = 0x1p56;
  double elements = 1;
  for (Size size : shape) {
    requireAtMost(0, size, "a tensor cannot have the negative size {}", {size});
    elements *= double(std::max<int64_t>(size.getConstant().value_or(1), 1));
  }
  expect(elements <= mostElements, "a tensor of shape {} is too large",
         toString(shape));
}

static Size read(Tensor x, Size::Atom::Kind kind) {
  Tensor number = Scalar(x).to(DType::Int64);
  if (std::optional<Size> known = number.asSize())
    return *known;
  return Emitter::get().read(Emitter::unwrap(number), kind);
}

Size rules::readInteger(Tensor x) { return read(x, Size::Atom::Kind::Integer); }

Size rules::readCount(Tensor x) { return read(x, Size::Atom::Kind::Symbol); }
