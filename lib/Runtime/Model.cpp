//===- Model.cpp - Runs a compiled model ----------------------------------===//

#include "braze/Runtime/Model.h"

#include "Residence.h"
#include "braze/Runtime/Weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

using namespace braze;
using namespace braze::runtime;

Model::Model(Artifact source, const Placement &placement) {
  Contents contents;
  for (Variant &variant : source.variants)
    contents.weights.push_back(std::move(variant.weights));
  for (StoredTensor &tensor : source.state)
    contents.state.push_back(std::exchange(tensor.bytes, {}));
  artifact = std::make_shared<Artifact>(std::move(source));
  residence =
      std::make_unique<Residence>(*artifact, std::move(contents), placement);
}

Model::Model(const Model &other)
    : artifact(other.artifact),
      residence(std::make_unique<Residence>(*other.residence)) {}

Model::~Model() = default;

const Variant &Model::getVariant() const { return residence->getVariant(); }
SharedDevice &Model::getDevice() const { return residence->getDevice(); }
std::string Model::getDeviceName() const { return getDevice().getName(); }

void Model::attach() const { residence->attach(); }
void Model::detach() const { residence->detach(); }
bool Model::isAttached() const { return residence->isAttached(); }

void Model::expectRunnable() const {
  if (getDevice().isPresent())
    getDevice().accept(getVariant().arch);
}

void Model::save(const std::string &path, const std::string &metadata,
                 bool withWeights, std::string_view runner) const {
  Artifact whole = *artifact;
  whole.metadata = metadata;
  Contents contents = residence->copyContents();
  for (size_t i = 0; i < whole.state.size(); ++i)
    whole.state[i].bytes = std::move(contents.state[i]);
  for (size_t i = 0; i < whole.variants.size() && withWeights; ++i)
    whole.variants[i].weights = contents.weights[i];
  whole.write(path, runner);
}

static const StoredTensor *findConstant(const Artifact &artifact,
                                        std::string_view name) {
  auto found =
      std::ranges::find_if(artifact.constants, [&](const StoredTensor &x) {
        return x.spec.name == name;
      });
  return found == artifact.constants.end() ? nullptr : &*found;
}

/// The variant's weights, from `tensors` and the artifact's own constants.
static std::shared_ptr<const HostMemory>
prepareFrom(const std::map<std::string, TensorView> &tensors,
            const Artifact &artifact, const Variant &variant) {
  if (variant.preparation.arch.empty())
    throw Error(Error::Kind::Artifact,
                "the model's file lacks the code that prepares its weights");
  std::vector<TensorView> views;
  std::deque<std::vector<int64_t>> shapes;
  for (const TensorSpec &spec : variant.preparation.signature.inputs) {
    if (const StoredTensor *constant = findConstant(artifact, spec.name)) {
      std::vector<int64_t> &shape = shapes.emplace_back();
      for (const Dimension &dimension : constant->spec.shape)
        shape.push_back(dimension.size);
      views.push_back({constant->bytes.data(), constant->spec.dtype, shape});
    } else if (auto given = tensors.find(spec.name); given != tensors.end()) {
      views.push_back(given->second);
    } else {
      throw Error(Error::Kind::Input,
                  fmt::format("the state dict lacks '{}'", spec.name));
    }
  }
  return prepareWeights(variant, views);
}

std::vector<std::string> Model::listLoadableTensors() const {
  std::vector<std::string> names;
  for (const TensorSpec &spec : getVariant().preparation.signature.inputs)
    if (!findConstant(*artifact, spec.name))
      names.push_back(spec.name);
  for (const StoredTensor &tensor : artifact->state)
    names.push_back(tensor.spec.name);
  return names;
}

void Model::loadWeights(const std::map<std::string, TensorView> &tensors) {
  std::vector<std::shared_ptr<const HostMemory>> weights;
  weights.reserve(artifact->variants.size());
  for (const Variant &variant : artifact->variants)
    weights.push_back(prepareFrom(tensors, *artifact, variant));
  residence->replaceContents([&](Contents &contents) {
    contents.weights = weights;
    for (size_t i = 0; i < contents.state.size(); ++i) {
      const TensorSpec &spec = artifact->state[i].spec;
      if (auto given = tensors.find(spec.name); given != tensors.end())
        contents.state[i] = storeTensor(spec, given->second).bytes;
    }
  });
}

void Model::writeState(std::string_view name, const TensorView &value) {
  for (size_t i = 0; i < artifact->state.size(); ++i)
    if (const TensorSpec &spec = artifact->state[i].spec; spec.name == name)
      return residence->writeState(i, storeTensor(spec, value).bytes);
  throw Error(Error::Kind::Input,
              fmt::format("the model has no state '{}'", name));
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
      fmt::format("device {} ({})\n", getDeviceName(), getVariant().arch);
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
                                    size_t entry,
                                    const CallOptions &options) const {
  const Signature &signature = artifact->entries.at(entry);
  if (inputs.size() != signature.inputs.size())
    throw Error(Error::Kind::Input,
                fmt::format("the model takes {} tensors, got {}",
                            signature.inputs.size(), inputs.size()));
  return residence->run(entry, inputs, options);
}
