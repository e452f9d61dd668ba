//===- Layers.h - What quantization may change, and how ---------*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_LAYERS_H
#define BRAZE_TRANSFORMS_LAYERS_H

#include "braze/Codegen/Backend.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze {

/// On a function: a string for each layer. That is empty, `floatPlan`, or the
/// name of an f32 weight `[3, channels]` with the least, the greatest and the
/// mean of the layer's input. A unit leaves every layer as it is.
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
  /// The names of the parameters that those are made of.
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
  /// Whether its weights give up some precision for `boundedAttrName`.
  bool isBounded = false;
  /// The weight from the plan, if there is one.
  StringRef statistics;
};

/// In the order of the plans. `format` is a value of the option `quantize`.
std::vector<Layer> planLayers(mlir::func::FuncOp function, StringRef format,
                              const codegen::Backend &backend);

} // namespace braze

#endif // BRAZE_TRANSFORMS_LAYERS_H
