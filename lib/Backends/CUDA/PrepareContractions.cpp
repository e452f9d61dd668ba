//===- PrepareContractions.cpp - Gives tiles enough work, in lines --------===//

#include "SharedTile.h"
#include "TiledContraction.h"
#include "braze/Backends/CUDA/Passes.h"
#include "braze/Codegen/SplitDepth.h"

namespace braze::cuda {
#define GEN_PASS_DEF_PREPARECONTRACTIONSPASS
#include "braze/Backends/CUDA/Passes.h.inc"
} // namespace braze::cuda

using namespace braze;
using namespace braze::cuda;
using namespace braze::prim;

/// The sum of `count` of the op's terms, from `first` on.
static Value multiplyPart(Builder &builder, MatmulOp op, Size first,
                          Size count) {
  auto cut = [&](Value side, int64_t fromEnd) {
    Shape shape = shapeOf(side);
    int64_t axis = std::ssize(shape) - fromEnd;
    return builder.slice(side, withSize(Shape(shape.size(), 0), axis, first),
                         withSize(shape, axis, count));
  };
  Value left = cut(op.getLhs(), 1);
  return builder.matmul(left, cut(op.getRhs(), 2));
}

/// A small result has too few tiles to fill the GPU, so its depth is divided
/// among more blocks. Null if that is not needed.
static Value split(Builder &builder, MatmulOp op,
                   const TiledContraction &problem) {
  constexpr int64_t side = 64, leastPiece = 256, alignment = 8;
  int64_t depth = guess(op, problem.depth);
  double tiles = problem.guessTiles(side, side);
  // The split product is a batch, which `suitsTiles` accepts only if each
  // matrix is large enough.
  if (2 * tiles > typicalProcessors ||
      guess(op, problem.rows) * guess(op, problem.columns) < 2 * side)
    return {};
  int64_t pieces =
      std::min(int64_t(2 * typicalProcessors / std::max(tiles, 1.0)),
               depth / leastPiece);
  if (pieces < 2)
    return {};
  // A number of pieces that divides the depth needs no kernel for a remainder.
  for (int64_t even = pieces; even > std::max<int64_t>(pieces / 2, 1); --even)
    if (mod(problem.depth, even * alignment) == 0)
      return codegen::splitDepth(builder, op, even);
  Size rest = mod(problem.depth, pieces * alignment),
       whole = floorDiv(problem.depth, pieces * alignment) * pieces * alignment;
  auto most = multiplyPart(builder, op, 0, whole).getDefiningOp<MatmulOp>();
  return most ? builder.binary(BinaryKind::Add,
                               codegen::splitDepth(builder, most, pieces),
                               multiplyPart(builder, op, whole, rest))
              : Value();
}

/// Has the image stored with its channels last. Each pixel is read once for
/// each tap, and 16 bytes at a time only in that layout, which repays a copy.
static Value storeImage(Builder &builder, ConvolutionOp op,
                        const TiledContraction &problem) {
  if (mod(problem.depthShape.back(), getPieceLanes(problem.operandType)) != 0)
    return {};
  CompositeOp composite =
      builder.composite(storedImageName, op->getOperands(), [&](ValueRange x) {
        return builder.emit<ConvolutionOp>(op.getType(), x[0], x[1],
                                           op.getStrides(), op.getDilations(),
                                           op.getPadding(), op.getGroups());
      });
  composite.setFusion(Fusion::Contiguous);
  return composite;
}

namespace {
struct PrepareContractionsPass
    : cuda::impl::PrepareContractionsPassBase<PrepareContractionsPass> {
  using Base::Base;

  void runOnOperation() override {
    Builder builder(&getContext());
    getOperation().walk([&](Operation *op) {
      if (!isa<MatmulOp, ConvolutionOp>(op) ||
          op->getParentOfType<CompositeOp>())
        return;
      TiledContraction problem(op);
      if (!problem.suitsTiles() || problem.hasFewRows())
        return;
      builder.moveBefore(op);
      Value replacement;
      if (auto matmul = dyn_cast<MatmulOp>(op))
        replacement = split(builder, matmul, problem);
      else if (TensorCores{tensorCores, tf32}.take(problem.operandType))
        replacement = storeImage(builder, cast<ConvolutionOp>(op), problem);
      if (replacement) {
        op->getResult(0).replaceAllUsesWith(replacement);
        op->erase();
      }
    });
  }
};
} // namespace
