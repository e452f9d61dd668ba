//===- Passes.h - Passes from one dialect to the next -----------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PASSES_H
#define BRAZE_CONVERSION_PASSES_H

#include "braze/Conversion/Resolver.h"
#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze {
/// On an argument or a result: callers know it as a complex tensor, whose parts
/// lie along its last axis.
inline constexpr llvm::StringLiteral complexAttrName = "prim.complex";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Conversion/Passes.h.inc"

std::unique_ptr<mlir::Pass> createConvertAtenToPrimPass(Resolver resolver);
} // namespace braze

#endif // BRAZE_CONVERSION_PASSES_H
