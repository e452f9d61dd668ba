//===- Passes.h - Passes over primitives ------------------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_PRIM_TRANSFORMS_PASSES_H
#define BRAZE_DIALECT_PRIM_TRANSFORMS_PASSES_H

#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze::prim {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

#endif // BRAZE_DIALECT_PRIM_TRANSFORMS_PASSES_H
