//===- SplitDepth.h - A deep product as many shallow ones -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_SPLITDEPTH_H
#define BRAZE_CODEGEN_SPLITDEPTH_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::codegen {

/// Rewrites the matmul as the sum of a batch of `pieces` matmuls, each over a
/// part of the depth (split-K). `pieces` must divide the depth.
Value splitDepth(prim::Builder &builder, prim::MatmulOp op, int64_t pieces);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_SPLITDEPTH_H
