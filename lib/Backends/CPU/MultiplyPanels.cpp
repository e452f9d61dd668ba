//===- MultiplyPanels.cpp - Products with weights as they are packed ------===//

#include "Generators.h"
#include "Panels.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/Rewriter.h"

namespace braze::cpu {
#define GEN_PASS_DEF_MULTIPLYPANELSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

/// Sees each 8 terms as `[rows, 8 / rows]`, and transposes them. With 4 rows,
/// that is the order in which shifts of 16-bit lanes give a word's nibbles.
static Term shuffleTerms(Rewriter &rewriter, Term codes, int64_t rows) {
  Shape shape = codes.shape();
  Term cut = codes.reshaped(
      {shape[0], shape[1], floorDiv(shape[2], 8), rows, 8 / rows});
  return rewriter(rewriter.transpose(cut, {0, 1, 2, 4, 3})).reshaped(shape);
}

/// Quantizes `rows` as the left side of a `panel_product` whose weights have
/// `bits` bits. A group with an infinity or a NaN gets that as its magnitude,
/// so it propagates to the whole row of the result.
static SmallVector<Value> roundRows(Rewriter &rewriter, Value rows,
                                    int64_t bits, DType dtype) {
  Shape shape = shapeOf(rows);
  int64_t terms = DequantizeOp::getGroupTerms(bits);
  Size groups = ceilDiv(shape[1], terms);
  Term x = rewriter(rewriter.pad(rows, {0, 0}, {shape[0], groups * terms}))
               .reshaped({shape[0], groups, terms});
  auto most = double(getHighest(dtype));
  Term top = x.apply(UnaryKind::Abs).reduce(BinaryKind::Max, {2});
  // The division comes first, since the inverse of a tiny number overflows.
  Term codes =
      (x / top.spread(x.shape(), {0, 1}) * x.filledWith(most)).roundedTo(dtype);
  // The shuffled codes are stored, since the kernel reads them as words.
  SmallVector<Value> operands{top, bits == 4 && dtype == DType::Int16
                                       ? shuffleTerms(rewriter, codes, 4)
                                       : codes};
  if (bits == 4)
    operands.push_back(
        codes.to(DType::Int32).reduce(BinaryKind::Add, {2}).to(real));
  return operands;
}

/// Dequantizes the operands that `roundRows` has made.
static Value restoreRows(Rewriter &rewriter, ValueRange operands, Size depth) {
  Term codes = rewriter(operands[1]).to(real);
  if (operands.size() > 2 && dtypeOf(operands[1]) == DType::Int16)
    codes = shuffleTerms(rewriter, codes, 2);
  Shape shape = codes.shape();
  Term x = codes / codes.filledWith(double(getHighest(dtypeOf(operands[1])))) *
           rewriter(operands[0]).spread(shape, {0, 1});
  return rewriter.slice(x.reshaped({shape[0], shape[1] * shape[2]}), {0, 0},
                        {shape[0], depth});
}

/// `op` is a matmul or a `grouped_matmul`, and `packed` its right side.
static Value multiplyPanels(Rewriter &rewriter, Operation *op,
                            ValueRange packed) {
  Shape shape = shapeOf(op->getOperand(0));
  Size depth = shape.back();
  Value rows = rewriter(op->getOperand(0))
                   .reshaped({product(ArrayRef(shape).drop_back()), depth})
                   .to(real);
  bool areIntegers = !isFloat(dtypeOf(packed[0]));
  SmallVector<Value> operands{rows};
  if (areIntegers) {
    // A model that came with 4-bit weights does not expect its inputs to be
    // rounded to bytes, so it gets int16.
    bool areNibbles = dtypeOf(packed[0]) == DType::UInt8,
         takesBytes = areNibbles && !isFloat(dtypeOf(packed[2]));
    operands = roundRows(rewriter, rows, areNibbles ? 4 : 8,
                         takesBytes ? DType::Int8 : DType::Int16);
  }
  size_t leftCount = operands.size();
  llvm::append_range(operands, packed);
  llvm::append_range(operands, op->getOperands().drop_front(2));

  auto multiply = [&](ValueRange x) -> Value {
    Value left = areIntegers
                     ? restoreRows(rewriter, x.take_front(leftCount), depth)
                     : x[0];
    Value right =
        DequantizeOp::emit(rewriter, typeOf(op->getOperand(1)).withDType(real),
                           x.slice(leftCount, packed.size()));
    if (isa<MatmulOp>(op))
      return rewriter.matmul(left, right);
    left = rewriter.convert(left, dtypeOf(op->getOperand(0)));
    right = rewriter.convert(right, dtypeOf(op->getOperand(1)));
    Operation *grouped = rewriter.clone(*op);
    grouped->setOperands({left, right, x.back()});
    return grouped->getResult(0);
  };
  CompositeOp composite = rewriter.composite(areIntegers || !isa<MatmulOp>(op)
                                                 ? panelProductName
                                                 : packedContractionName,
                                             operands, multiply);
  composite.setFusion(Fusion::Contiguous);
  Value result = op->getResult(0);
  return rewriter(composite).reshaped(shapeOf(result)).to(dtypeOf(result));
}

namespace {
struct MultiplyPanelsPass
    : cpu::impl::MultiplyPanelsPassBase<MultiplyPanelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> target = Target::parseFor(getOperation(), arch);
    if (failed(target))
      return signalPassFailure();
    getOperation().walk([&](Operation *op) {
      auto composite = dyn_cast<CompositeOp>(op);
      bool isGrouped = composite && composite.getName() == groupedMatmulName;
      if ((!isGrouped && !isa<MatmulOp>(op)) ||
          op->getParentOfType<CompositeOp>())
        return;
      Value right = op->getOperand(1);
      auto packed = right.getDefiningOp<DequantizeOp>();
      if (!packed && !isGrouped)
        return;
      Rewriter rewriter(&getContext());
      rewriter.moveBefore(op);
      SmallVector<Value> operands;
      if (packed)
        operands = packed->getOperands();
      else
        operands = {packPanels(rewriter, right, target->getPanelColumns())};
      op->getResult(0).replaceAllUsesWith(
          multiplyPanels(rewriter, op, operands));
      op->erase();
    });
  }
};
} // namespace
