//===- Limits.cpp - Measures MLIR text without parsing it -----------------===//

#include "braze/Support/Limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/core.h>

using namespace braze;
using llvm::StringRef;

namespace {
/// The size that a piece of text would have with its aliases written out.
struct Extent {
  int64_t depth = 0, bytes = 0;
};
} // namespace

/// Removes a string, a comment, a word, an arrow or one character from `text`.
static StringRef takeToken(StringRef &text) {
  auto isInWord = [](char c) {
    return llvm::isAlnum(c) || llvm::is_contained({'_', '$', '.'}, c);
  };
  size_t length = 1;
  if (text.starts_with("\"")) {
    while (length < text.size() && text[length] != '"' && text[length] != '\n')
      length += text[length] == '\\' ? 2 : 1;
    ++length;
  } else if (text.starts_with("//")) {
    length = text.find_first_of("\r\n");
  } else if (text.starts_with("->")) {
    length = 2;
  } else if (text[0] == '#' || text[0] == '!') {
    length =
        text.find_if_not([&](char c) { return isInWord(c) || c == '-'; }, 1);
  } else if (isInWord(text[0])) {
    length = text.find_if_not(isInWord);
  }
  return std::exchange(text, text.substr(length)).take_front(length);
}

static bool isBlank(StringRef token) {
  return llvm::isSpace(token[0]) || token.starts_with("//");
}

static StringRef peekPastBlanks(StringRef text) {
  while (!text.empty())
    if (StringRef token = takeToken(text); !isBlank(token))
      return token;
  return {};
}

/// Updates `open`, the stack of open brackets. A `<` may also be a comparison,
/// so it is dropped when the bracket around it closes.
static void matchBracket(char c, std::string &open) {
  if (llvm::is_contained({'(', '[', '{', '<'}, c)) {
    open.push_back(c);
  } else if (c == '>' && open.ends_with('<')) {
    open.pop_back();
  } else if (llvm::is_contained({')', ']', '}'}, c)) {
    size_t last = open.find_last_not_of('<');
    open.resize(last == std::string::npos ? 0 : last);
  }
}

std::optional<std::string> limits::findExcess(std::string_view whole) {
  std::string tooLong = fmt::format(
      "the text is longer than the limit of {} MiB", textBytes >> 20);
  if (std::ssize(whole) > textBytes)
    return tooLong;
  std::string open;
  llvm::StringMap<Extent> aliases;
  // The alias whose definition is being read. It lasts to the end of the line
  // on which its value ends.
  Extent *defined = nullptr;
  // `signs` counts the minus signs in a row, at each of which the parser
  // recurses.
  int64_t line = 1, bytes = 0, signs = 0;
  for (StringRef text = whole, last; !text.empty();) {
    StringRef token = takeToken(text);
    if (token.ends_with("\n")) {
      ++line;
      defined = open.empty() && last != "=" ? nullptr : defined;
    }
    if (isBlank(token))
      continue;
    last = token;
    bool isAlias = token[0] == '#' || token[0] == '!';
    if (isAlias && open.empty() && peekPastBlanks(text) == "=") {
      defined = &(aliases[token] = {});
      continue;
    }
    matchBracket(token[0], open);
    signs = token == "-" ? signs + 1 : 0;
    Extent here = isAlias ? aliases.lookup(token) : Extent();
    here.depth += std::ssize(open) + signs;
    if (here.depth > textDepth)
      return fmt::format("line {} is nested deeper than the limit of {}", line,
                         textDepth);
    if (defined)
      defined->depth = std::max(defined->depth, here.depth);
    int64_t &length = defined ? defined->bytes : bytes;
    length += here.bytes + std::ssize(token);
    if (length > textBytes)
      return fmt::format("with the aliases on line {} written out, {}", line,
                         tooLong);
  }
  return std::nullopt;
}
