//===- TiledContraction.cpp - A contraction, cut into tiles ---------------===//

#include "TiledContraction.h"

using namespace braze;
using namespace braze::cuda;
using namespace braze::prim;

TiledContraction::TiledContraction(Operation *op)
    : ContractionShape(op),
      anchor(isa<CompositeOp>(op->getParentOp()) ? op->getParentOp() : op),
      operandType(dtypeOf(op->getOperand(0))) {}

bool TiledContraction::suitsTiles() const {
  constexpr int64_t least = 8;
  if (!isFloat(operandType) || batches * rows * columns == 0 ||
      guess(op, depth) < least)
    return false;
  return batches == 1 ||
         (guess(op, rows) * guess(op, columns) >= least * least * 2 &&
          (isa<MatmulOp>(op) || guess(op, columns) >= least));
}

double TiledContraction::guessTiles(int64_t tileRows,
                                    int64_t tileColumns) const {
  return double(guess(op, batches)) *
         std::ceil(double(guess(op, rows)) / double(tileRows)) *
         std::ceil(double(guess(op, columns)) / double(tileColumns));
}
