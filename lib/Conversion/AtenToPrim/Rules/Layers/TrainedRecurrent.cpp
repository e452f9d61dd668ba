//===- TrainedRecurrent.cpp - A recurrent layer, forward and back ---------===//

#include "Rules/Families.h"
#include "Rules/Layers/FusedCells.h"
#include "Rules/Layers/Recurrent.h"

using namespace braze;
using namespace braze::rules;

static Tensor flatten(Tensor all) {
  return reshape(all, {all.size(0) * all.size(1), all.size(2)});
}

/// The gradient of the weight that takes `inputs` to the products.
static Tensor findWeightGradient(Tensor ofProducts, Tensor inputs) {
  return matmul(transpose(flatten(ofProducts), 0, 1), flatten(inputs));
}

static Tensor widen(Tensor x) { return x.to(getComputeType(x.dtype())); }

namespace {
/// One direction of one layer. The forward pass saves each step's gates on a
/// *tape*. The backward pass then needs only a small product in each step, and
/// a few large products after the loop.
struct Direction {
  /// Gives the outputs, each last state, and the tape.
  Tensors run() const;
  /// Gives the gradients of `x`, of each first state and of each weight.
  Tensors differentiate(Tensor outputs, const Tensors &tape, Tensor ofOutputs,
                        const Tensors &ofLast) const;

  /// The position in the sequence that iteration `number` handles.
  Size getTime(Size number) const {
    return isReversed ? x.size(0) - 1 - number : number;
  }
  /// The width of each tensor of the tape: the cell's workspace, and an LSTM's
  /// cell before the step.
  Shape getTapeWidths() const;
  /// Gives the next states, and then the step's entries in the tape.
  Tensors step(Tensor driven, const Tensors &states) const;
  struct StepGradients {
    /// The gradients of the input's and of the hidden state's products.
    Tensor driven, fed;
    /// The gradient of each previous state, without the part through `fed`.
    Tensors states;
  };
  /// Takes the gradients of the step's next states.
  StepGradients stepBack(Size time, Tensor outputs, const Tensors &tape,
                         Tensors ofNext) const;

  Unit unit;
  Tensor x, isPresent;
  Tensors initial;
  RecurrentWeights weights;
  bool isReversed;
};

/// The operands that both passes take, as padded tensors of the compute type.
struct Layer {
  Layer(const std::string &name, Tensor x, std::optional<Tensor> batchSizes,
        Tensors initial, Tensors parameters, bool hasBias);

  Tensor pad(Tensor data) const {
    return widen(packing ? packing->pad(data, 0) : data);
  }
  /// Undoes `pad`.
  Tensor restore(Tensor padded) const {
    return (packing ? packing->pack(padded, rows) : padded).to(dtype);
  }

  DType dtype;
  Size rows;
  std::optional<Packing> packing;
  std::vector<Direction> directions;
};
} // namespace

Shape Direction::getTapeWidths() const {
  Size width = initial.back().size(1);
  if (unit == Unit::Lstm)
    return {4 * width, width};
  return unit == Unit::Gru ? Shape{5 * width} : Shape{};
}

Tensors Direction::step(Tensor driven, const Tensors &states) const {
  Tensor fed = matchShape(linear(states[0], weights.hidden, weights.hiddenBias),
                          driven.shape());
  // A GRU's reset gate scales `fed`, so the input bias cannot be added to
  // `fed`.
  if (unit == Unit::Gru) {
    auto [hidden, workspace] =
        gruCell(driven, fed, states[0], weights.inputBias, {});
    return {hidden, workspace};
  }
  if (weights.inputBias)
    fed = fed + matchShape(*weights.inputBias, {fed.size(1)});
  if (unit != Unit::Lstm)
    return {unit == Unit::Tanh ? tanh(driven + fed) : maximum(driven + fed, 0)};
  Tensor gates = lstmGates(driven, fed, states[1].size(1));
  auto [hidden, cell] = advanceLstm(gates, states[1]);
  if (weights.projection)
    hidden = linear(hidden, *weights.projection, {});
  return {matchShape(hidden, states[0].shape()), cell, gates, states[1]};
}

Tensors Direction::run() const {
  Tensor driven = linear(x, weights.input, {});
  int64_t states = std::ssize(initial);
  // The loop carries the states, the outputs and the tape.
  Tensors carried = initial;
  for (Size width : join({initial[0].size(1)}, getTapeWidths()))
    carried.push_back(full({x.size(0), x.size(1), width}, 0, x.dtype()));
  // An LSTM's gates overwrite the input's products, which the step has just
  // brought into the cache.
  bool isLstm = unit == Unit::Lstm;
  if (isLstm)
    carried[states + 1] = matchShape(driven, carried[states + 1].shape());
  carried = repeat(x.size(0), carried, [&](Size number, Tensors all) {
    Size time = getTime(number);
    Tensors next = step(getStep(isLstm ? all[states + 1] : driven, time),
                        {all.begin(), all.begin() + states});
    for (int64_t i = 0; i < states; ++i)
      all[i] = where(getStep(isPresent, time), next[i], all[i]);
    next.insert(next.begin() + states, all[0]);
    for (size_t i = states; i < all.size(); ++i)
      all[i] = setStep(all[i], time, next[i]);
    return all;
  });
  std::rotate(carried.begin(), carried.begin() + states,
              carried.begin() + states + 1);
  return carried;
}

Direction::StepGradients Direction::stepBack(Size time, Tensor outputs,
                                             const Tensors &tape,
                                             Tensors ofNext) const {
  if (unit == Unit::Lstm) {
    if (weights.projection)
      ofNext[0] = matmul(ofNext[0], *weights.projection);
    Tensor gates = getStep(tape[0], time), cell = getStep(tape[1], time),
           next = advanceLstm(gates, cell).second;
    auto [ofGates, ofCell, none] =
        lstmCellGradients(ofNext[0], ofNext[1], cell, next, gates, false);
    return {ofGates, ofGates, {0, ofCell}};
  }
  if (unit == Unit::Gru) {
    auto all = gruCellGradients(ofNext[0], getStep(tape[0], time), false);
    return {std::get<0>(all), std::get<1>(all), {std::get<2>(all)}};
  }
  Tensor y = getStep(outputs, time);
  Tensor ofGate = unit == Unit::Tanh ? ofNext[0] * (1 - y * y)
                                     : where(y <= 0, 0, ofNext[0]);
  return {ofGate, ofGate, {Tensor(0)}};
}

Tensors Direction::differentiate(Tensor outputs, const Tensors &tape,
                                 Tensor ofOutputs,
                                 const Tensors &ofLast) const {
  Size steps = x.size(0);
  outputs = where(isPresent, outputs, initial[0]);
  // The loop carries the states' gradients and every step's gradient of the
  // input product. It may then carry those of a GRU's hidden product, or of a
  // projection's output.
  size_t states = ofLast.size();
  Shape products{steps, x.size(1), weights.input.size(0)};
  // An LSTM's gate gradients overwrite the gates on the tape.
  bool isLstm = unit == Unit::Lstm;
  Tensors carried =
      join(ofLast, {isLstm ? tape[0] : full(products, 0, x.dtype())});
  if (unit == Unit::Gru || weights.projection)
    carried.push_back(
        full(weights.projection ? outputs.shape() : products, 0, x.dtype()));
  carried = repeat(steps, carried, [&](Size number, Tensors next) {
    Size time = getTime(steps - 1 - number);
    Tensor isHere = getStep(isPresent, time);
    next[0] = next[0] + getStep(ofOutputs, time);
    StepGradients of = stepBack(
        time, outputs, isLstm ? Tensors{next[states], tape[1]} : tape, next);
    auto note = [&](size_t i, Tensor part) {
      next[i] = setStep(next[i], time, where(isHere, part, 0));
    };
    note(states, of.driven);
    if (next.size() > states + 1)
      note(states + 1, weights.projection ? next[0] : of.fed);
    of.states[0] = of.states[0] + matmul(of.fed, weights.hidden);
    for (size_t i = 0; i < states; ++i)
      next[i] = where(isHere, of.states[i], next[i]);
    return next;
  });

  Tensor first = unsqueeze(initial[0], 0);
  Tensor before =
      concat(isReversed ? Tensors{slice(outputs, 0, 1, steps - 1), first}
                        : Tensors{first, slice(outputs, 0, 0, steps - 1)},
             0);
  Tensor ofDriven = carried[states],
         ofFed = unit == Unit::Gru ? carried.back() : ofDriven;
  Tensors results{matmul(ofDriven, weights.input)};
  results.insert(results.end(), carried.begin(),
                 carried.begin() + std::ssize(ofLast));
  results.push_back(findWeightGradient(ofDriven, x));
  results.push_back(findWeightGradient(ofFed, before));
  if (weights.inputBias)
    results = join(results, {sum(ofDriven, {0, 1}), sum(ofFed, {0, 1})});
  if (weights.projection)
    results.push_back(
        matmul(transpose(flatten(carried.back()), 0, 1),
               advanceLstm(flatten(tape[0]), flatten(tape[1])).first));
  return results;
}

Layer::Layer(const std::string &name, Tensor x,
             std::optional<Tensor> batchSizes, Tensors initial,
             Tensors parameters, bool hasBias)
    : dtype(x.dtype()), rows(x.size(0)) {
  const auto *found = std::ranges::find(unitNames, name);
  auto unit = Unit(found - unitNames.begin());
  expect(found != unitNames.end() &&
             std::ssize(initial) == 1 + int(unit == Unit::Lstm),
         "expected a recurrent operator and its states");
  expectFloat(x);
  for (Tensors *group : {&initial, &parameters})
    for (Tensor &each : *group) {
      expectSameType(x, each);
      each = widen(each);
    }
  if (batchSizes)
    packing.emplace(*batchSizes, initial[0].size(1));
  x = pad(x);
  int64_t count = getStatic(initial[0].size(0));
  expect(x.rank() == 3 && (count == 1 || count == 2),
         "expected a batch of sequences, and a state for each direction");
  requireAtMost(1, x.size(0), "a sequence cannot be empty");
  Tensor isPresent = packing
                         ? unsqueeze(packing->isPresent, 2)
                         : full({x.size(0), x.size(1), 1}, true, DType::Bool);
  int64_t perRun = std::ssize(parameters) / count;
  for (int64_t i = 0; i < count; ++i) {
    Tensors first;
    for (Tensor all : initial)
      first.push_back(
          getStep(matchShape(all, {count, x.size(1), all.size(-1)}), i));
    directions.push_back(
        {unit, x, isPresent, first,
         RecurrentWeights::from(
             std::span(parameters).subspan(i * perRun, perRun), hasBias),
         i == 1});
  }
}

/// Stacks each kind of state across the directions. In each direction's
/// `results`, the states follow the first tensor.
static Tensors stackStates(const Layer &layer,
                           const std::vector<Tensors> &results) {
  Tensors stacked;
  for (size_t kind = 0; kind < layer.directions[0].initial.size(); ++kind) {
    Tensors states;
    for (const Tensors &own : results)
      states.push_back(own[1 + kind]);
    stacked.push_back(stack(states, 0).to(layer.dtype));
  }
  return stacked;
}

/// Gives the results of the operator `name` for one layer, and then its tape.
static Tensors runLayer(const std::string &name, Tensor x,
                        std::optional<Tensor> batchSizes,
                        const Tensors &initial, const Tensors &parameters,
                        bool hasBias) {
  Layer layer(name, x, batchSizes, initial, parameters, hasBias);
  std::vector<Tensors> all;
  Tensors outputs, tape;
  for (const Direction &direction : layer.directions) {
    const Tensors &own = all.emplace_back(direction.run());
    outputs.push_back(own[0]);
    tape.insert(tape.end(), own.begin() + 1 + std::ssize(initial), own.end());
  }
  return join(
      join({layer.restore(concat(outputs, 2))}, stackStates(layer, all)), tape);
}

/// `gradients` are those of the layer's results, less its tape. Gives those of
/// `x`, of each first state and of each parameter.
static Tensors differentiateLayer(const std::string &name, Tensor x,
                                  std::optional<Tensor> batchSizes,
                                  const Tensors &initial,
                                  const Tensors &parameters, bool hasBias,
                                  Tensor outputs, const Tensors &tape,
                                  const Tensors &gradients) {
  Layer layer(name, x, batchSizes, initial, parameters, hasBias);
  int64_t entries = std::ssize(layer.directions[0].getTapeWidths());
  expect(gradients.size() == 1 + initial.size() &&
             std::ssize(tape) == entries * std::ssize(layer.directions),
         "expected the layer's tape, and a gradient for each other result");
  std::vector<Tensors> all;
  Tensor ofInput = 0;
  Tensors ofParameters;
  for (const Direction &direction : layer.directions) {
    int64_t i = std::ssize(all);
    Size width = initial[0].size(2);
    auto getOwn = [&](Tensor both) {
      return slice(layer.pad(both), 2, i * width, width);
    };
    Tensors ofLast;
    for (size_t kind = 0; kind < initial.size(); ++kind)
      ofLast.push_back(getStep(widen(gradients[1 + kind]), i));
    auto entry = tape.begin() + i * entries;
    const Tensors &own = all.emplace_back(
        direction.differentiate(getOwn(outputs), {entry, entry + entries},
                                getOwn(gradients[0]), ofLast));
    ofInput = ofInput + own[0];
    for (size_t k = 1 + initial.size(); k < own.size(); ++k)
      ofParameters.push_back(own[k].to(layer.dtype));
  }
  return join(join({layer.restore(ofInput)}, stackStates(layer, all)),
              ofParameters);
}

void rules::addTrainedRecurrentRules(RuleSet &rules) {
  rules.add("_recurrent_layer", runLayer);
  rules.add("_recurrent_layer_backward", differentiateLayer);
  rules.add("_pad_packed_sequence_backward",
            [](Tensor gradient, Tensor sizes, bool isBatchFirst, Size rows) {
              gradient = isBatchFirst ? transpose(gradient, 0, 1) : gradient;
              return Packing(sizes, gradient.size(1))
                  .pack(slice(gradient, 0, 0, sizes.size(0)), rows);
            });
  rules.add(
      "_pack_padded_sequence_backward",
      [](Tensor gradient, const Shape &shape, Tensor sizes, bool isBatchFirst) {
        expect(shape.size() >= 2, "expected a batch of sequences");
        sizes = updateSlice(full({shape[isBatchFirst]}, 0, DType::Int64), sizes,
                            {0});
        Tensor padded = Packing(sizes, shape[!isBatchFirst]).pad(gradient, 0);
        return isBatchFirst ? transpose(padded, 0, 1) : padded;
      });
}
