//===- Complex.h - Complex tensors, as pairs of real ones -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_COMPLEX_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_COMPLEX_H

#include "Builder/Parameters.h"

namespace braze::rules {

/// An immutable complex value, whose parts have one shape and type.
struct Complex {
  Complex(Tensor real, Tensor imag) : real(real), imag(imag) {}
  /// A real value, with zeros for its imaginary part.
  explicit Complex(Tensor real);
  /// From a tensor whose last axis holds the two parts.
  static Complex fromPairs(Tensor pairs);

  Tensor toPairs() const;
  /// Applies a linear function of real tensors.
  Complex map(const std::function<Tensor(Tensor)> &function) const {
    return {function(real), function(imag)};
  }
  Complex to(DType part) const { return {real.to(part), imag.to(part)}; }
  /// A rule's result, to which `placeComplex` then gives storage.
  operator Object() const;

  Tensor real, imag;
  /// Whether it stands for a real operand.
  bool isReal = false;
};

Complex operator+(const Complex &lhs, const Complex &rhs);
Complex operator-(const Complex &lhs, const Complex &rhs);
Complex operator*(const Complex &lhs, const Complex &rhs);
Complex operator*(const Complex &lhs, Tensor rhs);
Complex conjugate(const Complex &x);
Complex where(Tensor condition, const Complex &onTrue, const Complex &onFalse);
Complex matmul(const Complex &lhs, const Complex &rhs);

/// What a Python variable holds: two views of storage that has the parts side
/// by side, as PyTorch's has. A view of the whole is that view of each part.
/// Reading a part of a fresh tensor folds away, so the parts are stored
/// together only where something needs that.
struct ComplexRef {
  static ComplexRef fromPairs(const TensorRef &pairs);
  /// New storage, with PyTorch's strides if they are known.
  static ComplexRef make(const Complex &value, std::optional<Shape> strides);

  Complex read() const { return {real.read(), imag.read()}; }
  TensorRef getPairs() const { return real.pairWith(imag); }
  DType dtype() const { return getComplexType(real.dtype()); }
  /// In complex elements.
  std::optional<Shape> peekStrides() const;
  operator Object() const;

  TensorRef real, imag;
};

/// Takes a complex tensor.
template <>
struct Parameter<ComplexRef> {
  static bool accepts(const Object &operand);
  static ComplexRef from(const Object &operand);
};

/// Takes any tensor or number.
template <>
struct Parameter<Complex> {
  static bool accepts(const Object &operand);
  static Complex from(const Object &operand);
};

/// Python's `complex`.
Object makeComplexNumber(Scalar real, Scalar imag);
/// Whether it is a complex tensor or number.
bool isComplex(const Object &object);
/// The real or the imaginary part of such an object.
const Object &getPart(const Object &object, bool isImaginary);
/// Stores each `Complex` in a rule's result, once its parts have strides.
void placeComplex(const Object &result);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_COMPLEX_H
