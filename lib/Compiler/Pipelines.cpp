//===- Pipelines.cpp - The stages, and the passes that lead to each -------===//

#include "braze/Compiler/Pipelines.h"

#include "braze/Backends/CPU/CpuBackend.h"
#include "braze/Backends/CUDA/CudaBackend.h"
#include "braze/Codegen/NativeCode.h"
#include "braze/Codegen/Passes.h"
#include "braze/Conversion/Passes.h"
#include "braze/Dialect/Aten/IR/Aten.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "braze/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace braze;
using codegen::Backend;
using mlir::OpPassManager;
using mlir::func::FuncOp;

/// One sweep of the canonicalizer. A second would only confirm the first.
static std::unique_ptr<mlir::Pass> createCleanUpPass() {
  return mlir::createCanonicalizerPass(
      mlir::GreedyRewriteConfig()
          .setUseTopDownTraversal(true)
          .setMaxIterations(1)
          .setRegionSimplificationLevel(
              mlir::GreedySimplifyRegionLevel::Disabled));
}

void braze::addPrimPipeline(OpPassManager &module, Resolver resolver) {
  module.addPass(createConvertAtenToPrimPass(std::move(resolver)));
  module.addNestedPass<FuncOp>(prim::createVerifyPrimPass());
}

void braze::addLinalgPipeline(OpPassManager &module) {
  module.addNestedPass<FuncOp>(prim::createVerifyPrimPass());
  LegalizeForDevicePassOptions device;
  device.without = {"composite", "sort"};
  module.addNestedPass<FuncOp>(createLegalizeForDevicePass(device));
  module.addNestedPass<FuncOp>(createCleanUpPass());
  module.addPass(createConvertPrimToLinalgPass());
  module.addPass(mlir::createCSEPass());
}

template <typename PassOptions>
static PassOptions forDevice(const Backend &backend) {
  const codegen::BackendOptions &x = backend.getOptions();
  return {x.device, x.arch, x.precision, llvm::to_vector(x.without),
          x.tensorCores};
}

/// Adds `pass` and a clean-up. Passes leave dead ops behind, which would
/// mislead a later pass that counts uses.
static void addCleanly(OpPassManager &module,
                       std::unique_ptr<mlir::Pass> pass) {
  module.addNestedPass<FuncOp>(std::move(pass));
  module.addNestedPass<FuncOp>(createCleanUpPass());
}

void braze::addLayoutPipeline(OpPassManager &module, const Backend &backend) {
  module.addNestedPass<FuncOp>(prim::createReserveAppendsPass());
  addCleanly(module, prim::createFormAttentionPass());
  addCleanly(module, prim::createNarrowSlicesPass());
  addCleanly(module, prim::createUpdateRowsPass());
  // Layouts come first, since they decide which composites work on rows.
  addCleanly(module, prim::createSinkTransposesPass());
  addCleanly(module, createKeepQuantizedPass(
                         forDevice<KeepQuantizedPassOptions>(backend)));
  // Weights are joined before they are packed.
  if (!backend.getOptions().quantize.empty())
    addCleanly(module, prim::createMergeProjectionsPass());
}

void braze::addObserverPipeline(OpPassManager &module, const Backend &backend,
                                bool errors) {
  auto options = forDevice<ObserveLayersPassOptions>(backend);
  options.format = backend.getOptions().quantize;
  options.errors = errors;
  addCleanly(module, createObserveLayersPass(options));
}

void braze::addLegalPipeline(OpPassManager &module, const Backend &backend) {
  auto legalize = [&] {
    addCleanly(module, createLegalizeForDevicePass(
                           forDevice<LegalizeForDevicePassOptions>(backend)));
  };
  addLayoutPipeline(module, backend);
  // Quantization comes first, since legalization may rewrite the matmuls away.
  auto quantizing = forDevice<QuantizeWeightsPassOptions>(backend);
  quantizing.format = backend.getOptions().quantize;
  if (!quantizing.format.empty())
    addCleanly(module, createQuantizeWeightsPass(quantizing));
  legalize();
  module.addNestedPass<FuncOp>(prim::createSplitReductionsPass());
  addCleanly(module, prim::createMergeProjectionsPass());
  backend.addGraphPasses(module);
  module.addNestedPass<FuncOp>(createCleanUpPass());
  // The back end's passes ignore `without`, so they may emit ops that it bans.
  if (!backend.getOptions().without.empty())
    legalize();
  module.addNestedPass<FuncOp>(mlir::createCSEPass());
  module.addNestedPass<FuncOp>(prim::createVerifyPrimPass());
  module.addPass(createHoistWeightsPass());
  backend.addLatePasses(module);
  module.addNestedPass<FuncOp>(
      createVerifyLegalPass(forDevice<VerifyLegalPassOptions>(backend)));
}

void braze::addExecPipeline(OpPassManager &module, bool joinsMaps) {
  module.addPass(createFormKernelsPass({joinsMaps}));
  module.addNestedPass<FuncOp>(exec::createAdvanceWritesPass());
  module.addPass(exec::createAssignBuffersPass());
  OpPassManager &function = module.nest<FuncOp>();
  function.addPass(exec::createPlanArenaPass());
  function.addPass(exec::createVerifyExecPass());
}

void braze::addCodePipeline(OpPassManager &module, const Backend &backend,
                            bool verifiesWork) {
  backend.addKernelPasses(module);
  if (verifiesWork)
    module.addPass(codegen::createVerifyWorkPass());
  module.addPass(codegen::createGenerateHostCodePass());
  codegen::addLowerToLLVMPasses(module.nest<ModuleOp>());
}

namespace {
struct DeviceOptions : mlir::PassPipelineOptions<DeviceOptions> {
  Option<std::string> device{*this, "device", llvm::cl::desc("The back end"),
                             llvm::cl::init("cpu")};
  Option<std::string> arch{*this, "arch", llvm::cl::desc("Its architecture"),
                           llvm::cl::init("native")};
  Option<std::string> precision{*this, "precision",
                                llvm::cl::desc("strict, default or fast"),
                                llvm::cl::init("default")};
  ListOption<std::string> without{
      *this, "without",
      llvm::cl::desc(
          "Primitives, composites and element types to treat as missing")};
  Option<bool> tensorCores{
      *this, "tensor-cores",
      llvm::cl::desc("Whether matrix instructions may be used"),
      llvm::cl::init(true)};
  Option<std::string> quantize{
      *this, "quantize", llvm::cl::desc("bfloat16, float16, int8 or int4")};
};

struct ExecOptions : mlir::PassPipelineOptions<ExecOptions> {
  Option<bool> joinsMaps{*this, "join-maps",
                         llvm::cl::desc("As for form-kernels")};
};
} // namespace

static void registerForDevice(StringRef name, StringRef summary,
                              void (*build)(OpPassManager &, const Backend &)) {
  mlir::registerPassPipeline(
      name, summary,
      [build](OpPassManager &module, StringRef text,
              function_ref<LogicalResult(const Twine &)> report) {
        DeviceOptions options;
        if (failed(options.parseFromString(text)))
          return failure();
        auto backend = Backend::create({options.device, options.arch,
                                        options.precision, *options.without,
                                        options.tensorCores, options.quantize});
        if (!backend)
          return report(llvm::toString(backend.takeError()));
        build(module, **backend);
        return success();
      },
      [](function_ref<void(const mlir::detail::PassOptions &)> describe) {
        describe(DeviceOptions());
      });
}

static bool registerPassesAndPipelines() {
  cpu::registerBackend();
  cuda::registerBackends();
  prim::registerPrimTransformsPasses();
  exec::registerExecTransformsPasses();
  codegen::registerCodegenPasses();
  registerConversionPasses();
  registerTransformsPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  mlir::registerLoopInvariantCodeMotionPass();
  mlir::registerSCCPPass();
  mlir::registerStripDebugInfoPass();
  mlir::registerSymbolDCEPass();

  mlir::PassPipelineRegistration<> toPrim(
      "braze-to-prim", "From aten to prim",
      [](OpPassManager &module) { addPrimPipeline(module); });
  mlir::PassPipelineRegistration<> toLinalg(
      "braze-to-linalg", "From prim to upstream dialects", addLinalgPipeline);
  registerForDevice("braze-to-legal", "From prim to what a device supports",
                    addLegalPipeline);
  mlir::PassPipelineRegistration<ExecOptions> toExec(
      "braze-to-exec", "From legal primitives to kernels and buffers",
      [](OpPassManager &module, const ExecOptions &options) {
        addExecPipeline(module, options.joinsMaps);
      });
  registerForDevice("braze-to-code", "From exec to device and host code",
                    [](OpPassManager &module, const Backend &backend) {
                      addCodePipeline(module, backend);
                    });
  return true;
}

void braze::registerCompiler(mlir::DialectRegistry &registry) {
  [[maybe_unused]] static const bool isRegistered =
      registerPassesAndPipelines();
  registry.insert<aten::AtenDialect, exec::ExecDialect, prim::PrimDialect,
                  mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect,
                  mlir::func::FuncDialect, mlir::LLVM::LLVMDialect,
                  mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
}
