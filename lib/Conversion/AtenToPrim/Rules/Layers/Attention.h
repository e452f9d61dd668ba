//===- Attention.h - What the rules for attention share ---------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_ATTENTION_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_ATTENTION_H

#include "Rules/Rules.h"

namespace braze::rules {

/// What turns the products of queries and keys into scores.
struct Scoring {
  /// A boolean mask is true at the visible keys; a float one is a bias.
  Scoring(Tensor query, std::optional<Tensor> mask, std::optional<Scalar> scale,
          bool isCausal = false);

  Tensor score(Tensor query, Tensor key) const;
  /// The weight that each query gives each key.
  Tensor weigh(Tensor query, Tensor key, bool isSafe) const {
    return softmax(score(query, key), -1, isSafe);
  }

  Tensor factor;
  std::optional<Tensor> bias;
  /// The boolean mask from which `bias` was made, if there was one.
  std::optional<Tensor> isVisible;
  /// Whether a query sees nothing of the keys and values after its position.
  bool isCausal;
  /// Whether a NaN at a causally masked position still propagates, as in
  /// PyTorch's unfused kernel.
  bool showsNaN = false;
};

/// Repeats each head of `x` until there are `heads`.
Tensor shareHeads(Tensor x, Size heads);

/// The operands of one call, as `[batch, heads, length, width]`.
struct Heads {
  /// With `sharesHeads`, the key and the value keep their own number of heads,
  /// which divides the query's.
  Heads(Tensor query, Tensor key, Tensor value, bool sharesHeads = false);

  Tensor fold(Tensor x, Size rows, Size columns, bool mayShare = false) const;
  Tensor foldMask(Tensor x) const {
    return fold(x, query.size(2), key.size(2));
  }
  Tensor foldResult(Tensor x) const {
    return fold(x, query.size(2), value.size(3));
  }
  Tensor unfold(Tensor x) const {
    return reshape(x, join(batch, {x.size(2), x.size(3)}));
  }

  /// The sizes that the given operands broadcast to, before their last two.
  Shape batch;
  Tensor query, key, value;
};

/// Attention with dropout and gradients. The backward pass recomputes the
/// attention weights and the dropout mask.
class TrainedAttention {
public:
  TrainedAttention(Tensor query, Tensor key, Tensor value, const Scoring &given,
                   double dropChance, bool sharesHeads);

  /// How many random numbers to reserve. Each `draws` parameter below is the
  /// result of `reserveDraws` for this count.
  Size countDraws() const {
    return product(withSize(heads.query.shape(), 3, heads.key.size(2)));
  }
  Tensor attend(Tensor draws) const;
  /// The gradients of the query, the key and the value, as they are broadcast.
  std::tuple<Tensor, Tensor, Tensor>
  differentiate(Tensor gradient, Tensor result, Tensor draws) const;
  Tensor differentiateScores(Tensor gradient, Tensor result,
                             Tensor draws) const;

private:
  using Body = std::function<Tensor(const Tensors &inputs, Tensor weights)>;

  /// Emits a composite whose inputs are the query, the key, the value, the
  /// scale, `draws`, the probability of keeping a weight, `more`, and any bias.
  Tensor compose(std::string_view name, Tensor draws, const Tensors &more,
                 const Body &body) const;
  Tensor getKeepChance() const;
  Tensor drop(Tensor x, Tensor draws, Tensor keepChance) const;

  Heads heads;
  Scoring scoring;
  double dropChance;
  /// The head counts of the key and the value, in grouped-query attention.
  Shape ownHeads;
};

TensorRef dotProductAttention(Tensor query, Tensor key, Tensor value,
                              std::optional<Tensor> mask, double dropChance,
                              bool isCausal, std::optional<Scalar> scale,
                              std::optional<bool> sharesHeads);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LAYERS_ATTENTION_H
