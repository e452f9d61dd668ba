//===- KernelCost.h - What a kernel computes and moves ----------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_HOST_KERNELCOST_H
#define BRAZE_CODEGEN_HOST_KERNELCOST_H

#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::codegen {

/// The work of a kernel, from which a profile computes its rates. The counts
/// are expressions in the kernel's parameters.
struct KernelCost {
  explicit KernelCost(exec::KernelOp kernel);

  /// A multiply-add counts two, and any other function of an element one.
  Size operations = 0;
  /// Each element that is read or written counts once.
  Size bytes = 0;
  /// The kernel's primitives in order, without views, such as `matmul, add,
  /// max`.
  std::string fusedOps;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_HOST_KERNELCOST_H
