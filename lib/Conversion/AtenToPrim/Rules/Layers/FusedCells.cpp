//===- FusedCells.cpp - The recurrent cells that PyTorch has for CUDA -----===//

#include "Rules/Layers/FusedCells.h"

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

static Tensors splitColumns(Tensor x, int64_t count, Size width) {
  expect(x.rank() == 2, "expected a batch");
  x = matchSize(x, 1, count * width);
  Tensors parts;
  for (int64_t i = 0; i < count; ++i)
    parts.push_back(slice(x, 1, i * width, width));
  return parts;
}

static Tensor addBias(Tensor gates, OptionalTensor bias) {
  return bias ? gates + matchShape(*bias, {gates.size(1)}) : gates;
}

/// The derivatives of `sigmoid` and `tanh`, from their results.
static Tensor sigmoidSlope(Tensor y) { return y * (1 - y); }
static Tensor tanhSlope(Tensor y) { return 1 - y * y; }

static Object toBiasGradient(Tensor ofGates, bool hasBias) {
  return hasBias ? Object(sum(ofGates, {0})) : Object();
}

Tensor rules::lstmGates(Tensor driven, Tensor fed, Size width) {
  Tensors outer = splitColumns(driven, 4, width),
          inner = splitColumns(fed, 4, width);
  auto sum = [&](int gate) { return outer[gate] + inner[gate]; };
  return concat(
      {sigmoid(sum(0)), sigmoid(sum(1)), tanh(sum(2)), sigmoid(sum(3))}, 1);
}

std::pair<Tensor, Tensor> rules::advanceLstm(Tensor workspace, Tensor cell) {
  Tensors gates = splitColumns(workspace, 4, cell.size(1));
  cell = gates[1] * matchShape(cell, gates[1].shape()) + gates[0] * gates[2];
  return {gates[3] * tanh(cell), cell};
}

static std::tuple<Tensor, Tensor, Tensor> lstmCell(Tensor driven, Tensor fed,
                                                   Tensor cell,
                                                   OptionalTensor inputBias,
                                                   OptionalTensor hiddenBias) {
  Tensor gates = lstmGates(addBias(driven, inputBias),
                           addBias(matchShape(fed, driven.shape()), hiddenBias),
                           cell.size(1));
  auto [hidden, next] = advanceLstm(gates, cell);
  return {hidden, next, gates};
}

std::tuple<Tensor, Tensor, Object>
rules::lstmCellGradients(OptionalTensor ofNextHidden, OptionalTensor ofNextCell,
                         Tensor cell, Tensor nextCell, Tensor workspace,
                         bool hasBias) {
  Tensors gates = splitColumns(workspace, 4, cell.size(1));
  Tensor ofHidden = ofNextHidden.value_or(0), squashed = tanh(nextCell),
         ofCell =
             ofHidden * gates[3] * tanhSlope(squashed) + ofNextCell.value_or(0);
  Tensor ofGates = concat({ofCell * gates[2] * sigmoidSlope(gates[0]),
                           ofCell * cell * sigmoidSlope(gates[1]),
                           ofCell * gates[0] * tanhSlope(gates[2]),
                           ofHidden * squashed * sigmoidSlope(gates[3])},
                          1);
  return {ofGates, ofCell * gates[1], toBiasGradient(ofGates, hasBias)};
}

std::tuple<Tensor, Tensor> rules::gruCell(Tensor driven, Tensor fed,
                                          Tensor hidden,
                                          OptionalTensor inputBias,
                                          OptionalTensor hiddenBias) {
  Size width = hidden.size(1);
  Tensors outer = splitColumns(addBias(driven, inputBias), 3, width),
          inner = splitColumns(
              addBias(matchShape(fed, driven.shape()), hiddenBias), 3, width);
  hidden = matchShape(hidden, outer[0].shape());
  Tensor reset = sigmoid(outer[0] + inner[0]),
         update = sigmoid(outer[1] + inner[1]),
         candidate = tanh(outer[2] + reset * inner[2]);
  return {(hidden - candidate) * update + candidate,
          concat({reset, update, candidate, hidden, inner[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Object, Object>
rules::gruCellGradients(Tensor gradient, Tensor workspace, bool hasBias) {
  Tensors saved = splitColumns(workspace, 5, gradient.size(1));
  Tensor reset = saved[0], update = saved[1], candidate = saved[2];
  Tensor ofCandidate = gradient * (1 - update) * tanhSlope(candidate),
         ofReset = ofCandidate * saved[4] * sigmoidSlope(reset),
         ofUpdate = gradient * (saved[3] - candidate) * sigmoidSlope(update);
  Tensor ofDriven = concat({ofReset, ofUpdate, ofCandidate}, 1),
         ofFed = concat({ofReset, ofUpdate, ofCandidate * reset}, 1);
  return {ofDriven, ofFed, gradient * update, toBiasGradient(ofDriven, hasBias),
          toBiasGradient(ofFed, hasBias)};
}

void rules::addFusedCellRules(RuleSet &rules) {
  rules.add("_thnn_fused_lstm_cell", lstmCell);
  rules.add("_thnn_fused_lstm_cell_backward_impl", lstmCellGradients);
  rules.add("_thnn_fused_gru_cell", gruCell);
  rules.add("_thnn_fused_gru_cell_backward", gruCellGradients);
}
