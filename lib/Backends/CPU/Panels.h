//===- Panels.h - The packed right side of a contraction --------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_PANELS_H
#define BRAZE_BACKENDS_CPU_PANELS_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::cpu {

/// From `[batch..., depth, columns]` to `[batch..., panels, depth, width]`,
/// filled up with zeros. If the number of columns varies, a last panel may be
/// spare. The matrix has its depth as `depthRank` axes.
Value packPanels(prim::Builder &builder, Value matrix, int64_t width,
                 int64_t depthRank = 1);
/// The inverse, for a matrix of this shape.
Value unpackPanels(prim::Builder &builder, Value panels, const Shape &shape);

/// Whether `value` is only a new layout of what the loop around `user` is
/// given.
bool isLoopInvariant(Value value, Operation *user);
/// Moves the ops that compute `value` out of each loop whose rounds do not
/// change it, so that a recurrent layer packs its weights once.
void hoistFromLoops(Value value);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_PANELS_H
