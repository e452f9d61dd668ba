//===- NativeCode.h - From generated loops to a shared object ---*- C++ -*-===//

#ifndef BRAZE_CODEGEN_NATIVECODE_H
#define BRAZE_CODEGEN_NATIVECODE_H

#include "braze/Codegen/Backend.h"

namespace llvm {
class Module;
} // namespace llvm

namespace braze::codegen {

struct NativeTarget {
  bool isArm() const { return arch == "aarch64"; }

  /// The instructions that may be used: an x86-64 level, or "aarch64".
  std::string arch = "x86-64";
  /// The processor to schedule for.
  std::string tune = "generic";
  /// Instructions beyond those of `arch`, as LLVM names them.
  std::string features;
};

/// Adds passes that take what `CodeBuilder` builds to the LLVM dialect.
void addLowerToLLVMPasses(mlir::OpPassManager &module);

/// Compiles modules of the LLVM dialect, on all cores. The binary is one shared
/// object that imports no symbol. `adapt` may change each before it is
/// optimised.
FailureOr<std::string>
compileNative(ModuleOp parent, ArrayRef<ModuleOp> modules,
              const NativeTarget &target, CodeFormat format,
              function_ref<void(llvm::Module &)> adapt = nullptr);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_NATIVECODE_H
