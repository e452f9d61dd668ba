//===- NativeCode.cpp - From generated loops to a shared object -----------===//

#include "braze/Codegen/NativeCode.h"

#include "Linker.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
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

static std::unique_ptr<llvm::TargetMachine>
createMachine(const NativeTarget &target) {
  [[maybe_unused]] static const bool isInitialized = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    return true;
  }();
  llvm::Triple triple("x86_64-unknown-linux-gnu");
  std::string error;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, target.cpu, "", llvm::TargetOptions(),
                                llvm::Reloc::PIC_));
}

/// The generators have vectorised, unrolled and hoisted already, so a few
/// clean-ups do what `-O3` would, in a fraction of its time.
static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(
      passes, "function(early-cse,instcombine<no-verify-fixpoint>,"
              "loop-mssa(loop-rotate,licm),simplifycfg)"));
  passes.run(module, modules);
}

static LogicalResult compileModule(ModuleOp source, const NativeTarget &target,
                                   CodeFormat format, std::string &output) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = mlir::translateModuleToLLVMIR(
      source, context, source.getName().value_or("braze"));
  if (!module)
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : *module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("target-cpu", target.cpu);
    function.addFnAttr("tune-cpu", target.tune);
    // Otherwise LLVM splits 512-bit vectors in two.
    function.addFnAttr("min-legal-vector-width", "512");
    function.addFnAttr("no-builtins");
    function.setDoesNotThrow();
  }
  optimize(*module, *machine);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (format == CodeFormat::LLVM) {
    module->print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                     format == CodeFormat::Assembly
                                         ? llvm::CodeGenFileType::AssemblyFile
                                         : llvm::CodeGenFileType::ObjectFile))
      return source.emitError("LLVM cannot emit code for ") << target.cpu;
    passes.run(*module);
  }
  output = bytes.str();
  return success();
}

FailureOr<std::string> codegen::compileNative(ModuleOp parent,
                                              ArrayRef<ModuleOp> modules,
                                              const NativeTarget &target,
                                              CodeFormat format) {
  // The linker needs an input even where there is no code.
  mlir::OwningOpRef<ModuleOp> empty = ModuleOp::create(parent.getLoc());
  SmallVector<ModuleOp> units(modules);
  if (units.empty())
    units.push_back(*empty);

  std::vector<std::string> outputs(units.size());
  if (failed(mlir::failableParallelForEachN(
          parent.getContext(), 0, units.size(), [&](size_t i) {
            return compileModule(units[i], target, format, outputs[i]);
          })))
    return failure();
  if (format != CodeFormat::Binary)
    return llvm::join(outputs, "\n");
  llvm::Expected<std::string> linked = linkSharedObject(outputs);
  if (!linked)
    return parent.emitError("cannot link: ") << toString(linked.takeError());
  return std::move(*linked);
}
