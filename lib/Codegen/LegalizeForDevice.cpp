//===- LegalizeForDevice.cpp - Leaves only what a device supports ---------===//

#include "braze/Codegen/Backend.h"
#include "braze/Codegen/Passes.h"

namespace braze::codegen {
#define GEN_PASS_DEF_LEGALIZEFORDEVICEPASS
#include "braze/Codegen/Passes.h.inc"
} // namespace braze::codegen

using namespace braze;
using namespace braze::codegen;

namespace {
struct LegalizeForDevicePass
    : codegen::impl::LegalizeForDevicePassBase<LegalizeForDevicePass> {
  using Base::Base;

  void runOnOperation() override {
    auto backend = Backend::create(device, arch);
    if (!backend) {
      getOperation().emitError(llvm::toString(backend.takeError()));
      signalPassFailure();
      return;
    }
    getOperation().walk([&](prim::CompositeOp op) {
      if (op.getFusion())
        return;
      if (std::optional<prim::Fusion> fusion = (*backend)->getFusion(op))
        op.setFusion(fusion);
      else
        op.expand();
    });
  }
};
} // namespace
