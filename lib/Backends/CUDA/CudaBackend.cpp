//===- CudaBackend.cpp - The back end for NVIDIA's GPUs -------------------===//

#include "braze/Backends/CUDA/CudaBackend.h"

#include "Generators.h"
#include "Serialization.h"
#include "braze/Backends/CUDA/Passes.h"
#include "braze/Codegen/NativeCode.h"
#include "braze/Codegen/Orthogonal.h"

#include "llvm/Support/Process.h"

using namespace braze;
using namespace braze::cuda;
using codegen::BackendOptions;
using codegen::CodeFormat;

namespace {

class CudaBackend : public codegen::Backend {
public:
  CudaBackend(const BackendOptions &options, const CudaArch &arch)
      : Backend(options), arch(arch),
        tile(llvm::sys::Process::GetEnv("BRAZE_CUDA_TILE").value_or("")) {}

  std::string getArch() const override { return std::string(arch.name); }
  std::string describeTarget() const override { return getArch() + tile; }
  int64_t getRuntimeVersion() const override { return 5; }
  StringRef getAssemblyName() const override { return "ptx"; }

  codegen::Capabilities getCapabilities() const override {
    codegen::Capabilities capabilities = Backend::getCapabilities();
    // The sorting kernels need gathers around them.
    if (!capabilities.has("gather"))
      capabilities.missing.emplace_back("sort");
    // Atomic sums of floats differ from call to call in their last bits.
    if (getOptions().precision == "strict")
      capabilities.missing.emplace_back("scatter");
    return capabilities;
  }

  std::optional<prim::Fusion> getFusion(prim::CompositeOp op) const override {
    // A thread takes a whole matrix, which suits only a small one.
    constexpr int64_t mostSide = 32;
    if (codegen::isOrthogonal(op) &&
        llvm::all_of(
            ArrayRef(prim::typeOf(op.getInputs()[0]).getDims()).drop_front(),
            [](Size side) { return isKnownAtMost(side, mostSide); }))
      return prim::Fusion::Once;
    // A kept composite would have only one block for each row.
    for (auto reduce : op.getOps<prim::ReduceOp>())
      if (countParts(reduce) > 1)
        return std::nullopt;
    return codegen::getRowFusion(op);
  }
  bool joinsMaps() const override { return true; }
  bool keeps(prim::AttentionOp op) const override {
    return isFusedAttention(op);
  }

  void addGraphPasses(mlir::OpPassManager &module) const override {
    module.addNestedPass<mlir::func::FuncOp>(createUnorderScattersPass());
    auto [onHalves, onFloat32] = getTensorCores();
    module.addNestedPass<mlir::func::FuncOp>(
        createPrepareContractionsPass({onHalves, onFloat32}));
  }

  void addLatePasses(mlir::OpPassManager &module) const override {
    module.addNestedPass<mlir::func::FuncOp>(createPlanSortsPass());
    module.addNestedPass<mlir::func::FuncOp>(createSpreadWorkPass());
  }

  void addKernelPasses(mlir::OpPassManager &module) const override {
    auto [onHalves, onFloat32] = getTensorCores();
    module.addPass(createGenerateKernelsPass({onHalves, onFloat32, tile}));
    codegen::addLowerToLLVMPasses(module.nest<ModuleOp>().nest<ModuleOp>());
  }

  FailureOr<std::string> serialize(ModuleOp device,
                                   CodeFormat format) const override {
    return compileToPtx(device, arch, format);
  }

private:
  TensorCores getTensorCores() const {
    const BackendOptions &options = getOptions();
    return {options.tensorCores,
            options.tensorCores && options.precision == "fast"};
  }

  const CudaArch &arch;
  std::string tile;
};

class SimBackend final : public CudaBackend {
public:
  using CudaBackend::CudaBackend;

  FailureOr<std::string> serialize(ModuleOp device,
                                   CodeFormat format) const override {
    return format == CodeFormat::Binary
               ? compileForSimulator(device)
               : CudaBackend::serialize(device, format);
  }
};

} // namespace

template <typename Backend>
static llvm::Expected<std::unique_ptr<codegen::Backend>>
create(const BackendOptions &options) {
  // "native" means the oldest architecture. No kernel needs a newer one, and
  // the driver compiles the PTX for whichever GPU it finds.
  if (const CudaArch *arch = options.arch == "native"
                                 ? allCudaArchs.data()
                                 : CudaArch::find(options.arch))
    return std::make_unique<Backend>(options, *arch);
  auto names = llvm::map_range(
      allCudaArchs, [](const CudaArch &arch) { return StringRef(arch.name); });
  return llvm::createStringError(
      "the device " + Twine(options.device) + " has no architecture '" +
      options.arch + "'; it has native, " + llvm::join(names, ", "));
}

void cuda::registerBackends() {
  registerCUDAPasses();
  codegen::Backend::add("cuda", create<CudaBackend>, {"native"});
  codegen::Backend::add("sim", create<SimBackend>, {"native"});
}
