//===- CpuFrame.h - A kernel as a function of a range of tasks --*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_CPUFRAME_H
#define BRAZE_BACKENDS_CPU_CPUFRAME_H

#include "Target.h"
#include "braze/Codegen/KernelFrame.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze::cpu {

/// Fills in `function` as a `BrazeCpuKernel`.
class CpuFrame final : public codegen::KernelFrame {
public:
  CpuFrame(exec::KernelOp kernel, mlir::func::FuncOp function,
           const Target &target);

  static mlir::FunctionType getFunctionType(MLIRContext *context);
  /// Ends the function, and gives the kernel its tasks and work.
  void finish();
  /// The scratch memory for `count` jobs that each need `bytes` while they run.
  static Size countScratch(Size count, Size bytes) {
    return min(count, mostScratchTasks) * bytes;
  }
  /// The running job's part of the scratch memory.
  Value getOwnScratch(Size bytes);
  /// Like `parallel`, for jobs that use scratch memory. The jobs share a
  /// bounded number of tasks, which bounds that memory.
  void parallelWithScratch(Size count, Size work,
                           function_ref<void(Size)> body);

  codegen::LoopNest &getNest() override { return nest; }
  Value getBuffer(unsigned index) override { return buffers[index]; }
  int64_t getVectorBytes() const override { return target.vectorBytes; }
  int64_t getTaskVectors() const override { return 128; }
  void parallel(Size count, Size work, function_ref<void(Size)> body) override;
  void fail(codegen::Val firstDetail, codegen::Val secondDetail) override;
  codegen::Val callMath(prim::UnaryKind kind, codegen::Val x) override;
  codegen::Val callMath(prim::BinaryKind kind, codegen::Val lhs,
                        codegen::Val rhs) override;

private:
  static constexpr int64_t mostScratchTasks = 128;

  Value getArgumentAddress(int64_t index);
  codegen::Val callByLane(size_t service, ArrayRef<codegen::Val> operands);

  exec::KernelOp kernel;
  const Target &target;
  codegen::CodeBuilder builder;
  codegen::LoopNest nest;
  Value call, arguments;
  SmallVector<Value> buffers;
  Size tasks = 0, totalWork = 0;
};

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_CPUFRAME_H
