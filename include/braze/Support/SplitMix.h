//===- SplitMix.h - The hash behind random numbers --------------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_SPLITMIX_H
#define BRAZE_SUPPORT_SPLITMIX_H

#include <cstdint>

namespace braze {

/// SplitMix64 hashes a counter times this step.
inline constexpr uint64_t splitMixStep = 0x9e3779b97f4a7c15;

/// SplitMix64's hash, which rules and kernels must compute alike. `word` makes
/// a 64-bit constant, and `shiftRight` shifts zeros in.
template <typename T>
T mixBits(T x, const auto &word, const auto &shiftRight) {
  x = (x ^ shiftRight(x, 30)) * word(0xbf58476d1ce4e5b9);
  x = (x ^ shiftRight(x, 27)) * word(0x94d049bb133111eb);
  return x ^ shiftRight(x, 31);
}

} // namespace braze

#endif // BRAZE_SUPPORT_SPLITMIX_H
