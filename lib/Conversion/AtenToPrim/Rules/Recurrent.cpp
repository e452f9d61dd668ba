//===- Recurrent.cpp - Recurrent layers -----------------------------------===//

#include "Rules/Rules.h"

#include <utility>

using namespace braze;
using namespace braze::rules;

namespace {
/// The weights of one direction of one layer.
struct LstmWeights {
  Tensor input, hidden;
  std::optional<Tensor> bias, projection;
};

struct LstmState {
  Tensor outputs, hidden, cell;
};
} // namespace

/// Runs one direction over `x`, which is `[steps, batch, features]`.
static LstmState runLstm(Tensor x, Tensor hidden, Tensor cell,
                         const LstmWeights &weights, bool isReversed) {
  Size steps = x.size(0), width = cell.size(1);
  // The inputs' share of every step's gates is one large product.
  Tensor driven =
      matchSize(linear(x, weights.input, weights.bias), 2, 4 * width);
  Tensor outputs = full(join({steps}, hidden.shape()), 0, x.dtype());

  Tensors last = repeat(
      steps, {outputs, hidden, cell}, [&](Size step, const Tensors &state) {
        Size time = isReversed ? steps - 1 - step : step;
        Tensor gates =
            reshape(slice(driven, 0, time, 1), {x.size(1), 4 * width});
        gates = gates +
                matchShape(linear(state[1], weights.hidden, {}), gates.shape());
        auto gate = [&](int i) { return slice(gates, 1, i * width, width); };
        Tensor nextCell =
            sigmoid(gate(1)) * state[2] + sigmoid(gate(0)) * tanh(gate(2));
        Tensor next = sigmoid(gate(3)) * tanh(nextCell);
        if (weights.projection)
          next = linear(next, *weights.projection, {});
        next = matchShape(next, hidden.shape());
        return Tensors{updateSlice(state[0], unsqueeze(next, 0), {time, 0, 0}),
                       next, nextCell};
      });
  return {last[0], last[1], last[2]};
}

static std::tuple<TensorRef, Tensor, Tensor>
lstm(Tensor x, const Tensors &initial, const Tensors &parameters, bool hasBias,
     int64_t layers, double dropout, bool isTraining, bool isBidirectional,
     bool isBatchFirst) {
  if (isTraining && dropout > 0 && layers > 1)
    unsupported("it is random in training mode; call model.eval() first");
  expectFloat(x);
  expect(x.rank() == 3 && initial.size() == 2 && layers > 0,
         "expected a batch of sequences, two states and at least one layer");
  if (isBatchFirst)
    x = transpose(x, 0, 1);
  requireAtMost(1, x.size(0), "a sequence cannot be empty");

  int64_t directions = isBidirectional ? 2 : 1, runs = layers * directions;
  bool isProjected = initial[0].size(-1) != initial[1].size(-1);
  int64_t perRun = 2 + 2 * int(hasBias) + int(isProjected);
  expect(std::ssize(parameters) == runs * perRun,
         "expected {} parameters, got {}", runs * perRun, parameters.size());
  auto initialOf = [&](Tensor all, int64_t run) {
    expectSameType(x, all);
    all = matchShape(all, {runs, x.size(1), all.size(-1)});
    return reshape(slice(all, 0, run, 1), {x.size(1), all.size(-1)});
  };

  Tensors hiddens, cells, outputs;
  for (int64_t run = 0; run < runs; ++run) {
    std::span<const Tensor> own =
        std::span(parameters).subspan(run * perRun, perRun);
    LstmWeights weights{own[0], own[1]};
    if (hasBias)
      weights.bias = own[2] + own[3];
    if (isProjected)
      weights.projection = own.back();
    Tensor hidden = initialOf(initial[0], run);
    LstmState state = runLstm(x, hidden, initialOf(initial[1], run), weights,
                              run % directions == 1);
    outputs.push_back(state.outputs);
    hiddens.push_back(state.hidden);
    cells.push_back(state.cell);
    if (std::ssize(outputs) == directions)
      x = concat(std::exchange(outputs, {}), 2);
  }
  TensorRef result(x, contiguousStrides(x.shape()));
  return {isBatchFirst ? result.permute({1, 0, 2}) : result, stack(hiddens, 0),
          stack(cells, 0)};
}

void rules::addRecurrentRules(RuleSet &rules) { rules.add("lstm", lstm); }
