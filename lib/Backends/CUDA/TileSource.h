//===- TileSource.h - Brings tiles of a tensor to shared memory -*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_TILESOURCE_H
#define BRAZE_BACKENDS_CUDA_TILESOURCE_H

#include "SharedTile.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cuda {

/// An operand of tensor cores, whose tiles have their lines along `axis`.
class TileSource {
public:
  /// Where in the tensor a part of a tile comes from. If it is not inside, it
  /// is zeros, and the index may be anything.
  struct Place {
    Index index;
    Val isInside;
  };
  /// The `column` counts parts of `lanes` elements, and the place is that of
  /// the part's first.
  using Locate = function_ref<Place(Size line, Size column, int64_t lanes)>;
  /// Offsets in shared memory, and pieces that are on their way in registers.
  using Pending = SmallVector<std::pair<Size, Val>>;

  /// A line that is inside starts and ends at multiples of `run` along `axis`.
  TileSource(codegen::ElementEmitter &emitter, Value tensor, int64_t axis,
             Size run);

  /// An expression that is 0 at the sizes where whole pieces can be copied.
  Size getMisalignment() const { return misalignment; }

  /// Starts to fill the tile, in pieces if the tensor `isAligned`. The tile is
  /// whole after `store` of what this adds to `pending`, a wait for the
  /// asynchronous copies, and a barrier.
  void copy(const SharedTile &tile, bool isAligned, Locate locate,
            Pending &pending);
  static void store(const SharedTile &tile, const Pending &pending);

private:
  void copyByElement(const SharedTile &tile, Locate locate);

  codegen::ElementEmitter &emitter;
  codegen::LoopNest &nest;
  Value tensor;
  DType dtype;
  Size misalignment = 1;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_TILESOURCE_H
