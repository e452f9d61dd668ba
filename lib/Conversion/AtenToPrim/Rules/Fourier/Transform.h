//===- Transform.h - Fourier transforms along the last axis -----*- C++ -*-===//
//
// None of these is normalized. Each takes O(n log n) steps at any length.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H

#include "Builder/Complex.h"

namespace braze::rules {

/// Returns the spectrum with its real and imaginary parts in a new last axis.
Tensor transformComplex(const Complex &x, bool isInverse);
/// Returns the non-negative frequencies, laid out as by `transformComplex`.
Tensor transformReal(Tensor x);
/// The inverse of `transformReal`, which takes `length / 2 + 1` frequencies.
Tensor transformToReal(const Complex &x, Size length);
/// All `length` frequencies of a real signal, from those that are not negative.
Complex mirror(const Complex &x, Size length);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H
