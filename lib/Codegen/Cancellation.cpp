//===- Cancellation.cpp - Steps that a compilation may skip ---------------===//

#include "braze/Codegen/Cancellation.h"

#include "mlir/IR/Action.h"

using namespace braze;

namespace {
struct StepAction : mlir::tracing::ActionImpl<StepAction> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepAction)
  using ActionImpl::ActionImpl;
  static constexpr llvm::StringLiteral tag = "braze-step";
};
} // namespace

LogicalResult codegen::runUnlessCancelled(Operation *subject,
                                          function_ref<LogicalResult()> step) {
  LogicalResult result = failure();
  subject->getContext()->executeAction<StepAction>([&] { result = step(); },
                                                   {subject});
  return result;
}
