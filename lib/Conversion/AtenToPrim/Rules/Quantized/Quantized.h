//===- Quantized.h - PyTorch's quantized tensors ----------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_QUANTIZED_QUANTIZED_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_QUANTIZED_QUANTIZED_H

#include "Rules/Rules.h"

namespace braze::rules {

/// The floats `(codes - zero) * scale`. The evaluator holds one as a container
/// of these parts.
struct Quantized {
  static Quantized from(Tensor x, Tensor scale, Tensor zero, DType dtype);

  Tensor toFloats() const;
  /// `x` in codes of the same type, with another scale and zero.
  Quantized requantize(Tensor x, Tensor otherScale, Tensor otherZero) const {
    return from(x, otherScale, otherZero, codes.dtype());
  }
  bool isPerTensor() const { return scale.rank() == 0; }
  operator Object() const;

  TensorRef codes;
  /// These broadcast against the codes.
  Tensor scale, zero;
};

template <>
struct Parameter<Quantized> {
  static bool accepts(const Object &operand);
  static Quantized from(const Object &operand);
};

/// The codes of `x`, clamped to [least, most], as floats.
Tensor roundToCodes(Tensor x, Tensor scale, Tensor zero, Tensor least,
                    Tensor most);
Tensor dequantize(Tensor codes, Tensor scale, Tensor zero);
/// A vector as a tensor that broadcasts along `axis` of `x`.
Tensor alongAxis(Tensor vector, Tensor x, int64_t axis);

/// Whether the operand is a quantized tensor, or a list that starts with one.
bool isQuantized(const Object &operand);
/// Runs an ordinary operator whose first operand passes `isQuantized`. Gives
/// nothing if the operator has no quantized form here.
std::optional<Object> callOnQuantized(std::string_view callee,
                                      std::vector<Object> operands);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_QUANTIZED_QUANTIZED_H
