//===- Connectionist.cpp - The CTC loss, and its gradient -----------------===//

#include "Rules/Families.h"
#include "Rules/Layers/Losses.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// Lengths come as a tensor, or as a list.
static Tensor toLengths(const Object &given, Size batch) {
  Tensor lengths = given.getSequence()
                       ? stack(Parameter<Tensors>::from(given), 0)
                       : given.toTensor();
  return reshape(lengths.to(DType::Int64), {batch, 1});
}

namespace {
/// The ways to align `[steps, batch, classes]` of log-probabilities with their
/// targets. Each *state* is a target's label, or the blank before or after one.
class Alignments {
public:
  Alignments(Tensor x, Tensor targets, const Object &givenSteps,
             const Object &givenLengths, Size blank);

  /// Gives each sequence's loss, as a column. With `keepsScores`, it also gives
  /// the log-probability of reaching each state, as `[batch, steps, states]`.
  Tensors score(bool keepsScores) const;
  /// The gradient of `x`. As in PyTorch, it assumes `x` comes from a
  /// log-softmax.
  Tensor differentiate(Tensor loss, Tensor scores) const;

  Tensor getLengths() const { return lengths; }
  /// Whether each step is part of its sequence, as `[steps, batch, 1]`.
  Tensor isPresent() const { return iota({x.size(0), 1, 1}) < steps; }

private:
  /// Moves each state's value `by` states on.
  Tensor shift(Tensor each, int by, Tensor outside) const {
    Tensor source = state - by;
    return where((source < 0) | (source >= state.size(1)), outside,
                 takeAlong(each, 1, clamp(source, 0, state.size(1) - 1)));
  }
  /// The log-probability of each state's label at this time.
  Tensor read(Size time) const {
    return takeAlong(reshape(slice(x, 0, time, 1), {x.size(1), x.size(2)}), 1,
                     labels);
  }
  Tensor makeHistory() const {
    return full({x.size(1), x.size(0), state.size(1)}, 0, x.dtype());
  }

  Tensor x, steps, lengths, state = 0, labels = 0, maySkip = false;
};
} // namespace

Alignments::Alignments(Tensor x, Tensor targets, const Object &givenSteps,
                       const Object &givenLengths, Size blank)
    : x(x), steps(toLengths(givenSteps, x.size(1))),
      lengths(toLengths(givenLengths, x.size(1))) {
  expectFloat(x);
  expect(x.rank() == 3 && (targets.rank() == 1 || targets.rank() == 2),
         "expected sequences, and targets of rank 1 or 2");
  Size batch = x.size(1);
  requireAll((steps >= 0) & (steps <= x.size(0)) & (lengths >= 0) &
                 (lengths <= targets.size(-1)),
             "a length does not fit its tensor");
  if (targets.rank() == 1)
    requireAll(eq(sum(lengths, {0, 1}), targets.size(0)),
               "the lengths must sum to the targets' size");
  Size states =
      2 * readCount(maximum(reduce(Combine::Max, lengths, {0, 1}), 0)) + 1;

  state = iota({batch, states}, 1);
  Tensor isLabel = eq(state % 2, 1) & (state < 2 * lengths);
  Tensor first = targets.rank() == 2 ? iota({batch, 1}) * targets.size(1)
                                     : scan(Combine::Sum, lengths, 0) - lengths;
  Tensor listed = concat({full({1}, blank, DType::Int64),
                          reshape(targets.to(DType::Int64), {targets.numel()})},
                         0);
  labels = checkIndex(
      indexSelect(listed, 0, where(isLabel, first + state / 2 + 1, 0)),
      x.size(2));
  maySkip = ne(labels, shift(labels, 2, labels));
}

Tensors Alignments::score(bool keepsScores) const {
  Tensors carried{where(eq(state, 0), full({}, 0, x.dtype()), -HUGE_VAL)};
  if (keepsScores)
    carried.push_back(makeHistory());
  carried = repeat(x.size(0), carried, [&](Size time, Tensors in) {
    Tensor before =
        logAddExp(logAddExp(in[0], shift(in[0], 1, -HUGE_VAL)),
                  where(maySkip, shift(in[0], 2, -HUGE_VAL), -HUGE_VAL));
    in[0] = where(time < steps, before + read(time), in[0]);
    if (keepsScores)
      in[1] = updateSlice(in[1], unsqueeze(in[0], 1), {0, time, 0});
    return in;
  });
  carried[0] = -takeAlong(
      logAddExp(carried[0], shift(carried[0], 1, -HUGE_VAL)), 1, 2 * lengths);
  return carried;
}

Tensor Alignments::differentiate(Tensor loss, Tensor scores) const {
  // The log-probability of the rest of the sequence, after each state.
  Tensor isLast = eq(state, 2 * lengths) | eq(state, 2 * lengths - 1);
  Tensor rest = repeat(
      x.size(0),
      {where(isLast, full({}, 0, x.dtype()), -HUGE_VAL), makeHistory()},
      [&](Size number, const Tensors &in) {
        Size time = x.size(0) - 1 - number;
        Tensor from = in[0] + read(time);
        Tensor earlier =
            logAddExp(logAddExp(from, shift(from, -1, -HUGE_VAL)),
                      shift(where(maySkip, from, -HUGE_VAL), -2, -HUGE_VAL));
        return Tensors{where(time < steps, earlier, in[0]),
                       updateSlice(in[1], unsqueeze(in[0], 1), {0, time, 0})};
      })[1];

  Tensor visits = where(
      state <= 2 * lengths,
      exp(transpose(matchShape(scores, rest.shape()) + rest, 0, 1) + loss), 0);
  Tensor byClass = scatter(full(x.shape(), 0, x.dtype()),
                           indicesLike(broadcastTo(labels, visits.shape()), 2),
                           visits, Combine::Sum);
  // PyTorch divides by each probability and by that of the target, and so gives
  // NaN where either is zero.
  return where(eq(x, -HUGE_VAL) | ~(loss < HUGE_VAL), NAN, exp(x) - byClass);
}

static Tensor connectionistLoss(Tensor x, Tensor targets, const Object &steps,
                                const Object &lengths, Size blank,
                                int64_t reduction, bool zeroesInfinity) {
  bool isBatched = x.rank() == 3;
  Alignments alignments(
      isBatched ? x : unsqueeze(x, 1),
      isBatched || targets.rank() != 1 ? targets : unsqueeze(targets, 0), steps,
      lengths, blank);
  Tensor loss = alignments.score(false)[0];
  if (zeroesInfinity)
    loss = where(eq(loss, HUGE_VAL), 0, loss);
  if (reduction == Mean)
    loss = loss / maximum(alignments.getLengths(), 1);
  return reduceLoss(reshape(loss, isBatched ? Shape{x.size(1)} : Shape()),
                    reduction);
}

void rules::addConnectionistRules(RuleSet &rules) {
  rules.add("ctc_loss", connectionistLoss);
  rules.add("_ctc_loss", [](Tensor x, Tensor targets, const Object &steps,
                            const Object &lengths, Size blank,
                            Ignored /*zeroesInfinity*/) {
    Tensors results = Alignments(x, targets, steps, lengths, blank).score(true);
    return std::tuple{reshape(results[0], {x.size(1)}), results[1]};
  });
  rules.add("_ctc_loss_backward",
            [](Tensor gradient, Tensor x, Tensor targets, const Object &steps,
               const Object &lengths, Tensor loss, Tensor scores, Size blank,
               bool zeroesInfinity) {
              Alignments alignments(x, targets, steps, lengths, blank);
              loss = reshape(loss, {x.size(1), 1});
              Tensor counts = alignments.isPresent();
              if (zeroesInfinity)
                counts = counts & ne(loss, HUGE_VAL);
              return where(counts,
                           alignments.differentiate(loss, scores) *
                               reshape(gradient, loss.shape()),
                           0);
            });
}
