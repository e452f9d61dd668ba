//===- Parameters.cpp - From operands to a rule's parameters --------------===//

#include "Builder/Parameters.h"

using namespace braze;
using namespace braze::rules;

void rules::expectOrdinaryPlacement(const Object &deviceOrLayout) {
  if (const auto *device = deviceOrLayout.get<std::string>();
      device && !device->starts_with("cpu"))
    unsupported("it asks for the device {}", *device);
  if (const auto *layout = deviceOrLayout.get<Size>(); layout && *layout != 0)
    unsupported("it asks for a layout other than torch.strided");
}

const Object &OperandReader::next() {
  static const Object none;
  if (rest.empty())
    return none;
  return std::exchange(rest, rest.subspan(1)).front();
}

static bool isScalarOf(const Object &operand, DType dtype) {
  const auto *scalar = operand.get<Scalar>();
  return scalar && scalar->dtype() == dtype;
}

bool Parameter<bool>::accepts(const Object &operand) {
  return operand.is<bool>() || isScalarOf(operand, DType::Bool);
}
bool Parameter<bool>::from(const Object &operand) {
  return Parameter<double>::from(operand) != 0;
}

bool Parameter<Size>::accepts(const Object &operand) {
  return operand.is<Size>() || isScalarOf(operand, DType::Int64);
}
Size Parameter<Size>::from(const Object &operand) {
  const auto *size = operand.get<Size>();
  return size ? *size : readInteger(operand.toTensor());
}

bool Parameter<int64_t>::accepts(const Object &operand) {
  return Parameter<Size>::accepts(operand);
}
int64_t Parameter<int64_t>::from(const Object &operand) {
  return getStatic(Parameter<Size>::from(operand));
}

bool Parameter<double>::accepts(const Object &operand) {
  return operand.isNumber();
}
double Parameter<double>::from(const Object &operand) {
  std::optional<double> known = operand.toTensor().asDouble();
  if (!known)
    unsupported(
        "it needs a constant where the value is known only at run time");
  return *known;
}

bool Parameter<DType>::accepts(const Object &operand) {
  return operand.is<Size>();
}
DType Parameter<DType>::from(const Object &operand) {
  int64_t code = Parameter<int64_t>::from(operand);
  if (std::optional<DType> dtype = dtypeFromCode(code);
      dtype && !isComplex(*dtype))
    return *dtype;
  // PyTorch's dtype codes have the complex types, then bool, and then the
  // quantized types up to qint32.
  constexpr int64_t lastComplex = 10, lastQuantized = 14;
  if (code > 0 && code <= lastQuantized)
    unsupported("it asks for a {} tensor",
                code <= lastComplex ? "complex" : "quantized");
  unsupported("it asks for a dtype other than bool, int8 to int64, uint8 and "
              "the floats of 16 to 64 bits");
}

bool Parameter<std::string>::accepts(const Object &operand) {
  return operand.is<std::string>();
}
std::string Parameter<std::string>::from(const Object &operand) {
  return operand.str();
}

bool Parameter<Scalar>::accepts(const Object &operand) {
  return operand.isNumber();
}
Scalar Parameter<Scalar>::from(const Object &operand) {
  return Scalar(operand.toTensor());
}

bool Parameter<Tensor>::accepts(const Object &operand) {
  return operand.is<TensorRef>() || operand.isNumber();
}
Tensor Parameter<Tensor>::from(const Object &operand) {
  return operand.toTensor();
}

bool Parameter<TensorRef>::accepts(const Object &operand) {
  return Parameter<Tensor>::accepts(operand);
}
TensorRef Parameter<TensorRef>::from(const Object &operand) {
  const auto *tensor = operand.get<TensorRef>();
  return tensor ? *tensor : TensorRef(operand.toTensor(), Shape());
}

bool Parameter<ContainerRef>::accepts(const Object &operand) {
  return operand.is<ContainerRef>();
}
ContainerRef Parameter<ContainerRef>::from(const Object &operand) {
  return *operand.get<ContainerRef>();
}
