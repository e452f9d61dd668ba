//===- LoopInvariants.h - Operands that a loop never changes ----*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_LOOPINVARIANTS_H
#define BRAZE_BACKENDS_CPU_LOOPINVARIANTS_H

#include "braze/Dialect/Prim/IR/Prim.h"

namespace braze::cpu {

/// Whether `user` is in a loop, and `value` comes from outside that loop or
/// only rearranges values that do.
bool isLoopInvariant(Value value, Operation *user);
/// Moves the ops that compute `value` out of each loop whose rounds do not
/// change it, so that a recurrent layer packs its weights once.
void hoistFromLoops(Value value);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_LOOPINVARIANTS_H
