//===- Model.cpp - Runs a compiled model ----------------------------------===//

#include "braze/Runtime/Model.h"

#include "LoadedProgram.h"
#include "Strides.h"

#include <fmt/format.h>

#include <algorithm>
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

/// The entry points as the code has them: state follows the inputs, and what is
/// written follows the outputs.
static std::vector<Signature> withHiddenTensors(const Artifact &artifact) {
  std::vector<Signature> entries = artifact.entries;
  for (Signature &entry : entries) {
    for (const StateTensor &tensor : artifact.state)
      entry.inputs.push_back(tensor.spec);
    for (int64_t target : entry.writes)
      entry.outputs.push_back(entry.inputs[target]);
  }
  return entries;
}

static std::vector<OwnedTensor>
toMemory(const std::vector<StateTensor> &state) {
  std::vector<OwnedTensor> tensors;
  for (const auto &[spec, bytes] : state) {
    tensors.push_back({spec.dtype, {}, HostMemory(std::ssize(bytes))});
    for (const Dimension &dimension : spec.shape)
      tensors.back().shape.push_back(dimension.size);
    bytes.copy(tensors.back().memory.data(), bytes.size());
  }
  return tensors;
}

Model::Model(std::shared_ptr<const Artifact> source, int64_t threads)
    : artifact(std::move(source)), variant(chooseVariant(*artifact)),
      program(std::make_shared<LoadedProgram>(
          findDriver(variant.device), variant.program,
          withHiddenTensors(*artifact),
          threads > 0 ? threads : countUsableCores())),
      state(toMemory(artifact->state)) {}

Model::Model(const Model &other)
    : artifact(other.artifact), variant(other.variant), program(other.program),
      state(toMemory(other.copyState())) {}

Model::~Model() = default;

std::vector<StateTensor> Model::copyState() const {
  std::vector<StateTensor> copy = artifact->state;
  std::scoped_lock lock(stateMutex);
  for (size_t i = 0; i < copy.size(); ++i)
    copy[i].bytes.assign(state[i].memory.data(), state[i].memory.size());
  return copy;
}

void Model::save(const std::string &path, const std::string &metadata) const {
  artifact->write(path, metadata, copyState());
}

size_t Model::findEntry(std::string_view name) const {
  std::string known;
  for (size_t i = 0; i < artifact->entries.size(); ++i) {
    if (artifact->entries[i].name == name)
      return i;
    known += (i ? ", " : "") + artifact->entries[i].name;
  }
  throw Error(
      Error::Kind::Input,
      fmt::format("the model has no method '{}'; it has {}", name, known));
}

std::string Model::describe() const {
  std::string text =
      fmt::format("device {} ({})\n", variant.device, variant.arch);
  for (const Signature &entry : artifact->entries) {
    if (artifact->entries.size() > 1)
      text += fmt::format("method {}\n", entry.name);
    for (const TensorSpec &input : entry.inputs)
      text += fmt::format("input  {}: {}\n", input.name, input.str());
    for (const TensorSpec &output : entry.outputs)
      text += fmt::format("output {}: {}\n", output.name, output.str());
  }
  for (const auto &[spec, bytes] : artifact->state)
    text += fmt::format("state  {}: {}\n", spec.name, spec.str());
  return text;
}

std::vector<OwnedTensor> Model::run(std::span<const TensorView> inputs,
                                    size_t entry) const {
  const Signature &signature = artifact->entries.at(entry);
  if (inputs.size() != signature.inputs.size())
    throw Error(Error::Kind::Input,
                fmt::format("the model takes {} tensors, got {}",
                            signature.inputs.size(), inputs.size()));
  if (artifact->state.empty() && signature.writes.empty())
    return program->run(entry, variant.weights.data(), inputs);

  std::unique_lock lock(stateMutex, std::defer_lock);
  if (!artifact->state.empty())
    lock.lock();
  std::vector<TensorView> all(inputs.begin(), inputs.end());
  for (const auto &[dtype, shape, memory] : state)
    all.push_back({memory.data(), dtype, shape});
  std::vector<OwnedTensor> results =
      program->run(entry, variant.weights.data(), all);

  // Nothing is changed until nothing can fail.
  for (size_t target : signature.writes)
    if (target < inputs.size())
      expectWritable(signature, inputs, target);
  OwnedTensor *next = results.data() + signature.outputs.size();
  for (size_t target : signature.writes) {
    if (target < inputs.size())
      copyIntoView(inputs[target], next->memory.data());
    else
      state[target - inputs.size()] = std::move(*next);
    ++next;
  }
  results.resize(signature.outputs.size());
  return results;
}

StateTensor runtime::makeState(const TensorSpec &spec,
                               const TensorView &value) {
  if (value.dtype != spec.dtype ||
      !std::ranges::equal(value.shape, spec.shape, {}, {}, &Dimension::size))
    throw Error(Error::Kind::Input,
                fmt::format("'{}' must be {}", spec.name, spec.str()));
  StateTensor tensor{spec, std::string(countBytes(value), '\0')};
  copyFromView(tensor.bytes.data(), value);
  return tensor;
}

void runtime::prepareWeights(Variant &variant,
                             std::span<const TensorView> weights) {
  const Variant::Preparation &preparation = variant.preparation;
  // The gaps between weights are saved too, and must not vary.
  std::memset(variant.weights.data(), 0, variant.weights.size());
  LoadedProgram(getCpuDriver(), preparation.program, {preparation.signature},
                countUsableCores())
      .run(0, variant.weights.data(), weights);
}
