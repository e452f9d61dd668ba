//===- QuantizeWeights.cpp - Chooses the weights to store in fewer bits ---===//

#include "Rounding.h"
#include "braze/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

namespace braze {
#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::prim;

/// A mask, a table of angles or a filter bank must stay as it is.
static bool comesFromParameter(Value value) {
  llvm::SmallSetVector<Value, 16> found;
  found.insert(value);
  for (size_t i = 0; i < found.size(); ++i) {
    Operation *op = found[i].getDefiningOp();
    if (isa<WeightOp>(op) && !op->hasAttr(exactAttrName))
      return true;
    found.insert_range(op->getOperands());
  }
  return false;
}

/// Small matrices, such as a router's, save little and may matter much.
static bool isWorthPacking(Value matrices) {
  constexpr int64_t leastSide = 16, leastElements = 4096;
  if (!isFloat(dtypeOf(matrices)) || !dependsOnWeightsAlone(matrices) ||
      !comesFromParameter(matrices))
    return false;
  ArrayRef<Size> sides = typeOf(matrices).getDims().take_back(2);
  return std::min(sides[0].getValue(), sides[1].getValue()) >= leastSide &&
         product(sides).getValue() >= leastElements;
}

static bool multipliesByWeights(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  bool isProduct =
      composite ? composite.getName() == groupedMatmulName
                : isa<MatmulOp>(op) && typeOf(op->getOperand(1)).getRank() == 2;
  return isProduct && isWorthPacking(op->getOperand(1)) &&
         !dependsOnWeightsAlone(op->getOperand(0));
}

static bool looksUpRows(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  return gather && gather.getIndices().size() == 2 &&
         matchIotaAxis(gather.getIndices()[1]) &&
         !dependsOnWeightsAlone(gather.getIndices()[0]) &&
         isWorthPacking(gather.getSource());
}

/// Empty unless `value` is a view of one weight.
static StringRef findWeightName(Value value) {
  Operation *op = value.getDefiningOp();
  while (op && op->hasTrait<View>())
    op = op->getOperand(0).getDefiningOp();
  auto weight = llvm::dyn_cast_if_present<WeightOp>(op);
  return weight ? weight.getName() : "";
}

namespace {
struct QuantizeWeightsPass
    : braze::impl::QuantizeWeightsPassBase<QuantizeWeightsPass> {
  using Base::Base;

  void runOnOperation() override;
};
} // namespace

/// A weight with several users is packed for each. Hoisting merges those.
void QuantizeWeightsPass::runOnOperation() {
  SmallVector<Operation *> users;
  llvm::StringSet<> tables;
  getOperation().walk([&](Operation *op) {
    if (op->getParentOfType<CompositeOp>())
      return;
    if (looksUpRows(op) || multipliesByWeights(op))
      users.push_back(op);
    if (looksUpRows(op))
      tables.insert(findWeightName(op->getOperand(0)));
  });
  tables.erase("");

  for (Operation *op : users) {
    codegen::Rewriter rewriter(&getContext());
    rewriter.moveBefore(op);
    auto gather = dyn_cast<GatherOp>(op);
    // A table is packed as the product that shares it would have it.
    Value matrices = gather ? rewriter.transpose(gather.getSource(), {1, 0})
                            : op->getOperand(1);
    // An error in a table's row is not averaged away, so it keeps 8 bits.
    bool isTable = gather || tables.contains(findWeightName(matrices));
    StringRef own = isTable && format == "int4" ? "int8" : StringRef(format);
    Value packed =
        DequantizeOp::emit(rewriter, typeOf(matrices),
                           roundWeights(rewriter, matrices, own, width));
    if (gather)
      op->setOperands({packed, gather.getIndices()[1], gather.getIndices()[0]});
    else
      op->setOperand(1, packed);
  }
}
