//===- Families.h - The families of rules -----------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_FAMILIES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_FAMILIES_H

#include "Builder/RuleSet.h"

namespace braze::rules {

void addActivationRules(RuleSet &rules);
void addArithmeticRules(RuleSet &rules);
void addAttentionRules(RuleSet &rules);
void addBesselRules(RuleSet &rules);
void addBitRules(RuleSet &rules);
void addComplexMakingRules(RuleSet &rules);
void addConnectionistRules(RuleSet &rules);
void addContainerRules(RuleSet &rules);
void addConvolutionRules(RuleSet &rules);
void addCopyRules(RuleSet &rules);
void addCreationRules(RuleSet &rules);
void addDeformableRules(RuleSet &rules);
void addEinsumRules(RuleSet &rules);
void addEmbeddingRules(RuleSet &rules);
void addErrorFunctionRules(RuleSet &rules);
void addFactorizationRules(RuleSet &rules);
void addFourierRules(RuleSet &rules);
void addFusedAttentionRules(RuleSet &rules);
void addFusedCellRules(RuleSet &rules);
void addGammaFunctionRules(RuleSet &rules);
void addGridSamplingRules(RuleSet &rules);
void addIncompleteGammaRules(RuleSet &rules);
void addIndexingRules(RuleSet &rules);
void addInterpolationRules(RuleSet &rules);
void addJoiningRules(RuleSet &rules);
void addLinearAlgebraRules(RuleSet &rules);
void addLogicRules(RuleSet &rules);
void addLossRules(RuleSet &rules);
void addLossScalingRules(RuleSet &rules);
void addMatrixFunctionRules(RuleSet &rules);
void addMetadataRules(RuleSet &rules);
void addNormRules(RuleSet &rules);
void addNormalizationRules(RuleSet &rules);
void addNumberListRules(RuleSet &rules);
void addObjectRules(RuleSet &rules);
void addOrthogonalRules(RuleSet &rules);
void addPackedSequenceRules(RuleSet &rules);
void addPaddingRules(RuleSet &rules);
void addPatchRules(RuleSet &rules);
void addPlainCodeRules(RuleSet &rules);
void addPolynomialRules(RuleSet &rules);
void addPoolingRules(RuleSet &rules);
void addPreconditions(RuleSet &rules);
void addQuantizedLayerRules(RuleSet &rules);
void addQuantizedTensorRules(RuleSet &rules);
void addRandomRules(RuleSet &rules);
void addRecurrentRules(RuleSet &rules);
void addReductionRules(RuleSet &rules);
void addRegionRules(RuleSet &rules);
void addResizingRules(RuleSet &rules);
void addResolvingRules(RuleSet &rules);
void addScanRules(RuleSet &rules);
void addScatterRules(RuleSet &rules);
void addSearchingRules(RuleSet &rules);
void addSoftmaxRules(RuleSet &rules);
void addSortingRules(RuleSet &rules);
void addSparseRules(RuleSet &rules);
void addStrideRules(RuleSet &rules);
void addStringRules(RuleSet &rules);
void addSuppressionRules(RuleSet &rules);
void addTrainedAttentionRules(RuleSet &rules);
void addTrainedRecurrentRules(RuleSet &rules);
void addTrigonometryRules(RuleSet &rules);
void addViewRules(RuleSet &rules);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_FAMILIES_H
