//===- VerifyExec.cpp - The contract of the exec stage --------------------===//

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"

namespace braze::exec {
#define GEN_PASS_DEF_VERIFYEXECPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

static LogicalResult verifyFunction(mlir::func::FuncOp function) {
  if (!function.getBody().hasOneBlock() || function.getNumResults())
    return function.emitError("needs one block, and no results");
  mlir::WalkResult walk = function.front().walk([](Operation *op) {
    if (isa<SegmentOp, WeightsOp, ViewOp, ResultOp, LaunchOp, CopyOp, ReadOp,
            CallOutOp, CommitOp, prim::RequireOp, prim::IfOp, prim::LoopOp,
            prim::YieldOp, mlir::func::ReturnOp>(op))
      return mlir::WalkResult::advance();
    return mlir::WalkResult(op->emitOpError("cannot run on the host"));
  });
  if (walk.wasInterrupted())
    return failure();
  bool hasCommitted = false;
  for (Operation &op : function.front().without_terminator()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (hasCommitted && !isa<ViewOp, CopyOp>(op) &&
        (!launch || launch.getBlame()))
      return op.emitOpError("can fail, and comes after exec.commit");
    hasCommitted |= isa<CommitOp>(op);
  }

  auto arguments = getArgumentTensors(function);
  if (failed(arguments))
    return failure();
  return prim::verifySymbols(function.front(), *arguments);
}

namespace {
struct VerifyExecPass : exec::impl::VerifyExecPassBase<VerifyExecPass> {
  void runOnOperation() override {
    if (failed(verifyFunction(getOperation())))
      signalPassFailure();
  }
};
} // namespace
