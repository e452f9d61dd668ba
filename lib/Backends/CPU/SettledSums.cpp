//===- SettledSums.cpp - Attention's sums over many keys ------------------===//

#include "SettledSums.h"

#include "braze/Codegen/VectorMath.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;

constexpr DType narrow = DType::Float32, wide = DType::Float64;

SettledSums::SettledSums(ElementEmitter &emitter, Size keys, int64_t blockKeys,
                         int64_t count)
    : nest(emitter.getNest()), blocks(ceilDiv(keys, blockKeys)) {
  if (!emitter.getRanges().isAtMost(keys, stretchBlocks * blockKeys))
    sums = nest.getBuilder().allocateLocal(wide, count);
}

void SettledSums::forEachBlock(Size begin, Size end,
                               function_ref<void(Size)> meet,
                               function_ref<void()> settle) {
  nest.loop(begin, end, blocks + 1, [&](Size block) {
    meet(block);
    if (!sums)
      return;
    Size done = block + 1 - begin;
    isFirst = nest.evaluate(done) < double(stretchBlocks + 1);
    isLast = eq(nest.evaluate(block + 1), nest.evaluate(end));
    Val endsStretch = eq(
        nest.evaluate(done - floorDiv(done, stretchBlocks) * stretchBlocks), 0);
    nest.when(select(isLast, ~isFirst, endsStretch), settle);
  });
}

Val SettledSums::raiseTop(Size slot, Val top) {
  Val before = nest.load(sums, wide, slot).to(narrow);
  nest.store(sums, slot, top.to(wide));
  // While every key is hidden, both are minus infinity, and their difference
  // would be NaN.
  return select(eq(before, top), top.like(1), expOfNonPositive(before - top))
      .to(wide);
}

void SettledSums::settle(Size slot, Val decay, Value buffer, Size offset) {
  Val sum = nest.load(buffer, narrow, offset).to(wide);
  sum = select(isFirst, sum,
               multiplyAdd(nest.load(sums, wide, slot), decay, sum));
  nest.store(sums, slot, sum);
  nest.store(buffer, offset, select(isLast, sum, sum.like(0)).to(narrow));
}
