//===- FusedCells.h - One step of an LSTM or a GRU, and back ----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H

#include "Rules/Layers/Gates.h"

// A *workspace* holds what the backward pass needs.
namespace braze::rules {

/// Computes an LSTM's four activated gates, which are also its workspace.
Tensor lstmGates(Tensor driven, Tensor fed, Size width);
/// The next hidden state and the next cell.
std::pair<Tensor, Tensor> advanceLstm(Tensor workspace, Tensor cell);
/// Gives the gradients of the gates' inputs (the same for `driven` and `fed`),
/// of the cell state, and of the biases (the same for both).
std::tuple<Tensor, Tensor, Object>
lstmCellGradients(std::optional<Tensor> ofNextHidden,
                  std::optional<Tensor> ofNextCell, Tensor cell,
                  Tensor nextCell, Tensor workspace, bool hasBias);

/// Gives the next hidden state, and the workspace.
std::tuple<Tensor, Tensor> gruCell(Tensor driven, Tensor fed, Tensor hidden,
                                   std::optional<Tensor> inputBias,
                                   std::optional<Tensor> hiddenBias);
/// Gives the gradients of the cell's five operands.
std::tuple<Tensor, Tensor, Tensor, Object, Object>
gruCellGradients(Tensor gradient, Tensor workspace, bool hasBias);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H
