//===- ObserveLayers.cpp - A function that measures its own layers --------===//

#include "../DevicePass.h"
#include "LayerRounder.h"
#include "braze/Transforms/Passes.h"

namespace braze {
#define GEN_PASS_DEF_OBSERVELAYERSPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;
using mlir::func::FuncOp;

/// For each channel: the minimum, the maximum, the sum, the sum of magnitudes
/// and the count of non-zeros. The number of rows comes last.
static Terms describeInput(Rewriter &rewriter, const Layer &layer) {
  Term x = rewriter(layer.op->getOperand(0)).to(real);
  Shape shape = x.shape();
  Axes rows = axisRange(0, std::ssize(shape) - 1);
  Term zeros = x.filledWith(0);
  return {x.reduce(BinaryKind::Min, rows),
          x.reduce(BinaryKind::Max, rows),
          x.reduce(BinaryKind::Add, rows),
          x.apply(UnaryKind::Abs).reduce(BinaryKind::Add, rows),
          x.equals(zeros)
              .choose(zeros, x.filledWith(1))
              .reduce(BinaryKind::Add, rows),
          rewriter(rewriter.intConstant(product(pick(shape, rows)))).to(real)};
}

/// The sums of the squares of the result's errors, and of the result.
static Terms describeError(Term exact, Term rounded) {
  Term error = rounded.to(real) - exact.to(real);
  Axes all = axisRange(0, std::ssize(exact.shape()));
  return {(error * error).reduce(BinaryKind::Add, all),
          (exact.to(real) * exact.to(real)).reduce(BinaryKind::Add, all)};
}

/// Makes `vector` the one result, before those that are written to arguments.
static void returnOnly(FuncOp function, Value vector) {
  Operation *end = function.front().getTerminator();
  SmallVector<Value> results{vector};
  SmallVector<mlir::DictionaryAttr> attributes(1);
  for (auto [i, result] : llvm::enumerate(end->getOperands())) {
    if (!function.getResultAttr(i, writesAttrName))
      continue;
    results.push_back(result);
    attributes.push_back(function.getResultAttrDict(i));
  }
  end->setOperands(results);
  function.setType(mlir::FunctionType::get(function.getContext(),
                                           function.getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  function.setAllResultAttrs(attributes);
  function->removeAttr(resultStructureAttrName);
}

namespace {
struct ObserveLayersPass
    : DevicePass<braze::impl::ObserveLayersPassBase<ObserveLayersPass>> {
  using DevicePass::DevicePass;

  LogicalResult runFor(FuncOp function, const Backend &backend) override {
    std::vector<Layer> layers = planLayers(function, format, backend);
    LayerRounder rounder(&getContext(), layers, backend.getPanelColumns());
    Rewriter rewriter(&getContext());
    SmallVector<Value> parts;
    for (const Layer &layer : layers) {
      if (errors ? !layer.isObservable() : !layer.countObservedChannels())
        continue;
      Value rounded = errors ? rounder.round(layer) : Value();
      rewriter.moveBefore(layer.op->getNextNode());
      for (Term part : errors ? describeError(rewriter(layer.op->getResult(0)),
                                              rewriter(rounded))
                              : describeInput(rewriter, layer))
        parts.push_back(part.reshaped({product(part.shape())}));
    }
    rewriter.moveBefore(function.front().getTerminator());
    // A launch takes a limited number of tensors, so join them in batches.
    constexpr size_t mostJoined = 64;
    Value all = rewriter.zeros({0}, real);
    for (size_t i = 0; i < parts.size(); i += mostJoined) {
      SmallVector<Value> some{all};
      llvm::append_range(some,
                         ArrayRef(parts).drop_front(i).take_front(mostJoined));
      all = rewriter.concat(some, 0);
    }
    returnOnly(function, all);
    function->setAttr(plansAttrName, rewriter.getUnitAttr());
    return success();
  }
};
} // namespace
