//===- Creation.cpp - Operators that make a tensor from numbers -----------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// The dtype that PyTorch gives a tensor of these numbers.
static DType defaultFor(const Tensors &numbers) {
  DType dtype = resultType(numbers);
  return isFloat(dtype) ? getDefaultDType() : dtype;
}

static TensorRef filled(const Shape &shape, Tensor value, DType dtype) {
  return {fill(shape, value, dtype), contiguousStrides(shape)};
}

static Tensor arange(Scalar start, Scalar end, Scalar step,
                     TensorOptions options) {
  DType dtype = options.dtype.value_or(defaultFor({start, end, step, 0}));
  expect(dtype != DType::Bool, "it is not defined for booleans");
  expect(step.asDouble() != 0.0, "the step cannot be zero");
  for (Scalar number : {start, end, step})
    if (isHalf(dtype))
      fitNumber(number, DType::Float32);
  bool isExact = !isFloat(resultType({start, end, step}));
  if (!isExact && !isFloat(dtype))
    unsupported("it makes integers from bounds that are floats");

  Size count;
  std::optional<Size> knownStep = step.asSize();
  if (isExact && knownStep && isKnownDifferent(*knownStep, 0)) {
    int sign = isKnownLess(0, *knownStep) ? 1 : -1;
    Size distance = readInteger(end - start) * sign;
    requireAtMost(0, distance, "the step leads away from the end");
    count = ceilDiv(distance, *knownStep * sign);
  } else {
    Tensor steps = (end - start).to(DType::Float64) / step;
    requireAll((steps >= 0) & (steps < 0x1p62),
               "the step does not lead to the end");
    count = readCount(ceil(steps));
  }
  Tensor positions = iota({count}).to(isExact ? DType::Int64 : DType::Float64);
  return (positions * step + start).to(dtype);
}

static Tensor eye(Size rows, Size columns, TensorOptions options) {
  for (Size size : {rows, columns})
    requireAtMost(0, size, "a size cannot be negative");
  Shape shape{rows, columns};
  return eq(iota(shape, 0), iota(shape, 1))
      .to(options.dtype.value_or(getDefaultDType()));
}

/// A tensor from a number or from nested lists of them.
static Tensor fromData(const Object &data, DType dtype) {
  const std::vector<Object> *rows = data.getSequence();
  if (!rows)
    return isFloat(dtype) ? data.toTensor().to(dtype)
                          : fitNumber(data.toTensor(), dtype);
  Tensors parts;
  for (const Object &row : *rows)
    parts.push_back(fromData(row, dtype));
  return parts.empty() ? full({0}, 0, dtype) : stack(parts, 0);
}

static Tensor tensor(const Object &data, std::optional<DType> dtype,
                     const Object &device, Ignored /*requiresGrad*/) {
  expectOrdinaryPlacement(device);
  Tensors numbers;
  data.forEachLeaf([&](const Object &leaf) {
    if (!leaf.isNumber())
      unsupported("its data holds {}", leaf.str());
    numbers.push_back(leaf.toTensor());
  });
  if (numbers.empty() && !dtype)
    unsupported("its data is empty and it has no dtype");
  if (!dtype)
    dtype = defaultFor(numbers);
  // TorchScript also calls this when it assigns a number to a tensor's
  // elements.
  return data.isNumber() ? fill({}, numbers[0], *dtype)
                         : fromData(data, *dtype);
}

static Object asTensor(const Object &data, std::optional<DType> dtype,
                       const Object &device) {
  const auto *x = data.get<TensorRef>();
  if (!x)
    return tensor(data, dtype, device, {});
  expectOrdinaryPlacement(device);
  return !dtype || dtype == x->dtype() ? data : x->read().to(*dtype);
}

static TensorRef fullLike(const TensorRef &like, Scalar value,
                          TensorOptions options,
                          std::optional<int64_t> format) {
  return inFormat(
      filled(like.shape(), value, options.dtype.value_or(like.dtype())).read(),
      format);
}

static TensorRef newFull(const TensorRef &like, const Shape &shape,
                         Scalar value, TensorOptions options) {
  return filled(shape, value, options.dtype.value_or(like.dtype()));
}

static void addFactories(RuleSet &rules, const std::string &name, int value) {
  rules.add(name, [=](const Shape &shape, TensorOptions options,
                      std::optional<int64_t> memoryFormat) {
    return inFormat(
        full(shape, value, options.dtype.value_or(getDefaultDType())),
        memoryFormat);
  });
  rules.add(name + "_like", [=](const TensorRef &like, TensorOptions options,
                                std::optional<int64_t> format) {
    return fullLike(like, value, options, format);
  });
  rules.add("new_" + name, [=](const TensorRef &like, const Shape &shape,
                               TensorOptions options) {
    return newFull(like, shape, value, options);
  });
}

void rules::addCreationRules(RuleSet &rules) {
  addFactories(rules, "zeros", 0);
  rules.alias("_efficientzerotensor", "zeros");
  addFactories(rules, "ones", 1);
  addFactories(rules, "empty", 0);
  rules.add("full", [](const Shape &shape, Scalar value,
                       TensorOptions options) {
    return filled(shape, value, options.dtype.value_or(defaultFor({value})));
  });
  rules.add("empty_strided", [](const Shape &shape, const Shape &strides,
                                TensorOptions options) {
    expect(shape.size() == strides.size(), "expected a stride for each size");
    return TensorRef(full(shape, 0, options.dtype.value_or(getDefaultDType())),
                     strides);
  });
  rules.add("empty_permuted", [](const Shape &shape, const Axes &order,
                                 TensorOptions options) {
    Tensor zeros = full(shape, 0, options.dtype.value_or(getDefaultDType()));
    return TensorRef(permute(zeros, order),
                     contiguousStrides(pick(shape, order)))
        .permute(invertPermutation(order));
  });
  rules.add("full_like", fullLike);
  rules.add("new_full", newFull);
  rules.add("scalar_tensor", [](Scalar value, TensorOptions options) {
    return filled({}, value, options.dtype.value_or(getDefaultDType()));
  });
  rules.add("tensor", tensor);
  rules.add("as_tensor", asTensor);

  rules.add("arange", [](Scalar end, TensorOptions options) {
    return arange(0, end, 1, options);
  });
  rules.add("arange", [](Scalar start, Scalar end, TensorOptions options) {
    return arange(start, end, 1, options);
  });
  rules.add("arange", arange);

  rules.add("eye", [](Size size, TensorOptions options) {
    return eye(size, size, options);
  });
  rules.add("eye", eye);
}
