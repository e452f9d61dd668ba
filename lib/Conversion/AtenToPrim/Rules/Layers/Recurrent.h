//===- Recurrent.h - What both passes of a recurrent layer share *- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_RECURRENT_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_RECURRENT_H

#include "Rules/Rules.h"

namespace braze::rules {

enum class Unit : uint8_t { Tanh, Relu, Gru, Lstm };
/// The operator for each.
inline constexpr std::array<const char *, 4> unitNames = {
    "rnn_tanh", "rnn_relu", "gru", "lstm"};

/// The weights of one direction of one layer.
struct RecurrentWeights {
  /// From PyTorch's list of them.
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

/// Takes `[steps, batch, features]`, and which of those steps there are. Gives
/// the outputs, and then each kind of last state.
Tensors runNetwork(const Network &network, Tensor x,
                   std::optional<Tensor> isPresent, const Tensors &initial);
/// From one tensor, or an LSTM's pair.
Tensors toStates(const Object &given);

/// Sequences of falling lengths, stored step by step without padding.
struct Packing {
  Packing(Tensor batchSizes, Size batch)
      : sizes(batchSizes),
        isPresent(iota({sizes.size(0), batch}, 1) < unsqueeze(sizes, 1)) {}

  /// To `[steps, batch, ...]`.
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
