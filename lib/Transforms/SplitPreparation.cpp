//===- SplitPreparation.cpp - Prepares a few weights at a time ------------===//

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace braze {
#define GEN_PASS_DEF_SPLITPREPARATIONPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using mlir::func::FuncOp;

namespace {
/// The step in which each value that comes from a weight is computed.
using Steps = DenseMap<Value, int64_t>;

struct SplitPreparationPass
    : braze::impl::SplitPreparationPassBase<SplitPreparationPass> {
  using Base::Base;

  void runOnOperation() override;
};
} // namespace

/// Weights that meet in some op share a step. Returns the number of steps.
static int64_t assignSteps(FuncOp prepare, int64_t stepBytes, Steps &steps) {
  llvm::EquivalenceClasses<void *> groups;
  for (Value weight : prepare.getArguments())
    groups.insert(weight.getAsOpaquePointer());
  for (Operation &op : prepare.front().without_terminator()) {
    void *first = nullptr;
    for (Value operand : op.getOperands())
      if (void *own = operand.getAsOpaquePointer(); groups.contains(own))
        groups.unionSets(first ? first : first = own, own);
    if (first && op.getNumResults())
      groups.unionSets(first, op.getResult(0).getAsOpaquePointer());
  }

  int64_t step = 0, bytes = 0;
  for (Value weight : prepare.getArguments()) {
    if (steps.contains(weight))
      continue;
    if (bytes >= stepBytes) {
      ++step;
      bytes = 0;
    }
    for (void *member : groups.members(weight.getAsOpaquePointer())) {
      Value value = Value::getFromOpaquePointer(member);
      steps[value] = step;
      if (isa<mlir::BlockArgument>(value))
        bytes += prim::typeOf(value).getNumBytes().getValue();
    }
  }
  return step + 1;
}

/// Builds the function for one step. A value that depends on no weight belongs
/// to the first step, and any other step that needs it computes it again.
static void buildStep(FuncOp prepare, const Steps &steps, int64_t step) {
  OpBuilder builder(prepare);
  auto function = FuncOp::create(builder, prepare.getLoc(),
                                 (prepare.getName() + "_" + Twine(step)).str(),
                                 builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  mlir::IRMapping copies;
  SmallVector<mlir::DictionaryAttr> ofArguments, ofResults;
  for (mlir::BlockArgument weight : prepare.getArguments()) {
    if (steps.lookup(weight) != step)
      continue;
    copies.map(weight,
               function.front().addArgument(weight.getType(), weight.getLoc()));
    ofArguments.push_back(prepare.getArgAttrDict(weight.getArgNumber()));
  }

  auto copy = [&](auto &self, Operation *op) -> void {
    for (Value operand : op->getOperands())
      if (!copies.contains(operand))
        self(self, operand.getDefiningOp());
    builder.clone(*op, copies);
  };
  for (auto check : prepare.getOps<prim::AssertOp>()) {
    int64_t own = 0;
    for (Value operand : check->getOperands())
      own = std::max(own, steps.lookup(operand));
    if (own == step)
      copy(copy, check);
  }
  SmallVector<Value> results;
  for (auto [i, value] :
       llvm::enumerate(prepare.front().getTerminator()->getOperands())) {
    if (steps.lookup(value) != step)
      continue;
    if (!copies.contains(value))
      copy(copy, value.getDefiningOp());
    results.push_back(copies.lookup(value));
    ofResults.push_back(prepare.getResultAttrDict(i));
  }
  mlir::func::ReturnOp::create(builder, prepare.getLoc(), results);
  function.setType(builder.getFunctionType(function.front().getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  function.setAllArgAttrs(ofArguments);
  function.setAllResultAttrs(ofResults);
}

void SplitPreparationPass::runOnOperation() {
  auto prepare = getOperation().lookupSymbol<FuncOp>(exec::prepareName);
  Steps steps;
  int64_t count = prepare ? assignSteps(prepare, stepBytes, steps) : 1;
  if (count == 1)
    return;
  for (int64_t step = 0; step < count; ++step)
    buildStep(prepare, steps, step);
  prepare.erase();
}
