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
/// For a list that compiled code holds in a tensor, and may grow in a loop.
inline constexpr int64_t packedListLength = 1 << 24;
inline constexpr int64_t dictLength = 1 << 13;
inline constexpr int64_t stringBytes = 1 << 20;
inline constexpr int64_t containerDepth = 100;
/// The most items in a container, counting those of nested ones.
inline constexpr int64_t containedItems = 1 << 20;
/// A string counts as one more item for each this many bytes.
inline constexpr int64_t bytesPerItem = 128;
inline constexpr int64_t unrolledIterations = 1 << 12;
/// The most ops that are evaluated, counting each unrolled iteration.
inline constexpr int64_t evaluatedOps = 1'000'000;

/// Returns a message if MLIR text exceeds a limit. Call this before parsing:
/// MLIR's parser and printer recurse, and have no limits of their own.
std::optional<std::string> findExcess(std::string_view text);

} // namespace braze::limits

#endif // BRAZE_SUPPORT_LIMITS_H
