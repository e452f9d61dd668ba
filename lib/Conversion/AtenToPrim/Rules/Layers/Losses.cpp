//===- Losses.cpp - Loss functions ----------------------------------------===//

#include "Rules/Layers/Losses.h"

#include "Builder/Derivatives.h"
#include "Rules/Families.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

Tensor rules::reduceLoss(Tensor loss, int64_t reduction) {
  expect(reduction >= Keep && reduction <= Sum, "unknown reduction {}",
         reduction);
  Axes all = axisRange(0, loss.rank());
  if (reduction == Keep)
    return loss;
  return reduction == Mean ? mean(loss, all) : sum(loss, all);
}

/// Returns the loss, and the total weight of the targets that are not ignored.
static std::tuple<Tensor, Tensor> negativeLogLikelihood(Tensor x, Tensor target,
                                                        OptionalTensor weight,
                                                        int64_t reduction,
                                                        Size ignored) {
  expectFloat(x);
  expect(target.dtype() == DType::Int64 || target.dtype() == DType::UInt8,
         "expected targets of type int64");
  expect(x.rank() > 0, "expected a rank of 1 or more");
  int64_t axis = x.rank() == 1 ? 0 : 1;
  Shape shape = pick(x.shape(), otherAxes({{axis}}, x.rank()));
  target = (x.rank() == 1 ? reshape(target, shape) : matchShape(target, shape))
               .to(DType::Int64);

  Tensor counts = ne(target, ignored);
  Tensor label = checkIndex(where(counts, target, 0), x.size(axis));
  Tensor loss =
      -reshape(gather(x, indicesLike(unsqueeze(label, axis), axis)), shape);
  Tensor share = counts.to(x.dtype());
  if (weight) {
    expectSameType(x, *weight);
    share =
        where(counts, gather(matchShape(*weight, {x.size(axis)}), {label}), 0);
    loss = loss * share;
  }
  loss = where(counts, loss, 0);
  Tensor total = reduceLoss(share, Sum);
  if (reduction == Keep && x.rank() > 1)
    return {loss, full({}, 0, x.dtype())};
  return {reduction == Mean ? reduceLoss(loss, Sum) / total
                            : reduceLoss(loss, reduction),
          total};
}

static Tensor crossEntropy(Tensor x, Tensor target, OptionalTensor weight,
                           int64_t reduction, Size ignored, double smoothing) {
  expect(smoothing >= 0 && smoothing <= 1, "label smoothing cannot be {}",
         smoothing);
  int64_t axis = x.rank() == 1 ? 0 : 1;
  Size classes = x.size(axis);
  Tensor logarithms = logSoftmax(x, axis), weighted = logarithms;
  if (weight)
    weighted =
        weighted * broadcastAt(matchShape(*weight, {classes}), x.shape(), axis);
  if (isFloat(target.dtype())) {
    expect(isKnownLess(ignored, 0), "probabilities cannot be ignored by index");
    target = matchShape(target, x.shape()) * (1 - smoothing) +
             Tensor(smoothing) / classes;
    return reduceLoss(-sum(weighted * target, {axis}), reduction);
  }
  auto [loss, total] =
      negativeLogLikelihood(logarithms, target, weight, reduction, ignored);
  if (smoothing == 0)
    return loss;
  Tensor uniform = -sum(weighted, {axis});
  uniform = where(reshape(ne(target, ignored), uniform.shape()), uniform, 0);
  uniform = reduction == Mean ? reduceLoss(uniform, Sum) / total
                              : reduceLoss(uniform, reduction);
  return loss * (1 - smoothing) + uniform * (Tensor(smoothing) / classes);
}

static Tensor weigh(Tensor loss, OptionalTensor weight) {
  return weight ? loss * broadcastTo(weight->toUnrounded(loss.dtype()),
                                     loss.shape())
                : loss;
}

static Tensor binaryCrossEntropy(Tensor x, Tensor target, OptionalTensor weight,
                                 int64_t reduction) {
  constexpr int leastLogarithm = -100;
  expectSameType(x, target);
  target = reshape(target, x.shape());
  requireAll((x >= 0) & (x <= 1),
             "all elements of the input must lie between 0 and 1");
  requireAll((target >= 0) & (target <= 1),
             "all elements of the target must lie between 0 and 1");
  Tensor loss = (target - 1) * maximum(log1p(-x), leastLogarithm) -
                target * maximum(log(x), leastLogarithm);
  return reduceLoss(weigh(loss, weight), reduction);
}

static Tensor binaryCrossEntropyOfLogits(Tensor x, Tensor target,
                                         OptionalTensor weight,
                                         OptionalTensor positiveWeight,
                                         int64_t reduction) {
  expectFloat(target);
  Tensor logSigmoid = minimum(x, 0) - log1p(exp(-abs(x)));
  if (positiveWeight)
    logSigmoid = logSigmoid * ((*positiveWeight - 1) * target + 1);
  return reduceLoss(
      weigh(((1 - target) * x - logSigmoid).toUnrounded(target.dtype()),
            weight),
      reduction);
}

/// Quadratic within `width` of the target, and with a slope of 1 beyond.
static Tensor smoothL1(Tensor x, Tensor target, double width) {
  Tensor gap = abs(x - target);
  expectFloat(gap);
  return where(gap < width, gap * gap * 0.5 / width, gap - 0.5 * width);
}

/// Gives `result` the dtype of `x`, as some of PyTorch's loss kernels do.
static Tensor storeLike(Tensor x, Tensor result) {
  expectFloat(x);
  return result.toUnrounded(x.dtype());
}

/// The gradient of the input, given the derivative of each element's loss.
static Tensor chain(Tensor gradient, Tensor x, Tensor slope,
                    int64_t reduction) {
  slope = slope * gradient;
  return storeLike(x, reduction == Mean ? slope / x.numel() : slope);
}

static void addGradientRules(RuleSet &rules) {
  rules.add("mse_loss_backward",
            [](Tensor gradient, Tensor x, Tensor target, int64_t reduction) {
              return chain(gradient, x, (x - target) * 2, reduction);
            });
  rules.add("smooth_l1_loss_backward", [](Tensor gradient, Tensor x,
                                          Tensor target, int64_t reduction,
                                          double beta) {
    Tensor gap = x - target;
    return chain(gradient, x,
                 where(gap <= -beta, -1, where(gap >= beta, 1, gap / beta)),
                 reduction);
  });
  rules.add("soft_margin_loss_backward",
            [](Tensor gradient, Tensor x, Tensor target, int64_t reduction) {
              Tensor odds = exp(-(x * target));
              return chain(gradient, x, -target * odds / (1 + odds), reduction);
            });
  rules.add("binary_cross_entropy_backward",
            [](Tensor gradient, Tensor x, Tensor target, OptionalTensor weight,
               int64_t reduction) {
              Tensor variance = maximum(toComputeType((1 - x) * x), 1e-12);
              Tensor slope = (x - reshape(target, x.shape())) / variance;
              return chain(gradient, x, weigh(slope, weight), reduction);
            });
}

/// The loss, and which classes are targets. A row's targets end at its first
/// -1.
static std::tuple<Tensor, Tensor> multilabelMargin(Tensor x, Tensor target,
                                                   int64_t reduction) {
  expectFloat(x);
  expect(target.dtype() == DType::Int64, "expected targets of type int64");
  expect(x.rank() <= 2 && (x.rank() == 2) == (target.rank() == 2) &&
             target.rank() <= 2,
         "expected scores and targets for one sample, or for a batch");
  Shape given = target.shape(),
        shape{x.rank() == 2 ? x.size(0) : 1, x.rank() ? x.size(-1) : 1};
  Size rows = shape[0], classes = shape[1];
  requireAtMost(1, classes, "there must be a class");
  Tensor scores = reshape(toComputeType(x), shape);
  target = x.rank() == 2 ? matchShape(target, shape) : reshape(target, shape);
  requireAll((target >= -1) & (target < classes), "there is no class {}",
             {target});
  Tensor counts = reduce(Combine::Min,
                         where(target < 0, iota(shape, 1), classes), {1}, true);
  // The work grows with the longest list of targets, rather than with the
  // square of the number of classes.
  Size longest =
      min(readCount(maximum(reduce(Combine::Max, counts, {0, 1}), 0)), classes);
  Tensor isListed = iota({rows, longest}, 1) < counts,
         labels = where(isListed, slice(target, 1, 0, longest), 0);
  Tensor isTarget = scatter(full(shape, false, DType::Bool),
                            indicesLike(labels, 1), isListed, Combine::Max);
  Tensor margins =
      unsqueeze(1 - takeAlong(scores, 1, labels), 2) + unsqueeze(scores, 1);
  Tensor counted =
      unsqueeze(isListed, 2) & ~unsqueeze(isTarget, 1) & (margins > 0);
  Tensor loss = sum(where(counted, margins, 0), {1, 2}) / classes;
  return {reduceLoss(x.rank() == 2 ? loss : reshape(loss, {}), reduction)
              .to(x.dtype()),
          reshape(isTarget.to(x.dtype()), given)};
}

static Tensor multiMarginGradient(Tensor gradient, Tensor x, Tensor target,
                                  int64_t power, Scalar margin,
                                  OptionalTensor weight, int64_t reduction) {
  Shape shape{x.rank() == 2 ? x.size(0) : 1, x.rank() ? x.size(-1) : 1};
  target = checkIndex(reshape(target, {shape[0], 1}), shape[1]);
  Tensor scores = reshape(x, shape), isTarget = eq(iota(shape, 1), target),
         gaps = margin - takeAlong(scores, 1, target) + scores;
  Tensor slopes = where(~isTarget & (gaps > 0),
                        power == 1 ? full({}, 1, x.dtype()) : 2 * gaps, 0);
  if (weight)
    slopes = slopes * gather(reshape(*weight, {shape[1]}), {target});
  return reshape(where(isTarget, -sum(slopes, {1}, true), slopes) *
                     reshape(gradient, {gradient.numel(), 1}) /
                     (reduction == Mean ? product(shape) : shape[1]),
                 x.shape());
}

void rules::addLossRules(RuleSet &rules) {
  rules.add("multi_margin_loss_backward", multiMarginGradient);
  rules.add("multilabel_margin_loss_backward",
            [](Tensor gradient, Tensor x, Tensor target, int64_t reduction,
               Ignored /*isTarget*/) {
              return pullBack(gradient, {x}, [&](const Tensors &own) {
                return std::get<0>(multilabelMargin(own[0], target, reduction));
              })[0];
            });
  addGradientRules(rules);
  for (const char *name : {"nll_loss", "nll_loss2d", "nll_loss_nd"})
    rules.add(name, [](Tensor x, Tensor target, OptionalTensor weight,
                       int64_t reduction, Size ignored) {
      return std::get<0>(
          negativeLogLikelihood(x, target, weight, reduction, ignored));
    });
  rules.add("nll_loss_forward", negativeLogLikelihood);
  rules.add("nll_loss2d_forward", negativeLogLikelihood);
  rules.add("multilabel_margin_loss_forward", multilabelMargin);
  rules.add("cross_entropy_loss", crossEntropy);
  rules.add("binary_cross_entropy", binaryCrossEntropy);
  rules.add("binary_cross_entropy_with_logits", binaryCrossEntropyOfLogits);
  rules.add("mse_loss", [](Tensor x, Tensor target, int64_t reduction) {
    expectFloat(x - target);
    return reduceLoss((x - target) * (x - target), reduction);
  });
  rules.add("l1_loss", [](Tensor x, Tensor target, int64_t reduction) {
    expectFloat(x - target);
    return reduceLoss(abs(x - target), reduction);
  });
  rules.add("smooth_l1_loss",
            [](Tensor x, Tensor target, int64_t reduction, double beta) {
              expect(beta >= 0, "beta cannot be negative");
              return reduceLoss(smoothL1(x, target, beta), reduction);
            });
  rules.add("huber_loss",
            [](Tensor x, Tensor target, int64_t reduction, double delta) {
              expect(delta > 0, "delta must be positive");
              return reduceLoss(
                  storeLike(x, smoothL1(x, target, delta) * delta), reduction);
            });
  rules.add("soft_margin_loss", [](Tensor x, Tensor target, int64_t reduction) {
    target = broadcastTo(target, x.shape());
    return reduceLoss(storeLike(x, log1p(exp(-(x * target)))), reduction);
  });
  rules.add("kl_div",
            [](Tensor x, Tensor target, int64_t reduction, bool isLogarithm) {
              expectFloat(x);
              Tensor entropy = where(eq(target, 0), 0, target * log(target));
              return reduceLoss(isLogarithm ? exp(target) * (target - x)
                                            : entropy - target * x,
                                reduction);
            });
}
