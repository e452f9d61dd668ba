//===- RuleSet.h - The table of rules ---------------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULESET_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULESET_H

#include "Builder/Parameters.h"

#include <map>
#include <tuple>

namespace braze::rules {

/// How a pointwise rule's `Tensor` parameters are converted before it runs.
enum class Promote : uint8_t {
  None,
  /// Converts them to their common type.
  Common,
  /// As `Common`, but integers and booleans become the default float type.
  IntToFloat,
};

struct Rule {
  bool (*accepts)(std::span<const Object> operands);
  std::function<Object(std::span<const Object> operands)> apply;
  bool isPointwise;
};

/// Maps operator names to functions whose signatures are their schemas.
///
/// A rule named `name` serves every overload whose operands it accepts, and the
/// in-place and `out=` forms as well; one named `name.overload` comes first.
/// Among rules of one name, the first that accepts the operands wins.
class RuleSet {
public:
  /// All of Braze's rules.
  static const RuleSet &get();
  /// The rules for calls that are given a `PackedList`.
  static const RuleSet &getForPackedLists();
  /// The rules for calls that take a complex value, or ask for that dtype.
  static const RuleSet &getForComplex();

  template <typename Function>
  void add(const std::string &name, Function function) {
    rules[name].push_back(makeRule(std::move(function), std::nullopt,
                                   decltype(std::function(function))()));
  }

  /// As `add`, for an elementwise function. If all operands are numbers, so is
  /// the result, so the rule also serves TorchScript's scalar arithmetic.
  template <typename Function>
  void pointwise(const std::string &name, Promote promote, Function function) {
    rules[name].push_back(makeRule(std::move(function), promote,
                                   decltype(std::function(function))()));
  }

  /// Adds a check for every overload and form of `name`. It applies to the
  /// calls whose operands `function` accepts, whether a rule, a decomposition
  /// or a fallback then computes the result.
  template <typename Function>
  void precondition(const std::string &name, Function function) {
    preconditions.emplace(name, makeRule(std::move(function), std::nullopt,
                                         decltype(std::function(function))()));
  }

  /// Gives `name` the rules that `target` has so far.
  void alias(const std::string &name, const std::string &target);

  /// Whether any overload of `callee` has a rule, given the operands it writes.
  bool knows(std::string_view callee, std::span<const int64_t> writes) const;
  std::vector<std::string> list() const;
  /// Runs the preconditions, and checks the operands that the call writes.
  void check(std::string_view callee, std::span<const Object> operands,
             std::span<const int64_t> writes) const;
  /// Runs the rule; several results come back as a tuple.
  Object call(std::string_view callee, std::span<const Object> operands,
              std::span<const int64_t> writes) const;
  /// As `call`, for a rule that only stores or fetches a container's elements.
  /// This does not visit them, so that filling a list takes linear time.
  Object callOnContainer(std::string_view callee,
                         std::span<const Object> operands) const {
    return find(callee, operands).apply(operands);
  }

private:
  template <typename T>
  static Object toObject(const T &value) {
    return value;
  }
  template <typename T>
  static Object toObject(const std::vector<T> &values) {
    return Object::list(std::vector<Object>(values.begin(), values.end()));
  }
  template <typename... Ts>
  static Object toObject(const std::tuple<Ts...> &values) {
    return std::apply([](const Ts &...x) { return Object::tuple({x...}); },
                      values);
  }

  static void collect(std::vector<Tensor *> &tensors, Tensor &x) {
    tensors.push_back(&x);
  }
  static void collect(std::vector<Tensor *> &tensors,
                      std::optional<Tensor> &x) {
    if (x)
      tensors.push_back(&*x);
  }
  static void collect(std::vector<Tensor *> &, const auto &) {}
  static void collect(std::vector<Tensor *> &, Scalar &) {}
  static void promoteAll(Promote promote, const std::vector<Tensor *> &tensors);

  template <typename Function, typename Result, typename... Params>
  static Rule makeRule(Function function, std::optional<Promote> promote,
                       const std::function<Result(Params...)> & /*schema*/) {
    auto accepts = [](std::span<const Object> operands) {
      OperandReader reader(operands);
      return (reader.accept<std::decay_t<Params>>() && ...) && reader.isDone();
    };
    auto apply = [function = std::move(function),
                  promote](std::span<const Object> operands) {
      [[maybe_unused]] OperandReader reader(operands);
      std::tuple<std::decay_t<Params>...> arguments{
          reader.take<std::decay_t<Params>>()...};
      if (promote) {
        std::vector<Tensor *> tensors;
        std::apply([&](auto &...x) { (collect(tensors, x), ...); }, arguments);
        promoteAll(*promote, tensors);
      }
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, arguments);
        return Object();
      } else {
        return toObject(std::apply(function, arguments));
      }
    };
    return {accepts, apply, promote.has_value()};
  }

  bool has(std::string_view callee) const;
  const Rule &find(std::string_view callee,
                   std::span<const Object> operands) const;

  std::map<std::string, std::vector<Rule>, std::less<>> rules;
  std::multimap<std::string, Rule> preconditions;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_RULESET_H
