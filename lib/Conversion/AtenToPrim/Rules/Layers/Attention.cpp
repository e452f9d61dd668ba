//===- Attention.cpp - Scaled dot-product and multi-head attention --------===//

#include "Rules/Layers/Attention.h"

#include "Rules/Families.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

Scoring::Scoring(Tensor query, std::optional<Tensor> mask,
                 std::optional<Scalar> scale, bool isCausal)
    : factor((scale ? Tensor(*scale)
                    : 1 / sqrt(Tensor(query.size(-1)).to(DType::Float64)))
                 .toUnrounded(query.dtype())),
      bias(mask), isCausal(isCausal) {
  expectFloat(query);
  // A boolean mask becomes an additive bias, so that a NaN at a masked position
  // propagates as it does in PyTorch.
  if (mask && mask->dtype() == DType::Bool) {
    isVisible = mask;
    bias = where(*mask, full({}, 0, query.dtype()), -HUGE_VAL);
  }
  if (bias) {
    expectFloat(*bias);
    bias = bias->toUnrounded(query.dtype());
  }
}

Tensor Scoring::score(Tensor query, Tensor key) const {
  Tensor scores = matmul(query, transpose(key, -1, -2)) * factor;
  if (bias)
    scores = scores + broadcastTo(*bias, scores.shape());
  if (!isCausal)
    return scores;
  Shape pairs{query.size(-2), key.size(-2)};
  return where(iota(pairs, 1) <= iota(pairs, 0), scores,
               showsNaN ? scores - HUGE_VAL : Tensor(-HUGE_VAL));
}

Tensor rules::shareHeads(Tensor x, Size heads) {
  Size own = x.size(-3);
  if (own == heads)
    return x;
  Size sharers = floorDiv(heads, max(own, 1));
  requireAtMost(heads, own * sharers, "{} query heads cannot share {} others",
                {heads, own});
  Tensor split = unsqueeze(x, -3);
  Shape repeated = withSize(split.shape(), x.rank() - 2, sharers);
  return reshape(broadcastTo(split, repeated),
                 withSize(x.shape(), x.rank() - 3, heads));
}

static Shape getLeadingSizes(Tensor x, int64_t trailing) {
  return pick(x.shape(),
              axisRange(0, std::max<int64_t>(x.rank() - trailing, 0)));
}

Heads::Heads(Tensor givenQuery, Tensor givenKey, Tensor givenValue,
             bool sharesHeads)
    : query(givenQuery), key(givenKey), value(givenValue) {
  for (Tensor x : {query, key, value}) {
    expectSameType(query, x);
    expect(x.rank() >= 2, "expected ranks of 2 or more");
  }
  key = matchSize(key, -1, query.size(-1));
  value = matchSize(value, -2, key.size(-2));
  Tensors batches;
  for (Tensor x : {query, key, value})
    batches.push_back(full(sharesHeads
                               ? join(getLeadingSizes(x, 3), {query.size(-3)})
                               : getLeadingSizes(x, 2),
                           0, DType::Bool));
  batch = broadcastShapes(batches);
  query = fold(query, query.size(-2), query.size(-1));
  for (Tensor *x : {&key, &value})
    *x = fold(*x, x->size(-2), x->size(-1), sharesHeads);
}

Tensor Heads::fold(Tensor x, Size rows, Size columns, bool mayShare) const {
  Shape own = batch;
  if (mayShare)
    own.back() = x.size(-3);
  x = broadcastTo(x, join(own, {rows, columns}));
  Size heads = own.empty() ? Size(1) : own.back();
  return reshape(x, {product(getLeadingSizes(x, 3)), heads, rows, columns});
}

static Tensor attend(Tensor query, Tensor key, Tensor value,
                     const Scoring &scoring, bool isSafe,
                     bool sharesHeads = false) {
  auto hasOneHead = [](Tensor x) { return x.rank() > 2 && x.size(-3) == 1; };
  Heads heads(query, key, value,
              sharesHeads ||
                  (query.rank() > 2 && hasOneHead(key) && hasOneHead(value)));
  std::optional<Tensor> mask =
      scoring.isVisible && !scoring.isCausal ? scoring.isVisible : scoring.bias;
  if (mask)
    mask = heads.foldMask(*mask);
  return heads.unfold(attention(heads.query, heads.key, heads.value,
                                scoring.factor, mask, scoring.isCausal,
                                isSafe));
}

TensorRef rules::dotProductAttention(Tensor query, Tensor key, Tensor value,
                                     std::optional<Tensor> mask,
                                     double dropChance, bool isCausal,
                                     std::optional<Scalar> scale,
                                     std::optional<bool> sharesHeads) {
  Scoring scoring(query, mask, scale, isCausal);
  if (dropChance != 0) {
    TrainedAttention call(query, key, value, scoring, dropChance,
                          sharesHeads.value_or(false));
    return {call.attend(reserveDraws(call.countDraws())), std::nullopt};
  }
  if (sharesHeads.value_or(false)) {
    // `shareHeads` also checks the head counts, even if its results go unused.
    Tensor keys = shareHeads(key, query.size(-3)),
           values = shareHeads(value, query.size(-3));
    Size heads = query.size(-3), own = key.size(-3);
    if (own == value.size(-3) &&
        (own == heads || (own.isConstant() && heads.isConstant())))
      return {attend(query, key, value, scoring, true, true), std::nullopt};
    key = keys;
    value = values;
  }
  return {attend(query, key, value, scoring, true), std::nullopt};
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
  Tensor weights = scoring.weigh(queries, keys, false);
  return {result, averagesWeights ? mean(weights, {1}) : weights};
}

/// The fused path of `nn.TransformerEncoderLayer`, which a script takes.
static Tensor encoderLayer(Tensor x, int64_t width, int64_t heads,
                           Tensor inWeight, Tensor inBias, Tensor outWeight,
                           Tensor outBias, bool usesGelu, bool normsFirst,
                           double epsilon, Tensor firstScale, Tensor firstShift,
                           Tensor secondScale, Tensor secondShift,
                           Tensor upWeight, Tensor upBias, Tensor downWeight,
                           Tensor downBias, std::optional<Tensor> mask,
                           std::optional<int64_t> maskKind) {
  auto call = [](const char *name, const std::vector<Object> &operands) {
    return RuleSet::get().call(name, operands, {}).toTensor();
  };
  auto addResidual = [&](Tensor scale, Tensor shift, const auto &layer) {
    auto normalize = [&](Tensor y) {
      return call("layer_norm",
                  {y, Object::list({width}), scale, shift, epsilon});
    };
    x = normsFirst ? x + layer(normalize(x)) : normalize(x + layer(x));
  };
  addResidual(firstScale, firstShift, [&](Tensor y) {
    return std::get<0>(multiHeadAttention(y, y, y, width, heads, inWeight,
                                          inBias, outWeight, outBias, mask,
                                          false, false, maskKind));
  });
  addResidual(secondScale, secondShift, [&](Tensor y) {
    y = linear(y, upWeight, upBias);
    y = usesGelu ? call("gelu", {y, std::string("none")}) : call("relu", {y});
    return linear(y, downWeight, downBias);
  });
  return x;
}

void rules::addAttentionRules(RuleSet &rules) {
  rules.add("scaled_dot_product_attention", dotProductAttention);
  rules.add("_native_multi_head_attention", multiHeadAttention);
  rules.add("_transformer_encoder_layer_fwd", encoderLayer);
}
