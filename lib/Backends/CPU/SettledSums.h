//===- SettledSums.h - Attention's sums over many keys ----------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_SETTLEDSUMS_H
#define BRAZE_BACKENDS_CPU_SETTLEDSUMS_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

/// Attention adds each block of keys to running sums in float32, whose error
/// grows with the number of blocks. So after each *stretch* of blocks the sums
/// move to float64, and after the last they move back.
class SettledSums {
public:
  /// Makes room for `count` numbers, if `keys` can exceed one stretch.
  SettledSums(codegen::ElementEmitter &emitter, Size keys, int64_t blockKeys,
              int64_t count);

  /// Runs `meet` on the blocks in [begin, end), and `settle` after each
  /// stretch if there are several.
  void forEachBlock(Size begin, Size end, function_ref<void(Size)> meet,
                    function_ref<void()> settle);

  /// Stores a query's greatest score so far at `slot`, and returns the factor
  /// by which its float64 sums must be rescaled.
  codegen::Val raiseTop(Size slot, codegen::Val top);
  /// Moves the running sum at `offset` in `buffer` to `slot`.
  void settle(Size slot, codegen::Val decay, Value buffer, Size offset);

private:
  static constexpr int64_t stretchBlocks = 64;

  codegen::LoopNest &nest;
  Size blocks;
  Value sums;
  /// These describe the stretch that is being settled.
  codegen::Val isFirst, isLast;
};

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_SETTLEDSUMS_H
