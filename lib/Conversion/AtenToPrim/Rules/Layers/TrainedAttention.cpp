//===- TrainedAttention.cpp - Attention's dropout and its gradients -------===//

#include "Rules/Families.h"
#include "Rules/Layers/Attention.h"

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

/// The reverse of `shareHeads`, for a gradient.
static Tensor gatherHeads(Tensor x, Size heads) {
  if (x.size(-3) == heads)
    return x;
  Shape grouped = withSize(x.shape(), x.rank() - 3, heads);
  grouped.insert(grouped.end() - 2, floorDiv(x.size(-3), max(heads, 1)));
  return sum(reshape(x, grouped), {-3});
}

/// A composite has only one result, so tensors are flattened to share it. Each
/// is stored as `[batch, length, heads, width]`, the layout of the projections
/// around attention.
static Tensor flatten(Tensor x) {
  return reshape(transpose(toComputeType(x), 1, 2), {x.numel()});
}

static Tensor unflatten(Tensor flat, Size start, const Shape &shape) {
  return transpose(reshape(slice(flat, 0, start, product(shape)),
                           pick(shape, Axes{0, 2, 1, 3})),
                   1, 2);
}

TrainedAttention::TrainedAttention(Tensor query, Tensor key, Tensor value,
                                   const Scoring &given, double dropChance,
                                   bool sharesHeads)
    : heads(query, sharesHeads ? shareHeads(key, query.size(-3)) : key,
            sharesHeads ? shareHeads(value, query.size(-3)) : value),
      scoring(given), dropChance(dropChance) {
  expect(0 <= dropChance && dropChance <= 1, "a probability cannot be {}",
         dropChance);
  scoring.showsNaN = dropChance != 0;
  if (scoring.bias)
    scoring.bias = heads.foldMask(*scoring.bias);
  if (sharesHeads)
    ownHeads = {key.size(-3), value.size(-3)};
}

Tensor TrainedAttention::drop(Tensor x, Tensor draws, Tensor keepChance) const {
  if (dropChance == 0)
    return x;
  return x * getDropoutFactors(draws, x.shape(), keepChance, x.dtype());
}

Tensor TrainedAttention::getKeepChance() const {
  return full({}, 1 - dropChance, getComputeType(heads.query.dtype()));
}

Tensor TrainedAttention::compose(std::string_view name, Tensor draws,
                                 const Tensors &more, const Body &body) const {
  Tensors inputs{heads.query,    heads.key, heads.value,
                 scoring.factor, draws,     getKeepChance()};
  inputs.insert(inputs.end(), more.begin(), more.end());
  if (scoring.bias)
    inputs.push_back(*scoring.bias);
  return composite(
      name, inputs,
      [&](const Tensors &in) {
        Scoring inner = scoring;
        inner.factor = in[3];
        if (inner.bias)
          inner.bias = in.back();
        return body(in, inner.weigh(in[0], in[1], /*isSafe=*/true));
      },
      {{"causal", {scoring.isCausal}}, {"drops", {dropChance != 0}}});
}

Tensor TrainedAttention::attend(Tensor draws) const {
  Tensor flat = compose(
      "dropped_attention", draws, {}, [&](const Tensors &in, Tensor weights) {
        return flatten(matmul(drop(weights, in[4], in[5]), in[2]));
      });
  Shape shape = withSize(heads.query.shape(), 3, heads.value.size(3));
  return heads.unfold(unflatten(flat, 0, shape)).to(heads.query.dtype());
}

/// For each query, the mean of the attention weights' gradients, weighted by
/// those weights.
static Tensor findMeanGradient(Tensor gradient, Tensor result) {
  return sum(toComputeType(gradient) * toComputeType(result), {-1}, true);
}

static Tensor differentiateSoftmax(Tensor weights, Tensor ofWeights,
                                   Tensor mean) {
  return weights * (ofWeights - mean.toUnrounded(weights.dtype()));
}

std::tuple<Tensor, Tensor, Tensor>
TrainedAttention::differentiate(Tensor gradient, Tensor result,
                                Tensor draws) const {
  gradient = heads.foldResult(gradient);
  Tensor flat = compose(
      "attention_gradient", draws,
      {gradient, findMeanGradient(gradient, heads.foldResult(result))},
      [&](const Tensors &in, Tensor weights) {
        Tensor ofWeights =
            drop(matmul(in[6], transpose(in[2], 2, 3)), in[4], in[5]);
        Tensor ofProducts =
            differentiateSoftmax(weights, ofWeights, in[7]) * in[3];
        Tensor kept = drop(weights, in[4], in[5]);
        return concat({flatten(matmul(ofProducts, in[1])),
                       flatten(matmul(transpose(ofProducts, 2, 3), in[0])),
                       flatten(matmul(transpose(kept, 2, 3), in[6]))},
                      0);
      });
  Size start = 0;
  Tensors parts;
  for (Tensor operand : {heads.query, heads.key, heads.value}) {
    Tensor part = heads.unfold(unflatten(flat, start, operand.shape()));
    if (!ownHeads.empty() && !parts.empty())
      part = gatherHeads(part, ownHeads[parts.size() - 1]);
    parts.push_back(part.to(operand.dtype()));
    start = start + operand.numel();
  }
  return {parts[0], parts[1], parts[2]};
}

Tensor TrainedAttention::differentiateScores(Tensor gradient, Tensor result,
                                             Tensor draws) const {
  gradient = heads.foldResult(gradient);
  Tensor ofWeights = matmul(gradient, transpose(heads.value, 2, 3));
  return heads.unfold(differentiateSoftmax(
      scoring.weigh(heads.query, heads.key, /*isSafe=*/true),
      drop(ofWeights, draws, getKeepChance()),
      findMeanGradient(gradient, heads.foldResult(result))));
}

void rules::addTrainedAttentionRules(RuleSet &rules) {
  // `end` is the random counter as the forward pass has left it.
  rules.add("_scaled_dot_product_attention_backward",
            [](Tensor gradient, Tensor result, Tensor end, Tensor query,
               Tensor key, Tensor value, OptionalTensor mask, double dropChance,
               bool isCausal, std::optional<Scalar> scale, bool sharesHeads) {
              TrainedAttention call(query, key, value,
                                    {query, mask, scale, isCausal}, dropChance,
                                    sharesHeads);
              auto [ofQuery, ofKey, ofValue] =
                  call.differentiate(gradient, result, end - call.countDraws());
              return Object::list({ofQuery, ofKey, ofValue});
            });
}
