//===- Resolver.h - Help with ops that have no rule -------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_RESOLVER_H
#define BRAZE_CONVERSION_RESOLVER_H

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace braze {

/// Gives the evaluator an aten function to run in the place of a call. Callees
/// are written as in `aten.call`. Neither function may throw.
struct Resolver {
  /// The evaluator tries these in order, and its own rules after `Override`.
  enum class Means : uint8_t { Override, Decomposition, Fallback };

  /// Both strings are empty if the means has nothing for this callee.
  struct Answer {
    /// Takes the tensors and the unknown numbers among the operands, in order,
    /// and returns a tuple of the call's results.
    std::string function;
    /// Why there is no function for these operands.
    std::string reason;
  };

  /// The callees, with or without their overloads, that have an override.
  std::vector<std::string> overrides;
  /// Whether `resolve` might have a function for the callee, for some operands.
  std::function<bool(const std::string &callee)> knows;
  /// `operands` is JSON, as docs/architecture.md describes it.
  std::function<Answer(Means, const std::string &callee,
                       const std::string &operands)>
      resolve;
};

/// The callees that have a rule, in order.
std::vector<std::string> listRules();

} // namespace braze

#endif // BRAZE_CONVERSION_RESOLVER_H
