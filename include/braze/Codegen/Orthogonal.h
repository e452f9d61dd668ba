//===- Orthogonal.h - Kernels that reflect and rotate rows ------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_H
#define BRAZE_CODEGEN_ORTHOGONAL_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::codegen {

// The composites behind QR, `eigh` and `svd`. Each takes a batch of matrices
// with `n` rows of length `m`. Its result packs several things as rows, each
// padded to a multiple of `workspaceRowMultiple` elements.

/// Gives the `n` rows of LAPACK's packed QR, a row of the reflectors' scalar
/// factors (`tau`), and a scratch row.
inline constexpr llvm::StringLiteral householderName = "householder";
/// Takes the packed rows and the factors from `householder` as further
/// operands. Gives the `n` rows with the reflectors applied, and a scratch row.
inline constexpr llvm::StringLiteral reflectName = "reflect";
/// Gives the eigenvalues, a row that is zero if they have converged, the `n`
/// eigenvectors if they are wanted, and `n + 2` scratch rows.
inline constexpr llvm::StringLiteral symmetricEigenName = "symmetric_eigen";
/// Needs `n <= m`. Gives the singular values, and a row that is zero if they
/// have converged. If vectors are wanted, `n` of length `n` follow, and then
/// `n` or `m` of length `m`. Last come `2n + 3` scratch rows.
inline constexpr llvm::StringLiteral singularValuesName = "singular_values";

/// Whether `op` is one of the four composites above.
bool isOrthogonal(prim::CompositeOp op);
/// Generates one task for each matrix, which works inside the result and needs
/// no other memory. The kernel must have no epilogue.
void generateOrthogonal(ElementEmitter &emitter, prim::CompositeOp op);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ORTHOGONAL_H
