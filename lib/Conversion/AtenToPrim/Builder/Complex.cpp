//===- Complex.cpp - Complex tensors, as pairs of real ones ---------------===//

#include "Builder/Complex.h"

using namespace braze;
using namespace braze::rules;

constexpr std::string_view tensorName = "complex tensor",
                           numberName = "complex",
                           unplacedName = "complex value";

/// Null unless the object is a container of this class.
static Container *getAs(const Object &object, std::string_view className) {
  const auto *container = object.get<ContainerRef>();
  return container && (*container)->className == className ? container->get()
                                                           : nullptr;
}

static Object hold(std::string_view className, const Shape &shape,
                   const Object &real, const Object &imag) {
  return holdParts(className, shape, {{"real", real}, {"imag", imag}});
}

Complex::Complex(Tensor real)
    : real(real),
      imag(real.isWeak() ? Tensor(0) : full(real.shape(), 0, real.dtype())),
      isReal(true) {}

Complex Complex::fromPairs(Tensor pairs) {
  Shape shape = pairs.shape();
  shape.pop_back();
  return {reshape(slice(pairs, -1, 0, 1), shape),
          reshape(slice(pairs, -1, 1, 1), shape)};
}

Tensor Complex::toPairs() const {
  Shape shape = broadcastShapes({real, imag});
  return concat({unsqueeze(broadcastTo(real, shape), -1),
                 unsqueeze(broadcastTo(imag, shape), -1)},
                -1);
}

Complex::operator Object() const {
  Shape shape = broadcastShapes({real, imag});
  return hold(unplacedName, shape, broadcastTo(real, shape),
              broadcastTo(imag, shape));
}

Complex rules::operator+(const Complex &lhs, const Complex &rhs) {
  return {lhs.real + rhs.real, lhs.imag + rhs.imag};
}

Complex rules::operator-(const Complex &lhs, const Complex &rhs) {
  return {lhs.real - rhs.real, lhs.imag - rhs.imag};
}

Complex rules::operator*(const Complex &lhs, const Complex &rhs) {
  return {lhs.real * rhs.real - lhs.imag * rhs.imag,
          lhs.real * rhs.imag + lhs.imag * rhs.real};
}

Complex rules::operator*(const Complex &lhs, Tensor rhs) {
  return {lhs.real * rhs, lhs.imag * rhs};
}

Complex rules::conjugate(const Complex &x) { return {x.real, -x.imag}; }

Complex rules::where(Tensor condition, const Complex &onTrue,
                     const Complex &onFalse) {
  return {where(condition, onTrue.real, onFalse.real),
          where(condition, onTrue.imag, onFalse.imag)};
}

Complex rules::matmul(const Complex &lhs, const Complex &rhs) {
  return {matmul(lhs.real, rhs.real) - matmul(lhs.imag, rhs.imag),
          matmul(lhs.real, rhs.imag) + matmul(lhs.imag, rhs.real)};
}

ComplexRef ComplexRef::fromPairs(const TensorRef &pairs) {
  if (!isFloat(pairs.dtype()) || isHalf(pairs.dtype()))
    unsupported("it makes a complex tensor whose parts are {}",
                getInfo(pairs.dtype()).name);
  return {pairs.takeHalf(0), pairs.takeHalf(1)};
}

ComplexRef ComplexRef::make(const Complex &value,
                            std::optional<Shape> strides) {
  if (strides) {
    for (Size &stride : *strides)
      stride = stride * 2;
    strides->push_back(1);
  }
  return fromPairs(TensorRef(value.toPairs(), strides));
}

std::optional<Shape> ComplexRef::peekStrides() const {
  std::optional<Shape> strides = real.peekStrides();
  if (!strides || !real.sharesStorage(imag))
    return std::nullopt;
  // The stride of an axis of size 1 may be anything.
  for (Size &stride : *strides)
    stride = ceilDiv(stride, 2);
  return strides;
}

ComplexRef::operator Object() const {
  return hold(tensorName, real.shape(), real, imag);
}

bool Parameter<ComplexRef>::accepts(const Object &operand) {
  return getAs(operand, tensorName);
}

ComplexRef Parameter<ComplexRef>::from(const Object &operand) {
  return {Parameter<TensorRef>::from(getPart(operand, false)),
          Parameter<TensorRef>::from(getPart(operand, true))};
}

bool Parameter<Complex>::accepts(const Object &operand) {
  return isComplex(operand) || Parameter<Tensor>::accepts(operand);
}

Complex Parameter<Complex>::from(const Object &operand) {
  if (!isComplex(operand))
    return Complex(operand.toTensor());
  return {getPart(operand, false).toTensor(),
          getPart(operand, true).toTensor()};
}

Object rules::makeComplexNumber(Scalar real, Scalar imag) {
  return hold(numberName, {}, Scalar(real.to(DType::Float64)),
              Scalar(imag.to(DType::Float64)));
}

bool rules::isComplex(const Object &object) {
  return getAs(object, tensorName) || getAs(object, numberName);
}

const Object &rules::getPart(const Object &object, bool isImaginary) {
  const std::vector<Object> &parts = (*object.get<ContainerRef>())->elements;
  expect(parts.size() == 6, "expected a complex value");
  return parts[isImaginary ? 5 : 3];
}

void rules::placeComplex(const Object &result) {
  if (Container *container = getAs(result, unplacedName)) {
    ComplexRef parts = Parameter<ComplexRef>::from(result);
    Object placed = ComplexRef::make(parts.read(), parts.real.peekStrides());
    *container = **placed.get<ContainerRef>();
  } else if (const auto *tuple = result.get<ContainerRef>();
             tuple && (*tuple)->kind == Container::Kind::Tuple) {
    for (const Object &element : (*tuple)->elements)
      placeComplex(element);
  }
}
