//===- Rules.cpp - Gathers the families of rules --------------------------===//

#include "Rules/Rules.h"

using namespace braze::rules;

const RuleSet &RuleSet::get() {
  static const RuleSet all = [] {
    RuleSet rules;
    addActivationRules(rules);
    addArithmeticRules(rules);
    addAttentionRules(rules);
    addContainerRules(rules);
    addConvolutionRules(rules);
    addCopyRules(rules);
    addCreationRules(rules);
    addEmbeddingRules(rules);
    addIndexingRules(rules);
    addJoiningRules(rules);
    addLinearAlgebraRules(rules);
    addLogicRules(rules);
    addMetadataRules(rules);
    addNormalizationRules(rules);
    addObjectRules(rules);
    addPoolingRules(rules);
    addRecurrentRules(rules);
    addReductionRules(rules);
    addScatterRules(rules);
    addSortingRules(rules);
    addViewRules(rules);
    return rules;
  }();
  return all;
}
