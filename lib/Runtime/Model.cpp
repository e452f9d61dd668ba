//===- Model.cpp - Runs a compiled model ----------------------------------===//

#include "braze/Runtime/Model.h"

#include "LoadedProgram.h"

#include <fmt/format.h>

#include <cstring>

using namespace braze;
using namespace braze::runtime;

static const BrazeDriver &findDriver(const std::string &device) {
  for (const BrazeDriver *driver : {&getCpuDriver()})
    if (device == driver->device)
      return *driver;
  throw Error(Error::Kind::DeviceUnavailable,
              fmt::format("this runtime has no driver for '{}'", device));
}

static const Variant &chooseVariant(const Artifact &artifact) {
  std::string offered;
  for (const Variant &variant : artifact.variants) {
    if (findDriver(variant.device).supports(variant.arch.c_str()))
      return variant;
    offered += (offered.empty() ? "" : " or ") + variant.arch;
  }
  throw Error(Error::Kind::Artifact,
              fmt::format("the model needs {}, which this machine lacks; "
                          "compile it with arch=\"portable\"",
                          offered));
}

Model::Model(std::shared_ptr<const Artifact> source, int64_t threads)
    : artifact(std::move(source)), variant(chooseVariant(*artifact)),
      program(std::make_unique<LoadedProgram>(
          findDriver(variant.device), variant.program, getSignature(),
          threads > 0 ? threads : countUsableCores())) {}

Model::~Model() = default;

std::string Model::describe() const {
  std::string text =
      fmt::format("device {} ({})\n", variant.device, variant.arch);
  for (const TensorSpec &input : getSignature().inputs)
    text += fmt::format("input  {}: {}\n", input.name, input.str());
  for (const TensorSpec &output : getSignature().outputs)
    text += fmt::format("output {}: {}\n", output.name, output.str());
  return text;
}

std::vector<OwnedTensor> Model::run(std::span<const TensorView> inputs) const {
  return program->run(variant.weights.data(), inputs);
}

void runtime::prepareWeights(Variant &variant,
                             std::span<const TensorView> weights) {
  const Variant::Preparation &preparation = variant.preparation;
  // The gaps between weights are saved too, and must not vary.
  std::memset(variant.weights.data(), 0, variant.weights.size());
  LoadedProgram(getCpuDriver(), preparation.program, preparation.signature,
                countUsableCores())
      .run(variant.weights.data(), weights);
}
