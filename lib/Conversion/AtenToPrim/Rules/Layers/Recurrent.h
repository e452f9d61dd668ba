//===- Recurrent.h - What both passes of a recurrent layer share *- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_RECURRENT_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_RECURRENT_H

#include "Rules/Rules.h"

namespace braze::rules {

enum class Unit : uint8_t { Tanh, Relu, Gru, Lstm };
/// The operator's name for each `Unit`.
inline constexpr std::array<const char *, 4> unitNames = {
    "rnn_tanh", "rnn_relu", "gru", "lstm"};

/// The weights of one direction of one layer.
struct RecurrentWeights {
  /// Takes the weights in the order of PyTorch's flat parameter list.
  static RecurrentWeights from(std::span<const Tensor> own, bool hasBias);

  Tensor input, hidden;
  std::optional<Tensor> inputBias, hiddenBias, projection;
};

using Rounding = std::function<Tensor(Tensor)>;

struct Network {
  Unit unit;
  Tensors parameters;
  bool hasBias;
  int64_t layers;
  double dropout;
  bool isTraining, isBidirectional;
  /// What a quantized network does to the left side of each product.
  Rounding roundOperand = std::identity();
};

/// Takes `[steps, batch, features]`, and optionally a `[steps, batch]` mask
/// that is false at padding. Gives the outputs, the last hidden states and an
/// LSTM's last cell states.
Tensors runNetwork(const Network &network, Tensor x,
                   std::optional<Tensor> isPresent, const Tensors &initial);
/// Lists the states in a single tensor, or in an LSTM's pair of tensors.
Tensors toStates(const Object &given);

/// The layout of a `PackedSequence`: sequences of decreasing length, stored
/// step by step without padding.
struct Packing {
  Packing(Tensor batchSizes, Size batch)
      : sizes(batchSizes),
        isPresent(iota({sizes.size(0), batch}, 1) < unsqueeze(sizes, 1)) {}

  /// Unpacks `data` to `[steps, batch, ...]`, with `filler` as the padding.
  Tensor pad(Tensor data, Tensor filler) const;
  Tensor pack(Tensor padded, std::optional<Size> count = {}) const;

  Tensor sizes, isPresent;
};

/// One step's matrix of `[steps, batch, features]`.
inline Tensor getStep(Tensor all, Size time) {
  return reshape(slice(all, 0, time, 1), {all.size(1), all.size(2)});
}
inline Tensor setStep(Tensor all, Size time, Tensor matrix) {
  return updateSlice(all, unsqueeze(matrix, 0), {time, 0, 0});
}

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_RECURRENT_H
