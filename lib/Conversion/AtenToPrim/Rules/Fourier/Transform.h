//===- Transform.h - Fourier transforms along the last axis ------*- C++
//-*-===//
//
// None of these is normalized. Each takes O(n log n) steps at any length.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H

#include "Builder/Complex.h"

namespace braze::rules {

/// Gives the pairs of the result, as does the next.
Tensor transformComplex(const Complex &x, bool isInverse);
/// Gives the frequencies that are not negative.
Tensor transformReal(Tensor x);
/// The inverse, which takes `length / 2 + 1` frequencies.
Tensor transformToReal(const Complex &x, Size length);
/// All `length` frequencies of a real signal, from those that are not negative.
Complex mirror(const Complex &x, Size length);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_FOURIER_TRANSFORM_H
