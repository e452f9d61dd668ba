//===- ControlFlow.cpp - How passes see and simplify branches and loops ---===//

#include "braze/Dialect/Prim/IR/Prim.h"

#include "mlir/IR/PatternMatch.h"

using namespace braze;
using namespace braze::prim;
using mlir::PatternRewriter;
using mlir::Region;
using mlir::RegionBranchPoint;
using mlir::RegionSuccessor;
using Effects = llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>;

static void addBindingEffect(SizeBinder op, Effects &effects) {
  if (!op.getBoundSymbols().empty())
    effects.emplace_back(mlir::MemoryEffects::Write::get());
}

/// Sizes are ignored here. The op's own verifier compares them, since it can
/// substitute the symbols.
static bool differOnlyInSizes(Type lhs, Type rhs) {
  auto left = dyn_cast<TensorType>(lhs), right = dyn_cast<TensorType>(rhs);
  return left && right && left.getRank() == right.getRank() &&
         left.getElementType() == right.getElementType();
}

static YieldOp getYield(Region &region) {
  return cast<YieldOp>(region.front().getTerminator());
}

/// Replaces `op` by one that lacks the `dropped` results, which have no uses.
static void dropResults(PatternRewriter &rewriter, Operation *op,
                        const llvm::BitVector &dropped) {
  for (Region &region : op->getRegions()) {
    YieldOp yield = getYield(region);
    rewriter.modifyOpInPlace(yield, [&] { yield->eraseOperands(dropped); });
  }
  rewriter.eraseOpResults(op, dropped);
}

//===----------------------------------------------------------------------===//
// prim.if
//===----------------------------------------------------------------------===//

/// The only region that can run, if sizes alone decide.
static Region *findTakenRegion(IfOp op) {
  if (isKnownLess(0, op.getCondition()))
    return &op.getThenRegion();
  return isKnownAtMost(op.getCondition(), 0) ? &op.getElseRegion() : nullptr;
}

Shape IfOp::getBoundSymbols() { return getSymbols().vec(); }

void IfOp::getEffects(Effects &effects) { addBindingEffect(*this, effects); }

bool IfOp::areTypesCompatible(Type lhs, Type rhs) {
  return differOnlyInSizes(lhs, rhs);
}

void IfOp::getSuccessorRegions(RegionBranchPoint point,
                               llvm::SmallVectorImpl<RegionSuccessor> &next) {
  if (!point.isParent())
    next.emplace_back(getOperation(), getResults());
  else if (Region *taken = findTakenRegion(*this))
    next.emplace_back(taken);
  else
    next.append(
        {RegionSuccessor(&getThenRegion()), RegionSuccessor(&getElseRegion())});
}

void IfOp::getRegionInvocationBounds(
    ArrayRef<Attribute>,
    llvm::SmallVectorImpl<mlir::InvocationBounds> &bounds) {
  bounds.assign(getNumRegions(), {0, 1});
}

namespace {
struct InlineTakenBranch : mlir::OpRewritePattern<IfOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(IfOp op,
                                PatternRewriter &rewriter) const override {
    Region *taken = findTakenRegion(op);
    if (!taken || !op.getSymbols().empty())
      return failure();
    YieldOp yield = getYield(*taken);
    rewriter.inlineBlockBefore(&taken->front(), op);
    rewriter.replaceOp(op, yield.getValues());
    rewriter.eraseOp(yield);
    return success();
  }
};

/// Drops each result that is unused, or is the same tensor on both paths.
struct DropBranchResults : mlir::OpRewritePattern<IfOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(IfOp op,
                                PatternRewriter &rewriter) const override {
    llvm::BitVector dropped(op.getNumResults());
    for (auto [i, result, first, second] : llvm::enumerate(
             op.getResults(), getYield(op.getThenRegion()).getValues(),
             getYield(op.getElseRegion()).getValues())) {
      if (first == second && first.getType() == result.getType())
        rewriter.replaceAllUsesWith(result, first);
      dropped[i] = result.use_empty();
    }
    if (dropped.none())
      return failure();
    dropResults(rewriter, op, dropped);
    return success();
  }
};
} // namespace

void IfOp::getCanonicalizationPatterns(mlir::RewritePatternSet &patterns,
                                       MLIRContext *context) {
  patterns.add<InlineTakenBranch, DropBranchResults>(context);
}

//===----------------------------------------------------------------------===//
// prim.loop
//===----------------------------------------------------------------------===//

Shape LoopOp::getBoundSymbols() { return getSymbols().vec(); }

bool LoopOp::bindsInRegions() { return true; }

void LoopOp::getEffects(Effects &effects) { addBindingEffect(*this, effects); }

SmallVector<Region *> LoopOp::getLoopRegions() { return {&getBody()}; }

bool LoopOp::areTypesCompatible(Type lhs, Type rhs) {
  return differOnlyInSizes(lhs, rhs);
}

mlir::OperandRange LoopOp::getEntrySuccessorOperands(RegionSuccessor) {
  return getInitials();
}

void LoopOp::getSuccessorRegions(RegionBranchPoint,
                                 llvm::SmallVectorImpl<RegionSuccessor> &next) {
  next.emplace_back(&getBody(), getBody().getArguments());
  next.emplace_back(getOperation(), getResults());
}

namespace {
/// Stops carrying each tensor that is the same in every iteration.
struct DropInvariantCarried : mlir::OpRewritePattern<LoopOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(LoopOp op,
                                PatternRewriter &rewriter) const override {
    Block &body = op.getBody().front();
    llvm::BitVector dropped(op.getNumResults());
    for (auto [i, init, argument, next] :
         llvm::enumerate(op.getInitials(), body.getArguments(),
                         getYield(op.getBody()).getValues())) {
      if (init.getType() != argument.getType() ||
          (next != argument && next != init))
        continue;
      rewriter.replaceAllUsesWith(argument, init);
      rewriter.replaceAllUsesWith(op.getResult(i), init);
      dropped.set(i);
    }
    if (dropped.none())
      return failure();
    rewriter.modifyOpInPlace(op, [&] {
      op->eraseOperands(dropped);
      body.eraseArguments(dropped);
    });
    dropResults(rewriter, op, dropped);
    return success();
  }
};
} // namespace

void LoopOp::getCanonicalizationPatterns(mlir::RewritePatternSet &patterns,
                                         MLIRContext *context) {
  patterns.add<DropInvariantCarried>(context);
}
