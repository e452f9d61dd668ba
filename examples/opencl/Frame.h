//===- Frame.h - A kernel as the function of one work-item ------*- C++ -*-===//

#ifndef BRAZE_OPENCL_FRAME_H
#define BRAZE_OPENCL_FRAME_H

#include "braze/Codegen/KernelFrame.h"

namespace braze::opencl {

/// The function takes the address of a `BrazeCheckStatus`, and then the
/// arguments of a launch. Each task is a work-item.
class Frame final : public codegen::KernelFrame {
public:
  using Val = codegen::Val;

  Frame(exec::KernelOp kernel, StringRef name);

  /// Gives the kernel its number of tasks, and the caller the function.
  mlir::OwningOpRef<mlir::func::FuncOp> finish();

  codegen::LoopNest &getNest() override { return nest; }
  Value getBuffer(unsigned index) override {
    return function->getArgument(1 + index);
  }
  int64_t getVectorBytes() const override { return 0; }
  int64_t getTaskVectors() const override { return 1; }

  void parallel(Size count, Size work, function_ref<void(Size)> body) override;
  void fail(Val firstDetail, Val secondDetail) override;
  Val callMath(prim::UnaryKind kind, Val x) override;
  Val callMath(prim::BinaryKind kind, Val lhs, Val rhs) override;

private:
  /// Calls a function of OpenCL C, or of the prelude.
  Val call(StringRef name, DType result, ValueRange arguments);

  exec::KernelOp kernel;
  codegen::CodeBuilder builder;
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  codegen::LoopNest nest;
  Size tasks = 0;
};

} // namespace braze::opencl

#endif // BRAZE_OPENCL_FRAME_H
