//===- CudaFrame.h - A kernel as one GPU thread's function ------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_CUDAFRAME_H
#define BRAZE_BACKENDS_CUDA_CUDAFRAME_H

#include "ThreadBlock.h"
#include "braze/Codegen/KernelFrame.h"

namespace braze::cuda {

/// Adds an entry with the parameters that `ABI.h` gives it to `module`, and
/// starts its body.
mlir::func::FuncOp createEntry(codegen::CodeBuilder &builder, ModuleOp module,
                               StringRef name, int64_t buffers,
                               int64_t numbers);

inline constexpr codegen::MachineTraits gpuTraits{
    .convertsFloat16 = true, .bufferAlignment = brazeDeviceAlignment};

/// Builds a kernel as the function of one thread. Each task of `parallel` is a
/// thread, while the tasks of the `exec.kernel` count blocks.
class CudaFrame final : public codegen::KernelFrame {
public:
  CudaFrame(exec::KernelOp kernel, ModuleOp module, StringRef name,
            int64_t vectorBytes);

  /// Ends the function, and gives the kernel its tasks and shared memory.
  void finish();

  ThreadBlock &getThreads() { return threads; }
  /// Makes the grid this many blocks, in the place of any call to `parallel`,
  /// and gives the index of this one.
  Size claimBlocks(Size count);
  /// As `claimBlocks`, with a block for each element of `grid`.
  Index claimGrid(const Shape &grid) {
    return delinearize(claimBlocks(product(grid)), grid);
  }
  /// Atomically combines `value` into the memory at `address`. The value must
  /// have 32 or 64 bits.
  void combineAtomically(Value address, prim::BinaryKind kind, Val value,
                         ThreadBlock::Combine combine);

  codegen::LoopNest &getNest() override { return nest; }
  Value getBuffer(unsigned index) override {
    return function.getArgument(1 + index);
  }
  int64_t getVectorBytes() const override { return vectorBytes; }
  int64_t getTaskVectors() const override { return 1; }
  void parallel(Size count, Size work, function_ref<void(Size)> body) override;
  void fail(Val firstDetail, Val secondDetail) override;
  Val callMath(prim::UnaryKind kind, Val x) override;
  Val callMath(prim::BinaryKind kind, Val lhs, Val rhs) override;

private:
  /// Replaces what is at `address` if it is `expected`, and gives what it was.
  Val exchangeIfEqual(Value address, Val expected, Val replacement);
  /// Calls a function of float64, which `define` builds at its first use.
  Val callByLane(StringRef name, ArrayRef<Val> operands,
                 function_ref<Val(const Vals &)> define);

  exec::KernelOp kernel;
  int64_t vectorBytes;
  codegen::CodeBuilder builder;
  mlir::func::FuncOp function;
  codegen::LoopNest nest;
  ThreadBlock threads;
  Size blocks = 0;
};

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_CUDAFRAME_H
