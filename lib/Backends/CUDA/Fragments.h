//===- Fragments.h - The registers that tensor cores multiply ---*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_FRAGMENTS_H
#define BRAZE_BACKENDS_CUDA_FRAGMENTS_H

#include "ThreadBlock.h"

// One `mma.sync` multiplies 16 rows by 8 columns over 8 words of depth. Lane
// `4g + m` of the warp holds these *fragments* of the three matrices:
//
//   left:  words m and m + 4 of rows g and g + 8, with the rows varying first;
//   right: words m and m + 4 of column g;
//   sums:  columns 2m and 2m + 1 of rows g and g + 8.
namespace braze::cuda {

inline constexpr int64_t fragmentRows = 16, fragmentColumns = 8,
                         fragmentSums = 4;

inline int64_t getFragmentDepth(DType dtype) {
  return 32 / getInfo(dtype).bytes;
}

/// The `g` and the `m` of a thread, in the layout above.
inline Size getFragmentGroup(Size thread) {
  return floorDiv(mod(thread, warpLanes), 4);
}
inline Size getFragmentMember(Size thread) { return mod(thread, 4); }

/// Adds the product of one left fragment and two right ones to `sums`, which
/// are two fragments too.
void multiplyFragments(DType dtype, ArrayRef<Val> left, ArrayRef<Val> right,
                       llvm::MutableArrayRef<Val> sums);

/// The word that holds these two floats as halves of type `dtype`.
Val packHalves(DType dtype, Val first, Val second);
/// Tensor cores truncate a float32's last 13 bits. This adds half an ulp, so
/// that the truncation rounds to the nearest.
Val roundForTf32(Val x);

/// A block's sums in shared memory, where they wait for the epilogue.
class SpilledSums {
public:
  SpilledSums(ThreadBlock &threads, Value memory, int64_t columns)
      : threads(threads), memory(memory), pitch(getPitch(columns)) {}

  static int64_t countBytes(int64_t rows, int64_t columns) {
    return rows * getPitch(columns) * getInfo(DType::Float32).bytes;
  }

  /// Stores fragments of sums that lie side by side, from this place on.
  void store(Size row, Size column, ArrayRef<Val> sums);
  Val load(const Index &place);

private:
  /// The padding puts the rows of a fragment into different banks.
  static int64_t getPitch(int64_t columns) { return columns + fragmentColumns; }

  ThreadBlock &threads;
  Value memory;
  int64_t pitch;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_FRAGMENTS_H
