//===- ContractionShape.cpp - Matmul and convolution as one ---------------===//

#include "braze/Codegen/ContractionShape.h"

#include "braze/Codegen/ElementEmitter.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

ContractionShape::ContractionShape(Operation *op)
    : op(op), depthShape(getDepthShape(op)) {
  ArrayRef<Size> result = typeOf(op->getResult(0)).getDims();
  auto convolution = dyn_cast<ConvolutionOp>(op);
  batchShape = convolution
                   ? Shape{int64_t(convolution.getGroups())}
                   : typeOf(op->getOperand(1)).getDims().drop_back(2).vec();
  batches = product(batchShape);
  rowShape = result.drop_back().drop_front(convolution ? 0 : batchShape.size());
  rows = product(rowShape);
  columns = convolution ? floorDiv(result.back(), batches) : result.back();
  depth = product(depthShape);
}

Index ContractionShape::getLhsIndex(Size batch, Size row,
                                    const Index &k) const {
  Index index = delinearize(row, rowShape);
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!convolution)
    return join(join(delinearize(batch, batchShape), index), k);
  for (size_t i = 1; i < index.size(); ++i)
    index[i] = index[i] * convolution.getStrides()[i - 1] +
               k[i - 1] * convolution.getDilations()[i - 1];
  return join(index, {batch * depthShape.back() + k.back()});
}

Index ContractionShape::getResultIndex(Size batch, Size row,
                                       Size column) const {
  if (isa<ConvolutionOp>(op))
    return join(delinearize(row, rowShape), {batch * columns + column});
  return join(join(delinearize(batch, batchShape), delinearize(row, rowShape)),
              {column});
}
