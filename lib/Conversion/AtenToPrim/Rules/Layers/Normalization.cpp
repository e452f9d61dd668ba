//===- Normalization.cpp - Norms of layers, groups and batches ------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

/// Gives the axes from `first` on a mean of 0 and a variance of 1.
static Tensor standardize(Tensor x, int64_t first, double epsilon) {
  expectFloat(x);
  Axes axes = axisRange(first, x.rank());
  return composite("standardize", {x}, [&](const Tensors &in) {
    Tensor centered = in[0] - mean(in[0], axes, true);
    return centered *
           (1 / sqrt(mean(centered * centered, axes, true) + epsilon));
  });
}

/// Broadcasts a weight, bias or statistic that spans the axes of `x` in [first,
/// first + count).
static Tensor spread(Tensor parameter, Tensor x, int64_t first, int64_t count) {
  // Halves may have parameters in float32.
  if (parameter.dtype() == getComputeType(x.dtype()))
    parameter = parameter.toUnrounded(x.dtype());
  expectSameType(x, parameter);
  Shape shape = pick(x.shape(), axisRange(first, first + count));
  return broadcastAt(matchShape(parameter, shape), x.shape(), first);
}

static Tensor affine(Tensor x, OptionalTensor weight, OptionalTensor bias,
                     int64_t first, int64_t count) {
  if (weight)
    x = x * spread(*weight, x, first, count);
  return bias ? x + spread(*bias, x, first, count) : x;
}

namespace {
/// A norm's result, and the mean and the inverse deviation of each group.
using Normalized = std::tuple<Tensor, Tensor, Tensor>;
using Gradients = std::tuple<Object, Object, Object>;
using OptionalRef = std::optional<TensorRef>;

struct Moments {
  Moments(Tensor x, const Axes &axes)
      : center(mean(toComputeType(x), axes, true)),
        variance(mean((toComputeType(x) - center) * (toComputeType(x) - center),
                      axes, true)) {}

  /// Returns `result` with the mean and the inverse deviation, which take the
  /// dtype of `weight` if there is one.
  Normalized beside(Tensor result, double epsilon, const Shape &shape,
                    OptionalTensor weight) const {
    DType dtype = weight.value_or(result).dtype();
    return {result, reshape(center, shape).to(dtype),
            reshape(1 / sqrt(variance + epsilon), shape).to(dtype)};
  }

  Tensor center, variance;
};
} // namespace

/// Requires the trailing axes of `x` to have `shape`, and returns the first
/// one.
static int64_t matchTrailing(Tensor &x, const Shape &shape) {
  int64_t first = x.rank() - std::ssize(shape);
  expect(!shape.empty() && first >= 0, "cannot normalize shape {} over {}",
         toString(x.shape()), toString(shape));
  x = matchShape(x, join(pick(x.shape(), axisRange(0, first)), shape));
  return first;
}

static Normalized layerNorm(Tensor x, const Shape &shape, OptionalTensor weight,
                            OptionalTensor bias, double epsilon) {
  int64_t first = matchTrailing(x, shape);
  Tensor y = affine(standardize(x, first, epsilon), weight, bias, first,
                    std::ssize(shape));
  Moments moments(x, axisRange(first, x.rank()));
  return moments.beside(y, epsilon, moments.center.shape(), weight);
}

static Tensor rmsNorm(Tensor x, const Shape &shape, OptionalTensor weight,
                      std::optional<double> epsilon) {
  expectFloat(x);
  int64_t first = matchTrailing(x, shape);
  double margin = epsilon.value_or(
      x.dtype() == DType::Float64 ? DBL_EPSILON : double(FLT_EPSILON));
  Tensor y =
      x * (1 / sqrt(mean(x * x, axisRange(first, x.rank()), true) + margin));
  return weight ? y * matchShape(*weight, shape).toUnrounded(x.dtype()) : y;
}

static Tensor splitGroups(Tensor x, int64_t groups) {
  expect(groups > 0 && getStatic(x.size(1)) % groups == 0,
         "{} channels do not divide into {} groups", x.size(1).str(), groups);
  return reshape(x, join({x.size(0), groups, floorDiv(x.size(1), groups)},
                         pick(x.shape(), axisRange(2, x.rank()))));
}

static Normalized groupNorm(Tensor x, int64_t groups, OptionalTensor weight,
                            OptionalTensor bias, double epsilon) {
  Tensor grouped = splitGroups(x, groups);
  requireAtMost(1, countAlong(x, axisRange(1, x.rank())),
                "only the batch can be empty");
  Tensor y = affine(reshape(standardize(grouped, 2, epsilon), x.shape()),
                    weight, bias, 1, 1);
  return Moments(grouped, axisRange(2, grouped.rank()))
      .beside(y, epsilon, {x.size(0), groups}, weight);
}

/// Moves the running statistics towards the mean of those of `moments`, which
/// are over `count` elements each.
static void track(const OptionalRef &runningMean, const OptionalRef &runningVar,
                  const Moments &moments, Size count, Scalar momentum) {
  auto update = [&](const OptionalRef &running, Tensor observed) {
    if (!running)
      return;
    Tensor old = toComputeType(running->read());
    observed = matchShape(mean(observed, otherAxes({{1}}, observed.rank())),
                          running->shape());
    running->write(where(Tensor(count * moments.center.size(0)) > 0,
                         old * (1 - momentum) + observed * momentum, old));
  };
  update(runningMean, moments.center);
  update(runningVar, moments.variance * count / (count - 1));
}

static Normalized batchNorm(Tensor x, OptionalTensor weight,
                            OptionalTensor bias, const OptionalRef &runningMean,
                            const OptionalRef &runningVar, bool isTraining,
                            Scalar momentum, double epsilon) {
  expectFloat(x);
  expect(x.rank() >= 2, "expected a rank of 2 or more");
  if (isTraining) {
    Axes axes = otherAxes({{1}}, x.rank());
    Moments moments(x, axes);
    track(runningMean, runningVar, moments, countAlong(x, axes), momentum);
    Tensor y = ((toComputeType(x) - moments.center) *
                (1 / sqrt(moments.variance + epsilon)))
                   .toUnrounded(x.dtype());
    return moments.beside(affine(y, weight, bias, 1, 1), epsilon, {x.size(1)},
                          weight);
  }
  if (!runningMean || !runningVar)
    invalid("expected running statistics");
  // The norm is folded into a scale and a shift that depend only on weights.
  Tensor scale =
      affine(1 / sqrt(runningVar->read() + epsilon), weight, {}, 0, 1);
  Tensor shift = affine(-runningMean->read(), scale, bias, 0, 1);
  Tensor none = full({0}, 0, runningMean->dtype());
  return {affine(x, scale, shift, 1, 1), none, none};
}

static Tensor instanceNorm(Tensor x, OptionalTensor weight, OptionalTensor bias,
                           const OptionalRef &runningMean,
                           const OptionalRef &runningVar, bool usesInput,
                           Scalar momentum, double epsilon, Ignored /*cudnn*/) {
  if (!usesInput)
    return std::get<0>(batchNorm(x, weight, bias, runningMean, runningVar,
                                 false, momentum, epsilon));
  expect(x.rank() >= 2, "expected a rank of 2 or more");
  Axes axes = axisRange(2, x.rank());
  Tensor y = affine(standardize(x, 2, epsilon), weight, bias, 1, 1);
  track(runningMean, runningVar, Moments(x, axes), countAlong(x, axes),
        momentum);
  return y;
}

/// The gradients of `(x - center) * scale * weight + bias`. `center` and
/// `scale` are statistics over the axes `normalized`, and `weight` and `bias`
/// are broadcast along the axes `shared`.
static Gradients normGradients(Tensor gradient, Tensor x, Tensor center,
                               Tensor scale, OptionalTensor weight,
                               const Axes &normalized, const Axes &shared,
                               const std::vector<bool> &isWanted) {
  expect(isWanted.size() == 3, "expected three flags");
  DType ofParameters = weight.value_or(x).dtype();
  Tensors inputs{matchShape(gradient, x.shape()), x, center, scale};
  if (weight)
    inputs.push_back(*weight);
  auto getUnit = [](const Tensors &in) {
    return (toComputeType(in[1]) - in[2]) * in[3];
  };
  auto differentiate = [&](const Tensors &in) {
    Tensor unit = getUnit(in),
           inner = toComputeType(in[0]) * (weight ? in[4] : 1);
    return (inner - mean(inner, normalized, true) -
            unit * mean(inner * unit, normalized, true)) *
           in[3];
  };
  // A group norm's gradient is not made a composite, because transposes must be
  // able to move through it.
  bool isOfRows = shared == axisRange(0, x.rank() - std::ssize(normalized));
  Tensor ofInput =
      isOfRows ? composite("standardize_gradient", inputs, differentiate)
               : differentiate(inputs);
  Tensor unit = getUnit(inputs);
  gradient = toComputeType(inputs[0]);
  auto total = [&](Tensor terms) {
    return sum(terms, shared).to(ofParameters);
  };
  return {isWanted[0] ? Object(ofInput.to(x.dtype())) : Object(),
          isWanted[1] ? Object(total(gradient * unit)) : Object(),
          isWanted[2] ? Object(total(gradient)) : Object()};
}

static Gradients layerNormGradients(Tensor gradient, Tensor x,
                                    const Shape &shape, Tensor center,
                                    Tensor scale, OptionalTensor weight,
                                    Ignored /*bias*/,
                                    const std::vector<bool> &isWanted) {
  int64_t first = matchTrailing(x, shape);
  Shape kept =
      join(pick(x.shape(), axisRange(0, first)), Shape(shape.size(), 1));
  return normGradients(gradient, x, reshape(center, kept), reshape(scale, kept),
                       weight, axisRange(first, x.rank()), axisRange(0, first),
                       isWanted);
}

static Gradients groupNormGradients(Tensor gradient, Tensor x, Tensor center,
                                    Tensor scale, OptionalTensor weight,
                                    Ignored /*batch*/, Ignored /*channels*/,
                                    Size area, int64_t groups,
                                    const std::vector<bool> &isWanted) {
  auto split = [&](Tensor whole) {
    return splitGroups(reshape(whole, {x.size(0), x.size(1), area}), groups);
  };
  Shape kept{x.size(0), groups, 1, 1};
  if (weight)
    weight = reshape(*weight, {groups, split(x).size(2), 1});
  auto [ofInput, ofWeight, ofBias] =
      normGradients(split(gradient), split(x), reshape(center, kept),
                    reshape(scale, kept), weight, {2, 3}, {0, 3}, isWanted);
  auto merge = [](const Object &part, const Shape &shape) {
    return part.is<None>() ? part : Object(reshape(part.toTensor(), shape));
  };
  return {merge(ofInput, x.shape()), merge(ofWeight, {x.size(1)}),
          merge(ofBias, {x.size(1)})};
}

static void addBatchNormRules(RuleSet &rules) {
  rules.add("native_batch_norm", batchNorm);
  rules.add(
      "batch_norm",
      [](Tensor x, OptionalTensor weight, OptionalTensor bias,
         const OptionalRef &runningMean, const OptionalRef &runningVar,
         bool isTraining, Scalar momentum, double epsilon, Ignored /*cudnn*/) {
        if (x.numel() == 0)
          return x;
        if (isTraining)
          requireAll(ne(countAlong(x, otherAxes({{1}}, x.rank())), 1),
                     "training needs more than one value for each channel");
        return std::get<0>(batchNorm(x, weight, bias, runningMean, runningVar,
                                     isTraining, momentum, epsilon));
      });
  rules.add("_batch_norm_with_update",
            [](Tensor x, OptionalTensor weight, OptionalTensor bias,
               const TensorRef &runningMean, const TensorRef &runningVar,
               Scalar momentum, double epsilon) {
              return std::tuple_cat(batchNorm(x, weight, bias, runningMean,
                                              runningVar, true, momentum,
                                              epsilon),
                                    std::tuple{full({0}, 0, DType::UInt8)});
            });
  rules.add("cudnn_batch_norm",
            [](Tensor x, Tensor weight, OptionalTensor bias,
               const OptionalRef &runningMean, const OptionalRef &runningVar,
               bool isTraining, Scalar momentum, double epsilon) {
              return std::tuple_cat(batchNorm(x, weight, bias, runningMean,
                                              runningVar, isTraining, momentum,
                                              epsilon),
                                    std::tuple{full({0}, 0, DType::UInt8)});
            });
  rules.add("_native_batch_norm_legit", batchNorm);
  rules.add("_native_batch_norm_legit.no_stats",
            [](Tensor x, OptionalTensor weight, OptionalTensor bias,
               bool isTraining, Scalar momentum, double epsilon) {
              return batchNorm(x, weight, bias, {}, {}, isTraining, momentum,
                               epsilon);
            });
  rules.add("_native_batch_norm_legit_no_training",
            [](Tensor x, OptionalTensor weight, OptionalTensor bias,
               const TensorRef &runningMean, const TensorRef &runningVar,
               Scalar momentum, double epsilon) {
              return batchNorm(x, weight, bias, runningMean, runningVar, false,
                               momentum, epsilon);
            });
  rules.add(
      "_native_batch_norm_legit_functional",
      [](Tensor x, OptionalTensor weight, OptionalTensor bias, Tensor oldMean,
         Tensor oldVar, bool isTraining, Scalar momentum, double epsilon) {
        TensorRef runningMean(oldMean), runningVar(oldVar);
        Normalized results = batchNorm(x, weight, bias, runningMean, runningVar,
                                       isTraining, momentum, epsilon);
        return std::tuple_cat(
            results, std::tuple{runningMean.read(), runningVar.read()});
      });
}

void rules::addNormalizationRules(RuleSet &rules) {
  addBatchNormRules(rules);
  rules.add("instance_norm", instanceNorm);
  rules.add("rms_norm", rmsNorm);
  rules.add("_weight_norm_interface_backward",
            [](Tensor gradient, Tensor direction, Tensor length, Tensor norms,
               int64_t axis) {
              Axes others = otherAxes({{wrapAxis(axis, direction.rank())}},
                                      direction.rank());
              Tensor along = sum(gradient * direction, others, true);
              norms =
                  reshape(norms, along.shape()).toUnrounded(direction.dtype());
              Tensor ofLength = along / norms;
              return std::tuple{reshape(length, along.shape()) / norms *
                                    (gradient - direction * (ofLength / norms)),
                                reshape(ofLength, length.shape())};
            });

  rules.add("native_layer_norm", layerNorm);
  rules.add("native_layer_norm_backward", layerNormGradients);
  rules.add("layer_norm",
            [](Tensor x, const Shape &shape, OptionalTensor weight,
               OptionalTensor bias, double epsilon, Ignored /*cudnn*/) {
              return std::get<0>(layerNorm(x, shape, weight, bias, epsilon));
            });

  rules.add("native_group_norm",
            [](Tensor x, OptionalTensor weight, OptionalTensor bias,
               Ignored /*batch*/, Ignored /*channels*/, Ignored /*area*/,
               int64_t groups, double epsilon) {
              return groupNorm(x, groups, weight, bias, epsilon);
            });
  rules.add("native_group_norm_backward", groupNormGradients);
  rules.add("group_norm",
            [](Tensor x, int64_t groups, OptionalTensor weight,
               OptionalTensor bias, double epsilon, Ignored /*cudnn*/) {
              return std::get<0>(groupNorm(x, groups, weight, bias, epsilon));
            });
}
