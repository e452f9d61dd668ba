//===- Halves.cpp - The rewrite of arithmetic on 16-bit floats ------------===//

#include "Rewrites.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

static bool computes(Operation *op) {
  auto scatter = dyn_cast<ScatterOp>(op);
  return isa<UnaryOp, BinaryOp, CompareOp, ReduceOp, ReduceWindowOp, ScanOp,
             SortOp, MatmulOp, ConvolutionOp, AttentionOp>(op) ||
         (scatter && scatter.getKind());
}

LogicalResult
WidenHalves::matchAndRewrite(Operation *op,
                             mlir::PatternRewriter &driver) const {
  if (!computes(op))
    return failure();
  // Attention's keys may be narrower than its queries.
  DType dtype = dtypeOf(op->getOperand(isa<AttentionOp>(op)));
  if (!isHalf(dtype) ||
      (isa<MatmulOp, ConvolutionOp, AttentionOp>(op) && device.has(dtype)))
    return failure();

  Rewriter rewriter(driver, op);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) {
    return rewriter.convert(x, getComputeType(dtypeOf(x)));
  });
  Operation *wide = rewriter.clone(*op);
  wide->setOperands(operands);
  TensorType type = typeOf(op->getResult(0));
  wide->getResult(0).setType(type.withDType(getComputeType(type.getDType())));
  driver.replaceOp(op, rewriter.convert(wide->getResult(0), type.getDType()));
  return success();
}
