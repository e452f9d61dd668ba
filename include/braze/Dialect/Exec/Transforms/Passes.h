//===- Passes.h - Passes over kernels and buffers ---------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_EXEC_TRANSFORMS_PASSES_H
#define BRAZE_DIALECT_EXEC_TRANSFORMS_PASSES_H

#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze::exec {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

#endif // BRAZE_DIALECT_EXEC_TRANSFORMS_PASSES_H
