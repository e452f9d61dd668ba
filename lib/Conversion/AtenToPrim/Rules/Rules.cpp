//===- Rules.cpp - Gathers the families of rules --------------------------===//

#include "Rules/Rules.h"

using namespace braze::rules;

const RuleSet &RuleSet::get() {
  static const RuleSet all = [] {
    RuleSet rules;
    addActivationRules(rules);
    addArithmeticRules(rules);
    addAttentionRules(rules);
    addBitRules(rules);
    addConnectionistRules(rules);
    addContainerRules(rules);
    addConvolutionRules(rules);
    addCopyRules(rules);
    addCreationRules(rules);
    addEinsumRules(rules);
    addEmbeddingRules(rules);
    addErrorFunctionRules(rules);
    addFactorizationRules(rules);
    addFusedAttentionRules(rules);
    addFusedCellRules(rules);
    addGammaFunctionRules(rules);
    addGridSamplingRules(rules);
    addIndexingRules(rules);
    addInterpolationRules(rules);
    addJoiningRules(rules);
    addLinearAlgebraRules(rules);
    addLogicRules(rules);
    addLossRules(rules);
    addLossScalingRules(rules);
    addMetadataRules(rules);
    addNormRules(rules);
    addNormalizationRules(rules);
    addNumberListRules(rules);
    addObjectRules(rules);
    addPaddingRules(rules);
    addPatchRules(rules);
    addPlainCodeRules(rules);
    addPoolingRules(rules);
    addPreconditions(rules);
    addQuantizedLayerRules(rules);
    addQuantizedTensorRules(rules);
    addRandomRules(rules);
    addRecurrentRules(rules);
    addReductionRules(rules);
    addResizingRules(rules);
    addResolvingRules(rules);
    addScanRules(rules);
    addScatterRules(rules);
    addSearchingRules(rules);
    addSortingRules(rules);
    addSparseRules(rules);
    addStrideRules(rules);
    addStringRules(rules);
    addTrainedAttentionRules(rules);
    addTrainedRecurrentRules(rules);
    addTrigonometryRules(rules);
    addViewRules(rules);
    return rules;
  }();
  return all;
}
