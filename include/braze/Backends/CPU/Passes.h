//===- Passes.h - Passes of the CPU back end --------------------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_PASSES_H
#define BRAZE_BACKENDS_CPU_PASSES_H

#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze::cpu {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_PASSES_H
