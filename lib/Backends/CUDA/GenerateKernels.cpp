//===- GenerateKernels.cpp - Picks a generator for each kernel ------------===//

#include "Generators.h"
#include "braze/Backends/CUDA/Passes.h"
#include "braze/Codegen/DeviceModule.h"
#include "braze/Codegen/Orthogonal.h"
#include "braze/Support/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace braze::cuda {
#define GEN_PASS_DEF_GENERATEKERNELSPASS
#include "braze/Backends/CUDA/Passes.h.inc"
} // namespace braze::cuda

using namespace braze;
using namespace braze::cuda;

/// A thread takes a vector only where its rows stay aligned, and where that
/// leaves enough threads.
static int64_t chooseVectorBytes(exec::KernelOp kernel) {
  constexpr int64_t leastElements = int64_t(1) << 16, lanes = 4;
  if (!kernel.getOutput() || kernel.isInPlace())
    return 0;
  Shape shape = prim::shapeOf(kernel.getOutput());
  Axes axes = nonUnitAxes(shape);
  return prim::guess(kernel, product(shape)) >= leastElements &&
                 mod(shape[axes.back()], lanes) == 0
             ? brazeDeviceAlignment
             : 0;
}

static bool generateComposite(codegen::ElementEmitter &emitter,
                              CudaFrame &frame) {
  for (auto op : emitter.getKernel().getOps<prim::CompositeOp>()) {
    if (op.getName() == sortRunsName)
      generateSortedRuns(emitter, frame, op);
    else if (op.getName() == mergeRunsName)
      generateMergedRuns(emitter, frame, op);
    else if (codegen::isOrthogonal(op))
      codegen::generateOrthogonal(emitter, op);
    else if (op.getName() == reducedPartsName)
      generateReducedParts(emitter, frame, op);
    else if (op.getName() == codegen::attendedPartsName)
      generateQueryAttention(emitter, frame,
                             *op.getOps<prim::AttentionOp>().begin());
    else
      continue;
    return true;
  }
  return false;
}

static bool generateAttention(codegen::ElementEmitter &emitter,
                              CudaFrame &frame, TensorCores tensorCores) {
  auto ops = emitter.getKernel().getOps<prim::AttentionOp>();
  if (ops.empty())
    return false;
  prim::AttentionOp op = *ops.begin();
  if (hasFewQueries(op))
    generateQueryAttention(emitter, frame, op);
  else if (tensorCores.onHalves && isHalf(prim::dtypeOf(op.getQuery())))
    generateTensorAttention(emitter, frame, op);
  else
    generateScalarAttention(emitter, frame, op);
  return true;
}

static bool generateContraction(codegen::ElementEmitter &emitter,
                                CudaFrame &frame, TensorCores tensorCores,
                                StringRef tile) {
  Operation *found = nullptr;
  emitter.getKernel().walk([&](Operation *op) {
    if (isa<prim::MatmulOp, prim::ConvolutionOp>(op))
      found = op;
  });
  if (!found)
    return false;
  TiledContraction problem(found);
  problem.wantedTile = tile;
  if (!problem.suitsTiles())
    return false;
  if (problem.hasFewRows())
    generateRowProduct(emitter, frame, problem);
  else if (tensorCores.take(problem.operandType))
    generateTensorContraction(emitter, frame, problem);
  else
    generateScalarContraction(emitter, frame, problem);
  return true;
}

static LogicalResult generate(exec::KernelOp kernel, ModuleOp unit,
                              StringRef name, TensorCores tensorCores,
                              StringRef tile) {
  // A launch has 4,096 bytes of parameters. The status pointer and a check's
  // site take up to two of those 512 words.
  constexpr size_t mostArguments = 510;
  if (kernel.getNumBuffers() + kernel.getParameters().size() > mostArguments) {
    emitProblem(
        kernel.getLoc(), Problem::Kind::Unsupported, kernel.getName(),
        "it has more tensors and dynamic sizes than a GPU's kernel can take");
    return failure();
  }
  CudaFrame frame(kernel, unit, name, chooseVectorBytes(kernel));
  codegen::ElementEmitter emitter(kernel, frame);
  bool isTuned = generateComposite(emitter, frame) ||
                 generateAttention(emitter, frame, tensorCores) ||
                 generateContraction(emitter, frame, tensorCores, tile) ||
                 generateRows(emitter, frame) || generateScan(emitter, frame) ||
                 generateScatter(emitter, frame) ||
                 generateCheck(emitter, frame) ||
                 generateTransposition(emitter, frame);
  if (!isTuned)
    codegen::generateLoops(emitter);
  frame.finish();
  return success();
}

namespace {
struct GenerateKernelsPass
    : cuda::impl::GenerateKernelsPassBase<GenerateKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    auto generateOne = [&](exec::KernelOp kernel, ModuleOp unit,
                           StringRef name) {
      return generate(kernel, unit, name, {tensorCores, tf32}, tile);
    };
    FailureOr<ModuleOp> device =
        codegen::generateDeviceModule(getOperation(), generateOne);
    if (failed(device))
      return signalPassFailure();
    auto builder = OpBuilder::atBlockEnd(device->getBody());
    generateCopy(ModuleOp::create(builder, device->getLoc(), "copy"));
  }
};
} // namespace
