//===- Limits.h - The largest programs that Braze takes ---------*- C++ -*-===//
//
// docs/limits.md states these. Each lies well above what real models need, and
// below what would exhaust the stack or the memory.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_SUPPORT_LIMITS_H
#define BRAZE_SUPPORT_LIMITS_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace braze::limits {

inline constexpr int64_t textBytes = 256 << 20;
inline constexpr int64_t textDepth = 1000;

// These bound what a program builds while it is evaluated.
inline constexpr int64_t listLength = 1 << 16;
inline constexpr int64_t dictLength = 1 << 13;
inline constexpr int64_t stringBytes = 1 << 20;
inline constexpr int64_t containerDepth = 100;
/// In one container and all that it holds.
inline constexpr int64_t containedItems = 1 << 20;
inline constexpr int64_t unrolledIterations = 1 << 12;
/// With loops unrolled.
inline constexpr int64_t evaluatedOps = 1'000'000;

/// Says which limit MLIR text is past, if any. MLIR's parser and printer
/// recurse and have no limits of their own, so this comes before them.
std::optional<std::string> findExcess(std::string_view text);

} // namespace braze::limits

#endif // BRAZE_SUPPORT_LIMITS_H
