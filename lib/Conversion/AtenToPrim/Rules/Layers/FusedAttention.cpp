//===- FusedAttention.cpp - The attentions that PyTorch picks by device ---===//

#include "Rules/Families.h"
#include "Rules/Layers/Attention.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;
using OptionalScalar = std::optional<Scalar>;

namespace {
/// The operands of one call, as `[batch, heads, length, width]`, for both the
/// forward and the backward pass.
struct FusedAttention {
  /// Aligns a causal mask at the bottom right, so that the last query sees the
  /// last key, as flash attention on CUDA does.
  FusedAttention alignedAtEnds() const;

  /// Returns the result, and the random counter at which its dropout starts.
  std::pair<TensorRef, Tensor> attend() const;
  /// The log-sum-exp of each query's scores.
  Tensor findNormalizer() const;
  TrainedAttention forTraining() const {
    return {query, key, value, getScoring(), dropChance, /*sharesHeads=*/true};
  }
  Scoring getScoring() const {
    expect(query.rank() == 4, "expected a rank of 4");
    return {query, mask, scale, isCausal};
  }

  Tensor query, key, value;
  OptionalTensor mask;
  double dropChance;
  bool isCausal;
  OptionalScalar scale;
};
} // namespace

FusedAttention FusedAttention::alignedAtEnds() const {
  Shape pairs{query.size(-2), key.size(-2)};
  if (!isCausal || pairs[0] == pairs[1])
    return *this;
  Tensor isVisible = iota(pairs, 1) <= iota(pairs, 0) + (pairs[1] - pairs[0]);
  return {query, key, value, isVisible, dropChance, false, scale};
}

std::pair<TensorRef, Tensor> FusedAttention::attend() const {
  if (dropChance == 0)
    return {
        dotProductAttention(query, key, value, mask, 0, isCausal, scale, true),
        full({}, 0, DType::Int64)};
  TrainedAttention call = forTraining();
  Tensor draws = reserveDraws(call.countDraws());
  return {{call.attend(draws), std::nullopt}, draws};
}

Tensor FusedAttention::findNormalizer() const {
  Tensor scores =
      toComputeType(getScoring().score(query, shareHeads(key, query.size(1))));
  Tensor top = reduce(Combine::Max, scores, {-1});
  return where(eq(top, -HUGE_VAL), 0,
               top + log(sum(exp(scores - unsqueeze(top, -1)), {-1})));
}

static void addCpuRules(RuleSet &rules) {
  rules.add("_scaled_dot_product_flash_attention_for_cpu",
            [](Tensor query, Tensor key, Tensor value, double dropChance,
               bool isCausal, OptionalTensor mask, OptionalScalar scale) {
              FusedAttention call{query,      key,      value, mask,
                                  dropChance, isCausal, scale};
              return std::tuple{call.attend().first, call.findNormalizer()};
            });
  rules.add("_scaled_dot_product_flash_attention_for_cpu_backward",
            [](Tensor gradient, Tensor query, Tensor key, Tensor value,
               Tensor result, Ignored /*normalizer*/, double dropChance,
               bool isCausal, OptionalTensor mask, OptionalScalar scale) {
              expect(dropChance == 0, "expected no dropout");
              FusedAttention call{query, key, value, mask, 0, isCausal, scale};
              return call.forTraining().differentiate(
                  gradient, result, full({}, 0, DType::Int64));
            });
}

// PyTorch's CUDA operators pass the generator's state to their backward pass.
// Braze passes its random counter instead, as an int64 of the same shape.

static void expectNoDebugMask(bool isWanted) {
  if (isWanted)
    unsupported("it asks for a kernel's debugging mask");
}

static void addFlashRules(RuleSet &rules) {
  rules.add("_scaled_dot_product_flash_attention",
            [](Tensor query, Tensor key, Tensor value, double dropChance,
               bool isCausal, bool wantsMask, OptionalScalar scale) {
              expectNoDebugMask(wantsMask);
              FusedAttention call =
                  FusedAttention{query,      key,      value, {},
                                 dropChance, isCausal, scale}
                      .alignedAtEnds();
              auto [result, draws] = call.attend();
              return Object::tuple({result, call.findNormalizer(), None(),
                                    None(), query.size(2), key.size(2),
                                    broadcastTo(draws, {2}), draws,
                                    full({0}, 0, query.dtype())});
            });
  rules.add(
      "_scaled_dot_product_flash_attention_backward",
      [](Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor result,
         Ignored /*normalizer*/, Ignored /*queryStarts*/, Ignored /*keyStarts*/,
         Ignored /*queries*/, Ignored /*keys*/, double dropChance,
         bool isCausal, Ignored /*seed*/, Tensor draws, OptionalScalar scale) {
        FusedAttention call{query, key, value, {}, dropChance, isCausal, scale};
        return call.alignedAtEnds().forTraining().differentiate(gradient,
                                                                result, draws);
      });
}

static void addEfficientRules(RuleSet &rules) {
  rules.add(
      "_scaled_dot_product_efficient_attention",
      [](Tensor query, Tensor key, Tensor value, OptionalTensor bias,
         bool wantsNormalizer, double dropChance, bool isCausal,
         OptionalScalar scale) {
        constexpr int64_t padding = 32;
        FusedAttention call{query,      key,      value, bias,
                            dropChance, isCausal, scale};
        auto [result, draws] = call.attend();
        Size queries = wantsNormalizer ? roundUp(query.size(2), padding) : 0;
        Tensor normalizer = full({query.size(0), query.size(1), queries},
                                 HUGE_VAL, DType::Float32);
        if (wantsNormalizer)
          normalizer = updateSlice(
              normalizer, call.findNormalizer().to(DType::Float32), {0, 0, 0});
        return std::tuple{result, normalizer, draws, draws};
      });
  rules.add(
      "_scaled_dot_product_efficient_attention_backward",
      [](Tensor gradient, Tensor query, Tensor key, Tensor value,
         OptionalTensor bias, Tensor result, Ignored /*normalizer*/,
         Ignored /*seed*/, Tensor draws, double dropChance,
         const std::vector<bool> &isWanted, bool isCausal,
         OptionalScalar scale) {
        expect(isWanted.size() == 4, "expected four flags");
        TrainedAttention call =
            FusedAttention{query, key, value, bias, dropChance, isCausal, scale}
                .forTraining();
        Object ofBias;
        if (bias && isWanted[3])
          ofBias = matchShape(call.differentiateScores(gradient, result, draws),
                              bias->shape());
        return std::tuple_cat(call.differentiate(gradient, result, draws),
                              std::tuple{ofBias});
      });
}

static void addCudnnRules(RuleSet &rules) {
  rules.add("_scaled_dot_product_cudnn_attention",
            [](Tensor query, Tensor key, Tensor value, OptionalTensor bias,
               Ignored /*wantsNormalizer*/, double dropChance, bool isCausal,
               bool wantsMask, OptionalScalar scale) {
              expectNoDebugMask(wantsMask);
              FusedAttention call{query,      key,      value, bias,
                                  dropChance, isCausal, scale};
              auto [result, draws] = call.attend();
              return Object::tuple({result, unsqueeze(call.findNormalizer(), 3),
                                    None(), None(), query.size(2), key.size(2),
                                    draws, draws, None()});
            });
  rules.add("_scaled_dot_product_cudnn_attention_backward",
            [](Tensor gradient, Tensor query, Tensor key, Tensor value,
               Tensor result, Ignored /*normalizer*/, Ignored /*seed*/,
               Tensor draws, OptionalTensor bias, Ignored /*queryStarts*/,
               Ignored /*keyStarts*/, Ignored /*queries*/, Ignored /*keys*/,
               double dropChance, bool isCausal, OptionalScalar scale) {
              FusedAttention call{query,      key,      value, bias,
                                  dropChance, isCausal, scale};
              return call.forTraining().differentiate(gradient, result, draws);
            });
}

void rules::addFusedAttentionRules(RuleSet &rules) {
  addCpuRules(rules);
  addFlashRules(rules);
  addEfficientRules(rules);
  addCudnnRules(rules);
}
