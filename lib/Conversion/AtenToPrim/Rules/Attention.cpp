//===- Attention.cpp - Scaled dot-product and multi-head attention --------===//

#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// The weight that each query gives each key. A boolean mask says which count.
static Tensor attentionWeights(Tensor query, Tensor key,
                               std::optional<Tensor> mask,
                               std::optional<Scalar> scale, bool isSafe) {
  expectFloat(query);
  Tensor depth = Tensor(query.size(-1)).to(DType::Float64);
  Tensor factor = scale ? Tensor(*scale) : 1 / sqrt(depth);
  Tensor scores =
      matmul(query, transpose(key, -1, -2)) * factor.to(key.dtype());
  if (mask && mask->dtype() == DType::Bool) {
    // Added, not selected, so that a NaN behind the mask shows as in PyTorch.
    mask = where(*mask, full({}, 0, scores.dtype()), -HUGE_VAL);
  }
  if (mask) {
    expectFloat(*mask);
    scores = scores + broadcastTo(mask->to(scores.dtype()), scores.shape());
  }
  return softmax(scores, -1, isSafe);
}

/// Repeats each head of `x` until there are `heads`.
static Tensor shareHeads(Tensor x, Size heads) {
  Size own = x.size(-3);
  expect(getStatic(own) > 0 && getStatic(heads) % getStatic(own) == 0,
         "{} query heads cannot share {} others", heads.str(), own.str());
  Tensor split = unsqueeze(x, -3);
  Shape repeated = withSize(split.shape(), x.rank() - 2, floorDiv(heads, own));
  return reshape(broadcastTo(split, repeated),
                 withSize(x.shape(), x.rank() - 3, heads));
}

static TensorRef dotProductAttention(Tensor query, Tensor key, Tensor value,
                                     std::optional<Tensor> mask, double dropout,
                                     bool isCausal, std::optional<Scalar> scale,
                                     std::optional<bool> sharesHeads) {
  if (dropout > 0)
    unsupported("it is random with dropout; call model.eval() first");
  if (sharesHeads.value_or(false)) {
    key = shareHeads(key, query.size(-3));
    value = shareHeads(value, query.size(-3));
  }
  if (isCausal) {
    if (mask)
      unsupported("it has a mask and is also causal");
    Shape shape{query.size(-2), key.size(-2)};
    mask = iota(shape, 1) <= iota(shape, 0);
  }
  return {matmul(attentionWeights(query, key, mask, scale, true), value),
          std::nullopt};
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
  Tensor weights = attentionWeights(queries, keys, mask, {}, false);
  Tensor mixed = transpose(matmul(weights, project(value, 2)), 1, 2);
  Tensor result = linear(reshape(mixed, query.shape()), outWeight, outBias);
  if (!needsWeights)
    return {result, None()};
  return {result, averagesWeights ? mean(weights, {1}) : weights};
}

void rules::addAttentionRules(RuleSet &rules) {
  rules.add("scaled_dot_product_attention", dotProductAttention);
  rules.add("_native_multi_head_attention", multiHeadAttention);
}
