//===- VerifyWork.cpp - Checks that fusion has not multiplied work --------===//

#include "braze/Codegen/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::codegen {
#define GEN_PASS_DEF_VERIFYWORKPASS
#include "braze/Codegen/Passes.h.inc"
} // namespace braze::codegen

using namespace braze;

namespace {
struct VerifyWorkPass : codegen::impl::VerifyWorkPassBase<VerifyWorkPass> {
  void runOnOperation() override {
    // Trip counts are upper bounds, so each level of a loop nest may count up
    // to twice its real steps.
    constexpr int64_t mostRatio = 6, slack = 256;
    for (auto kernel : getOperation().getOps<exec::KernelOp>()) {
      auto steps =
          kernel->getAttrOfType<mlir::DenseI64ArrayAttr>(exec::stepsAttrName);
      if (!steps || steps.size() != 2 ||
          (steps[0] - slack) / mostRatio <= steps[1])
        continue;
      kernel.emitOpError("takes ")
          << steps[0] << " steps, where its ops would take " << steps[1]
          << " apart";
      signalPassFailure();
    }
  }
};
} // namespace
