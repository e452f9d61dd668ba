//===- Panels.h - The packed right side of a contraction --------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_PANELS_H
#define BRAZE_BACKENDS_CPU_PANELS_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::cpu {

/// Packs `[batch..., depth, columns]` into `[batch..., panels, depth, width]`,
/// padded with zeros. If the number of columns is dynamic, the last panel may
/// be all padding. The matrix has its depth as `depthRank` axes.
Value packPanels(prim::Builder &builder, Value matrix, int64_t width,
                 int64_t depthRank = 1);
/// Undoes `packPanels`, for a matrix of this shape.
Value unpackPanels(prim::Builder &builder, Value panels, const Shape &shape);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_PANELS_H
