//===- Aten.h - The aten dialect --------------------------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_ATEN_IR_ATEN_H
#define BRAZE_DIALECT_ATEN_IR_ATEN_H

#include "braze/Dialect/Prim/IR/Prim.h"

#include "braze/Dialect/Aten/IR/AtenDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Aten/IR/AtenTypes.h.inc"
#define GET_OP_CLASSES
#include "braze/Dialect/Aten/IR/AtenOps.h.inc"

namespace braze::aten {
/// On a function: the name of PyTorch's default dtype, unless that is float32.
inline constexpr llvm::StringLiteral defaultDTypeAttrName =
    "aten.default_dtype";
} // namespace braze::aten

#endif // BRAZE_DIALECT_ATEN_IR_ATEN_H
