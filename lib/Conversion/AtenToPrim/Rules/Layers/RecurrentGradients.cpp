//===- RecurrentGradients.cpp - A recurrent layer, back through time ------===//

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

namespace {
/// One direction of one layer, whose outputs are known. So only the gradient of
/// the state needs a product at each step, and all others are large ones.
class Direction {
public:
  /// `outputs` has the first state wherever a step is not present.
  Direction(Unit unit, Tensor x, Tensor outputs, Tensor isPresent,
            const Tensors &initial, const RecurrentWeights &weights,
            bool isReversed);

  /// Gives the gradients of `x`, of each first state and of each weight.
  Tensors differentiate(Tensor ofOutputs, const Tensors &ofLast) const;

private:
  /// When the step with this number is taken.
  Size getTime(Size number) const {
    return isReversed ? steps - 1 - number : number;
  }
  /// An LSTM's cell before each step.
  Tensor findCells(Tensor first) const;
  struct StepGradients {
    Tensor driven, fed;
    /// What reaches each earlier state other than through `fed`.
    Tensors states;
  };
  /// Takes the gradients of the step's next states.
  StepGradients stepBack(Size time, Tensors ofNext) const;

  Unit unit;
  Tensor x, outputs, isPresent;
  RecurrentWeights weights;
  bool isReversed;
  Size steps;
  /// For every step: the state before it, and its two products.
  Tensor before, driven, fed;
  /// For an LSTM, these too.
  Tensor gates = 0, cells = 0;
};
} // namespace

Direction::Direction(Unit unit, Tensor x, Tensor outputs, Tensor isPresent,
                     const Tensors &initial, const RecurrentWeights &weights,
                     bool isReversed)
    : unit(unit), x(x), outputs(outputs), isPresent(isPresent),
      weights(weights), isReversed(isReversed), steps(x.size(0)),
      before(concat(isReversed ? Tensors{slice(outputs, 0, 1, steps - 1),
                                         unsqueeze(initial[0], 0)}
                               : Tensors{unsqueeze(initial[0], 0),
                                         slice(outputs, 0, 0, steps - 1)},
                    0)),
      driven(linear(x, weights.input, weights.inputBias)),
      fed(linear(before, weights.hidden, weights.hiddenBias)) {
  if (unit != Unit::Lstm)
    return;
  gates = reshape(lstmGates(flatten(driven + fed), initial[1].size(1)),
                  driven.shape());
  cells = findCells(initial[1]);
}

Tensor Direction::findCells(Tensor first) const {
  Tensor all = full(join({steps}, first.shape()), 0, first.dtype());
  return repeat(steps, {first, all}, [&](Size number, const Tensors &in) {
    Size time = getTime(number);
    Tensor next = advanceLstm(getStep(gates, time), in[0]).second;
    return Tensors{where(getStep(isPresent, time), next, in[0]),
                   setStep(in[1], time, in[0])};
  })[1];
}

Direction::StepGradients Direction::stepBack(Size time, Tensors ofNext) const {
  if (unit == Unit::Lstm) {
    if (weights.projection)
      ofNext[0] = matmul(ofNext[0], *weights.projection);
    Tensor cell = getStep(cells, time), workspace = getStep(gates, time),
           next = advanceLstm(workspace, cell).second;
    auto [ofGates, ofCell, none] =
        lstmCellGradients(ofNext[0], ofNext[1], cell, next, workspace, false);
    return {ofGates, ofGates, {0, ofCell}};
  }
  if (unit == Unit::Gru) {
    Tensor workspace =
        std::get<1>(gruCell(getStep(driven, time), getStep(fed, time),
                            getStep(before, time), {}, {}));
    auto all = gruCellGradients(ofNext[0], workspace, false);
    return {std::get<0>(all), std::get<1>(all), {std::get<2>(all)}};
  }
  Tensor y = getStep(outputs, time);
  Tensor ofGate = unit == Unit::Tanh ? ofNext[0] * (1 - y * y)
                                     : where(y <= 0, 0, ofNext[0]);
  return {ofGate, ofGate, {Tensor(0)}};
}

Tensors Direction::differentiate(Tensor ofOutputs,
                                 const Tensors &ofLast) const {
  // After the states' gradients, the loop carries those of every step's first
  // product, and of a GRU's second or of a projection.
  size_t states = ofLast.size();
  Tensors carried = join(ofLast, {full(driven.shape(), 0, x.dtype())});
  if (unit == Unit::Gru || weights.projection)
    carried.push_back(
        full((weights.projection ? outputs : fed).shape(), 0, x.dtype()));
  carried = repeat(steps, carried, [&](Size number, Tensors next) {
    Size time = getTime(steps - 1 - number);
    Tensor isHere = getStep(isPresent, time);
    next[0] = next[0] + getStep(ofOutputs, time);
    StepGradients of = stepBack(time, next);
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
               advanceLstm(flatten(gates), flatten(cells)).first));
  return results;
}

/// `gradients` are those of the results of the operator `name`, for one layer.
/// Gives those of `x`, of each first state and of each parameter.
static Tensors differentiateLayer(const std::string &name, Tensor x,
                                  std::optional<Tensor> batchSizes,
                                  Tensors initial, Tensors parameters,
                                  bool hasBias, Tensor outputs,
                                  Tensors gradients) {
  const auto *found = std::ranges::find(unitNames, name);
  expect(found != unitNames.end() && !initial.empty() &&
             gradients.size() == 1 + initial.size(),
         "expected a recurrent operator, its states and their gradients");
  DType dtype = x.dtype();
  auto widen = [](Tensor each) {
    return each.to(getComputeType(each.dtype()));
  };
  for (Tensors *each : {&initial, &parameters, &gradients})
    std::ranges::transform(*each, each->begin(), widen);
  Size rows = x.size(0), batch = initial[0].size(1), width = initial[0].size(2);
  std::optional<Packing> packing;
  if (batchSizes)
    packing.emplace(*batchSizes, batch);
  auto pad = [&](Tensor data) {
    return widen(packing ? packing->pad(data, 0) : data);
  };
  x = pad(x);
  Tensor isPresent = packing ? unsqueeze(packing->isPresent, 2)
                             : full({x.size(0), batch, 1}, true, DType::Bool);

  int64_t directions = getStatic(initial[0].size(0)),
          perRun = std::ssize(parameters) / directions;
  Tensor ofInput = 0;
  std::vector<Tensors> ofInitial(initial.size());
  Tensors ofParameters;
  for (int64_t i = 0; i < directions; ++i) {
    auto getOwn = [&](Tensor both) {
      return slice(pad(both), 2, i * width, width);
    };
    Tensors first, ofLast;
    for (size_t kind = 0; kind < initial.size(); ++kind) {
      first.push_back(getStep(initial[kind], i));
      ofLast.push_back(getStep(gradients[1 + kind], i));
    }
    Tensors own =
        Direction(
            Unit(found - unitNames.begin()), x,
            where(isPresent, getOwn(outputs), first[0]), isPresent, first,
            RecurrentWeights::from(
                std::span(parameters).subspan(i * perRun, perRun), hasBias),
            i == 1)
            .differentiate(getOwn(gradients[0]), ofLast);
    ofInput = ofInput + own[0];
    for (size_t kind = 0; kind < initial.size(); ++kind)
      ofInitial[kind].push_back(own[1 + kind]);
    ofParameters.insert(ofParameters.end(), own.end() - perRun, own.end());
  }

  Tensors results{packing ? packing->pack(ofInput, rows) : ofInput};
  for (const Tensors &each : ofInitial)
    results.push_back(stack(each, 0));
  results = join(results, ofParameters);
  for (Tensor &each : results)
    each = each.to(dtype);
  return results;
}

void rules::addRecurrentGradientRules(RuleSet &rules) {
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
