//===- QuantizedLayers.cpp - The `quantized` operators --------------------===//
//
// Each is written as PyTorch defines it: in floats, between a dequantization
// and a quantization. The pass `keep-quantized` finds the integer products.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Layers/Recurrent.h"
#include "Rules/Quantized/Quantized.h"

using namespace braze;
using namespace braze::rules;

using Objects = std::vector<Object>;
using OptionalTensor = std::optional<Tensor>;

static Object toFloats(const Object &operand) {
  return Parameter<Quantized>::accepts(operand)
             ? Parameter<Quantized>::from(operand).toFloats()
             : operand;
}

/// The importer gives a layer's packed parameters as a tuple of at least
/// `count`, in the order in which PyTorch saves them.
static Objects unpack(const Object &packed, size_t count) {
  const Objects *parts = packed.getSequence();
  if (!parts || parts->size() < count)
    unsupported("its parameters are {}", packed.describe());
  Objects floats;
  for (const Object &part : *parts)
    floats.push_back(toFloats(part));
  return floats;
}

static Tensor applyLinear(Tensor x, const Object &packed) {
  Objects parts = unpack(packed, 2);
  return callRule("linear", {x, parts[0], parts[1]}).toTensor();
}

/// Quantizes and dequantizes `x`, with the scale and zero point that FBGEMM
/// chooses for its range.
static Tensor roundDynamically(Tensor x, bool reducesRange) {
  constexpr double leastScale = 6.1e-5;
  double most = reducesRange ? 127 : 255;
  Axes all = axisRange(0, x.rank());
  Tensor low = minimum(reduce(Combine::Min, x, all), 0).to(DType::Float64),
         range =
             maximum(reduce(Combine::Max, x, all), 0).to(DType::Float64) - low;
  Tensor scale = maximum(range / most, leastScale),
         zero =
             where(range > 0, round(-low / range * most), 0).to(DType::Int32);
  return dequantize(roundToCodes(x, scale, zero, 0, 255).to(DType::UInt8),
                    scale, zero);
}

/// PyTorch packs the parameters of a 1-D convolution as those of a 2-D one.
static Tensor applyConvolution(Tensor x, const Object &packed, int64_t rank) {
  Objects parts = unpack(packed, 8);
  parts.insert(parts.begin(), rank == 1 ? unsqueeze(x, -2) : x);
  Tensor y = callRule("convolution", parts).toTensor();
  return rank == 1 ? selectView(TensorRef(y), -2, 0).read() : y;
}

static Object finish(const Quantized &x, Tensor y, bool hasRelu, Tensor scale,
                     Tensor zero) {
  return x.requantize(hasRelu ? maximum(y, 0) : y, Scalar(scale), Scalar(zero));
}

static void addFusableRules(RuleSet &rules, bool hasRelu) {
  auto named = [=](const std::string &name, const char *suffix = "") {
    return "quantized::" + name + (hasRelu ? "_relu" : "") + suffix;
  };
  rules.add(named("linear"), [=](const Quantized &x, const Object &packed,
                                 Tensor scale, Tensor zero) {
    return finish(x, applyLinear(x.toFloats(), packed), hasRelu, scale, zero);
  });
  rules.add(named("linear", "_dynamic"), [=](Tensor x, const Object &packed,
                                             std::optional<bool> reducesRange) {
    Tensor y =
        applyLinear(roundDynamically(x, reducesRange.value_or(false)), packed);
    return hasRelu ? maximum(y, 0) : y;
  });
  rules.add(named("linear", "_dynamic_fp16"),
            [=](Tensor x, const Object &packed) {
              Tensor y = applyLinear(x, packed);
              return hasRelu ? maximum(y, 0) : y;
            });
  for (int64_t rank : {1, 2, 3}) {
    auto convolve = [=](const Quantized &x, const Object &packed, Tensor scale,
                        Tensor zero) {
      return finish(x, applyConvolution(x.toFloats(), packed, rank), hasRelu,
                    scale, zero);
    };
    rules.add(named(fmt::format("conv{}d", rank)), convolve);
    if (!hasRelu)
      rules.add(named(fmt::format("conv_transpose{}d", rank)), convolve);
    rules.add(named(fmt::format("batch_norm{}d", rank)),
              [=](const Quantized &x, const Object &weight, const Object &bias,
                  Tensor means, Tensor variances, double epsilon, Tensor scale,
                  Tensor zero) {
                Object y = callRule("batch_norm",
                                    {x.toFloats(), weight, bias, means,
                                     variances, false, 0.0, epsilon, false});
                return finish(x, y.toTensor(), hasRelu, scale, zero);
              });
  }
  for (bool isSum : {true, false})
    rules.add(
        named(isSum ? "add" : "mul"),
        [=](const Quantized &x, const Quantized &y, Tensor scale, Tensor zero) {
          Tensor a = x.toFloats(), b = y.toFloats();
          return finish(x, isSum ? a + b : a * b, hasRelu, scale, zero);
        });
  rules.add(named("cat"), [=](const std::vector<Quantized> &parts, int64_t axis,
                              OptionalTensor scale, OptionalTensor zero) {
    expect(!parts.empty(), "expected at least one tensor");
    Tensors codes;
    for (const Quantized &part : parts) {
      Object own =
          finish(parts[0], part.toFloats(), hasRelu,
                 scale.value_or(parts[0].scale), zero.value_or(parts[0].zero));
      codes.push_back(Parameter<Quantized>::from(own).codes.read());
    }
    Object joined =
        callRule("cat", {Object::list({codes.begin(), codes.end()}), axis});
    return Object(Quantized{TensorRef(joined.toTensor()),
                            Scalar(scale.value_or(parts[0].scale)),
                            Scalar(zero.value_or(parts[0].zero))});
  });
}

/// Adds a quantized operator that runs the float operator `name`. Its last two
/// operands are the result's scale and zero point.
static void addRescaled(RuleSet &rules, const char *name) {
  rules.add(fmt::format("quantized::{}", name), [=](const Quantized &x,
                                                    const Rest &rest) {
    expect(rest.operands.size() >= 2, "expected a scale and a zero point");
    auto end = rest.operands.end() - 2;
    Objects operands{x.toFloats()};
    std::transform(rest.operands.begin(), end, std::back_inserter(operands),
                   toFloats);
    return finish(x, callRule(name, operands).toTensor(), false,
                  end[0].toTensor(), end[1].toTensor());
  });
}

/// Dequantizes an embedding table. A 4-bit table stores each row's scale and
/// offset as float16.
static Tensor getTable(const Object &packed, bool hasNibbles) {
  Object tables = unpack(packed, 2)[1];
  expect(tables.getSequence() && isQuantized(tables),
         "expected a quantized table");
  Quantized table = Parameter<Quantized>::from(tables.getSequence()->front());
  if (hasNibbles) {
    constexpr double leastScale = 1e-30;
    auto narrow = [](Tensor x) {
      return x.to(DType::Float16).to(DType::Float32);
    };
    Tensor scale = table.scale.to(DType::Float32),
           offset = narrow(table.zero.to(DType::Float32) * scale);
    table.scale = maximum(narrow(scale), leastScale);
    table.zero = offset / table.scale;
  }
  return table.toFloats();
}

static void addTableRules(RuleSet &rules, const std::string &width) {
  bool hasNibbles = width == "4bit";
  rules.add("quantized::embedding_" + width,
            [=](const Object &packed, Tensor indices, const Rest &) {
              return indexSelect(getTable(packed, hasNibbles), 0, indices);
            });
  rules.add("quantized::embedding_bag_" + width,
            [=](const Object &packed, Tensor indices, const Object &offsets,
                Ignored /*byFrequency*/, Ignored /*mode*/, bool isPruned,
                const Object &weights, Ignored /*mapping*/,
                bool hasLastOffset) {
              if (isPruned)
                unsupported("its table has been pruned");
              // PyTorch's kernel sums, whatever the mode.
              Objects operands{getTable(packed, hasNibbles),
                               indices,
                               offsets,
                               false,
                               int64_t(0),
                               false,
                               weights,
                               hasLastOffset};
              if (indices.rank() == 2) {
                operands[1] = reshape(indices, {indices.numel()});
                operands[2] = iota({indices.size(0)}) * indices.size(1);
                operands[7] = false;
                if (!weights.is<None>())
                  operands[6] = reshape(weights.toTensor(), {indices.numel()});
              }
              return callRule("embedding_bag", operands).getSequence()->front();
            });
}

/// Each cell has its kind, its biases, whether it reduces the range, and two
/// packed layers.
static Tensors runDynamically(Unit unit, Tensor x, const Tensors &initial,
                              const Objects &cells, int64_t layers,
                              bool isBidirectional, bool isBatchFirst) {
  Network network{unit, {}, true, layers, 0, false, isBidirectional};
  for (const Object &cell : cells) {
    Objects state = unpack(cell, 5);
    if (state[0].str() == "quantized_dynamic") {
      const Objects *flags = state[3].getSequence();
      bool reducesRange = flags && !flags->empty() &&
                          Parameter<double>::from(flags->front()) != 0;
      network.roundOperand = [=](Tensor y) {
        return roundDynamically(y, reducesRange);
      };
    } else if (state[0].str() != "quantized_fp16") {
      unsupported("its cells are of the kind '{}'", state[0].str());
    }
    Objects both = unpack(state[4], 2);
    for (size_t part : {0, 1}) {
      for (size_t side : {0, 1}) {
        Objects layer = unpack(both[side], 2);
        Tensor weight = layer[0].toTensor();
        network.parameters.push_back(
            layer[part].is<None>() ? full({weight.size(0)}, 0, weight.dtype())
                                   : layer[part].toTensor());
      }
    }
  }
  Tensors results =
      runNetwork(network, isBatchFirst ? transpose(x, 0, 1) : x, {}, initial);
  results[0] = isBatchFirst ? transpose(results[0], 0, 1) : results[0];
  return results;
}

void rules::addQuantizedLayerRules(RuleSet &rules) {
  addFusableRules(rules, false);
  addFusableRules(rules, true);
  // The recorder's form of `linear_dynamic`, with the packed parameters as
  // separate operands.
  rules.add("braze::linear_dynamic",
            [](Tensor x, Tensor codes, Tensor scales, Tensor zeros,
               OptionalTensor bias, bool reducesRange) {
              return linear(roundDynamically(x, reducesRange),
                            dequantize(codes, scales, zeros), bias);
            });
  for (const char *name : {"group_norm", "hardswish", "layer_norm", "matmul",
                           "sigmoid", "softmax"})
    addRescaled(rules, name);
  rules.add("quantized::leaky_relu",
            [](const Quantized &x, Scalar slope, Ignored /*inPlace*/,
               Tensor scale, Tensor zero) {
              Tensor y = x.toFloats();
              return finish(x, where(y > 0, y, y * slope), false, scale, zero);
            });
  rules.add("quantized::relu6", [](const Object &x, bool isInPlace) {
    expect(Parameter<Quantized>::accepts(x), "expected a quantized tensor");
    return *callOnQuantized(isInPlace ? "relu6_" : "relu6", {x});
  });
  addTableRules(rules, "byte");
  addTableRules(rules, "4bit");
  for (Unit unit : {Unit::Lstm, Unit::Gru})
    rules.add(fmt::format("quantized_{}.input", unitNames[size_t(unit)]),
              [=](Tensor x, const Object &initial, const Objects &cells,
                  Ignored /*hasBias*/, int64_t layers, double dropout,
                  bool isTraining, bool isBidirectional, bool isBatchFirst,
                  const Rest & /*type*/) {
                if (isTraining && dropout != 0)
                  unsupported("it drops between its layers");
                Tensors results =
                    runDynamically(unit, x, toStates(initial), cells, layers,
                                   isBidirectional, isBatchFirst);
                return Object::tuple({results.begin(), results.end()});
              });
}
