//===- Families.cpp - Gathers the families of rules -----------------------===//

#include "Rules/Families.h"
#include "Rules/Complex/ComplexRules.h"

using namespace braze::rules;

const RuleSet &RuleSet::get() {
  static const RuleSet all = [] {
    RuleSet rules;
    addActivationRules(rules);
    addArithmeticRules(rules);
    addAttentionRules(rules);
    addBesselRules(rules);
    addBitRules(rules);
    addComplexMakingRules(rules);
    addConnectionistRules(rules);
    addContainerRules(rules);
    addConvolutionRules(rules);
    addCopyRules(rules);
    addCreationRules(rules);
    addDeformableRules(rules);
    addEinsumRules(rules);
    addEmbeddingRules(rules);
    addErrorFunctionRules(rules);
    addFactorizationRules(rules);
    addFourierRules(rules);
    addFusedAttentionRules(rules);
    addFusedCellRules(rules);
    addGammaFunctionRules(rules);
    addGridSamplingRules(rules);
    addIncompleteGammaRules(rules);
    addIndexingRules(rules);
    addInterpolationRules(rules);
    addJoiningRules(rules);
    addLinearAlgebraRules(rules);
    addLogicRules(rules);
    addLossRules(rules);
    addLossScalingRules(rules);
    addMatrixFunctionRules(rules);
    addMetadataRules(rules);
    addNormRules(rules);
    addNormalizationRules(rules);
    addNumberListRules(rules);
    addObjectRules(rules);
    addOrthogonalRules(rules);
    addPackedSequenceRules(rules);
    addPaddingRules(rules);
    addPatchRules(rules);
    addPlainCodeRules(rules);
    addPolynomialRules(rules);
    addPoolingRules(rules);
    addPreconditions(rules);
    addQuantizedLayerRules(rules);
    addQuantizedTensorRules(rules);
    addRandomRules(rules);
    addRecurrentRules(rules);
    addReductionRules(rules);
    addRegionRules(rules);
    addResizingRules(rules);
    addResolvingRules(rules);
    addScanRules(rules);
    addScatterRules(rules);
    addSearchingRules(rules);
    addSoftmaxRules(rules);
    addSortingRules(rules);
    addSparseRules(rules);
    addStrideRules(rules);
    addStringRules(rules);
    addSuppressionRules(rules);
    addTrainedAttentionRules(rules);
    addTrainedRecurrentRules(rules);
    addTrigonometryRules(rules);
    addViewRules(rules);
    return rules;
  }();
  return all;
}

const RuleSet &RuleSet::getForComplex() {
  static const RuleSet all = [] {
    RuleSet rules;
    addComplexArithmeticRules(rules);
    addComplexProductRules(rules);
    addFourierRules(rules);
    addPartwiseRules(rules);
    return rules;
  }();
  return all;
}
