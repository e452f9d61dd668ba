//===- ThreadBlock.h - What a block's threads do together -------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_THREADBLOCK_H
#define BRAZE_BACKENDS_CUDA_THREADBLOCK_H

#include "braze/Codegen/LoopNest.h"
#include "braze/Runtime/ABI.h"
#include "braze/Support/Shape.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze::cuda {

using codegen::Val;
using codegen::Vals;

inline constexpr int64_t blockThreads = brazeBlockThreads, warpLanes = 32;
/// What a block may have without asking the driver for more.
inline constexpr int64_t mostSharedBytes = int64_t(48) << 10;
/// What every GPU from sm_80 on grants a launch, less room for small arrays.
inline constexpr int64_t mostLaunchSharedBytes = int64_t(98) << 10;

/// Builds into the entry block of a kernel. Every thread of the block must
/// reach a barrier, and every thread of a warp a shuffle.
class ThreadBlock {
public:
  using Combine = function_ref<Val(Val, Val)>;

  ThreadBlock(codegen::LoopNest &nest, mlir::func::FuncOp function);

  codegen::LoopNest &getNest() const { return nest; }
  /// The thread's place in its block.
  Size getThread() const { return thread; }
  /// The block's place in the grid.
  Val getBlock() const { return block; }

  /// Memory that the block shares, with the alignment of a buffer.
  Value allocateShared(int64_t bytes);
  /// Allocates dynamic shared memory, which can be larger than what
  /// `allocateShared` gives. A kernel may call this only once.
  Value allocateAtLaunch(int64_t bytes);
  int64_t getLaunchSharedBytes() const { return launchSharedBytes; }
  void barrier();

  /// Starts to copy 16 aligned bytes to shared memory, or zeros unless the
  /// source `isInside` its buffer.
  void startCopy(Value target, Value source, Val isInside);
  /// Makes a group of the copies that this thread has started since the last.
  void commitCopies();
  /// Waits for all of this thread's groups but the `pending` latest.
  void waitForCopies(int64_t pending);

  /// Shares out the part of a `tile` at `origin` that lies inside a `matrix`,
  /// so that neighbouring threads get neighbouring columns. `body` gets a place
  /// in the tile and in the matrix, which may have lanes.
  void forEachInTile(const Shape &tile, const Index &origin,
                     const Shape &matrix,
                     function_ref<void(const Index &, const Index &)> body);

  /// The value that `x` has in the warp's lane `source`.
  Val shuffle(Val x, Val source);

  /// Combines `x` over each team of neighbouring threads, and gives all of them
  /// the same result. A team is the block, or a power of two up to a warp.
  Val reduce(Val x, int64_t teamSize, Combine combine);
  /// Returns the inclusive scan of `x` over the block at this thread, and the
  /// block's total.
  std::pair<Val, Val> scan(Val x, Combine combine);

private:
  Value declareShared(int64_t bytes, bool isExternal);
  /// Gives every thread the value of each warp's last lane.
  Vals gatherWarps(Val x);

  codegen::LoopNest &nest;
  codegen::CodeBuilder &builder;
  mlir::func::FuncOp function;
  Size thread;
  Val block;
  int64_t sharedCount = 0, launchSharedBytes = 0;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_THREADBLOCK_H
