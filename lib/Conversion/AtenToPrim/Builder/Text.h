//===- Text.h - The text that a script makes of its values ------*- C++ -*-===//
//
// Text exists only while compiling. Where a value is not known then, the text
// has a description in its place. That serves a message, and nothing else.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H

#include "Builder/Object.h"

#include <algorithm>

namespace braze::rules {

/// Python's `str`, or else a description such as `‹n+1›`.
std::string toText(const Object &value);

/// Refuses text that has such a description, before a result depends on it.
std::string_view expectExact(std::string_view text);

inline bool isAmong(std::string_view text,
                    std::initializer_list<std::string_view> texts) {
  return std::ranges::find(texts, text) != texts.end();
}

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TEXT_H
