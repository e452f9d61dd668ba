//===- DevicePass.h - A pass that has the options of a back end -*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_DEVICEPASS_H
#define BRAZE_TRANSFORMS_DEVICEPASS_H

#include "braze/Codegen/Backend.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze {

/// `Base` is generated from a `DevicePass` in Passes.td.
template <typename Base>
struct DevicePass : Base {
  using Base::Base;

  virtual LogicalResult runFor(mlir::func::FuncOp function,
                               const codegen::Backend &backend) = 0;

  void runOnOperation() final {
    mlir::func::FuncOp function = this->getOperation();
    auto backend =
        codegen::Backend::create({this->device, this->arch, this->precision,
                                  *this->without, this->tensorCores});
    if (!backend)
      function.emitError(llvm::toString(backend.takeError()));
    else if (succeeded(runFor(function, **backend)))
      return;
    this->signalPassFailure();
  }
};

} // namespace braze

#endif // BRAZE_TRANSFORMS_DEVICEPASS_H
