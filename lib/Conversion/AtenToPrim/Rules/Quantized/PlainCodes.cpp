//===- PlainCodes.cpp - Quantization on ordinary tensors ------------------===//
//
// PT2E and torchao keep codes, scales and zero points in tensors of their own.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Quantized/Quantized.h"

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

static Tensor quantize(Tensor x, Tensor scale, Tensor zero, Tensor least,
                       Tensor most, DType dtype) {
  if (isFloat(dtype))
    unsupported("it quantizes to {}", getInfo(dtype).name);
  return roundToCodes(x, scale, zero, least, most).to(dtype);
}

static Tensor toRankZero(Tensor x) { return x.isWeak() ? x : reshape(x, {}); }

static void addDecomposedRules(RuleSet &rules) {
  auto named = [](const char *name) {
    return std::string("quantized_decomposed::") + name;
  };
  rules.add(named("quantize_per_tensor"),
            [](Tensor x, Tensor scale, Tensor zero, Tensor least, Tensor most,
               DType dtype) {
              return quantize(x, toRankZero(scale), toRankZero(zero),
                              toRankZero(least), toRankZero(most), dtype);
            });
  rules.add(named("dequantize_per_tensor"),
            [](Tensor codes, Tensor scale, Tensor zero, Ignored, Ignored,
               Ignored, std::optional<DType> dtype) {
              return dequantize(codes, toRankZero(scale), toRankZero(zero))
                  .to(dtype.value_or(DType::Float32));
            });
  rules.add(named("quantize_per_channel"),
            [](Tensor x, Tensor scales, Tensor zeros, int64_t axis,
               Tensor least, Tensor most, DType dtype) {
              return quantize(x, alongAxis(scales, x, axis),
                              alongAxis(zeros, x, axis), least, most, dtype);
            });
  rules.add(named("dequantize_per_channel"),
            [](Tensor codes, Tensor scales, OptionalTensor zeros, int64_t axis,
               Ignored, Ignored, Ignored, std::optional<DType> dtype) {
              return dequantize(codes, alongAxis(scales, codes, axis),
                                zeros ? alongAxis(*zeros, codes, axis) : 0)
                  .to(dtype.value_or(DType::Float32));
            });
  rules.add(named("choose_qparams"), [](Tensor x, int64_t least, int64_t most,
                                        double leastScale, Ignored /*dtype*/) {
    Axes all = axisRange(0, x.rank());
    Tensor low = minimum(reduce(Combine::Min, x, all), 0),
           high = maximum(reduce(Combine::Max, x, all), 0),
           scale = maximum((high - low) / double(most - least), leastScale);
    Tensor zero = clamp(least - round(low / scale), least, most);
    return std::tuple(reshape(scale.to(DType::Float64), {1}),
                      reshape(zero.to(DType::Int64), {1}));
  });
}

void rules::addPlainCodeRules(RuleSet &rules) {
  addDecomposedRules(rules);
  rules.add("_int_mm", [](Tensor lhs, Tensor rhs) {
    expect(lhs.rank() == 2 && rhs.rank() == 2 && rhs.dtype() == DType::Int8 &&
               (lhs.dtype() == DType::Int8 || lhs.dtype() == DType::UInt8),
           "expected two matrices of bytes");
    return matmul(lhs.to(DType::Int32), rhs.to(DType::Int32));
  });
  rules.add("_weight_int8pack_mm", [](Tensor x, Tensor codes, Tensor scales) {
    expect(x.rank() == 2 && codes.rank() == 2 && codes.dtype() == DType::Int8,
           "expected a matrix, and one of int8");
    return linear(
        x, dequantize(codes, alongAxis(scales, codes, 0), 0).to(x.dtype()), {});
  });
}
