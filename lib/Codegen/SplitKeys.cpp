//===- SplitKeys.cpp - Attention as the mean of its parts -----------------===//

#include "braze/Codegen/SplitKeys.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

/// The mean of the parts' results, by the weights in their last columns.
static Value joinParts(Rewriter &rewriter, Value parts, bool isSafe) {
  constexpr int64_t axis = 3;
  Shape shape = shapeOf(parts), origin(shape.size(), 0);
  Size width = shape.back() - 2;
  shape.back() = width;
  Shape columns = ArrayRef(shape).drop_back();
  Term results = rewriter(rewriter.slice(parts, origin, shape));
  auto getColumn = [&](Size column) {
    return rewriter(rewriter.reshape(
        rewriter.slice(parts, withSize(origin, axis + 1, column),
                       withSize(shape, axis + 1, 1)),
        columns));
  };
  Term tops = getColumn(width), top = tops.reduce(BinaryKind::Max, {axis});
  Term isHidden =
      top.equals(rewriter(rewriter.identity(BinaryKind::Max, DType::Float32))
                     .spread(top.shape(), {}));
  Term weights =
      getColumn(width + 1) *
      rewriter(rewriter.unary(
          UnaryKind::Exp,
          tops.combine(
              BinaryKind::Sub,
              isHidden.choose(top.like(0), top).spread(columns, {0, 1, 2}))));
  Term total = weights.reduce(BinaryKind::Add, {axis});
  if (isSafe)
    total = isHidden.choose(total.like(1), total);
  Term sum = (results * weights.spread(shape, {0, 1, 2, axis}))
                 .reduce(BinaryKind::Add, {axis});
  return sum.combine(BinaryKind::Div, total.spread(sum.shape(), {0, 1, 2}));
}

Value codegen::splitKeys(Rewriter &rewriter, AttentionOp op, Size parts) {
  Shape shape = shapeOf(op), rows = ArrayRef(shape).drop_back();
  // The generators split the keys in their own ways. The body describes just
  // one set of parts that joins to the same result.
  CompositeOp partial = rewriter.composite(
      attendedPartsName, op->getOperands(), [&](ValueRange x) {
        Operation *whole = rewriter.clone(*op);
        whole->setOperands(x);
        Shape each = join(rows, {parts, shape.back()});
        return rewriter.concat(
            {rewriter(whole->getResult(0)).spread(each, {0, 1, 2, 4}),
             rewriter(rewriter.zeros(join(rows, {parts, 2}), DType::Float32))
                 .like(1)},
            4);
      });
  partial.setFusion(Fusion::Strided);
  CompositeOp joined =
      rewriter.composite(joinedPartsName, Value(partial), [&](ValueRange x) {
        return joinParts(rewriter, x[0], op.getSafe());
      });
  joined.setFusion(Fusion::Rows);
  return joined;
}
