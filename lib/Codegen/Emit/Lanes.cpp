//===- Lanes.cpp - Operations that move elements between lanes ------------===//

#include "braze/Codegen/CodeBuilder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace braze;
using namespace braze::codegen;

static SmallVector<int64_t> count(int64_t first, int64_t length) {
  return llvm::to_vector(llvm::seq<int64_t>(first, first + length));
}

Val Val::lane(unsigned index) const {
  if (getLanes() == 1)
    return *this;
  return {*builder,
          builder->make<mlir::vector::ExtractOp>(value, int64_t(index)), dtype};
}

Val Val::lanes(unsigned first, unsigned length) const {
  return length == getLanes() ? *this : shuffle(*this, count(first, length));
}

Val Val::padLanes(unsigned length) const {
  unsigned own = getLanes();
  SmallVector<int64_t> mask = count(0, own);
  mask.resize(length, own);
  return own == length ? *this : shuffle({*this, like(0).splat(own)}, mask);
}

Val codegen::shuffle(ArrayRef<Val> parts, ArrayRef<int64_t> mask) {
  CodeBuilder &builder = parts.front().getBuilder();
  int64_t width = parts.front().getLanes();
  if (width == 1 || mask.size() == 1)
    return builder.fromLanes(llvm::map_to_vector(mask, [&](int64_t place) {
      return parts[place / width].lane(place % width);
    }));
  if (parts.size() <= 2)
    return {builder,
            builder.make<mlir::vector::ShuffleOp>(parts.front().get(),
                                                  parts.back().get(), mask),
            parts.front().getDType()};
  Vals pairs;
  for (size_t i = 0; i < parts.size(); i += 2)
    pairs.push_back(
        shuffle({parts[i], parts[std::min(i + 1, parts.size() - 1)]},
                count(0, 2 * width)));
  return shuffle(pairs, mask);
}

/// Each round swaps the off-diagonal blocks of squares twice as large as those
/// of the previous round.
Vals codegen::transpose(Vals rows) {
  int64_t side = std::ssize(rows);
  for (int64_t block = 1; block < side; block *= 2) {
    SmallVector<int64_t> upper, lower;
    for (int64_t i = 0; i < side; ++i) {
      upper.push_back(i & block ? side + i - block : i);
      lower.push_back(i & block ? side + i : i + block);
    }
    for (int64_t i = 0; i < side; ++i) {
      if (i & block)
        continue;
      Vals pair{rows[i], rows[i + block]};
      rows[i] = shuffle(pair, upper);
      rows[i + block] = shuffle(pair, lower);
    }
  }
  return rows;
}

Val codegen::anyLane(Val condition) {
  if (condition.getLanes() == 1)
    return condition;
  CodeBuilder &builder = condition.getBuilder();
  return {builder,
          builder.callIntrinsic("llvm.vector.reduce.or", builder.getI1Type(),
                                condition.get()),
          DType::Bool};
}
