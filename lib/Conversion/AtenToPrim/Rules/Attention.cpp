//===- Attention.cpp - Scaled dot-product and multi-head attention --------===//

#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

namespace {
/// What turns the products of queries and keys into scores.
struct Scoring {
  /// A boolean mask says which keys count.
  Scoring(Tensor query, std::optional<Tensor> mask, std::optional<Scalar> scale)
      : factor((scale ? Tensor(*scale)
                      : 1 / sqrt(Tensor(query.size(-1)).to(DType::Float64)))
                   .toUnrounded(query.dtype())),
        bias(mask) {
    expectFloat(query);
    // Added, not selected, so that a NaN behind the mask shows as in PyTorch.
    if (mask && mask->dtype() == DType::Bool)
      bias = where(*mask, full({}, 0, query.dtype()), -HUGE_VAL);
    if (bias) {
      expectFloat(*bias);
      bias = bias->toUnrounded(query.dtype());
    }
  }

  Tensor factor;
  std::optional<Tensor> bias;
};
} // namespace

/// The weight that each query gives each key.
static Tensor attentionWeights(Tensor query, Tensor key, Tensor factor,
                               std::optional<Tensor> bias, bool isSafe) {
  Tensor scores = matmul(query, transpose(key, -1, -2)) * factor;
  return softmax(bias ? scores + broadcastTo(*bias, scores.shape()) : scores,
                 -1, isSafe);
}

/// As a composite where the operands are `[batch, heads, length, width]`. That
/// takes the factor and the bias after them, and gives heads inside positions.
static Tensor attend(Tensor query, Tensor key, Tensor value,
                     const Scoring &scoring, bool isSafe) {
  auto isPlain = [&](Tensor x) {
    return x.rank() == 4 && x.size(0) == query.size(0) &&
           x.size(1) == query.size(1);
  };
  if (!isPlain(query) || !isPlain(key) || !isPlain(value) ||
      key.size(2) != value.size(2) || key.size(3) != query.size(3))
    return matmul(
        attentionWeights(query, key, scoring.factor, scoring.bias, isSafe),
        value);
  Tensors operands{query, key, value, scoring.factor};
  if (scoring.bias)
    operands.push_back(
        broadcastTo(*scoring.bias, withSize(query.shape(), 3, key.size(2))));
  Tensor mixed = composite(
      isSafe ? "safe_attention" : "attention", operands,
      [&](const Tensors &in) {
        std::optional<Tensor> bias =
            scoring.bias ? std::optional(in[4]) : std::nullopt;
        return transpose(
            matmul(attentionWeights(in[0], in[1], in[3], bias, isSafe), in[2]),
            1, 2);
      });
  return transpose(mixed, 1, 2);
}

/// Repeats each head of `x` until there are `heads`.
static Tensor shareHeads(Tensor x, Size heads) {
  Size own = x.size(-3);
  if (own == heads)
    return x;
  expect(getStatic(own) > 0 && getStatic(heads) % getStatic(own) == 0,
         "{} query heads cannot share {} others", heads.str(), own.str());
  Tensor split = unsqueeze(x, -3);
  Shape repeated = withSize(split.shape(), x.rank() - 2, floorDiv(heads, own));
  return reshape(broadcastTo(split, repeated),
                 withSize(x.shape(), x.rank() - 3, heads));
}

static Tensor makeCausal(Tensor query, Tensor key, std::optional<Tensor> mask) {
  Shape shape{query.size(-2), key.size(-2)};
  Tensor isPast = iota(shape, 1) <= iota(shape, 0);
  if (!mask)
    return isPast;
  return mask->dtype() == DType::Bool ? isPast & *mask
                                      : where(isPast, *mask, -HUGE_VAL);
}

static TensorRef dotProductAttention(Tensor query, Tensor key, Tensor value,
                                     std::optional<Tensor> mask,
                                     double dropChance, bool isCausal,
                                     std::optional<Scalar> scale,
                                     std::optional<bool> sharesHeads) {
  if (sharesHeads.value_or(false)) {
    key = shareHeads(key, query.size(-3));
    value = shareHeads(value, query.size(-3));
  }
  Scoring scoring(query, isCausal ? makeCausal(query, key, mask) : mask, scale);
  if (dropChance == 0)
    return {attend(query, key, value, scoring, true), std::nullopt};
  TensorRef weights(
      attentionWeights(query, key, scoring.factor, scoring.bias, true));
  return {matmul(dropout(weights, dropChance, true).read(), value),
          std::nullopt};
}

/// What autograd makes of attention. Its second result, which the gradient
/// below does without, is the logarithm of each query's normalizer.
static std::tuple<TensorRef, Tensor>
flashAttention(Tensor query, Tensor key, Tensor value, double dropChance,
               bool isCausal, std::optional<Tensor> mask,
               std::optional<Scalar> scale) {
  key = shareHeads(key, query.size(-3));
  value = shareHeads(value, query.size(-3));
  if (isCausal)
    mask = makeCausal(query, key, mask);
  Scoring scoring(query, mask, scale);
  Tensor scores =
      toComputeType(matmul(query, transpose(key, -1, -2)) * scoring.factor +
                    scoring.bias.value_or(0));
  Tensor top = reduce(Combine::Max, scores, {-1});
  Tensor normalizer =
      where(eq(top, -HUGE_VAL), 0,
            top + log(sum(exp(scores - unsqueeze(top, -1)), {-1})));
  return {dotProductAttention(query, key, value, mask, dropChance, false, scale,
                              false),
          normalizer};
}

static std::tuple<Tensor, Tensor, Tensor>
flashAttentionGradient(Tensor gradient, Tensor query, Tensor key, Tensor value,
                       Tensor result, Ignored /*normalizer*/, double dropChance,
                       bool isCausal, std::optional<Tensor> mask,
                       std::optional<Scalar> scale) {
  expect(dropChance == 0 && query.rank() == 4,
         "expected a rank of 4, and no dropout");
  Size heads = query.size(1);
  Tensor keys = shareHeads(key, heads), values = shareHeads(value, heads);
  Scoring scoring(query, isCausal ? makeCausal(query, key, mask) : mask, scale);
  Tensor weights =
      attentionWeights(query, keys, scoring.factor, scoring.bias, true);
  Tensor ofScores = weights *
                    (matmul(gradient, transpose(values, -1, -2)) -
                     sum(gradient * result, {-1}, true)) *
                    scoring.factor;
  auto gatherHeads = [&](Tensor x) {
    return sum(reshape(x, {x.size(0), key.size(1), floorDiv(heads, key.size(1)),
                           x.size(2), x.size(3)}),
               {2});
  };
  return {matmul(ofScores, keys),
          gatherHeads(matmul(transpose(ofScores, -1, -2), query)),
          gatherHeads(matmul(transpose(weights, -1, -2), gradient))};
}

/// The fused path of `nn.MultiheadAttention`. Its mask says which keys to skip.
static std::tuple<Tensor, Object>
multiHeadAttention(Tensor query, Tensor key, Tensor value, int64_t width,
                   int64_t heads, Tensor inWeight, Tensor inBias,
                   Tensor outWeight, Tensor outBias, std::optional<Tensor> mask,
                   bool needsWeights, bool averagesWeights,
                   std::optional<int64_t> maskKind) {
  constexpr int64_t keyPaddingMask = 1;
  expect(query.rank() == 3 && heads > 0 && width % heads == 0,
         "expected a batch of sequences, and a width that the heads divide");
  inWeight = matchSize(inWeight, 0, 3 * width);
  inBias = matchShape(inBias, {3 * width});
  auto project = [&](Tensor x, int64_t part) {
    Tensor y = linear(x, slice(inWeight, 0, part * width, width),
                      slice(inBias, 0, part * width, width));
    return transpose(reshape(y, {x.size(0), x.size(1), heads, width / heads}),
                     1, 2);
  };
  if (mask) {
    mask = ~mask->to(DType::Bool);
    if (maskKind == keyPaddingMask && mask->rank() == 2)
      mask = unsqueeze(unsqueeze(*mask, 1), 1);
  }
  Tensor queries = project(query, 0), keys = project(key, 1);
  Scoring scoring(queries, mask, {});
  Tensor mixed =
      transpose(attend(queries, keys, project(value, 2), scoring, false), 1, 2);
  Tensor result = linear(reshape(mixed, query.shape()), outWeight, outBias);
  if (!needsWeights)
    return {result, None()};
  Tensor weights =
      attentionWeights(queries, keys, scoring.factor, scoring.bias, false);
  return {result, averagesWeights ? mean(weights, {1}) : weights};
}

void rules::addAttentionRules(RuleSet &rules) {
  rules.add("scaled_dot_product_attention", dotProductAttention);
  rules.add("_scaled_dot_product_flash_attention_for_cpu", flashAttention);
  rules.add("_scaled_dot_product_flash_attention_for_cpu_backward",
            flashAttentionGradient);
  rules.add("_native_multi_head_attention", multiHeadAttention);
}
