//===- LayerRounder.h - Computes a float layer in fewer bits ----*- C++ -*-===//

#ifndef BRAZE_TRANSFORMS_QUANTIZE_LAYERROUNDER_H
#define BRAZE_TRANSFORMS_QUANTIZE_LAYERROUNDER_H

#include "Codes.h"
#include "braze/Transforms/Layers.h"

namespace braze {

class LayerRounder {
public:
  LayerRounder(MLIRContext *context, ArrayRef<Layer> layers,
               int64_t panelColumns);

  /// Builds and returns the quantized layer's result. The original op and its
  /// users are left as they are.
  Value round(const Layer &layer);
  /// Builds the quantized layer, and makes the original's users read its
  /// result.
  void replace(const Layer &layer);
  /// Makes residual additions that read a calibrated input read its codes
  /// instead, so that no float copy is stored. Call it after the last
  /// `replace`.
  void shareCodes();

private:
  /// A layer's input, divided by a factor for each channel and then rounded.
  struct Input {
    Affine rounded;
    /// Null if the layer is not calibrated.
    codegen::Term factors;
  };

  /// A layer's result as `sums * factors + offsets`, with one factor and one
  /// offset for each column.
  struct Product {
    Value finish(codegen::Rewriter &at, DType dtype) const;

    Value sums, factors, offsets;
  };

  Product multiply(const Layer &layer);
  Value readPanels(const Layer &layer);
  Input roundInput(const Layer &layer);
  /// Whether nothing needs the floats of this calibrated layer's input.
  bool isReplaceable(const Layer &layer) const;

  codegen::Rewriter rewriter;
  int64_t panelColumns;
  llvm::DenseSet<Operation *> calibrated;
  /// Rounded inputs that layers share, keyed by the float input and by the
  /// greatest code that the layer allows.
  DenseMap<std::pair<Value, int64_t>, Input> shared;
  /// The inputs that `shareCodes` replaces, each with its dequantized codes.
  SmallVector<std::pair<Value, Value>> restored;
};

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_LAYERROUNDER_H
