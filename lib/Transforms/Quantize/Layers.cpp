//===- Layers.cpp - What quantization may change, and how -----------------===//

#include "braze/Transforms/Layers.h"

#include "Codes.h"
#include "braze/Transforms/Passes.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>

using namespace braze;
using namespace braze::prim;

Value Layer::getWeights() const { return op->getOperand(!isa<GatherOp>(op)); }

/// Weights marked exact, such as a mask or a filter bank, are left out.
SmallVector<StringRef> Layer::listParameters() const {
  SmallVector<StringRef> names;
  llvm::SmallSetVector<Value, 16> found;
  found.insert(getWeights());
  for (size_t i = 0; i < found.size(); ++i) {
    Operation *source = found[i].getDefiningOp();
    if (auto weight = dyn_cast<WeightOp>(source);
        weight && !weight->hasAttr(exactAttrName))
      names.push_back(weight.getName());
    found.insert_range(source->getOperands());
  }
  return names;
}

bool Layer::isObservable() const {
  return isa<mlir::func::FuncOp>(op->getParentOp());
}

int64_t Layer::countObservedChannels() const {
  return isObservable() && isa<MatmulOp, ConvolutionOp>(op)
             ? shapeOf(op->getOperand(0)).back().getValue()
             : 0;
}

std::string Layer::describe() const {
  if (method == Method::Floats)
    return std::string(getInfo(dtypeOf(getWeights())).name);
  if (method == Method::Panels)
    return format.str() + " weights";
  return fmt::format("int8 weights, {} {} input",
                     method == Method::CalibratedCodes ? "calibrated"
                                                       : "measured",
                     getInfo(codes).name);
}

static bool isLayer(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  auto gather = dyn_cast<GatherOp>(op);
  bool isLookUp = gather && gather.getIndices().size() == 2 &&
                  matchIotaAxis(gather.getIndices()[1]);
  bool isProduct =
      composite ? composite.getName() == groupedMatmulName
                : isa<MatmulOp>(op) && typeOf(op->getOperand(1)).getRank() == 2;
  if (!isLookUp && !isProduct && !isa<ConvolutionOp>(op))
    return false;
  Value weights = Layer{op}.getWeights();
  if (!isFloat(dtypeOf(weights)) || !dependsOnWeightsAlone(weights) ||
      dependsOnWeightsAlone(op->getOperand(isLookUp)) ||
      Layer{op}.listParameters().empty())
    return false;

  // Small matrices, such as a router's, save little and may matter much.
  constexpr int64_t leastSide = 16, leastElements = 4096, leastFilter = 2048;
  ArrayRef<Size> shape = typeOf(weights).getDims();
  Size depth = isa<ConvolutionOp>(op) ? product(shape.drop_back())
                                      : shape[shape.size() - 2];
  return min(depth, shape.back()).getValue() >= leastSide &&
         (depth * shape.back()).getValue() >=
             (isa<ConvolutionOp>(op) ? leastFilter : leastElements) &&
         hasWideGroups(op);
}

/// Empty unless `value` is a view of one weight.
static StringRef findWeightName(Value value) {
  auto weight = llvm::dyn_cast_if_present<WeightOp>(findSource(value));
  return weight ? weight.getName() : "";
}

static void chooseMethod(Layer &layer, StringRef format, bool isTable,
                         const codegen::Backend &backend) {
  auto convolution = dyn_cast<ConvolutionOp>(layer.op);
  if (convolution && !format.starts_with("int"))
    return;
  // Embedding tables and filters get int8 instead of int4. An error in a
  // table's row is not averaged away, and a filter is reused too often to gain
  // from fewer bits.
  layer.method = Layer::Method::Panels;
  layer.format = format == "int4" && (isTable || convolution) ? "int8" : format;
  std::optional<DType> fastest = backend.getCodeType();
  bool isCalibrated = !layer.statistics.empty();
  if (!fastest || layer.format != "int8" || isTable ||
      !suitsIntegers(layer.op) || (!convolution && !isCalibrated))
    return;
  // Without calibration's factor for each channel, 8 bits are too few for the
  // input.
  layer.codes = isCalibrated ? *fastest : DType::Int16;
  // Bounding the sums does not pay with few input channels, as in an RGB image.
  constexpr int64_t leastChannels = 16;
  layer.isBounded =
      isCalibrated && backend.sumsInShorts() &&
      typeOf(layer.getWeights()).getDims().take_back(2)[0].getValue() >=
          leastChannels;
  if (layer.isBounded)
    layer.codes = DType::UInt8;
  // A matmul measures a scale for each row even when calibrated. That adapts to
  // a transformer's outlier tokens, and costs little beside the products.
  layer.method = convolution && isCalibrated ? Layer::Method::CalibratedCodes
                                             : Layer::Method::MeasuredCodes;
  if (convolution && backend.prefersFloats(convolution, layer.codes))
    layer.method = Layer::Method::Floats;
}

std::vector<Layer> braze::planLayers(mlir::func::FuncOp function,
                                     StringRef format,
                                     const codegen::Backend &backend) {
  std::vector<Layer> layers;
  if (function->hasAttrOfType<mlir::UnitAttr>(plansAttrName))
    return layers;
  llvm::StringSet<> tables;
  function.walk([&](Operation *op) {
    if (op->getParentOfType<CompositeOp>() || !isLayer(op))
      return;
    layers.push_back({op});
    if (isa<GatherOp>(op))
      tables.insert(findWeightName(op->getOperand(0)));
  });
  tables.erase("");

  auto plans = function->getAttrOfType<mlir::ArrayAttr>(plansAttrName);
  for (auto [i, layer] : llvm::enumerate(layers)) {
    auto plan = plans && i < plans.size() ? dyn_cast<mlir::StringAttr>(plans[i])
                                          : nullptr;
    if (plan && plan == floatPlan)
      continue;
    layer.statistics = plan ? plan.getValue() : "";
    bool isTable = isa<GatherOp>(layer.op) ||
                   tables.contains(findWeightName(layer.getWeights()));
    chooseMethod(layer, format, isTable, backend);
  }
  return layers;
}
