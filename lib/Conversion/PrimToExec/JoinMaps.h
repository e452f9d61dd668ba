//===- JoinMaps.h - Maps that share one pass over memory --------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PRIMTOEXEC_JOINMAPS_H
#define BRAZE_CONVERSION_PRIMTOEXEC_JOINMAPS_H

#include "braze/Dialect/Prim/IR/Prim.h"

namespace braze {

/// Roots that form one kernel, in the order of their block. The kernel takes
/// the place of the last.
using RootGroup = SmallVector<Operation *, 1>;

/// Groups the maps of one shape that read the same tensor or each other's
/// results, as the updates of an optimizer do. Each group is listed under its
/// last member, and every other root is a group of its own.
DenseMap<Operation *, RootGroup>
joinMaps(Block &body, const llvm::DenseSet<Operation *> &roots);

} // namespace braze

#endif // BRAZE_CONVERSION_PRIMTOEXEC_JOINMAPS_H
