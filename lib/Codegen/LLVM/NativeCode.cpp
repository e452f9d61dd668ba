//===- NativeCode.cpp - From generated loops to a shared object -----------===//

#include "braze/Codegen/NativeCode.h"

#include "Linker.h"
#include "braze/Codegen/MachineCode.h"
#include "braze/Support/Diagnostics.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/IR/Threading.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace braze;
using namespace braze::codegen;

void codegen::addLowerToLLVMPasses(mlir::OpPassManager &module) {
  module.addPass(mlir::createConvertVectorToLLVMPass());
  module.addPass(mlir::createSCFToControlFlowPass());
  module.addPass(mlir::createArithToLLVMConversionPass());
  module.addPass(mlir::createConvertFuncToLLVMPass());
  module.addPass(mlir::createConvertControlFlowToLLVMPass());
  module.addPass(mlir::createUBToLLVMConversionPass());
}

static StringRef getCpu(const NativeTarget &target) {
  return target.isArm() ? "generic" : StringRef(target.arch);
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const NativeTarget &target) {
  [[maybe_unused]] static const bool isInitialized = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    return true;
  }();
  llvm::Triple triple(target.isArm() ? "aarch64-unknown-linux-gnu"
                                     : "x86_64-unknown-linux-gnu");
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, getCpu(target), target.features,
                                llvm::TargetOptions(), llvm::Reloc::PIC_));
}

static void setAttributes(llvm::Module &module, const NativeTarget &target) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("target-cpu", getCpu(target));
    function.addFnAttr("tune-cpu", target.tune);
    // Otherwise LLVM splits 512-bit vectors in two.
    function.addFnAttr("min-legal-vector-width", "512");
    function.addFnAttr("no-builtins");
    // A large frame must fault on a small stack, and not jump its guard page.
    function.addFnAttr("probe-stack", "inline-asm");
    function.setDoesNotThrow();
  }
}

FailureOr<std::string>
codegen::compileNative(ModuleOp parent, ArrayRef<ModuleOp> modules,
                       const NativeTarget &target, CodeFormat format,
                       function_ref<void(llvm::Module &)> adapt) {
  // The linker needs an input even where there is no code.
  mlir::OwningOpRef<ModuleOp> empty = ModuleOp::create(parent.getLoc());
  SmallVector<ModuleOp> units(modules);
  if (units.empty())
    units.push_back(*empty);

  std::vector<std::string> outputs(units.size());
  if (failed(mlir::failableParallelForEachN(
          parent.getContext(), 0, units.size(), [&](size_t i) {
            return compileModule(units[i], *createMachine(target), format,
                                 outputs[i], [&](llvm::Module &module) {
                                   if (adapt)
                                     adapt(module);
                                   setAttributes(module, target);
                                 });
          })))
    return failure();
  if (format != CodeFormat::Binary)
    return llvm::join(outputs, "\n");
  llvm::Expected<std::string> linked = linkSharedObject(outputs);
  if (linked)
    return std::move(*linked);
  if (!linked.errorIsA<llvm::FileError>())
    return parent.emitError("cannot link: ") << toString(linked.takeError());
  emitProblem(parent.getLoc(), Problem::Kind::Storage,
              "cannot use the temporary folder", toString(linked.takeError()));
  return failure();
}
