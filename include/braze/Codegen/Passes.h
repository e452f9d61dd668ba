//===- Passes.h - Passes that all back ends share ---------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_PASSES_H
#define BRAZE_CODEGEN_PASSES_H

#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze::codegen {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Codegen/Passes.h.inc"
} // namespace braze::codegen

#endif // BRAZE_CODEGEN_PASSES_H
