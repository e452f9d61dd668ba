//===- Quantized.cpp - PyTorch's quantized tensors ------------------------===//

#include "Rules/Quantized/Quantized.h"

#include "Builder/Text.h"
#include "Rules/Families.h"

using namespace braze;
using namespace braze::rules;

constexpr std::string_view className = "quantized tensor";
// PyTorch's numbers for the types.
constexpr int64_t qint8 = 12, quint8 = 13, qint32 = 14;

Tensor rules::roundToCodes(Tensor x, Tensor scale, Tensor zero, Tensor least,
                           Tensor most) {
  constexpr DType real = DType::Float32;
  Tensor codes = round(x.to(real) * (1 / scale.to(real))) + zero.to(real);
  // A NaN has no code, and must not reach the conversion to integers.
  codes = where(least < codes, codes, least.to(real));
  return where(codes < most, codes, most.to(real));
}

Tensor rules::dequantize(Tensor codes, Tensor scale, Tensor zero) {
  constexpr DType real = DType::Float32;
  return (codes.to(real) - zero.to(real)) * scale.to(real);
}

Tensor rules::alongAxis(Tensor vector, Tensor x, int64_t axis) {
  axis = wrapAxis(axis, x.rank());
  return reshape(matchShape(vector, {x.size(axis)}),
                 withSize(Shape(x.rank(), 1), axis, x.size(axis)));
}

Quantized Quantized::from(Tensor x, Tensor scale, Tensor zero, DType dtype) {
  Tensor codes =
      roundToCodes(x, scale, zero, getLowest(dtype), getHighest(dtype));
  return {TensorRef(codes.to(dtype)), scale, zero};
}

Tensor Quantized::toFloats() const {
  return dequantize(codes.read(), scale, zero);
}

Quantized::operator Object() const {
  return holdParts(className, codes.shape(),
                   {{"codes", codes},
                    {"scale", scale.to(DType::Float64)},
                    {"zero", zero.to(zero.dtype())}});
}

bool Parameter<Quantized>::accepts(const Object &operand) {
  const auto *container = operand.get<ContainerRef>();
  return container && (*container)->className == className;
}

Quantized Parameter<Quantized>::from(const Object &operand) {
  const std::vector<Object> &parts = (*operand.get<ContainerRef>())->elements;
  return {Parameter<TensorRef>::from(parts[3]), parts[5].toTensor(),
          parts[7].toTensor()};
}

bool rules::isQuantized(const Object &operand) {
  const std::vector<Object> *list = operand.getSequence();
  return Parameter<Quantized>::accepts(list && !list->empty() ? list->front()
                                                              : operand);
}

/// Whether the operator only selects or moves elements, so that it can run
/// directly on the codes.
static bool movesCodes(std::string_view name) {
  return isAmong(
      name,
      {"alias",        "channel_shuffle",  "chunk",         "clone",
       "contiguous",   "detach",           "expand",        "flatten",
       "index_select", "max_pool1d",       "max_pool2d",    "max_pool3d",
       "narrow",       "permute",          "pixel_shuffle", "pixel_unshuffle",
       "repeat",       "reshape",          "select",        "slice",
       "split",        "split_with_sizes", "squeeze",       "t",
       "transpose",    "unbind",           "unflatten",     "unsqueeze",
       "view"});
}

/// Whether the operator's result is a weighted mean of its operand's elements.
static bool averages(std::string_view name) {
  return isAmong(name, {"adaptive_avg_pool1d", "adaptive_avg_pool2d",
                        "adaptive_avg_pool3d", "avg_pool1d", "avg_pool2d",
                        "avg_pool3d", "mean", "upsample_bilinear2d",
                        "upsample_nearest1d", "upsample_nearest2d",
                        "upsample_nearest3d"});
}

/// Whether the operator's result keeps its operand's scale and zero point.
static bool keepsScale(std::string_view name) {
  return averages(name) ||
         isAmong(name, {"cat", "clamp", "constant_pad_nd", "hardtanh",
                        "leaky_relu", "pad", "relu", "relu6"});
}

static Object withCodes(const Quantized &x, const Object &codes) {
  const std::vector<Object> *parts = codes.getSequence();
  if (!parts)
    return Quantized{Parameter<TensorRef>::from(codes), x.scale, x.zero};
  std::vector<Object> all;
  for (const Object &part : *parts)
    all.push_back(withCodes(x, part));
  return Object::list(all);
}

std::optional<Object> rules::callOnQuantized(std::string_view callee,
                                             std::vector<Object> operands) {
  std::string_view name = callee.substr(0, callee.find('.'));
  bool isInPlace = name.ends_with('_'), isList = operands[0].getSequence();
  name.remove_suffix(isInPlace);
  bool isSquashed = isAmong(name, {"hardsigmoid", "sigmoid", "tanh"}),
       isDropout = isAmong(name, {"dropout", "feature_dropout"}) &&
                   !Parameter<bool>::from(operands.back());
  if (isDropout)
    return operands[0];
  if (isList != (name == "cat") ||
      !(keepsScale(name) || (!isInPlace && (isSquashed || movesCodes(name)))))
    return std::nullopt;

  Object first = isList ? operands[0].getSequence()->front() : operands[0];
  Quantized x = Parameter<Quantized>::from(first);
  if (!x.isPerTensor())
    unsupported("its operand is quantized by channel");
  if (movesCodes(name)) {
    operands[0] = x.codes;
    return withCodes(x, callRule(callee, operands));
  }

  // A mean of codes is often an exact tie. Averaging without the scale keeps
  // rounding errors from breaking the tie either way.
  if (averages(name)) {
    operands[0] = dequantize(x.codes.read(), 1.0, x.zero);
    Tensor mean = callRule(callee, operands).toTensor();
    return withCodes(x, x.requantize(mean, 1.0, x.zero).codes);
  }

  std::vector<Object> floats;
  for (const Object &each :
       isList ? *operands[0].getSequence() : std::vector{first}) {
    expect(Parameter<Quantized>::accepts(each), "expected quantized tensors");
    floats.emplace_back(Parameter<Quantized>::from(each).toFloats());
  }
  operands[0] = isList ? Object::list(floats) : floats[0];
  Tensor y = callRule(isInPlace ? name : callee, operands).toTensor();
  int64_t lowest = getLowest(x.codes.dtype());
  if (isSquashed)
    return name == "tanh" ? x.requantize(y, 1.0 / 128, lowest + 128)
                          : x.requantize(y, 1.0 / 256, lowest);
  Quantized result = x.requantize(y, x.scale, x.zero);
  if (!isInPlace)
    return result;
  x.codes.write(result.codes.read());
  return first;
}

static DType getCodeType(int64_t number) {
  if (number != qint8 && number != quint8)
    unsupported("it quantizes to a type other than quint8 and qint8");
  return number == qint8 ? DType::Int8 : DType::UInt8;
}

void rules::addQuantizedTensorRules(RuleSet &rules) {
  rules.add("quantize_per_tensor",
            [](Tensor x, Tensor scale, Tensor zero, int64_t type) -> Object {
              expectFloat(x);
              requireAll(eq(x, x), "a NaN cannot be quantized");
              return Quantized::from(x, Scalar(scale), Scalar(zero),
                                     getCodeType(type));
            });
  rules.add("quantize_per_channel",
            [](Tensor x, Tensor scales, Tensor zeros, int64_t axis,
               int64_t type) -> Object {
              if (isFloat(zeros.dtype()))
                unsupported("its zero points are floats");
              requireAll(eq(x, x), "a NaN cannot be quantized");
              return Quantized::from(x, alongAxis(scales, x, axis),
                                     alongAxis(zeros, x, axis),
                                     getCodeType(type));
            });
  rules.add("_make_per_tensor_quantized_tensor",
            [](const TensorRef &codes, Scalar scale, Scalar zero) -> Object {
              return Quantized{codes, scale, zero};
            });
  rules.add("_make_per_channel_quantized_tensor",
            [](const TensorRef &codes, Tensor scales, Tensor zeros,
               int64_t axis) -> Object {
              Tensor x = codes.read();
              return Quantized{codes, alongAxis(scales, x, axis),
                               alongAxis(zeros, x, axis)};
            });
  // The importer calls this to unpack the bytes of a quint4x2 matrix.
  rules.add("braze::unpack_nibbles", [](Tensor bytes) {
    return reshape(
        stack({bytes & 15, bytes >> 4}, -1),
        withSize(bytes.shape(), bytes.rank() - 1, bytes.size(-1) * 2));
  });

  rules.add("dequantize", [](const Quantized &x) { return x.toFloats(); });
  rules.add("dequantize", [](Tensor x) { return x.to(DType::Float32); });
  rules.add("int_repr", [](const Quantized &x) { return x.codes.read(); });
  auto expectPerTensor = [](const Quantized &x) {
    expect(x.isPerTensor(), "expected a tensor with one scale");
    return x;
  };
  rules.add("q_scale", [=](const Quantized &x) {
    return Scalar(expectPerTensor(x).scale);
  });
  rules.add("q_zero_point", [=](const Quantized &x) {
    return Scalar(expectPerTensor(x).zero);
  });
  rules.add("prim::is_quantized", [](const Quantized &) { return true; });
  rules.add("prim::dtype", [](const Quantized &x) {
    DType dtype = x.codes.dtype();
    return dtype == DType::UInt8  ? quint8
           : dtype == DType::Int8 ? qint8
                                  : qint32;
  });
  rules.add("numel",
            [](const Quantized &x) { return product(x.codes.shape()); });
}
