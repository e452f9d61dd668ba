//===- Destinations.h - The tensors that an operator writes -----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_DESTINATIONS_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_DESTINATIONS_H

#include "Builder/Object.h"

namespace braze::rules {

// In this file, `name` is the operator's functional name without an overload,
// such as `add` for `add_.Tensor`.

/// Refuses the overlaps between `operands[written]` and the others that PyTorch
/// refuses.
void requireNoOverlap(std::string_view name, std::span<const Object> operands,
                      int64_t written);

void storeInPlace(const Object &target, const Object &result);
void storeInOut(std::string_view name, bool isPointwise, const Object &target,
                const Object &result);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_DESTINATIONS_H
