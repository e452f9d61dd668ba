//===- CpuBackend.cpp - The back end for processors -----------------------===//

#include "braze/Backends/CPU/CpuBackend.h"

#include "ConvolutionCosts.h"
#include "Generators.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/Orthogonal.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "braze/Runtime/Driver.h"

#include <fmt/format.h>

using namespace braze;
using namespace braze::cpu;

namespace {
class CpuBackend final : public codegen::Backend {
public:
  CpuBackend(const codegen::BackendOptions &options, Target target)
      : Backend(options), target(std::move(target)) {}

  std::string getArch() const override {
    if (target.native.isArm() || target.native.features.empty())
      return target.native.arch + target.native.features;
    return target.native.arch + "+vnni";
  }
  std::string describeTarget() const override {
    return fmt::format("{} {} {}", getArch(), target.native.tune,
                       target.cacheBytes);
  }
  StringRef getHostFamily() const override {
    return target.native.isArm() ? "aarch64" : "x86-64";
  }

  std::optional<prim::Fusion> getFusion(prim::CompositeOp op) const override {
    if (op.getName() == findTrueName || op.getName() == exchangesName ||
        (target.isTuned && isTrainedAttention(op)))
      return prim::Fusion::Once;
    if (target.isTuned && (codegen::isOrthogonal(op) ||
                           llvm::is_contained(fourierNames, op.getName())))
      return prim::Fusion::Once;
    if (target.isTuned && op.getName() == suppressName)
      return prim::Fusion::Contiguous;
    if (op.getName() == filterGradientName)
      return isDirectFilterGradient(op) ? std::optional(prim::Fusion::Anchor)
                                        : std::nullopt;
    if (op.getName() == prim::groupedMatmulName)
      return prim::dtypeOf(op) == DType::Float32 &&
                     isStatic(prim::shapeOf(op.getInputs()[1]))
                 ? std::optional(prim::Fusion::Contiguous)
                 : std::nullopt;
    return isFactorization(op) ? prim::Fusion::Contiguous
                               : codegen::getRowFusion(op);
  }
  bool keeps(prim::AttentionOp op) const override {
    return target.isTuned && isFusedAttention(op);
  }

  bool joinsMaps() const override { return true; }
  int64_t getPanelColumns() const override { return target.getPanelColumns(); }
  std::optional<DType> getCodeType() const override {
    return getCapabilities().missing.empty() ? target.getCodeType()
                                             : std::nullopt;
  }
  bool sumsInShorts() const override { return target.sumsInShorts(); }
  bool prefersFloats(prim::ConvolutionOp op, DType codes) const override {
    return isFasterInFloats(op, codes, target, usesWinograd());
  }

  void addGraphPasses(mlir::OpPassManager &module) const override {
    mlir::OpPassManager &function = module.nest<mlir::func::FuncOp>();
    function.addPass(createMultiplyPanelsPass({getOptions().arch}));
    if (usesWinograd())
      function.addPass(createUseWinogradPass({getOptions().arch}));
    if (target.isTuned)
      function.addPass(createFuseContractionsPass({getOptions().arch}));
    function.addPass(createGroupScattersPass());
    function.addPass(createSplitDepthPass());
    function.addPass(createPackOperandsPass({getOptions().arch}));
    function.addPass(createChooseAlgorithmsPass());
    if (getCapabilities().missing.empty())
      function.addPass(createSplitKeysPass({getOptions().arch}));
    if (!target.isTuned)
      function.addPass(prim::createExpandCompositesPass());
  }

  void addLatePasses(mlir::OpPassManager &module) const override {
    if (target.isTuned && getCapabilities().has("update_slice"))
      module.addNestedPass<mlir::func::FuncOp>(createPlaceResultsPass());
  }

  void addKernelPasses(mlir::OpPassManager &module) const override {
    module.addPass(createGenerateKernelsPass({getOptions().arch}));
    codegen::addLowerToLLVMPasses(module.nest<ModuleOp>().nest<ModuleOp>());
  }

  FailureOr<std::string> serialize(ModuleOp device,
                                   codegen::CodeFormat format) const override {
    return codegen::compileNative(device,
                                  llvm::to_vector(device.getOps<ModuleOp>()),
                                  target.native, format);
  }

private:
  /// Winograd's method has slightly larger rounding errors than a direct sum.
  bool usesWinograd() const { return getOptions().precision != "strict"; }

  Target target;
};
} // namespace

/// "native" takes VNNI only for integer weights, so that other models run on
/// every processor of the level.
static std::string chooseArch(const codegen::BackendOptions &options) {
  if (options.arch != "native" ||
      !(options.quantize.starts_with("int") || options.hasIntegerWeights))
    return options.arch;
  std::string wider =
      llvm::cantFail(Target::parse(options.arch)).native.arch + "+vnni";
  return runtime::getCpuDriver().accept(0, wider.c_str()) ? "native"
                                                          : "native+vnni";
}

void cpu::registerBackend() {
  registerCPUPasses();
  codegen::Backend::add(
      "cpu",
      [](const codegen::BackendOptions &given)
          -> llvm::Expected<std::unique_ptr<codegen::Backend>> {
        codegen::BackendOptions options = given;
        options.arch = chooseArch(given);
        llvm::Expected<Target> target = Target::parse(options.arch);
        if (!target)
          return target.takeError();
        return std::make_unique<CpuBackend>(options, *target);
      },
      {"x86-64-v4", "x86-64-v3", "x86-64"});
}
