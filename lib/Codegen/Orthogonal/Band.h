//===- Band.h - A matrix of two diagonals, in a workspace -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ORTHOGONAL_BAND_H
#define BRAZE_CODEGEN_ORTHOGONAL_BAND_H

#include "Workspace.h"

namespace braze::codegen {

/// Rows 0 and 1 of a workspace, as the diagonal of a matrix and the entries
/// beside it. An iteration sees them from one end of a block, or the other.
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
  /// Of a matrix that is scaled to about 1, this is as good as zero. Its square
  /// is still far from underflow.
  double getNegligible() const;

  /// The rotation that clears `g`, and what it makes of `f`. That has the sign
  /// of `f`; without `keepsSign`, only where `f` is the greater.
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
