//===- SizeRanges.h - What is known or likely of dynamic sizes --*- C++ -*-===//

#ifndef BRAZE_SUPPORT_SIZERANGES_H
#define BRAZE_SUPPORT_SIZERANGES_H

#include "braze/Support/Size.h"

#include <map>

namespace braze {

/// The bounds of a size, and a value that it is likely to have.
struct Range {
  std::optional<int64_t> least, most, hint;
};

/// The ranges of one function's symbols. Back ends choose schedules by them.
class SizeRanges {
public:
  void set(std::string symbol, Range range) {
    ranges[std::move(symbol)] = range;
  }

  /// The bounds hold, but may not be tight. There is a hint if each symbol in
  /// `size` has one.
  Range get(Size size) const;
  bool isAtMost(Size size, int64_t bound) const {
    return get(size).most.value_or(INT64_MAX) <= bound;
  }
  bool isAtLeast(Size size, int64_t bound) const {
    return get(size).least.value_or(INT64_MIN) >= bound;
  }
  /// A likely value of `size`, to tune for. Examples are often far smaller than
  /// real inputs, so a hint can only raise the default guess.
  int64_t guess(Size size) const;

private:
  std::map<std::string, Range> ranges;
};

} // namespace braze

#endif // BRAZE_SUPPORT_SIZERANGES_H
