//===- SizeConditions.h - Conditions on dynamic sizes -----------*- C++ -*-===//
//
// A condition is a size. It holds where that size is not negative.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_SUPPORT_SIZECONDITIONS_H
#define BRAZE_SUPPORT_SIZECONDITIONS_H

#include "braze/Support/Shape.h"

#include <map>

namespace braze {

/// Values of symbols, by name.
using Bindings = std::map<std::string, int64_t>;

/// None if a symbol has no value, or if the arithmetic overflows.
std::optional<int64_t> evaluate(Size size, const Bindings &values);

/// Writes a condition for people to read, such as `length <= 512`.
std::string describeCondition(Size condition);

/// Values for which all of `conditions` hold. The search changes few of the
/// symbols in `start`, and tries 0 last. It may miss a solution.
std::optional<Bindings> findSolution(const Shape &conditions,
                                     const Bindings &start);

/// Whether `condition` holds wherever all of `facts` do. True only where it can
/// be proved.
bool isImplied(Size condition, const Shape &facts);

} // namespace braze

#endif // BRAZE_SUPPORT_SIZECONDITIONS_H
