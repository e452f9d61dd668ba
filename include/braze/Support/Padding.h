//===- Padding.h - Padding that rules and kernels agree on ------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_PADDING_H
#define BRAZE_SUPPORT_PADDING_H

#include <cstdint>

namespace braze {

/// The composites behind QR, `eigh` and `svd` pad their results' rows to a
/// multiple of this many elements, so that kernels can take whole vectors.
inline constexpr int64_t workspaceRowMultiple = 8;

} // namespace braze

#endif // BRAZE_SUPPORT_PADDING_H
