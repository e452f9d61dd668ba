//===- SplitKeys.h - Attention as the mean of its parts ---------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_SPLITKEYS_H
#define BRAZE_CODEGEN_SPLITKEYS_H

#include "braze/Codegen/Rewriter.h"

namespace braze::codegen {

/// A composite around attention. It attends to each part of the keys, and gives
/// `[batch, queries, heads, parts, width + 2]`. The last two columns are the
/// part's greatest score, and its sum of weights relative to that.
inline constexpr llvm::StringLiteral attendedPartsName = "attended_parts";
/// The composite that merges the parts of `attended_parts` into their weighted
/// mean.
inline constexpr llvm::StringLiteral joinedPartsName = "joined_parts";

/// Computes the result of `op` with the two composites above.
Value splitKeys(Rewriter &rewriter, prim::AttentionOp op, Size parts);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_SPLITKEYS_H
