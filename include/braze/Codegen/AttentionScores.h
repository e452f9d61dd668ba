//===- AttentionScores.h - From a product to a score ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_ATTENTIONSCORES_H
#define BRAZE_CODEGEN_ATTENTIONSCORES_H

#include "braze/Codegen/ElementEmitter.h"
#include "braze/Codegen/VectorMath.h"

#include <cmath>

namespace braze::codegen {

/// Applies the op's soft cap, if it has one.
inline Val capScore(prim::AttentionOp op, Val score) {
  if (!op.getSoftCap())
    return score;
  double cap = op.getSoftCapAttr().getValueAsDouble();
  return tanh(score / cap) * cap;
}

/// Masks `score` unless its key `isVisible`. The op says whether its hidden
/// score replaces `score` or is added to it.
inline Val hideScore(prim::AttentionOp op, Val isVisible, Val score) {
  Val hidden = score.like(op.getHiddenScore());
  return select(isVisible, score,
                op.getHiding() == prim::Hiding::Add ? score + hidden : hidden);
}

/// Turns the dot product of a query and a key into their score, by applying the
/// scale, soft cap, bias and masks. `index` is `[batch, head, query, key]`.
inline Val finishScore(ElementEmitter &emitter, prim::AttentionOp op,
                       Val product, const Index &index) {
  LoopNest &nest = emitter.getNest();
  Val score = capScore(op, product * emitter.element(op.getScale(), {}));
  if (op.getBias())
    score = score + emitter.element(op.getBias(), index);
  if (op.getMask())
    score = hideScore(op, emitter.element(op.getMask(), index), score);
  if (!op.hasBand())
    return score;
  auto [first, end] = op.getBand(index[2]);
  Val key = nest.evaluate(index[3]);
  return hideScore(
      op, (nest.evaluate(first) <= key) & (key < nest.evaluate(end)), score);
}

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_ATTENTIONSCORES_H
