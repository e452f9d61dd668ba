//===- Model.cpp - Runs a compiled model ----------------------------------===//

#include "braze/Runtime/Model.h"

#include "Devices/Residence.h"
#include "braze/Runtime/Weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

using namespace braze;
using namespace braze::runtime;

Model::Model(Artifact source, const Placement &placement) {
  Contents contents;
  for (Variant &variant : source.variants)
    contents.weights.push_back(std::move(variant.weights));
  for (StoredTensor &tensor : source.state)
    contents.state.push_back({tensor.spec, std::exchange(tensor.bytes, {})});
  contents.constants = std::make_shared<std::vector<StoredTensor>>(
      std::exchange(source.constants, {}));
  contents.isUnseeded = source.isUnseeded;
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

Artifact Model::copyArtifact(bool withWeights) const {
  Artifact whole = *artifact;
  Contents contents = residence->copyContents();
  whole.constants = *contents.constants;
  whole.isUnseeded = contents.isUnseeded;
  // An unseeded model's random state is never reused, and would make saved
  // files differ.
  if (std::optional<size_t> index = residence->findRandomState();
      index && whole.isUnseeded)
    std::ranges::fill(contents.state[*index].bytes, 0);
  whole.state = std::move(contents.state);
  for (size_t i = 0; i < whole.variants.size() && withWeights; ++i)
    whole.variants[i].weights = contents.weights[i];
  return whole;
}

void Model::save(const std::string &path, const std::string &metadata,
                 bool withWeights, std::string_view runner) const {
  Artifact whole = copyArtifact(withWeights);
  whole.metadata = metadata;
  whole.write(path, runner);
}

/// Why the weight `name` cannot be prepared, when it has not been given.
static std::string describeMissing(const Artifact &artifact,
                                   const std::string &name) {
  if (!artifact.keys)
    return fmt::format("the state dict lacks '{}'", name);
  for (const auto &[key, tensor] : *artifact.keys)
    if (tensor == name)
      return fmt::format("the state dict lacks '{}'; new weights must be "
                         "complete, even with strict=False",
                         key);
  return fmt::format("the model reads '{}', which its state dict holds only in "
                     "another form; compile it again with the new weights",
                     name);
}

/// The variant's weights, from `tensors` and the model's own `constants`.
static std::shared_ptr<const HostMemory>
prepareFrom(const std::map<std::string, LentTensor> &tensors,
            std::span<const StoredTensor> constants, const Artifact &artifact,
            const Variant &variant) {
  if (variant.preparation.arch.empty())
    throw Error(Error::Kind::Artifact,
                "the model's file lacks the code that prepares its weights");
  return prepareWeights(variant, [&](const std::string &name) -> LentTensor {
    if (auto given = tensors.find(name); given != tensors.end())
      return given->second;
    auto constant = std::ranges::find_if(
        constants, [&](const StoredTensor &x) { return x.spec.name == name; });
    if (constant == constants.end())
      throw Error(Error::Kind::Input, describeMissing(artifact, name));
    auto shape = std::make_shared<std::vector<int64_t>>();
    for (const Dimension &dimension : constant->spec.shape)
      shape->push_back(dimension.size);
    return {{constant->bytes.data(), constant->spec.dtype, *shape}, shape};
  });
}

static void expectKnownKeys(const std::vector<StateDictKey> &keys,
                            std::span<const std::string> given) {
  constexpr size_t mostShown = 5;
  std::set<std::string_view> unknown(given.begin(), given.end());
  for (const StateDictKey &entry : keys)
    unknown.erase(entry.key);
  if (unknown.empty())
    return;
  size_t shown = std::min(unknown.size(), mostShown);
  throw Error(
      Error::Kind::Input,
      fmt::format(
          "the state dict has keys that the model never had: '{}'{}. Compile a "
          "model that has them, or leave them out, as strict=False does",
          fmt::join(unknown.begin(),
                    std::next(unknown.begin(), ptrdiff_t(shown)), "', '"),
          shown < unknown.size()
              ? fmt::format(" and {} more", unknown.size() - shown)
              : ""));
}

std::vector<StateDictKey> Model::matchKeys(std::span<const std::string> given,
                                           bool isStrict) const {
  std::set<std::string_view> used, offered(given.begin(), given.end());
  for (const TensorSpec &spec : getVariant().preparation.signature.inputs)
    used.insert(spec.name);
  for (const StoredTensor &tensor : artifact->state)
    used.insert(tensor.spec.name);

  std::vector<StateDictKey> matches;
  if (!artifact->keys)
    for (const std::string &key : given)
      matches.push_back({key, key});
  else
    matches = *artifact->keys;
  if (isStrict)
    expectKnownKeys(matches, given);
  // An attribute that is stored as several tensors has them under the names
  // `name#0`, `name#1` and so on.
  for (const StateDictKey &entry : matches)
    if (offered.contains(entry.key) && used.contains(entry.tensor + "#0"))
      throw Error(
          Error::Kind::Input,
          fmt::format(
              "a state dict cannot set '{}', since calls change its rank or "
              "dtype, or it starts as another tensor; leave it out",
              entry.key));
  std::erase_if(matches, [&](const StateDictKey &entry) {
    return !offered.contains(entry.key) || !used.contains(entry.tensor);
  });
  return matches;
}

/// A weight as the model's code knows it: as pairs of floats, if it is complex.
static LentTensor viewAsStored(const Artifact &artifact,
                               const std::string &name, TensorView view) {
  const std::vector<std::string> &names = artifact.complexTensors;
  bool wantsComplex = std::ranges::find(names, name) != names.end();
  if (isComplex(view.dtype) != wantsComplex)
    throw Error(Error::Kind::Input,
                fmt::format("'{}' must be {}, got {}", name,
                            wantsComplex ? "complex" : "real",
                            getInfo(view.dtype).name));
  if (!wantsComplex)
    return {view};
  view.dtype = getPartType(view.dtype);
  auto layout = std::make_shared<std::array<std::vector<int64_t>, 2>>();
  auto &[shape, strides] = *layout;
  shape.assign(view.shape.begin(), view.shape.end());
  shape.push_back(2);
  strides.assign(view.strides.begin(), view.strides.end());
  if (!strides.empty())
    strides.push_back(getInfo(view.dtype).bytes);
  view.shape = shape;
  view.strides = strides;
  return {view, layout};
}

void Model::loadWeights(const std::map<std::string, TensorView> &values) {
  std::map<std::string, LentTensor> tensors;
  for (const auto &[name, view] : values)
    tensors.emplace(name, viewAsStored(*artifact, name, view));
  auto update = [&](StoredTensor &tensor) {
    if (auto given = tensors.find(tensor.spec.name); given != tensors.end())
      tensor = storeTensor(tensor.spec, given->second);
  };
  auto constants =
      std::make_shared<std::vector<StoredTensor>>(*residence->getConstants());
  std::ranges::for_each(*constants, update);
  std::vector<std::shared_ptr<const HostMemory>> weights;
  weights.reserve(artifact->variants.size());
  for (const Variant &variant : artifact->variants)
    weights.push_back(prepareFrom(tensors, *constants, *artifact, variant));
  residence->replaceContents([&](Contents &contents) {
    contents.weights = weights;
    contents.constants = constants;
    std::ranges::for_each(contents.state, update);
  });
}

int64_t Model::getThreads() const { return residence->getThreads(); }

bool Model::drawsRandomNumbers() const {
  return residence->findRandomState().has_value();
}
void Model::seed(std::optional<int64_t> state) { residence->seed(state); }
void Model::seedNextCall(int64_t state) { residence->seedNextCall(state); }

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
