//===- RuleError.h - How a rule declines ------------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULEERROR_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULEERROR_H

#include <fmt/core.h>

#include <stdexcept>

namespace braze::rules {

/// Caught by the evaluator, and never thrown through MLIR's frames.
class RuleError : public std::runtime_error {
public:
  enum class Kind : uint8_t {
    Unsupported,
    /// The program is past a stated limit, which no decomposition may get
    /// round.
    Excess,
    /// PyTorch would raise as well.
    Invalid,
    /// The op holds a dynamic dimension to one size; the text is `name=size`.
    Fixed,
  };

  RuleError(Kind kind, const std::string &reason)
      : runtime_error(reason), kind(kind) {}

  Kind kind;
};

/// PyTorch can do this and Braze cannot.
template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> text,
                              Args &&...args) {
  throw RuleError(RuleError::Kind::Unsupported,
                  fmt::format(text, std::forward<Args>(args)...));
}

/// The program is past a limit of `Limits.h`.
template <typename... Args>
[[noreturn]] void excessive(fmt::format_string<Args...> text, Args &&...args) {
  throw RuleError(RuleError::Kind::Excess,
                  fmt::format(text, std::forward<Args>(args)...));
}

/// PyTorch raises here.
template <typename... Args>
[[noreturn]] void invalid(fmt::format_string<Args...> text, Args &&...args) {
  throw RuleError(RuleError::Kind::Invalid,
                  fmt::format(text, std::forward<Args>(args)...));
}

template <typename... Args>
void expect(bool holds, fmt::format_string<Args...> text, Args &&...args) {
  if (!holds)
    invalid(text, std::forward<Args>(args)...);
}

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULEERROR_H
