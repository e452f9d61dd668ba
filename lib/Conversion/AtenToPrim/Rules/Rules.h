//===- Rules.h - The families of rules --------------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H

#include "Builder/RuleSet.h"

namespace braze::rules {

void addActivationRules(RuleSet &rules);
void addArithmeticRules(RuleSet &rules);
void addAttentionRules(RuleSet &rules);
void addContainerRules(RuleSet &rules);
void addConvolutionRules(RuleSet &rules);
void addCopyRules(RuleSet &rules);
void addCreationRules(RuleSet &rules);
void addEmbeddingRules(RuleSet &rules);
void addIndexingRules(RuleSet &rules);
void addJoiningRules(RuleSet &rules);
void addLinearAlgebraRules(RuleSet &rules);
void addLogicRules(RuleSet &rules);
void addMetadataRules(RuleSet &rules);
void addNormalizationRules(RuleSet &rules);
void addObjectRules(RuleSet &rules);
void addPoolingRules(RuleSet &rules);
void addRecurrentRules(RuleSet &rules);
void addReductionRules(RuleSet &rules);
void addScatterRules(RuleSet &rules);
void addSortingRules(RuleSet &rules);
void addViewRules(RuleSet &rules);

// Operators that other families are written in.

Tensor sigmoid(Tensor x);
Tensor clamp(Tensor x, std::optional<Tensor> low, std::optional<Tensor> high);
Tensor floorDivide(Tensor lhs, Tensor rhs);
Tensor sum(Tensor x, const Axes &axes, bool keepDims = false);
Tensor mean(Tensor x, const Axes &axes, bool keepDims = false);
/// With `isSafe`, a row that is all -inf gives zeros instead of NaN.
Tensor softmax(Tensor x, int64_t axis, bool isSafe = false);
Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias);
Tensor stack(const Tensors &parts, int64_t axis);
Tensor flip(Tensor x, const Axes &axes);

/// Requires each element of `index` to lie in [0, size), or in [-size, size) if
/// it `wraps`. Returns it as int64, counted from the front.
Tensor checkIndex(Tensor index, Size size, bool wraps = false);
/// Indices into every axis of `shape`: `index` for `axis`, whose place its own
/// axes take, and an iota for each of the others.
Tensors indicesAlong(const Shape &shape, int64_t axis, Tensor index);
/// The same, for an `index` that has an axis for each of `shape`.
Tensors indicesLike(Tensor index, int64_t axis);
Tensor indexSelect(Tensor x, int64_t axis, Tensor index);

/// For each axis of `mask`, the coordinates of its true elements.
Tensors findTrue(Tensor mask);
/// For each of `count` positions, the last of the rising `starts` at or before
/// it.
Tensor findSegments(Tensor starts, Size count);

/// Repeats a single value `count` times, as PyTorch's `int[2]` arguments do.
Axes perAxis(const Axes &values, int64_t count, int64_t least);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H
