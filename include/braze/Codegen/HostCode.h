//===- HostCode.h - The module that drives a device -------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_HOSTCODE_H
#define BRAZE_CODEGEN_HOSTCODE_H

#include "braze/Support/LLVM.h"

namespace braze::codegen {

/// A prefix that keeps an entry point's name apart from the symbols that passes
/// add. Callers use the name without the prefix.
inline constexpr llvm::StringLiteral methodPrefix = "method.";

/// Made by `generate-host-code`. It exports one `BrazeEntry` for each function.
inline constexpr llvm::StringLiteral hostModuleName = "host";
/// An attribute of the host module. For each check, it has `[whether the input
/// is to blame, message, source location]`.
inline constexpr llvm::StringLiteral sitesAttrName = "exec.sites";

/// An attribute of the host module. For each launch, it has `[kernel, source
/// location, fused primitives]`.
inline constexpr llvm::StringLiteral launchesAttrName = "exec.launches";

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_HOSTCODE_H
