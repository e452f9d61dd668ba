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

  /// What stands for the layer's result, which is left as it is.
  Value round(const Layer &layer);
  /// Has the layer's users read that.
  void replace(const Layer &layer);
  /// Has the sums that read a calibrated input read its codes, so that no float
  /// copy of it is stored. It follows the last `replace`.
  void shareCodes();

private:
  /// A layer's input, divided by a factor for each channel and then rounded.
  struct Input {
    Affine rounded;
    /// Null if the layer is not calibrated.
    codegen::Term factors;
  };

  /// A layer's result as `sums * factors + offsets`, with a vector of each.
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
  /// By a calibrated input, and the greatest code that its layer can sum.
  DenseMap<std::pair<Value, int64_t>, Input> shared;
  /// The inputs that `shareCodes` replaces, and what their codes stand for.
  SmallVector<std::pair<Value, Value>> restored;
};

} // namespace braze

#endif // BRAZE_TRANSFORMS_QUANTIZE_LAYERROUNDER_H
