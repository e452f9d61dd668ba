//===- AttentionRows.h - Attention for few queries --------------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_ATTENTIONROWS_H
#define BRAZE_BACKENDS_CPU_ATTENTIONROWS_H

#include "Target.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

/// The most queries for which `generateAttentionRows` is used. With so few, a
/// vector of queries would have many idle lanes.
inline int64_t countFewQueries(const Target &target) {
  return target.getLanes(DType::Float32) * 3 / 4;
}

/// Adds tasks that compute `op` a query at a time, or the parts of it that the
/// composite around it asks for. `isChosen` is 1 for the sizes at which they
/// run, and else 0.
void generateAttentionRows(codegen::ElementEmitter &emitter,
                           prim::AttentionOp op, Size isChosen);

/// What a query's weighted values are multiplied by, given its total weight.
codegen::Val getNormalizer(codegen::LoopNest &nest, prim::AttentionOp op,
                           codegen::Val total);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_ATTENTIONROWS_H
