//===- CpuBackend.cpp - The back end for x86-64 processors ----------------===//

#include "braze/Backends/CPU/CpuBackend.h"

#include "Target.h"
#include "braze/Backends/CPU/Passes.h"

using namespace braze;
using namespace braze::cpu;

/// Whether the reduction runs along the rows in which its input is stored.
static bool reducesRows(prim::ReduceOp op) {
  Axes spread = nonUnitAxes(prim::shapeOf(op.getInput()));
  Axes kept = spread;
  std::erase_if(kept, [&](int64_t axis) {
    return llvm::is_contained(op.getAxes(), axis);
  });
  return std::ranges::equal(kept, ArrayRef(spread).take_front(kept.size()));
}

namespace {
class CpuBackend final : public codegen::Backend {
public:
  CpuBackend(StringRef arch, Target target)
      : arch(arch), target(std::move(target)) {}

  std::string getArch() const override { return target.native.cpu; }

  /// Keeps softmax, the norms and their like, where a row stays in the cache
  /// between the passes over it.
  std::optional<prim::Fusion> getFusion(prim::CompositeOp op) const override {
    for (Operation &inner : op.getBody().front().without_terminator()) {
      auto reduce = dyn_cast<prim::ReduceOp>(inner);
      if (reduce
              ? !reducesRows(reduce)
              : !inner.hasTrait<prim::Elementwise>() &&
                    !inner.hasTrait<prim::View>() && !prim::isGenerated(&inner))
        return std::nullopt;
    }
    return prim::Fusion::Rows;
  }

  void addGraphPasses(mlir::OpPassManager &module) const override {
    module.addNestedPass<mlir::func::FuncOp>(createPackOperandsPass({arch}));
  }

  void addKernelPasses(mlir::OpPassManager &module) const override {
    module.addPass(createGenerateKernelsPass({arch}));
    codegen::addLowerToLLVMPasses(module.nest<ModuleOp>().nest<ModuleOp>());
  }

  FailureOr<std::string> serialize(ModuleOp device,
                                   codegen::CodeFormat format) const override {
    return codegen::compileNative(device,
                                  llvm::to_vector(device.getOps<ModuleOp>()),
                                  target.native, format);
  }

private:
  std::string arch;
  Target target;
};
} // namespace

void cpu::registerBackend() {
  registerCPUPasses();
  codegen::Backend::add(
      "cpu",
      [](StringRef arch) -> llvm::Expected<std::unique_ptr<codegen::Backend>> {
        llvm::Expected<Target> target = Target::parse(arch);
        if (!target)
          return target.takeError();
        return std::make_unique<CpuBackend>(arch, *target);
      });
}
