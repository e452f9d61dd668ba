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
  /// Splits a tensor whose last axis holds the real and imaginary parts.
  static Complex fromPairs(Tensor pairs);

  Tensor toPairs() const;
  /// Applies a linear function of real tensors.
  Complex map(const std::function<Tensor(Tensor)> &function) const {
    return {function(real), function(imag)};
  }
  Complex to(DType part) const { return {real.to(part), imag.to(part)}; }
  /// Converts to a rule's result, which has no storage until `placeComplex`.
  operator Object() const;

  Tensor real, imag;
  /// Whether the value was made from a real tensor or number.
  bool isReal = false;
};

Complex operator+(const Complex &lhs, const Complex &rhs);
Complex operator-(const Complex &lhs, const Complex &rhs);
Complex operator*(const Complex &lhs, const Complex &rhs);
Complex operator*(const Complex &lhs, Tensor rhs);
Complex conjugate(const Complex &x);
Complex where(Tensor condition, const Complex &onTrue, const Complex &onFalse);
Complex matmul(const Complex &lhs, const Complex &rhs);

/// A mutable complex tensor. Its parts are two views of one storage, in which
/// they are interleaved as in PyTorch. A view of the complex tensor is the same
/// view of each part. Reading a part of a new tensor folds away, so the program
/// interleaves the parts only where something needs that.
struct ComplexRef {
  static ComplexRef fromPairs(const TensorRef &pairs);
  /// New storage, with PyTorch's strides if they are known.
  static ComplexRef make(const Complex &value, std::optional<Shape> strides);

  Complex read() const { return {real.read(), imag.read()}; }
  TensorRef getPairs() const { return real.pairWith(imag); }
  DType dtype() const { return getComplexType(real.dtype()); }
  /// The strides, counted in complex elements, if they are known.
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

/// Makes a Python `complex` number.
Object makeComplexNumber(Scalar real, Scalar imag);
/// Whether `object` is a complex tensor or number.
bool isComplex(const Object &object);
/// The real or the imaginary part of a complex tensor or number.
const Object &getPart(const Object &object, bool isImaginary);
/// Stores each `Complex` in a rule's result, once its parts have strides.
void placeComplex(const Object &result);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_COMPLEX_H
