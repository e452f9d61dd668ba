//===- SharedTile.h - A matrix in swizzled shared memory --------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_SHAREDTILE_H
#define BRAZE_BACKENDS_CUDA_SHAREDTILE_H

#include "Fragments.h"

namespace braze::cuda {

/// `cp.async` and `ldmatrix` move *pieces* of this many bytes.
inline constexpr int64_t pieceBytes = 16;

inline int64_t getPieceLanes(DType dtype) {
  return pieceBytes / getInfo(dtype).bytes;
}

/// One side of a product, as `lines` of `length` adjacent elements. The pieces
/// of each line are swizzled, so that reading a line or a column of pieces
/// causes no bank conflicts.
struct SharedTile {
  int64_t countElements() const { return lines * length; }
  /// The same tile, this many elements further on.
  SharedTile operator+(Size elements) const {
    SharedTile moved = *this;
    moved.start = start + elements;
    return moved;
  }

  /// The offset in `memory` of an element, where `column` may have lanes that
  /// stay in one piece.
  Size locate(Size line, Size column) const;
  /// The fragments for 16 rows or columns from `position` on, and the depth
  /// from `k` on. That is one left fragment, or two right ones.
  Vals loadFragments(bool isLeft, Size position, Size k) const;

  ThreadBlock &threads;
  Value memory;
  DType dtype;
  /// Powers of two, which together give each thread a piece or more.
  int64_t lines, length;
  /// Whether a line runs along the depth, and not along the rows or columns.
  bool runsAlongDepth;
  Size start = 0;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_SHAREDTILE_H
