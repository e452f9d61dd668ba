//===- Report.cpp - What a compiled program demands and uses --------------===//

#include "braze/Compiler/Report.h"

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Support/SizeConditions.h"
#include "braze/Support/SourceSite.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

using namespace braze;
using mlir::func::FuncOp;

static std::vector<Guard> findGuards(ModuleOp module) {
  std::vector<Guard> guards;
  for (auto function : module.getOps<FuncOp>()) {
    Shape symbols;
    for (Value argument : function.getArguments())
      llvm::append_range(symbols, prim::shapeOf(argument));
    function.walk([&](Operation *op) {
      auto add = [&](auto check, const std::string &condition) {
        bool blamesInput = check.getBlame() == prim::Blame::Input;
        // Inside a branch or a loop, the condition need hold only on some
        // paths.
        bool isUnconditional = op->getParentOp() == function;
        if (blamesInput || (isUnconditional && !condition.empty()))
          guards.push_back({blamesInput, condition, check.getMessage().str(),
                            SourceSite::fromLocation(op->getLoc()).str(),
                            op->hasAttr(prim::declaredAttrName)});
      };
      if (auto check = dyn_cast<prim::AssertOp>(op))
        add(check, "");
      if (auto check = dyn_cast<prim::RequireOp>(op)) {
        bool isOnInputs = true;
        check.getNonNegative().forEachUnknown([&](const Size::Atom *atom) {
          isOnInputs &= llvm::is_contained(symbols, Size::of(atom));
        });
        add(check, isOnInputs ? describeCondition(check.getNonNegative()) : "");
      }
    });
  }
  return guards;
}

bool braze::hasIntegerWeights(ModuleOp module) {
  bool isFound = false;
  module.walk([&](prim::WeightOp op) {
    isFound |= prim::dtypeOf(op) == DType::Int8 && op.getType().getRank() > 1;
  });
  return isFound;
}

Report braze::inspectProgram(ModuleOp module) {
  Report report{findGuards(module)};
  for (auto function : module.getOps<FuncOp>())
    report.changesAttributes |=
        function->hasAttr(prim::changesAttributesAttrName);
  bool makesBytes = false;
  module.walk([&](Operation *op) {
    if (auto convert = dyn_cast<prim::ConvertOp>(op))
      makesBytes |= isFloat(prim::dtypeOf(convert.getInput())) &&
                    isByte(prim::dtypeOf(convert));
    report.callsOut |= isa<prim::CallOutOp>(op);
    if (auto call = dyn_cast<prim::CallOutOp>(op);
        call && !call.getName().empty())
      report.fallbacks.emplace_back(
          call.getName(), SourceSite::fromLocation(op->getLoc()).str());
    for (Value result : op->getResults())
      if (DType dtype = prim::dtypeOf(result); isHalf(dtype))
        report.coarseTypes.emplace(getInfo(dtype).name);
  });
  if (makesBytes && hasIntegerWeights(module))
    report.coarseTypes.emplace("int8");
  return report;
}

void braze::countResources(ModuleOp module, Report &report) {
  report.kernels = llvm::range_size(module.getOps<exec::KernelOp>());
  module.walk([&](exec::LaunchOp) { ++report.launches; });
  std::map<uint64_t, Size> segments;
  (*module.getOps<FuncOp>().begin()).walk([&](exec::SegmentOp op) {
    segments[op.getIndex()] = op.getBytes();
  });
  Size bytes = 0;
  for (auto [index, size] : segments)
    bytes = bytes + size;
  report.arenaBytes = bytes.str();
}
