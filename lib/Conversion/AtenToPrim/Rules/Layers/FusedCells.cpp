//===- FusedCells.cpp - The recurrent cells that PyTorch has for CUDA -----===//

#include "Rules/Layers/FusedCells.h"

#include "Rules/Families.h"

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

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
  return concat(activateLstmGates(driven, fed, width), 1);
}

std::pair<Tensor, Tensor> rules::advanceLstm(Tensor workspace, Tensor cell) {
  return applyLstmGates(splitColumns(workspace, 4, cell.size(1)), cell);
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
  fed = addBias(matchShape(fed, driven.shape()), hiddenBias);
  hidden = matchShape(hidden, {driven.size(0), hidden.size(1)});
  GruStep step = advanceGru(addBias(driven, inputBias), fed, hidden);
  return {step.hidden, concat({step.reset, step.update, step.candidate, hidden,
                               step.recalled},
                              1)};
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
