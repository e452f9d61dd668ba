//===- GenerateKernels.cpp - Picks a generator for each kernel ------------===//

#include "AttentionRows.h"
#include "CpuFrame.h"
#include "Generators.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/DeviceModule.h"
#include "braze/Codegen/Orthogonal.h"
#include "braze/Codegen/SplitKeys.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace braze::cpu {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;

/// Generates the kernel if `op` is an anchor that has a generator.
static bool generateAround(ElementEmitter &emitter, CpuFrame &frame,
                           Operation *op, const Target &target) {
  auto composite = dyn_cast<CompositeOp>(op);
  StringRef name = composite ? composite.getName() : "";
  if (auto attention = dyn_cast<prim::AttentionOp>(op))
    generateAttention(emitter, attention, target);
  else if (name == packedContractionName)
    generateContraction(emitter, composite, target);
  else if (name == panelProductName)
    generatePanelProduct(emitter, composite, target);
  else if (name == codegen::attendedPartsName)
    generateAttentionRows(emitter,
                          *composite.getOps<prim::AttentionOp>().begin(),
                          /*isChosen=*/1);
  else if (name == fewRowsName || name == fewColumnsName)
    generateThinContraction(emitter, composite, target);
  else if (name == channelwiseName)
    generateChannelwise(emitter, composite);
  else if (name == stagedChannelwiseName)
    generateStagedChannelwise(emitter, composite, target);
  else if (name == gatedContractionName)
    generateGatedContraction(emitter, composite, target);
  else if (name == winogradName)
    generateWinograd(emitter, composite, target);
  else if (name == integerWinogradName)
    generateIntegerWinograd(emitter, composite, target);
  else if (name == winogradInputName)
    generateWinogradInput(emitter, composite);
  else if (name == winogradFilterName)
    generateWinogradFilter(emitter, composite);
  else if (name == winogradOutputName)
    generateWinogradOutput(emitter, composite);
  else if (name == filterGradientName)
    generateFilterGradient(emitter, composite, target);
  else if (name == groupByKeyName)
    generateGroupByKey(emitter, composite);
  else if (name == segmentReduceName)
    generateSegmentReduce(emitter, composite, target);
  else if (name == exchangesName)
    generateExchanges(emitter, frame, composite);
  else if (name == findTrueName)
    generateCompaction(emitter, composite);
  else if (name == suppressName)
    generateSuppression(emitter, composite);
  else if (llvm::is_contained(fourierNames, name))
    generateFourier(emitter, composite, target);
  else if (composite && codegen::isOrthogonal(composite))
    codegen::generateOrthogonal(emitter, composite);
  else if (name == firstInOrderName || name == nthInOrderName)
    generateOrdering(emitter, frame, composite);
  else if (composite && isFactorization(composite))
    generateFactorization(emitter, frame, composite);
  else if (composite && isTrainedAttention(composite))
    generateTrainedAttention(emitter, frame, composite, target);
  else
    return false;
  return true;
}

static bool generateTuned(ElementEmitter &emitter, CpuFrame &frame,
                          const Target &target) {
  return llvm::any_of(emitter.getKernel().getOps(),
                      [&](Operation &op) {
                        return generateAround(emitter, frame, &op, target);
                      }) ||
         generateColumns(emitter) || generateMaps(emitter);
}

static LogicalResult generate(exec::KernelOp kernel, ModuleOp unit,
                              StringRef name, const Target &target) {
  auto builder = OpBuilder::atBlockEnd(unit.getBody());
  auto function = mlir::func::FuncOp::create(
      builder, kernel.getLoc(), name,
      CpuFrame::getFunctionType(kernel.getContext()));
  CpuFrame frame(kernel, function, target);
  codegen::ElementEmitter emitter(kernel, frame);
  if (target.isTuned && generateTuned(emitter, frame, target))
    emitter.fillMargins();
  else
    codegen::generateLoops(emitter);
  frame.finish();
  return success();
}

namespace {
struct GenerateKernelsPass
    : cpu::impl::GenerateKernelsPassBase<GenerateKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> target = Target::parseFor(module, arch);
    if (failed(target))
      return signalPassFailure();
    if (failed(codegen::generateDeviceModule(
            module, [&](exec::KernelOp kernel, ModuleOp unit, StringRef name) {
              return generate(kernel, unit, name, *target);
            })))
      signalPassFailure();
  }
};
} // namespace
