//===- RuleError.h - How a rule declines ------------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULEERROR_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULEERROR_H

#include <fmt/core.h>

#include <stdexcept>

namespace braze::rules {

/// The error that a rule throws. The evaluator catches it, and it must never
/// unwind through MLIR's frames.
class RuleError : public std::runtime_error {
public:
  enum class Kind : uint8_t {
    Unsupported,
    /// The program exceeds a stated limit, so no decomposition is tried.
    Excess,
    /// PyTorch would raise as well.
    Invalid,
    /// The op forces a dynamic dimension to one size. The text is `name=size`.
    Fixed,
  };

  RuleError(Kind kind, const std::string &reason)
      : runtime_error(reason), kind(kind) {}

  Kind kind;
};

/// Throws for a call that PyTorch supports and Braze does not.
template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> text,
                              Args &&...args) {
  throw RuleError(RuleError::Kind::Unsupported,
                  fmt::format(text, std::forward<Args>(args)...));
}

/// Throws for a program that exceeds a limit in `Limits.h`.
template <typename... Args>
[[noreturn]] void excessive(fmt::format_string<Args...> text, Args &&...args) {
  throw RuleError(RuleError::Kind::Excess,
                  fmt::format(text, std::forward<Args>(args)...));
}

/// Throws for a call that PyTorch rejects too.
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
