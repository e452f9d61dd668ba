//===- Strings.cpp - TorchScript's strings --------------------------------===//

#include "Builder/Text.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"
#include "braze/Support/Limits.h"

#include "llvm/ADT/StringExtras.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;
using llvm::StringRef;
using Text = const std::string &;

/// TorchScript works on bytes where Python works on characters, and the two
/// agree only on ASCII text.
static StringRef expectAscii(Text text) {
  if (!llvm::isASCII(expectExact(text)))
    unsupported("it takes apart the text '{}', which is not ASCII", text);
  return text;
}

static void expectWhole(int64_t start, int64_t end) {
  if (start != 0 || end != -1)
    unsupported("it has a start or an end");
}

static void append(std::string &text, std::string_view more) {
  if (std::ssize(text) + std::ssize(more) > limits::stringBytes)
    excessive("it makes a string that is longer than the limit of {} bytes",
              limits::stringBytes);
  text += more;
}

static std::string joinTexts(Text separator,
                             const std::vector<std::string> &parts) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    append(text, i ? StringRef(separator) : "");
    append(text, parts[i]);
  }
  return text;
}

static std::string format(Text pattern, const Rest &values) {
  std::string text;
  StringRef rest = pattern;
  for (const Object &value : values.operands) {
    if (!rest.contains("{}"))
      break;
    auto [before, after] = rest.split("{}");
    append(text, before);
    append(text, toText(value));
    rest = after;
  }
  append(text, rest);
  return text;
}

static std::vector<std::string> split(Text text, Text separator, int64_t most) {
  if (separator.empty() || most == 0)
    unsupported("its separator is empty, or it may split nothing off");
  llvm::SmallVector<StringRef> parts;
  StringRef(expectExact(text))
      .split(parts, expectExact(separator),
             int(std::clamp<int64_t>(most, -1, INT32_MAX)));
  return {parts.begin(), parts.end()};
}

static void addSearchRules(RuleSet &rules) {
  rules.add("startswith", [](Text text, Text part, int64_t start, int64_t end) {
    expectWhole(start, end);
    return expectExact(text).starts_with(expectExact(part));
  });
  rules.add("endswith", [](Text text, Text part, int64_t start, int64_t end) {
    expectWhole(start, end);
    return expectExact(text).ends_with(expectExact(part));
  });
  rules.add("find", [](Text text, Text part, int64_t start, int64_t end) {
    expectWhole(start, end);
    return int64_t(expectAscii(text).find(expectExact(part)));
  });
  rules.add("__contains__", [](Text text, Text part) {
    return expectExact(text).find(expectExact(part)) != std::string_view::npos;
  });
}

static void addEditRules(RuleSet &rules) {
  rules.add("lower", [](Text text) { return expectAscii(text).lower(); });
  rules.add("upper", [](Text text) { return expectAscii(text).upper(); });
  rules.add("strip", [](Text text, Text unwanted) {
    return expectAscii(text).trim(expectExact(unwanted)).str();
  });
  rules.add("split.str", [](Text text, Text separator, int64_t most) {
    std::vector<std::string> parts = split(text, separator, most);
    expectListLength(std::ssize(parts));
    return parts;
  });
  rules.add("replace", [](Text text, Text old, Text fresh, int64_t most) {
    return joinTexts(fresh, split(text, old, most));
  });
  rules.add("join", joinTexts);
  rules.add("add", [](std::string text, Text more) {
    append(text, more);
    return text;
  });
}

void rules::addStringRules(RuleSet &rules) {
  addSearchRules(rules);
  addEditRules(rules);
  rules.add("len", [](Text text) {
    auto startsCharacter = [](char byte) { return (byte & 0xc0) != 0x80; };
    return int64_t(std::ranges::count_if(expectExact(text), startsCharacter));
  });
  rules.add("str", [](const Object &value) {
    std::string text;
    append(text, toText(value));
    return text;
  });
  rules.add("format", format);
  rules.add("percentFormat",
            [](Text text, const Rest &) { return toText(Opaque{text}); });
  for (const char *name : {"warn", "prim::Print"})
    rules.add(name, [](const Rest &) { return None(); });
}
