//===- Orthogonal.h - Kernels that reflect and rotate rows ------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_H
#define BRAZE_CODEGEN_ORTHOGONAL_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::codegen {

// The composites behind QR, `eigh` and `svd`. Each takes a batch of matrices
// with `n` rows of length `m`. Its result packs several things as rows, each
// padded to a multiple of `workspaceRowMultiple` elements.

/// Gives the `n` rows of LAPACK's QR, the reflectors' weights, and a spare one.
inline constexpr llvm::StringLiteral householderName = "householder";
/// Also takes such rows and weights. Gives the `n` rows reflected, and a spare
/// one.
inline constexpr llvm::StringLiteral reflectName = "reflect";
/// Gives the eigenvalues, a row that is zero if they have converged, perhaps
/// the `n` vectors, and `n + 2` spare rows.
inline constexpr llvm::StringLiteral symmetricEigenName = "symmetric_eigen";
/// Needs `n <= m`. Gives the singular values, and a row that is zero if they
/// have converged. If vectors are wanted, `n` of length `n` follow, and then
/// `n` or `m` of length `m`. Last come `2n + 3` spare rows.
inline constexpr llvm::StringLiteral singularValuesName = "singular_values";

/// Whether it is any of the four.
bool isOrthogonal(prim::CompositeOp op);
/// A task for each matrix, which needs no memory but its result. The kernel
/// can have no epilogue.
void generateOrthogonal(ElementEmitter &emitter, prim::CompositeOp op);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ORTHOGONAL_H
