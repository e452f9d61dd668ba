//===- Recurrent.cpp - Recurrent layers and their cells -------------------===//

#include "Rules/Layers/Recurrent.h"

#include "Rules/Families.h"
#include "Rules/Layers/Gates.h"

#include <utility>

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

RecurrentWeights RecurrentWeights::from(std::span<const Tensor> own,
                                        bool hasBias) {
  expect(own.size() >= (hasBias ? 4 : 2), "expected more parameters");
  RecurrentWeights weights{own[0], own[1]};
  if (hasBias)
    weights = {own[0], own[1], own[2], own[3]};
  if (own.size() % 2)
    weights.projection = own.back();
  return weights;
}

/// The next hidden state, and an LSTM's next cell.
static Tensors step(Unit unit, Tensor driven, const Tensors &state,
                    const RecurrentWeights &weights,
                    const Rounding &round = std::identity()) {
  Size width = state.back().size(1);
  int gates = unit == Unit::Lstm ? 4 : unit == Unit::Gru ? 3 : 1;
  driven = matchSize(driven, 1, gates * width);
  Tensor fed =
      matchShape(linear(round(state[0]), weights.hidden, weights.hiddenBias),
                 driven.shape());
  if (unit == Unit::Gru)
    return {advanceGru(driven, fed, state[0]).hidden};
  if (unit != Unit::Lstm)
    return {unit == Unit::Tanh ? tanh(driven + fed) : maximum(driven + fed, 0)};

  auto [hidden, cell] =
      applyLstmGates(activateLstmGates(driven, fed, width), state[1]);
  if (weights.projection)
    hidden = linear(hidden, *weights.projection, {});
  return {matchShape(hidden, state[0].shape()), cell};
}

/// Runs one direction over `x`, which is `[steps, batch, features]`. Gives the
/// last state, and then every step's output.
static Tensors runDirection(Unit unit, Tensor x, OptionalTensor isPresent,
                            const Tensors &initial, RecurrentWeights weights,
                            bool isReversed, const Rounding &round) {
  Size steps = x.size(0);
  if (weights.hiddenBias && unit != Unit::Gru)
    weights.inputBias =
        *weights.inputBias + *std::exchange(weights.hiddenBias, {});
  // The input projection for all steps is one large matrix product.
  Tensor driven = linear(round(x), weights.input, weights.inputBias);
  Tensor outputs = full(join({steps}, initial[0].shape()), 0, x.dtype());
  return repeat(steps, join(initial, {outputs}),
                [&](Size count, const Tensors &carried) {
                  Size time = isReversed ? steps - 1 - count : count;
                  Tensors next = step(unit, getStep(driven, time),
                                      {carried.begin(), carried.end() - 1},
                                      weights, round);
                  for (size_t i = 0; isPresent && i < next.size(); ++i)
                    next[i] = where(getStep(unsqueeze(*isPresent, 2), time),
                                    next[i], carried[i]);
                  return join(next, {setStep(carried.back(), time, next[0])});
                });
}

Tensors rules::runNetwork(const Network &network, Tensor x,
                          OptionalTensor isPresent, const Tensors &initial) {
  expectFloat(x);
  expect(x.rank() == 3 &&
             std::ssize(initial) == 1 + int(network.unit == Unit::Lstm) &&
             network.layers > 0,
         "expected a batch of sequences, their states and at least one layer");
  requireAtMost(1, x.size(0), "a sequence cannot be empty");
  int64_t directions = network.isBidirectional ? 2 : 1,
          runs = network.layers * directions;
  bool isProjected = initial[0].size(-1) != initial.back().size(-1);
  int64_t perRun = 2 + 2 * int(network.hasBias) + int(isProjected);
  expect(std::ssize(network.parameters) == runs * perRun,
         "expected {} parameters, got {}", runs * perRun,
         network.parameters.size());

  Tensors outputs;
  std::vector<Tensors> lastStates(initial.size());
  for (int64_t i = 0; i < runs; ++i) {
    auto weights = RecurrentWeights::from(
        std::span(network.parameters).subspan(i * perRun, perRun),
        network.hasBias);
    Tensors state;
    for (Tensor all : initial) {
      expectSameType(x, all);
      all = matchShape(all, {runs, x.size(1), all.size(-1)});
      state.push_back(getStep(all, i));
    }
    state = runDirection(network.unit, x, isPresent, state, weights,
                         i % directions == 1, network.roundOperand);
    outputs.push_back(state.back());
    for (size_t kind = 0; kind < initial.size(); ++kind)
      lastStates[kind].push_back(state[kind]);
    if (std::ssize(outputs) == directions)
      x = dropout(TensorRef(concat(std::exchange(outputs, {}), 2)),
                  network.dropout, network.isTraining && i + 1 < runs)
              .read();
  }
  Tensors results{x};
  for (const Tensors &last : lastStates)
    results.push_back(stack(last, 0));
  return results;
}

Tensors rules::toStates(const Object &given) {
  return given.getSequence() ? Parameter<Tensors>::from(given)
                             : Tensors{given.toTensor()};
}

static void addNetwork(RuleSet &rules, const char *name, Unit unit) {
  rules.add(name, [=](Tensor x, const Object &initial,
                      const Tensors &parameters, bool hasBias, int64_t layers,
                      double dropout, bool isTraining, bool isBidirectional,
                      bool isBatchFirst) {
    Tensors results = runNetwork({unit, parameters, hasBias, layers, dropout,
                                  isTraining, isBidirectional},
                                 isBatchFirst ? transpose(x, 0, 1) : x, {},
                                 toStates(initial));
    std::vector<Object> objects(results.begin(), results.end());
    TensorRef outputs(results[0], contiguousStrides(results[0].shape()));
    objects[0] = isBatchFirst ? outputs.permute({1, 0, 2}) : outputs;
    return Object::tuple(objects);
  });
  rules.add(fmt::format("{}.data", name),
            [=](Tensor data, Tensor sizes, const Object &initial,
                const Tensors &parameters, bool hasBias, int64_t layers,
                double dropout, bool isTraining, bool isBidirectional) {
              Tensors states = toStates(initial);
              expect(!states.empty(), "expected a state");
              Packing packing(sizes, states[0].size(1));
              Tensors results =
                  runNetwork({unit, parameters, hasBias, layers, dropout,
                              isTraining, isBidirectional},
                             packing.pad(data, 0), packing.isPresent, states);
              results[0] = packing.pack(results[0], data.size(0));
              return Object::tuple({results.begin(), results.end()});
            });
  rules.add(fmt::format("{}_cell", name),
            [=](Tensor x, const Object &given, Tensor input, Tensor hidden,
                OptionalTensor inputBias, OptionalTensor hiddenBias) {
              Tensors state = toStates(given);
              expect(x.rank() == 2 &&
                         std::ssize(state) == 1 + int(unit == Unit::Lstm),
                     "expected a batch and its state");
              for (Tensor &each : state)
                each = matchShape(each, {x.size(0), hidden.size(1)});
              state = step(unit, linear(x, input, inputBias), state,
                           {input, hidden, inputBias, hiddenBias});
              return unit == Unit::Lstm ? Object::tuple({state[0], state[1]})
                                        : Object(state[0]);
            });
}

/// The rule for `_cudnn_rnn`. Its last two results stand in for cuDNN's own
/// buffers, which only its backward pass reads.
static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
runAsCudnn(Tensor x, const Tensors &parameters, int64_t perRun,
           OptionalTensor flatWeights, Tensor hidden, OptionalTensor cell,
           int64_t mode, Ignored /*width*/, Ignored /*projection*/,
           int64_t layers, bool isBatchFirst, double dropout, bool isTraining,
           bool isBidirectional, const Shape &batchSizes,
           Ignored /*dropoutState*/) {
  constexpr std::array units{Unit::Relu, Unit::Tanh, Unit::Lstm, Unit::Gru};
  if (isTraining)
    unsupported("its gradient needs the memory that cuDNN reserves");
  expect(0 <= mode && mode < std::ssize(units), "there is no mode {}", mode);
  Network network{units[mode], parameters, perRun >= 4,    layers,
                  dropout,     isTraining, isBidirectional};
  Tensors states = cell ? Tensors{hidden, *cell} : Tensors{hidden}, results;
  if (batchSizes.empty()) {
    auto orient = [&](Tensor y) {
      return isBatchFirst ? transpose(y, 0, 1) : y;
    };
    results = runNetwork(network, orient(x), {}, states);
    results[0] = orient(results[0]);
  } else {
    Tensors sizes;
    for (Size size : batchSizes)
      sizes.push_back(full({1}, size, DType::Int64));
    Packing packing(concat(sizes, 0), hidden.size(1));
    results = runNetwork(network, packing.pad(x, 0), packing.isPresent, states);
    results[0] = packing.pack(results[0], x.size(0));
  }
  Tensor none = full({0}, 0, x.dtype());
  return {results[0], results[1], cell ? results[2] : none,
          full({0}, 0, DType::UInt8), flatWeights.value_or(none)};
}

void rules::addRecurrentRules(RuleSet &rules) {
  rules.add("_cudnn_rnn", runAsCudnn);
  for (size_t i = 0; i < unitNames.size(); ++i)
    addNetwork(rules, unitNames[i], Unit(i));
}
