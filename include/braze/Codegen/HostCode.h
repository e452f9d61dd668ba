//===- HostCode.h - The module that drives a device -------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_HOSTCODE_H
#define BRAZE_CODEGEN_HOSTCODE_H

#include "braze/Support/LLVM.h"

namespace braze::codegen {

/// Keeps an entry point's name apart from the symbols that passes add. Callers
/// know the function without it.
inline constexpr llvm::StringLiteral methodPrefix = "method.";

/// Made by `generate-host-code`. It exports one `BrazeEntry` for each function.
inline constexpr llvm::StringLiteral hostModuleName = "host";
/// On that module: for each check, `[blames the input, message, place]`.
inline constexpr llvm::StringLiteral sitesAttrName = "exec.sites";

/// On it too: for each launch, `[kernel, place, fused primitives]`.
inline constexpr llvm::StringLiteral launchesAttrName = "exec.launches";

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_HOSTCODE_H
