//===- Weights.cpp - From a model's own tensors to what its code reads ----===//

#include "braze/Runtime/Weights.h"

#include "LoadedProgram.h"
#include "Strides.h"
#include "braze/Runtime/Devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

using namespace braze;
using namespace braze::runtime;

StoredTensor runtime::storeTensor(const TensorSpec &spec,
                                  const TensorView &value) {
  if (value.dtype != spec.dtype ||
      !std::ranges::equal(
          value.shape, spec.shape, [](int64_t size, const Dimension &wanted) {
            return size == wanted.size || !wanted.symbol.empty();
          }))
    throw Error(Error::Kind::Input,
                fmt::format("'{}' must be {}, got {}[{}]", spec.name,
                            spec.str(), getInfo(value.dtype).name,
                            fmt::join(value.shape, ", ")));
  StoredTensor tensor{spec, std::string(countBytes(value), '\0')};
  for (size_t axis = 0; axis < spec.shape.size(); ++axis)
    tensor.spec.shape[axis].size = value.shape[axis];
  copyFromView(tensor.bytes.data(), value);
  return tensor;
}

static const Variant::Preparation &choosePreparation(const Variant &variant) {
  for (const Variant::Preparation &other : variant.otherPreparations)
    if (!getCpuDriver().accept(0, other.arch.c_str()))
      return other;
  check(getCpuDriver().accept(0, variant.preparation.arch.c_str()));
  return variant.preparation;
}

std::shared_ptr<const HostMemory>
runtime::prepareWeights(const Variant &variant, const WeightSource &weights) {
  const Variant::Preparation &preparation = choosePreparation(variant);
  std::span<const Signature> steps = variant.preparationSteps;
  if (steps.empty())
    steps = {&preparation.signature, 1};
  auto prepared = std::make_shared<HostMemory>(variant.weightBytes);
  // The gaps between weights are saved too, and must not vary.
  clearHost(prepared->data(), prepared->size());
  LoadedProgram program(std::make_shared<Connection>(getCpuDriver(), 0),
                        preparation.program, steps, prepared,
                        countUsableCores());
  for (size_t step = 0; step < steps.size(); ++step) {
    std::vector<LentTensor> lent;
    for (const TensorSpec &spec : steps[step].inputs)
      lent.push_back(weights(spec.name));
    program.run(step, std::vector<TensorView>(lent.begin(), lent.end()));
  }
  return prepared;
}
