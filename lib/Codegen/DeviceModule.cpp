//===- DeviceModule.cpp - The module that holds a back end's code ---------===//

#include "braze/Codegen/DeviceModule.h"

#include "braze/Codegen/Cancellation.h"

#include "mlir/IR/Threading.h"

using namespace braze;

FailureOr<ModuleOp> codegen::generateDeviceModule(
    ModuleOp module,
    function_ref<LogicalResult(exec::KernelOp, ModuleOp, StringRef)> generate) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  auto device = ModuleOp::create(builder, module.getLoc(), deviceModuleName);
  builder.setInsertionPointToEnd(device.getBody());
  SmallVector<std::pair<exec::KernelOp, ModuleOp>> jobs;
  for (auto kernel : module.getOps<exec::KernelOp>())
    jobs.emplace_back(kernel, ModuleOp::create(builder, kernel.getLoc(),
                                               kernel.getSymName()));
  if (failed(mlir::failableParallelForEachN(
          module.getContext(), 0, jobs.size(), [&](size_t i) {
            return runUnlessCancelled(jobs[i].first, [&] {
              return generate(jobs[i].first, jobs[i].second,
                              "kernel_" + std::to_string(i));
            });
          })))
    return failure();
  return device;
}
