//===- ArenaLayout.h - Offsets from live ranges -----------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_EXEC_TRANSFORMS_ARENALAYOUT_H
#define BRAZE_DIALECT_EXEC_TRANSFORMS_ARENALAYOUT_H

#include "braze/Support/Shape.h"

namespace braze::exec {

/// A buffer that is in use from step `first` to step `last`, inclusive.
struct Lifetime {
  Size bytes;
  int64_t first, last;
};

struct ArenaLayout {
  /// One for each lifetime.
  std::vector<Size> offsets;
  Size bytes;
};

/// Places buffers at multiples of `alignment`, so that no two that are in use
/// together overlap, whatever values the symbols take.
ArenaLayout layOutArena(std::span<const Lifetime> buffers, int64_t alignment);

} // namespace braze::exec

#endif // BRAZE_DIALECT_EXEC_TRANSFORMS_ARENALAYOUT_H
