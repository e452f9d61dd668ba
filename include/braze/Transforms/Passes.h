//===- Passes.h - Passes that fit a program to a device ---------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_PASSES_H
#define BRAZE_TRANSFORMS_PASSES_H

#include "braze/Support/LLVM.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace braze {
/// On a `prim.weight`: it is not a trained parameter, and is never quantized.
inline constexpr llvm::StringLiteral exactAttrName = "prim.exact";
/// On a `prim.weight` of integers: inclusive bounds on its elements. A pass
/// that relies on the bounds must emit a check of them.
inline constexpr llvm::StringLiteral boundsAttrName = "prim.bounds";
/// An 8-bit weight with at least this many elements is never stored in a wider
/// type. A smaller one may be prepared as floats.
inline constexpr int64_t leastKeptCodes = 4096;

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

#endif // BRAZE_TRANSFORMS_PASSES_H
