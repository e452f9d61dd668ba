//===- SplitDepth.cpp - Cuts deep products into pieces that stay cached ---===//
//
// The gradient of a convolution's filter is a deep product too: its depth is
// the pixels.
//
//===----------------------------------------------------------------------===//

#include "braze/Codegen/SplitDepth.h"
#include "Generators.h"
#include "braze/Backends/CPU/Passes.h"
#include "mlir/IR/IRMapping.h"

namespace braze::cpu {
#define GEN_PASS_DEF_SPLITDEPTHPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;

/// Rewrites the matmul as the sum of a batch of shallow ones; null if that
/// would not pay. A weight's gradient is the usual case: it sums over a whole
/// batch, so both sides outgrow the cache while the result is small.
static Value split(prim::Builder &builder, prim::MatmulOp op) {
  constexpr int64_t leastDepth = 2048, mostPiece = 512, leastPiece = 128,
                    leastSide = 8;
  Shape lhs = prim::shapeOf(op.getLhs()), rhs = prim::shapeOf(op.getRhs());
  Size batches = product(ArrayRef(lhs).drop_back(2));
  if (batches != product(ArrayRef(rhs).drop_back(2)) || !isStatic(lhs) ||
      !isStatic(rhs) || !isFloat(prim::dtypeOf(op)))
    return {};
  int64_t rows = lhs[lhs.size() - 2].getValue(), depth = lhs.back().getValue(),
          columns = rhs.back().getValue();
  if (depth < leastDepth || std::min(rows, columns) < leastSide)
    return {};

  int64_t piece = mostPiece;
  while (piece >= leastPiece && depth % piece)
    --piece;
  // The partial results must be small beside the operands.
  if (piece < leastPiece || 2 * rows * columns > piece * (rows + columns))
    return {};
  return codegen::splitDepth(builder, op, depth / piece);
}

/// Only a transposed left side is worth splitting, since one that is contiguous
/// along the depth is read well enough as it is.
static bool isTransposed(Value matrix) {
  Operation *op = matrix.getDefiningOp();
  while (isa_and_present<prim::ReshapeOp, prim::ConvertOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<prim::TransposeOp>(op);
}

/// The gradient of a small filter has too few weights to make enough tasks, so
/// its sum over the pixels is split too. Null if that is not needed.
static Value splitPixels(prim::Builder &builder, prim::CompositeOp op) {
  constexpr int64_t enoughTasks = 16, usualPanel = 64, leastPiece = 512;
  Shape result = prim::shapeOf(op);
  Size pixels = product(prim::typeOf(op.getInputs()[0]).getDims().drop_back());
  Size tasks = ceilDiv(result[1], usualPanel) *
               ceilDiv(result[2], cpu::filterGradientRows);
  int64_t pieces = std::min(ceilDiv(enoughTasks, tasks).getValue(),
                            prim::guess(op, pixels) / leastPiece);
  if (pieces < 2 || result[0] != 1)
    return {};

  Size length = ceilDiv(pixels, pieces);
  // From `[groups, ..., pixels, ...]` to `[pieces, groups, ..., length, ...]`.
  auto cut = [&](Value matrices, int64_t axis) {
    ArrayRef<Size> given = prim::typeOf(matrices).getDims();
    Shape shape = join({product(given.drop_back(2))}, given.take_back(2).vec()),
          split = withSize(shape, axis, length);
    split.insert(split.begin() + axis, pieces);
    Value padded = builder.pad(builder.reshape(matrices, shape), Shape(3, 0),
                               withSize(shape, axis, pieces * length));
    return builder.transpose(builder.reshape(padded, split),
                             join({axis}, otherAxes({{axis}}, 4)));
  };
  Size taps = 1;
  for (int64_t count :
       op->getAttrOfType<mlir::DenseI64ArrayAttr>(cpu::tapsAttrName)
           .asArrayRef())
    taps = taps * count;
  // The rule's body multiplies the gradient with the patches, unless that has
  // been folded away. After that it only puts the channels before the taps.
  auto matmuls = op.getOps<prim::MatmulOp>();
  if (matmuls.empty())
    return {};
  prim::MatmulOp matmul = *matmuls.begin();
  prim::CompositeOp parts =
      builder.composite(op.getName(), op.getInputs(), [&](ValueRange x) {
        mlir::IRMapping copies;
        copies.map(op.getBody().getArguments(), x);
        for (Operation &inner : llvm::make_range(op.getBody().front().begin(),
                                                 matmul->getIterator()))
          builder.clone(inner, copies);
        Value sums = builder.reshape(
            builder.matmul(cut(copies.lookup(matmul.getLhs()), 2),
                           cut(copies.lookup(matmul.getRhs()), 1)),
            {pieces, result[1], taps, floorDiv(result[2], taps)});
        return builder.reshape(builder.transpose(sums, {0, 1, 3, 2}),
                               withSize(result, 0, pieces));
      });
  parts->setAttrs(op->getAttrDictionary());
  return builder.reshape(builder.reduce(prim::BinaryKind::Add, parts, 0),
                         result);
}

namespace {
struct SplitDepthPass : cpu::impl::SplitDepthPassBase<SplitDepthPass> {
  void runOnOperation() override {
    prim::Builder builder(&getContext());
    getOperation().walk([&](Operation *op) {
      if (op->getParentOfType<prim::CompositeOp>())
        return;
      Value replacement;
      if (auto matmul = dyn_cast<prim::MatmulOp>(op);
          matmul && isTransposed(matmul.getLhs())) {
        builder.moveBefore(op);
        replacement = split(builder, matmul);
      } else if (auto composite = dyn_cast<prim::CompositeOp>(op);
                 composite && composite.getName() == cpu::filterGradientName) {
        builder.moveBefore(op);
        replacement = splitPixels(builder, composite);
      }
      if (replacement) {
        op->getResult(0).replaceAllUsesWith(replacement);
        op->erase();
      }
    });
  }
};
} // namespace
