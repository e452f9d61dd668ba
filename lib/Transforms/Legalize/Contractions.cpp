//===- Contractions.cpp - Rewrites of products and windows ----------------===//

#include "Rewrites.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

namespace {
/// Gathers from one tensor at indices that may lie outside it.
class PaddedGather {
public:
  PaddedGather(Rewriter &rewriter, Value source, Shape space)
      : rewriter(rewriter), source(source), space(std::move(space)) {}

  /// Each call of `add` or `addWindow` indexes the source's next axis.
  void add(Term index) { indices.push_back(index); }
  void addWindow(int64_t positionAxis, int64_t tapAxis, int64_t stride,
                 int64_t dilation, int64_t padding) {
    Term index = rewriter.count(space, positionAxis) * stride +
                 rewriter.count(space, tapAxis) * dilation + -padding;
    Term isInside = index.isBelow(shapeOf(source)[indices.size()]);
    mask = mask ? mask & isInside : isInside;
    add(index.only(isInside, BinaryKind::Add));
  }

  /// Elements outside the source read as the identity of `kind`.
  Term finish(BinaryKind kind) {
    Term taps = rewriter(rewriter.gather(source, indices));
    return mask ? taps.only(mask, kind) : taps;
  }

private:
  Rewriter &rewriter;
  Value source;
  Shape space;
  SmallVector<Value> indices;
  Term mask;
};
} // namespace

Value ConvolutionByMatmul::rewrite(Rewriter &rewriter, ConvolutionOp op) const {
  Shape filter = shapeOf(op.getFilter()), result = shapeOf(op);
  Shape pixels = ArrayRef(result).drop_back(),
        taps = ArrayRef(filter).drop_back();
  auto groups = int64_t(op.getGroups());
  Shape space = join(join({groups}, pixels), taps);
  int64_t spatial = std::ssize(op.getPadding());

  PaddedGather patches(rewriter, op.getInput(), space);
  patches.add(rewriter.count(space, 1));
  for (int64_t i = 0; i < spatial; ++i)
    patches.addWindow(2 + i, 2 + spatial + i, op.getStrides()[i],
                      op.getDilations()[i], op.getPadding()[i]);
  patches.add(rewriter.count(space, 0) * taps.back() +
              rewriter.count(space, std::ssize(space) - 1));

  Value lhs = rewriter.reshape(patches.finish(BinaryKind::Add),
                               {groups, product(pixels), product(taps)});
  Value rhs = rewriter.reshape(
      op.getFilter(), {product(taps), groups, floorDiv(filter.back(), groups)});
  Value products = rewriter.matmul(lhs, rewriter.transpose(rhs, {1, 0, 2}));
  return rewriter.reshape(rewriter.transpose(products, {1, 0, 2}), result);
}

Value MatmulByReduce::rewrite(Rewriter &rewriter, MatmulOp op) const {
  int64_t rank = op.getType().getRank();
  Shape space = join(shapeOf(op), {shapeOf(op.getLhs()).back()});
  auto spread = [&](Value operand, const Axes &matrix) {
    return rewriter(rewriter.convert(operand, dtypeOf(op)))
        .spread(space,
                join(axisRange(0, typeOf(operand).getRank() - 2), matrix));
  };
  Term lhs = spread(op.getLhs(), {rank - 2, rank});
  return (lhs * spread(op.getRhs(), {rank, rank - 1}))
      .reduce(BinaryKind::Add, {rank});
}

Value WindowByGather::rewrite(Rewriter &rewriter, ReduceWindowOp op) const {
  int64_t rank = op.getType().getRank();
  if (rank == 0)
    return op.getInput();
  Shape space =
      join(shapeOf(op), Shape(op.getWindow().begin(), op.getWindow().end()));
  PaddedGather taps(rewriter, op.getInput(), space);
  for (int64_t i = 0; i < rank; ++i) {
    bool isCarried = op.getWindow()[i] == 1 && op.getStrides()[i] == 1 &&
                     op.getPadding()[i] == 0 &&
                     space[i] == shapeOf(op.getInput())[i];
    if (isCarried)
      taps.add(rewriter.count(space, i));
    else
      taps.addWindow(i, rank + i, op.getStrides()[i], op.getDilations()[i],
                     op.getPadding()[i]);
  }
  return taps.finish(op.getKind())
      .reduce(op.getKind(), axisRange(rank, 2 * rank));
}
