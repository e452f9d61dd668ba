//===- SortKeys.h - Integers that order as a sort's keys do -----*- C++ -*-===//

#ifndef BRAZE_CODEGEN_SORTKEYS_H
#define BRAZE_CODEGEN_SORTKEYS_H

#include "braze/Codegen/CodeBuilder.h"
#include "braze/Dialect/Prim/IR/Prim.h"

namespace braze::codegen {

inline DType getSortKeyType(prim::SortOp op) {
  return getInfo(prim::dtypeOf(op.getKeys())).bytes == 8 ? DType::Int64
                                                         : DType::Int32;
}

/// Maps the key `x` to an integer, such that ascending integers give the order
/// of `op`.
inline Val toSortKey(prim::SortOp op, Val x) {
  DType type = getSortKeyType(op);
  Val key;
  if (isFloat(x.getDType())) {
    // Adding 0 turns -0 into +0. The bits of negative floats are in reverse
    // order, so they are flipped. NaN counts as the greatest key.
    Val bits = (x + 0).bitcast(type),
        highest = x.getBuilder().integer(getHighest(type), type);
    key = select(eq(x, x), select(bits < 0, bits ^ highest, bits), highest);
  } else {
    key = x.to(type);
  }
  return op.getDescending() ? ~key : key;
}

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_SORTKEYS_H
