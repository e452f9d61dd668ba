//===- Band.h - A matrix of two diagonals, in a workspace -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_BAND_H
#define BRAZE_CODEGEN_ORTHOGONAL_BAND_H

#include "Workspace.h"

namespace braze::codegen {

/// A bidiagonal or symmetric tridiagonal matrix. Row 0 of the workspace is its
/// diagonal, and row 1 its off-diagonal entries, or *edges*. An iteration can
/// index a block from either end.
class Band {
public:
  explicit Band(const Workspace &space);
  /// Counts from `low` up, or where `isReversed` from `high` down.
  Band along(Val low, Val high, Val isReversed) const;

  /// The position in the whole matrix.
  Val locate(Val i) const { return origin + i * step; }
  Val diagonal(Val i) const { return space->get(diagonals, locate(i)); }
  /// The entry between `i` and `i + 1`.
  Val edge(Val i) const { return space->get(edges, locateEdge(i)); }
  void setDiagonal(Val i, Val x) const { space->set(diagonals, locate(i), x); }
  void setEdge(Val i, Val x) const { space->set(edges, locateEdge(i), x); }

  /// The relative error of one rounding.
  double getRoundoff() const;
  /// The magnitude that counts as zero in a matrix that is scaled to about 1.
  /// Its square is still far from underflow.
  double getNegligible() const;

  /// The Givens rotation that turns `(f, g)` into `(r, 0)`, and `r`. If
  /// `keepsSign`, `|f| > |g|` or `g` is negligible, `r` has the sign of `f`.
  /// Otherwise it is positive.
  std::pair<Rotation, Val> clear(Val f, Val g, bool keepsSign) const;
  /// Sorts the first `count` of the diagonal, and all `vectors` with them.
  void sort(Val count, bool isDescending, ArrayRef<Rows> vectors) const;

private:
  Val locateEdge(Val i) const { return locate(i) + min(step, 0); }

  const Workspace *space;
  Row diagonals, edges;
  Val origin, step;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ORTHOGONAL_BAND_H
