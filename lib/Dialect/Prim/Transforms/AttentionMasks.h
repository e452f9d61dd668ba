//===- AttentionMasks.h - Finds the structure in a mask ---------*- C++ -*-===//

#ifndef BRAZE_DIALECT_PRIM_TRANSFORMS_ATTENTIONMASKS_H
#define BRAZE_DIALECT_PRIM_TRANSFORMS_ATTENTIONMASKS_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::prim {

/// Moves the parts of the op's mask or bias that only compare positions, such
/// as a causal mask, into its band. `builder` must insert before the op.
void extractBand(Builder &builder, AttentionOp op);

} // namespace braze::prim

#endif // BRAZE_DIALECT_PRIM_TRANSFORMS_ATTENTIONMASKS_H
