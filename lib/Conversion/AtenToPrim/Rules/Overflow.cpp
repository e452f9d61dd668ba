//===- Overflow.cpp - Whether a number fits a tensor's type ---------------===//

#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

static Tensor fits(Scalar number, DType dtype) {
  if (dtype == DType::Bool || number.dtype() == DType::Bool ||
      dtype == number.dtype())
    return true;
  if (!isFloat(number.dtype())) {
    if (isFloat(dtype) && dtype != DType::Float16)
      return true;
    auto highest =
        isFloat(dtype) ? int64_t(getLargest(dtype)) : getHighest(dtype);
    // Negative integers wrap into uint8.
    bool isSymmetric = isFloat(dtype) || dtype == DType::UInt8;
    return (number >= (isSymmetric ? -highest : getLowest(dtype))) &
           (number <= highest);
  }
  if (isFloat(dtype))
    return ~((abs(number) > getLargest(dtype)) & (abs(number) < HUGE_VAL));
  return (number >= getLowest(dtype)) &
         (number < double(getHighest(dtype)) + 1);
}

void rules::requireFit(Tensor holds, DType dtype) {
  std::string message =
      fmt::format("a number does not fit {}", getInfo(dtype).name);
  expect(holds.asSize() != 0, "{}", message);
  requireAll(holds, message);
}

Tensor rules::fitNumber(Tensor number, DType dtype, Tensor isUnchecked) {
  if (number.dtype() == dtype)
    return number.to(dtype);
  if (Tensor holds = fits(Scalar(number), dtype); holds.asSize() != 1)
    requireFit(where(isUnchecked, true, holds), dtype);
  return number.to(dtype);
}

Tensor rules::fill(const Shape &shape, Tensor number, DType dtype) {
  // PyTorch does not check for overflow when it fills a one-element half
  // tensor.
  Tensor isUnchecked = eq(product(shape), 1) & isHalf(dtype);
  return full(shape, fitNumber(number, dtype, isUnchecked), dtype);
}
