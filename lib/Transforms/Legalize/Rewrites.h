//===- Rewrites.h - The rewrites that serve every device --------*- C++ -*-===//
//
// Each rewrite emits only primitives whose own rewrites come later in this
// file. Scatter, sort and scan have two each: the second serves a device
// without `gather`, at a quadratic cost.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_TRANSFORMS_LEGALIZE_REWRITES_H
#define BRAZE_TRANSFORMS_LEGALIZE_REWRITES_H

#include "braze/Codegen/Backend.h"
#include "braze/Codegen/Rewriter.h"

namespace braze::codegen {

/// Keeps a kernel's arguments within what any device takes.
inline constexpr size_t mostConcatInputs = 128;

/// Splits a concatenation of over `mostConcatInputs` parts into nested ones.
struct ConcatInGroups : Rewrite<prim::ConcatOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ConcatOp op) const override;
};

/// Writes each part into a tensor of zeros.
struct ConcatByUpdates : Rewrite<prim::ConcatOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ConcatOp op) const override;
};

/// Reads the update at each position that it covers, and the base elsewhere.
struct UpdateByGather : Rewrite<prim::UpdateSliceOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::UpdateSliceOp op) const override;
};

/// Gathers one matrix of patches for each group.
struct ConvolutionByMatmul : Rewrite<prim::ConvolutionOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ConvolutionOp op) const override;
};

/// Sums the products along a new axis.
struct MatmulByReduce : Rewrite<prim::MatmulOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::MatmulOp op) const override;
};

/// Gathers the taps along new axes, and reduces those.
struct WindowByGather : Rewrite<prim::ReduceWindowOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ReduceWindowOp op) const override;
};

/// Sorts the updates by target, combines each run by a segmented scan, and
/// finds the run's end by bisection.
struct ScatterBySorting : Rewrite<prim::ScatterOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ScatterOp op) const override;
};

/// Compares every update with every target.
struct ScatterByComparing : Rewrite<prim::ScatterOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ScatterOp op) const override;
};

/// A bitonic network in which every exchange moves the lesser entry down, so
/// that a line needs no padding to a power of two.
struct SortByNetwork : Rewrite<prim::SortOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::SortOp op) const override;
};

/// Ranks each entry by counting those that precede it, and inverts the ranks.
struct SortByCounting : Rewrite<prim::SortOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::SortOp op) const override;
};

/// Combines each element with the one 1, 2, 4, ... places before it.
struct ScanByDoubling : Rewrite<prim::ScanOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ScanOp op) const override;
};

/// Reduces the lower triangle of all pairs of positions.
struct ScanByMasking : Rewrite<prim::ScanOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::ScanOp op) const override;
};

/// Compares each result's indices with every position in the source.
struct GatherByComparing : Rewrite<prim::GatherOp> {
  using Rewrite::Rewrite;
  Value rewrite(Rewriter &rewriter, prim::GatherOp op) const override;
};

/// Does arithmetic on halves in float32, and rounds its result.
struct WidenHalves : mlir::RewritePattern {
  WidenHalves(MLIRContext *context, const Capabilities &device)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context),
        device(device) {}
  LogicalResult matchAndRewrite(Operation *op,
                                mlir::PatternRewriter &driver) const override;

  const Capabilities &device;
};

} // namespace braze::codegen

#endif // BRAZE_TRANSFORMS_LEGALIZE_REWRITES_H
