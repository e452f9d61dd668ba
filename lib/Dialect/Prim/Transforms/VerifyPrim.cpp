//===- VerifyPrim.cpp - The contract of the prim stage --------------------===//

#include "braze/Dialect/Prim/IR/Prim.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"

namespace braze::prim {
#define GEN_PASS_DEF_VERIFYPRIMPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

static LogicalResult verifyFunction(mlir::func::FuncOp function) {
  auto isTensor = llvm::IsaPred<TensorType>;
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isTensor) ||
      !llvm::all_of(function.getResultTypes(), isTensor))
    return function.emitError("needs one block, from tensors to tensors");
  auto isComplexTensor = [](Type type) {
    auto tensor = dyn_cast<TensorType>(type);
    return tensor && isComplex(tensor.getDType());
  };
  if (llvm::any_of(function.getArgumentTypes(), isComplexTensor))
    return function.emitError("takes a complex tensor, and not its pairs");
  mlir::WalkResult walk = function.front().walk([&](Operation *op) {
    if (llvm::any_of(op->getResultTypes(), isComplexTensor))
      return mlir::WalkResult(op->emitOpError("gives a complex tensor"));
    if (llvm::isa_and_present<PrimDialect>(op->getDialect()) ||
        isa<mlir::func::ReturnOp>(op))
      return mlir::WalkResult::advance();
    return mlir::WalkResult(op->emitOpError("is not a primitive"));
  });
  if (walk.wasInterrupted())
    return failure();
  return verifySymbols(function.front(),
                       llvm::map_to_vector(function.getArguments(), typeOf));
}

namespace {
struct VerifyPrimPass : prim::impl::VerifyPrimPassBase<VerifyPrimPass> {
  void runOnOperation() override {
    if (failed(verifyFunction(getOperation())))
      signalPassFailure();
  }
};
} // namespace
