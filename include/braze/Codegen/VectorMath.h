//===- VectorMath.h - Elementary functions of float32 -----------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_VECTORMATH_H
#define BRAZE_CODEGEN_VECTORMATH_H

// These are inline and free of branches, for scalars and vectors alike. They
// are accurate to a few units in the last place, and keep NaN and infinities.

#include "braze/Codegen/CodeBuilder.h"

namespace braze::codegen {

Val exp(Val x);
Val expm1(Val x);
Val log(Val x);
Val log1p(Val x);
Val tanh(Val x);
Val erf(Val x);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_VECTORMATH_H
