//===- Layers.h - What quantization may change, and how ---------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_LAYERS_H
#define BRAZE_TRANSFORMS_LAYERS_H

#include "braze/Codegen/Backend.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze {

/// On a function: a plan for each layer, as a string. A plan is empty,
/// `floatPlan`, or the name of an f32 weight `[3, channels]` with the minimum,
/// maximum and mean of the layer's input. A unit attribute in place of the
/// array turns quantization off.
inline constexpr llvm::StringLiteral plansAttrName = "prim.plans";
inline constexpr llvm::StringLiteral floatPlan = "float";

/// A product, a convolution or a look-up whose weights are float parameters.
struct Layer {
  enum class Method : uint8_t {
    Floats,
    /// The weights become a `prim.dequantize`.
    Panels,
    /// The input is rounded too, with a scale for each row or image.
    MeasuredCodes,
    /// The input is rounded with scales from calibration.
    CalibratedCodes,
  };

  Value getWeights() const;
  /// The names of the parameters from which the layer's weights are computed.
  SmallVector<StringRef> listParameters() const;
  /// Whether its input and its result can be returned from the function.
  bool isObservable() const;
  /// The number of input channels that calibration measures, or 0 if it cannot.
  int64_t countObservedChannels() const;
  /// Such as "int8 weights, calibrated uint8 input".
  std::string describe() const;

  Operation *op;
  Method method = Method::Floats;
  /// The format in which the weights are stored.
  StringRef format;
  /// The integer type to which the input is rounded.
  DType codes = DType::Int16;
  /// Whether the weights are rounded more coarsely, so that they keep the
  /// promise of `boundedAttrName`.
  bool isBounded = false;
  /// The name of the weight with the calibration statistics, or empty.
  StringRef statistics;
};

/// Finds the function's layers, in the order of `plansAttrName`, and chooses
/// how to quantize each. `format` is a value of the option `quantize`.
std::vector<Layer> planLayers(mlir::func::FuncOp function, StringRef format,
                              const codegen::Backend &backend);

} // namespace braze

#endif // BRAZE_TRANSFORMS_LAYERS_H
