//===- DeviceModule.h - The module that holds a back end's code -*- C++ -*-===//

#ifndef BRAZE_CODEGEN_DEVICEMODULE_H
#define BRAZE_CODEGEN_DEVICEMODULE_H

#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::codegen {

inline constexpr llvm::StringLiteral deviceModuleName = "device";

/// Adds `@device` to `module`, with a module inside it for each kernel, so that
/// every later step can run in parallel. `generate` fills each inner module,
/// also in parallel. `name` is the symbol by which the driver finds the kernel.
FailureOr<ModuleOp> generateDeviceModule(
    ModuleOp module,
    function_ref<LogicalResult(exec::KernelOp, ModuleOp unit, StringRef name)>
        generate);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_DEVICEMODULE_H
