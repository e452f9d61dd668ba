//===- Parameters.h - From operands to a rule's parameters ------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PARAMETERS_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PARAMETERS_H

#include "Builder/Object.h"

#include <algorithm>

namespace braze::rules {

/// Takes any operand, which has no bearing on the result.
struct Ignored {};

/// Takes a factory's four operands: dtype, layout, device and pin_memory.
struct TensorOptions {
  std::optional<DType> dtype;
};

/// Takes a `torch.Generator` operand, for which only None is accepted.
struct Generator {};

/// Takes all remaining operands.
struct Rest {
  std::vector<Object> operands;
};

/// Refuses a device or layout other than None, the CPU and `torch.strided`.
void expectOrdinaryPlacement(const Object &deviceOrLayout);

/// `accepts` picks an overload and has no effects; `from` may emit and throw.
template <typename T>
struct Parameter;

#define BRAZE_DECLARE_PARAMETER(T)                                             \
  template <>                                                                  \
  struct Parameter<T> {                                                        \
    static bool accepts(const Object &operand);                                \
    static T from(const Object &operand);                                      \
  }
BRAZE_DECLARE_PARAMETER(bool);
BRAZE_DECLARE_PARAMETER(int64_t);
BRAZE_DECLARE_PARAMETER(double);
BRAZE_DECLARE_PARAMETER(Size);
BRAZE_DECLARE_PARAMETER(DType);
BRAZE_DECLARE_PARAMETER(std::string);
BRAZE_DECLARE_PARAMETER(Scalar);
BRAZE_DECLARE_PARAMETER(Tensor);
BRAZE_DECLARE_PARAMETER(TensorRef);
BRAZE_DECLARE_PARAMETER(ContainerRef);
#undef BRAZE_DECLARE_PARAMETER

template <>
struct Parameter<Object> {
  static bool accepts(const Object &) { return true; }
  static Object from(const Object &operand) { return operand; }
};

template <>
struct Parameter<Ignored> {
  static bool accepts(const Object &) { return true; }
  static Ignored from(const Object &) { return {}; }
};

template <>
struct Parameter<Generator> {
  static bool accepts(const Object &operand) { return operand.is<None>(); }
  static Generator from(const Object &) { return {}; }
};

template <typename T>
struct Parameter<std::optional<T>> {
  static bool accepts(const Object &operand) {
    return operand.is<None>() || Parameter<T>::accepts(operand);
  }
  static std::optional<T> from(const Object &operand) {
    if (operand.is<None>())
      return std::nullopt;
    return Parameter<T>::from(operand);
  }
};

template <typename T>
struct Parameter<std::vector<T>> {
  static bool accepts(const Object &operand) {
    return operand.getSequence() &&
           std::ranges::all_of(*operand.getSequence(), Parameter<T>::accepts);
  }
  static std::vector<T> from(const Object &operand) {
    std::vector<T> values;
    for (const Object &element : *operand.getSequence())
      values.push_back(Parameter<T>::from(element));
    return values;
  }
};

/// Hands out a call's operands in order. Past the end they are None.
class OperandReader {
public:
  explicit OperandReader(std::span<const Object> operands) : rest(operands) {}

  bool isDone() const { return rest.empty(); }

  template <typename T>
  bool accept() {
    if constexpr (std::is_same_v<T, Rest>) {
      rest = {};
      return true;
    } else if constexpr (std::is_same_v<T, TensorOptions>) {
      return rest.size() >= 4 && accept<std::optional<DType>>() &&
             accept<std::optional<int64_t>>() &&
             accept<std::optional<std::string>>() && accept<Ignored>();
    } else {
      return Parameter<T>::accepts(next());
    }
  }

  template <typename T>
  T take() {
    if constexpr (std::is_same_v<T, Rest>) {
      return {{rest.begin(), rest.end()}};
    } else if constexpr (std::is_same_v<T, TensorOptions>) {
      TensorOptions options{take<std::optional<DType>>()};
      expectOrdinaryPlacement(next());
      expectOrdinaryPlacement(next());
      next();
      return options;
    } else {
      return Parameter<T>::from(next());
    }
  }

private:
  const Object &next();

  std::span<const Object> rest;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PARAMETERS_H
