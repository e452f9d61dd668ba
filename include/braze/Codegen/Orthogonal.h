//===- Orthogonal.h - Kernels that reflect and rotate rows ------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_H
#define BRAZE_CODEGEN_ORTHOGONAL_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::codegen {

// A rule's composites. Each takes a batch of `n` rows of length `m`, and gives
// a batch of the rows below. Those are filled up to a multiple of 8.

/// Gives the `n` rows of LAPACK's QR, the reflectors' weights, and a spare one.
inline constexpr llvm::StringLiteral householderName = "householder";
/// Also takes such rows and weights. Gives the `n` rows reflected, and a spare
/// one.
inline constexpr llvm::StringLiteral reflectName = "reflect";
/// Gives the eigenvalues, a row that is zero if they have converged, perhaps
/// the `n` vectors, and `n + 2` spare rows.
inline constexpr llvm::StringLiteral symmetricEigenName = "symmetric_eigen";
/// For `n <= m`. Gives the values, that row, perhaps the `n` short vectors and
/// `n` or `m` long ones, and `2n + 3` spare rows.
inline constexpr llvm::StringLiteral singularValuesName = "singular_values";

/// Whether it is any of the four.
bool isOrthogonal(prim::CompositeOp op);
/// A task for each matrix, which needs no memory but its result. The kernel
/// can have no epilogue.
void generateOrthogonal(ElementEmitter &emitter, prim::CompositeOp op);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ORTHOGONAL_H
