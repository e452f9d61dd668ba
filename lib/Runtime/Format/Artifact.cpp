//===- Artifact.cpp - What the sections of a .braze file hold -------------===//

#include "braze/Runtime/Artifact.h"

#include "Sections.h"
#include "braze/Runtime/ABI.h"
#include "braze/Runtime/Error.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

using namespace braze;
using namespace braze::runtime;

// Each record's fields, in the order of the file, for reading and writing
// alike. Format 1 is frozen: anything new goes in a section of its own.
template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

static void visitFields(auto &codec, Is<Dimension> auto &x) {
  codec(x.size, x.symbol);
}
static void visitFields(auto &codec, Is<TensorSpec> auto &x) {
  codec(x.name, x.dtype, x.shape);
}
static void visitFields(auto &codec, Is<Signature> auto &x) {
  codec(x.name, x.inputs, x.outputs, x.inputStructure, x.outputStructure,
        x.needsContiguousInputs);
}
static void visitFields(auto &codec, Is<StoredTensor> auto &x) {
  codec(x.spec, x.bytes);
}
static void visitFields(auto &codec, Is<StateDictKey> auto &x) {
  codec(x.key, x.tensor);
}
static void visitFields(auto &codec, Is<Site> auto &x) {
  codec(x.blamesInput, x.message, x.place);
}
static void visitFields(auto &codec, Is<LaunchSite> auto &x) {
  codec(x.kernel, x.place);
}
static void visitFields(auto &codec, Is<Program> auto &x) {
  codec(x.hostCode, x.deviceCode, x.kernelCount, x.sites);
}
static void visitFields(auto &codec, Is<Variant> auto &x) {
  codec(x.device, x.arch, x.program);
}
static void visitFields(auto &codec, Is<Variant::Preparation> auto &x) {
  codec(x.arch, x.signature, x.program);
}
static void visitFields(auto &codec, Is<Token> auto &x) {
  codec(x.id, x.position, x.isVisible);
}
static void visitFields(auto &codec, Is<Generation> auto &x) {
  codec(x.context, x.batch, x.vocabulary, x.stopTokens, x.settings,
        x.sequences);
}

namespace {
template <typename T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

class Encoder {
public:
  void operator()(const auto &...fields) { (encode(fields), ...); }

  std::string bytes;

private:
  template <typename T>
  void encode(const T &field) {
    if constexpr (Number<T>) {
      auto word = int64_t(field);
      bytes.append(reinterpret_cast<const char *>(&word), sizeof(word));
    } else if constexpr (std::is_same_v<T, std::string>) {
      encode(field.size());
      bytes += field;
    } else if constexpr (std::ranges::range<T>) {
      encode(field.size());
      for (const auto &element : field)
        encode(element);
    } else {
      visitFields(*this, field);
    }
  }
};

class Decoder {
public:
  Decoder(const std::string &path, const HostMemory &bytes)
      : path(path), rest(bytes.data(), bytes.size()) {}

  void operator()(auto &...fields) { (decode(fields), ...); }

private:
  std::string_view take(uint64_t count) {
    if (count > rest.size())
      refuseFile(path, "a section ends early");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }

  int64_t takeWord() {
    int64_t word = 0;
    std::memcpy(&word, take(sizeof(word)).data(), sizeof(word));
    return word;
  }

  template <typename T>
  void decode(T &field) {
    if constexpr (std::is_same_v<T, DType>) {
      std::optional<DType> dtype = dtypeFromCode(takeWord());
      if (!dtype)
        refuseFile(path, "it has an unknown element type; upgrade Braze");
      field = *dtype;
    } else if constexpr (Number<T>) {
      field = T(takeWord());
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = take(takeWord());
    } else if constexpr (std::ranges::range<T>) {
      for (uint64_t count = takeWord(); count > 0; --count)
        decode(field.emplace_back());
    } else {
      visitFields(*this, field);
    }
  }

  const std::string &path;
  std::string_view rest;
};
} // namespace

std::string TensorSpec::str() const {
  std::string sizes;
  for (const Dimension &dimension : shape)
    sizes += (sizes.empty() ? "" : ", ") + (dimension.symbol.empty()
                                                ? std::to_string(dimension.size)
                                                : dimension.symbol);
  return std::string(getInfo(dtype).name) + "[" + sizes + "]";
}

static int64_t readRuntimeVersion(const std::string &path, Decoder &decode) {
  int64_t needed = 0;
  decode(needed);
  if (needed > brazeRuntimeVersion)
    refuseFile(path, fmt::format("it needs version {} of the runtime, and this "
                                 "is version {}; upgrade Braze",
                                 needed, brazeRuntimeVersion));
  return needed;
}

static bool hasItsSize(const StoredTensor &tensor) {
  uint64_t expected = getInfo(tensor.spec.dtype).bytes;
  for (const Dimension &dimension : tensor.spec.shape)
    if (dimension.size < 0 ||
        __builtin_mul_overflow(expected, dimension.size, &expected))
      return false;
  return tensor.bytes.size() == expected;
}

static Artifact decodeSections(const std::string &path, Sections sections) {
  Artifact artifact;
  std::vector<std::vector<int64_t>> writes;
  std::set<std::pair<std::string, uint32_t>> seen;
  for (auto &[tag, isRequired, number, bytes] : sections) {
    Decoder decode(path, bytes);
    auto variant = [&]() -> Variant & {
      if (number >= artifact.variants.size())
        refuseFile(path, "a section belongs to no variant");
      return artifact.variants[number];
    };
    if (!seen.emplace(tag, number).second)
      refuseFile(path, "a section is repeated");
    if (tag == "VERS")
      artifact.runtimeVersion = readRuntimeVersion(path, decode);
    else if (tag == "CNST")
      decode(artifact.constants);
    else if (tag == "KEYS")
      decode(artifact.keys.emplace());
    else if (tag == "CPLX")
      decode(artifact.complexTensors);
    else if (tag == "RAND")
      decode(artifact.isUnseeded);
    else if (tag == "SIGN")
      decode(artifact.entries);
    else if (tag == "STAT")
      decode(artifact.state, writes);
    else if (tag == "META")
      artifact.metadata.assign(bytes.data(), bytes.size());
    else if (tag == "CODE")
      decode(artifact.variants.emplace_back());
    else if (tag == "PROF")
      decode(variant().program.launchSites.emplace());
    else if (tag == "FUSE")
      decode(variant().program.fusedOps);
    else if (tag == "PREP")
      decode(variant().preparation);
    else if (tag == "PRPS")
      decode(variant().otherPreparations);
    else if (tag == "STEP")
      decode(variant().preparationSteps);
    else if (tag == "GENR")
      decode(artifact.generation.emplace());
    else if (tag == "WGHT")
      variant().weights = std::make_shared<HostMemory>(std::move(bytes));
    else if (tag == "BARE")
      decode(variant().weightBytes);
    else if (isRequired)
      refuseFile(path, "it needs a feature of a later release; upgrade Braze");
  }

  writes.resize(artifact.entries.size());
  for (size_t i = 0; i < writes.size(); ++i) {
    Signature &entry = artifact.entries[i];
    entry.writes = writes[i];
    for (size_t target : entry.writes)
      if (target >= entry.inputs.size() + artifact.state.size())
        refuseFile(path, "an entry point writes a tensor that it lacks");
  }
  if (!std::ranges::all_of(artifact.state, hasItsSize) ||
      !std::ranges::all_of(artifact.constants, hasItsSize))
    refuseFile(path, "a tensor does not have its stated size");
  bool isComplete = !artifact.entries.empty() && !artifact.variants.empty();
  for (uint32_t i = 0; i < artifact.variants.size(); ++i) {
    Variant &variant = artifact.variants[i];
    if (variant.weights)
      variant.weightBytes = variant.weights->size();
    else
      isComplete &= seen.contains({"BARE", i});
  }
  if (!isComplete)
    refuseFile(path, "a section is missing");
  return artifact;
}

Artifact Artifact::read(const std::string &path, bool mapsWeights) {
  // Reading is the default, since it allows huge pages and is safe from later
  // changes to the file.
  return decodeSections(path, readSections(path, mapsWeights ? "WGHT" : ""));
}

Artifact Artifact::parse(std::string_view bytes) {
  std::string name = "the model in memory";
  return decodeSections(name, parseSections(name, bytes));
}

bool Artifact::isStandAlone(const std::string &path) {
  return runtime::isStandAlone(path);
}

/// The `e_machine` field of an ELF file, or empty if the file is not ELF.
static std::string_view getMachine(std::string_view file) {
  return file.size() >= 20 && file.starts_with("\177ELF") ? file.substr(18, 2)
                                                          : "";
}

void Artifact::write(const std::string &path, std::string_view runner) const {
  if (!runner.empty() && std::ranges::none_of(variants, [&](const Variant &x) {
        return getMachine(x.program.hostCode) == getMachine(runner);
      }))
    throw Error(Error::Kind::Input,
                fmt::format("a program for {} needs a braze-run that was built "
                            "for that processor",
                            variants.front().arch));
  for (const Variant &variant : variants)
    if (variant.program.callOut)
      throw Error(
          Error::Kind::Artifact,
          "a model that runs some operators in PyTorch cannot be saved. "
          "report() lists them; rewrite them with decompositions=");
  std::deque<Encoder> encoders;
  auto encode = [&](const auto &...records) -> std::string_view {
    encoders.emplace_back()(records...);
    return encoders.back().bytes;
  };
  std::vector<SectionOf<std::string_view>> sections;
  if (runtimeVersion > 1)
    sections.push_back({"VERS", true, 0, encode(runtimeVersion)});
  sections.push_back({"SIGN", true, 0, encode(entries)});
  if (!constants.empty())
    sections.push_back({"CNST", false, 0, encode(constants)});
  if (keys)
    sections.push_back({"KEYS", false, 0, encode(*keys)});
  if (!complexTensors.empty())
    sections.push_back({"CPLX", false, 0, encode(complexTensors)});
  if (isUnseeded)
    sections.push_back({"RAND", false, 0, encode(isUnseeded)});
  std::vector<std::vector<int64_t>> writes;
  writes.reserve(entries.size());
  for (const Signature &entry : entries)
    writes.push_back(entry.writes);
  if (!state.empty() || writes != decltype(writes)(entries.size()))
    sections.push_back({"STAT", true, 0, encode(state, writes)});
  if (generation)
    sections.push_back({"GENR", true, 0, encode(*generation)});
  if (!metadata.empty())
    sections.push_back({"META", false, 0, metadata});
  for (uint32_t i = 0; i < variants.size(); ++i) {
    const Variant &variant = variants[i];
    sections.push_back({"CODE", true, i, encode(variant)});
    if (variant.program.launchSites)
      sections.push_back(
          {"PROF", false, i, encode(*variant.program.launchSites)});
    if (!variant.program.fusedOps.empty())
      sections.push_back({"FUSE", false, i, encode(variant.program.fusedOps)});
    sections.push_back({"PREP", false, i, encode(variant.preparation)});
    if (!variant.otherPreparations.empty())
      sections.push_back({"PRPS", false, i, encode(variant.otherPreparations)});
    if (!variant.preparationSteps.empty())
      sections.push_back({"STEP", true, i, encode(variant.preparationSteps)});
    if (variant.weights)
      sections.push_back(
          {"WGHT",
           true,
           i,
           {variant.weights->data(), size_t(variant.weightBytes)}});
    else
      sections.push_back({"BARE", true, i, encode(variant.weightBytes)});
  }
  writeSections(path, sections, runner);
}
