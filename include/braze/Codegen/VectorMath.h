//===- VectorMath.h - Elementary functions, inline --------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_VECTORMATH_H
#define BRAZE_CODEGEN_VECTORMATH_H

// These take float32 and float64, as scalars and vectors alike. They are
// accurate to 3 units in the last place, and treat zeros, infinities and NaN as
// C does. tools/fit_polynomials.py gives their coefficients.

#include "braze/Codegen/CodeBuilder.h"

namespace braze::codegen {

Val exp(Val x);
Val exp2(Val x);
Val expm1(Val x);
/// `1 + exp(x)`. It is cheaper than calling `exp`, since tiny results of `exp`
/// do not matter.
Val onePlusExp(Val x);
/// For a float32 of at most 0, as in a softmax. Subnormal results become 0.
Val expOfNonPositive(Val x);
Val log(Val x);
Val log1p(Val x);
Val tanh(Val x);
Val erf(Val x);

// The functions below need fused multiply-add and rounding instructions. If any
// lane has an argument that is too large for the inline code, they take that
// lane's result from `slowly`.

Val sin(Val x, function_ref<Val()> slowly);
Val cos(Val x, function_ref<Val()> slowly);
Val pow(Val base, Val exponent);
/// The result is exact.
Val fmod(Val x, Val divisor, function_ref<Val()> slowly);

// Implementations of `slowly` for float64 scalars, on a device with no C
// library. `sinOfLarge` and `cosOfLarge` need a magnitude of at least 1.

Val sinOfLarge(Val x);
Val cosOfLarge(Val x);
Val fmodOfLarge(Val x, Val divisor);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_VECTORMATH_H
