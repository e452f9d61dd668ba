//===- FusedCells.h - One step of an LSTM or a GRU, and back ----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H

#include "Rules/Rules.h"

// Each cell takes the products of its input and of its state with their
// weights. Its last result is a *workspace* with what its gradient needs.
namespace braze::rules {

/// An LSTM's workspace: its gates, from their two products.
Tensor lstmGates(Tensor driven, Tensor fed, Size width);
/// The next hidden state and the next cell.
std::pair<Tensor, Tensor> advanceLstm(Tensor workspace, Tensor cell);
/// Gives the gradients of either product, of the cell and of either bias.
std::tuple<Tensor, Tensor, Object>
lstmCellGradients(std::optional<Tensor> ofNextHidden,
                  std::optional<Tensor> ofNextCell, Tensor cell,
                  Tensor nextCell, Tensor workspace, bool hasBias);

/// Gives the next hidden state.
std::tuple<Tensor, Tensor> gruCell(Tensor driven, Tensor fed, Tensor hidden,
                                   std::optional<Tensor> inputBias,
                                   std::optional<Tensor> hiddenBias);
/// Gives the gradients of the cell's five operands.
std::tuple<Tensor, Tensor, Tensor, Object, Object>
gruCellGradients(Tensor gradient, Tensor workspace, bool hasBias);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_FUSEDCELLS_H
