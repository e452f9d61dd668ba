//===- KernelFrame.h - What a back end gives a kernel generator -*- C++ -*-===//

#ifndef BRAZE_CODEGEN_KERNELFRAME_H
#define BRAZE_CODEGEN_KERNELFRAME_H

#include "braze/Codegen/LoopNest.h"
#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::codegen {

/// The function that one kernel becomes. A back end sets up the buffers and the
/// sizes, and says what running in parallel means on its device.
class KernelFrame {
public:
  virtual ~KernelFrame() = default;

  virtual LoopNest &getNest() = 0;
  /// The address of a buffer, numbered as in a launch.
  virtual Value getBuffer(unsigned index) = 0;
  /// The width of a vector register; 0 asks for scalar code.
  virtual int64_t getVectorBytes() const = 0;

  /// The number of vectors in each task, when a long row is split into tasks.
  virtual int64_t getTaskVectors() const = 0;

  /// Adds `count` tasks, which together take about `work` cycles. They may run
  /// in any order and concurrently, even with the tasks of other `parallel`
  /// calls.
  virtual void parallel(Size count, Size work,
                        function_ref<void(Size task)> body) = 0;
  /// Reports that the kernel's check has failed, unless the call has failed
  /// already.
  virtual void fail(Val firstDetail, Val secondDetail) = 0;

  /// The functions of floats whose best code depends on the device: the
  /// rounding ones, `sin`, `cos`, `pow` and `rem`.
  virtual Val callMath(prim::UnaryKind kind, Val x) = 0;
  virtual Val callMath(prim::BinaryKind kind, Val lhs, Val rhs) = 0;

protected:
  /// One of the rounding functions, by the machine's own instruction.
  static Val roundNatively(prim::UnaryKind kind, Val x);
  /// Applies a function of float64 scalars to floats of any width and lanes.
  static Val applyByLaneInFloat64(ArrayRef<Val> operands,
                                  function_ref<Val(ValueRange)> apply);
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_KERNELFRAME_H
