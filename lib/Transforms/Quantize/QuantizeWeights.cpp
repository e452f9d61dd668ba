//===- QuantizeWeights.cpp - Quantizes each layer as it is planned --------===//

#include "../DevicePass.h"
#include "LayerRounder.h"
#include "braze/Transforms/Passes.h"

namespace braze {
#define GEN_PASS_DEF_QUANTIZEWEIGHTSPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;
using mlir::func::FuncOp;

/// Checks the float arguments for NaN. Rounding with a calibrated scale would
/// silently turn a NaN into a number.
static void refuseNaNs(FuncOp function) {
  Rewriter rewriter(function.getContext());
  rewriter.setInsertionPointToStart(&function.front());
  for (mlir::BlockArgument argument : function.getArguments()) {
    if (!isFloat(dtypeOf(argument)) || argument.use_empty())
      continue;
    rewriter.setLoc(argument.user_begin()->getLoc());
    Term x = rewriter(argument).to(getComputeType(dtypeOf(argument)));
    rewriter.assertAll(Blame::Input, x.equals(x),
                       "a model with calibrated convolutions takes no NaN");
  }
}

namespace {
struct QuantizeWeightsPass
    : DevicePass<braze::impl::QuantizeWeightsPassBase<QuantizeWeightsPass>> {
  using DevicePass::DevicePass;

  LogicalResult runFor(FuncOp function, const Backend &backend) override {
    std::vector<Layer> layers = planLayers(function, format, backend);
    LayerRounder rounder(&getContext(), layers, backend.getPanelColumns());
    for (const Layer &layer : layers)
      rounder.replace(layer);
    rounder.shareCodes();
    if (llvm::any_of(layers, [](const Layer &layer) {
          return layer.method == Layer::Method::CalibratedCodes;
        }))
      refuseNaNs(function);
    eraseDeadOps(function.front());
    return success();
  }
};
} // namespace
