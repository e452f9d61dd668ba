//===- Text.h - The text that a script makes of its values ------*- C++ -*-===//
//
// Strings exist only at compile time. A value that is not known until run time
// appears in a string as a placeholder, so such a string is fit only for an
// error message.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H

#include "Builder/Object.h"

#include <algorithm>

namespace braze::rules {

/// Python's `str` if that is known exactly, or a placeholder such as `‹n+1›`.
std::string toText(const Object &value);

/// Refuses text that holds a placeholder. Call it before a result depends on
/// the text.
std::string_view expectExact(std::string_view text);

inline bool isAmong(std::string_view text,
                    std::initializer_list<std::string_view> texts) {
  return std::ranges::find(texts, text) != texts.end();
}

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H
