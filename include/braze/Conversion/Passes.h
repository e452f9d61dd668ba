//===- Passes.h - Passes from one dialect to the next -----------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PASSES_H
#define BRAZE_CONVERSION_PASSES_H

#include "braze/Conversion/Resolver.h"
#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Conversion/Passes.h.inc"

std::unique_ptr<mlir::Pass> createConvertAtenToPrimPass(Resolver resolver);
} // namespace braze

#endif // BRAZE_CONVERSION_PASSES_H
