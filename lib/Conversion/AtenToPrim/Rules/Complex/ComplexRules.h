//===- ComplexRules.h - The rules for complex values ------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_COMPLEX_COMPLEXRULES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_COMPLEX_COMPLEXRULES_H

#include "Builder/Complex.h"
#include "Rules/Rules.h"

namespace braze::rules {

/// Whether the call takes a complex value or asks for that dtype, and so is one
/// for `RuleSet::getForComplex`.
bool involvesComplex(std::string_view callee, std::span<const Object> operands);

// With the Fourier transforms, these make up `RuleSet::getForComplex`.
void addComplexArithmeticRules(RuleSet &rules);
void addComplexProductRules(RuleSet &rules);
void addPartwiseRules(RuleSet &rules);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_COMPLEX_COMPLEXRULES_H
