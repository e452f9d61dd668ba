//===- Gates.h - The equations of an LSTM and a GRU -------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_GATES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_GATES_H

#include "Rules/Rules.h"

// `driven` is the product of a cell's input with its weight, and `fed` is that
// of its hidden state. Each has one block of columns for each gate.
namespace braze::rules {

/// Splits a matrix into `count` blocks of `width` columns.
inline Tensors splitColumns(Tensor x, int64_t count, Size width) {
  expect(x.rank() == 2, "expected a batch");
  x = matchSize(x, 1, count * width);
  Tensors parts;
  for (int64_t i = 0; i < count; ++i)
    parts.push_back(slice(x, 1, i * width, width));
  return parts;
}

/// An LSTM's input, forget, cell and output gates.
inline Tensors activateLstmGates(Tensor driven, Tensor fed, Size width) {
  Tensors sums = splitColumns(driven + fed, 4, width);
  return {sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])};
}

/// The next hidden state and the next cell.
inline std::pair<Tensor, Tensor> applyLstmGates(const Tensors &gates,
                                                Tensor cell) {
  cell = gates[1] * matchShape(cell, gates[1].shape()) + gates[0] * gates[2];
  return {gates[3] * tanh(cell), cell};
}

struct GruStep {
  Tensor reset, update, candidate;
  /// The block of `fed` that the reset gate scales.
  Tensor recalled;
  Tensor hidden;
};

inline GruStep advanceGru(Tensor driven, Tensor fed, Tensor hidden) {
  Size width = hidden.size(1);
  Tensors outer = splitColumns(driven, 3, width),
          inner = splitColumns(fed, 3, width);
  Tensor reset = sigmoid(outer[0] + inner[0]),
         update = sigmoid(outer[1] + inner[1]),
         candidate = tanh(outer[2] + reset * inner[2]);
  return {reset, update, candidate, inner[2],
          (hidden - candidate) * update + candidate};
}

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_GATES_H
