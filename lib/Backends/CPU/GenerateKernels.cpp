//===- GenerateKernels.cpp - Picks a generator for each kernel ------------===//

#include "Contraction.h"
#include "CpuFrame.h"
#include "braze/Backends/CPU/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Threading.h"

namespace braze::cpu {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;

static void generate(exec::KernelOp kernel, mlir::func::FuncOp function,
                     const Target &target) {
  CpuFrame frame(kernel, function, target);
  codegen::ElementEmitter emitter(kernel, frame);
  auto composites = kernel.getOps<prim::CompositeOp>();
  if (!composites.empty() &&
      (*composites.begin()).getName() == packedContractionName)
    generateContraction(emitter, *composites.begin(), target);
  else
    codegen::generateLoops(emitter);
  frame.finish();
}

namespace {
struct GenerateKernelsPass
    : cpu::impl::GenerateKernelsPassBase<GenerateKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::Expected<Target> target = Target::parse(arch);
    if (!target) {
      module.emitError(llvm::toString(target.takeError()));
      signalPassFailure();
      return;
    }

    // A module to each kernel lets every later step run in parallel.
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto device =
        ModuleOp::create(builder, module.getLoc(), codegen::deviceModuleName);
    SmallVector<std::pair<exec::KernelOp, mlir::func::FuncOp>> jobs;
    for (auto kernel : module.getOps<exec::KernelOp>()) {
      builder.setInsertionPointToEnd(device.getBody());
      auto unit =
          ModuleOp::create(builder, kernel.getLoc(), kernel.getSymName());
      builder.setInsertionPointToEnd(unit.getBody());
      jobs.emplace_back(kernel, mlir::func::FuncOp::create(
                                    builder, kernel.getLoc(),
                                    "kernel_" + std::to_string(jobs.size()),
                                    CpuFrame::getFunctionType(&getContext())));
    }
    mlir::parallelForEach(&getContext(), jobs, [&](auto job) {
      generate(job.first, job.second, *target);
    });
  }
};
} // namespace
