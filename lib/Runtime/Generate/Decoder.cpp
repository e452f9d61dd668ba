//===- Decoder.cpp - Calls a language model's entry points ----------------===//

#include "Decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>

using namespace braze;
using namespace braze::runtime;

/// The inputs of `forward` that describe the tokens.
constexpr size_t tokenInputs = 5;

static const Generation &getGeneration(const Model &model) {
  const Artifact &artifact = model.getArtifact();
  if (!artifact.generation)
    throw Error(Error::Kind::Input,
                "the model was not made by compile_generation");
  const Signature &forward = artifact.entries.front();
  size_t caches = forward.writes.size();
  if (forward.inputs.size() < tokenInputs + caches ||
      forward.outputs.size() != 1 || artifact.generation->vocabulary < 1 ||
      std::ranges::any_of(
          std::span(forward.inputs).last(caches),
          [](const TensorSpec &x) { return x.shape.size() != 4; }))
    throw Error(Error::Kind::Artifact,
                "the model's entry points are not those of a language model");
  return *artifact.generation;
}

static std::span<const TensorSpec> listCaches(const Model &model) {
  const Signature &forward = model.getArtifact().entries.front();
  return std::span(forward.inputs).last(forward.writes.size());
}

Decoder::Decoder(const Model &model, Poll poll)
    : model(model), poll(poll), limits(getGeneration(model)),
      sourceCount(model.getArtifact().entries.front().inputs.size() -
                  tokenInputs - listCaches(model).size()),
      cache(model, listCaches(model)) {}

template <typename... Args>
static void expect(bool holds, fmt::format_string<Args...> text,
                   Args &&...args) {
  if (!holds)
    throw Error(Error::Kind::Input,
                fmt::format(text, std::forward<Args>(args)...));
}

void Decoder::check(const Conversation &conversation) const {
  const Sequences &sequences = conversation.sequences;
  expect(std::ssize(sequences) <= limits.batch,
         "got {} sequences or beams at once, and the model was compiled with "
         "batch={}",
         sequences.size(), limits.batch);
  for (const std::vector<Token> &sequence : sequences) {
    expect(sequence.size() == sequences[0].size(),
           "the sequences must have one length");
    expect(std::ssize(sequence) <= limits.context,
           "a sequence would have {} tokens, and the model was compiled with "
           "context={}",
           sequence.size(), limits.context);
    for (const Token &token : sequence)
      expect(token.id >= 0 && token.id < limits.vocabulary,
             "the token {} is outside the vocabulary, which has {} tokens",
             token.id, limits.vocabulary);
  }
}

static bool haveSameValues(const StoredTensor &a, const StoredTensor &b) {
  return a.spec.str() == b.spec.str() && a.bytes == b.bytes;
}

static std::vector<size_t> findTwins(std::span<const StoredTensor> source,
                                     size_t batch) {
  std::vector<size_t> twins(batch);
  for (size_t i = 0; i < batch; ++i) {
    auto agrees = [&](const StoredTensor &tensor) {
      size_t bytes = tensor.bytes.size() / batch;
      return !tensor.bytes.compare(i * bytes, bytes, tensor.bytes,
                                   twins[i] * bytes, bytes);
    };
    while (twins[i] < i && !std::ranges::all_of(source, agrees))
      ++twins[i];
  }
  return twins;
}

void Decoder::attendTo(const Conversation &conversation) {
  if (!hasEncoder())
    return;
  expect(conversation.source != nullptr,
         "the model's encoder has not been given its input; encode that first");
  size_t batch = conversation.sequences.size();
  for (const StoredTensor &tensor : *conversation.source)
    expect(!tensor.spec.shape.empty() &&
               tensor.spec.shape[0].size == int64_t(batch),
           "got {} sequences, where the encoder's result is {}", batch,
           tensor.spec.str());
  if (source == conversation.source ||
      (source &&
       std::ranges::equal(*source, *conversation.source, haveSameValues))) {
    source = conversation.source;
    return;
  }
  dropCache();
  std::deque<std::vector<int64_t>> shapes;
  std::vector<TensorView> inputs;
  for (const auto &[spec, bytes] : *conversation.source) {
    std::vector<int64_t> &shape = shapes.emplace_back();
    for (const Dimension &dimension : spec.shape)
      shape.push_back(dimension.size);
    inputs.push_back({bytes.data(), spec.dtype, shape});
  }
  size_t entry = model.findEntry("attend");
  attended.resize(model.getArtifact().entries[entry].outputs.size());
  auto allocate = [&](size_t i, DType dtype, std::span<const int64_t> shape) {
    attended[i] = std::make_shared<DeviceTensor>(model, dtype, shape);
    return reinterpret_cast<int64_t>(attended[i]->getView().data);
  };
  model.run(inputs, entry, {.allocateResult = allocate, .poll = poll});
  twins = findTwins(*conversation.source, batch);
  source = conversation.source;
}

void Decoder::withInputs(const Sequences &sequences, int64_t end, int64_t kept,
                         const Call &call) const {
  int64_t batch = std::ssize(sequences), past = cache.getLength();
  std::vector<int64_t> ids, positions, wanted(kept);
  std::string visible, earlier;
  for (const std::vector<Token> &sequence : sequences) {
    for (const Token &token : std::span(sequence).first(past))
      earlier += char(token.isVisible);
    for (const Token &token : std::span(sequence).subspan(past, end - past)) {
      ids.push_back(token.id);
      positions.push_back(token.position);
      visible += char(token.isVisible);
    }
  }
  std::iota(wanted.begin(), wanted.end(), end - past - kept);
  std::array fresh{batch, end - past}, old{batch, past};
  std::vector<TensorView> inputs{{ids.data(), DType::Int64, fresh},
                                 {positions.data(), DType::Int64, fresh},
                                 {visible.data(), DType::Bool, fresh},
                                 {earlier.data(), DType::Bool, old},
                                 {wanted.data(), DType::Int64, {&kept, 1}}};
  for (const auto &tensor : attended)
    inputs.push_back(tensor->getView());
  cache.appendViews(inputs);
  const std::vector<Signature> &entries = model.getArtifact().entries;
  auto step = std::ranges::find(entries, "step", &Signature::name);
  bool isStep = step != entries.end() && end - past == 1 && kept == 1;
  call(inputs, isStep ? step - entries.begin() : 0);
}

void Decoder::run(const Sequences &sequences, int64_t firstKept,
                  const HostMemory &logits) {
  // Prefilling in chunks bounds the arena, and the score matrices of attention
  // that is not fused.
  constexpr int64_t mostRows = 512;
  int64_t batch = std::ssize(sequences), end = countTokens(sequences),
          rowBytes = limits.vocabulary * int64_t(sizeof(float));
  while (cache.getLength() < end) {
    int64_t start = cache.getLength(),
            calls = ((end - start) * batch + mostRows - 1) / mostRows,
            next = start + (end - start + calls - 1) / calls,
            first = std::min(std::max(start, firstKept), next),
            bytes = (next - first) * rowBytes;
    withInputs(sequences, next, next - first, [&](auto inputs, size_t entry) {
      OwnedTensor own =
          std::move(model.run(inputs, entry, {.poll = poll}).at(0));
      if (own.memory.size() != batch * bytes)
        throw Error(Error::Kind::Artifact, "the logits have the wrong size");
      for (int64_t i = 0; i < batch && bytes; ++i)
        std::memcpy(logits.data() +
                        (i * (end - firstKept) + first - firstKept) * rowBytes,
                    own.memory.data() + i * bytes, bytes);
    });
    cache.extend(sequences, next);
  }
}

static bool hasNaN(const HostMemory &floats) {
  // There is no early exit, so that the loop can be vectorized.
  int found = 0;
  for (float x : std::span(reinterpret_cast<const float *>(floats.data()),
                           floats.size() / sizeof(float)))
    found |= int(std::isnan(x));
  return found;
}

OwnedTensor Decoder::computeLogits(const Conversation &conversation,
                                   int64_t kept) {
  const Sequences &sequences = conversation.sequences;
  int64_t batch = std::ssize(sequences), length = countTokens(sequences);
  check(conversation);
  expect(kept > 0 && kept <= length,
         "expected at least one sequence, of at least one new token");
  OwnedTensor logits{
      DType::Float32,
      {batch, kept, limits.vocabulary},
      HostMemory(batch * kept * limits.vocabulary * int64_t(sizeof(float)))};
  try {
    attendTo(conversation);
    cache.prepareFor(sequences, length - kept, twins);
    run(sequences, length - kept, logits.memory);
  } catch (const Error &error) {
    if (error.getKind() == Error::Kind::DeviceLost)
      dropCache();
    throw;
  }
  std::span<const TensorSpec> caches = listCaches(model);
  if (!caches.empty() && caches[0].dtype == DType::Float16 &&
      hasNaN(logits.memory))
    throw Error(Error::Kind::Execution,
                "the logits have a NaN. If the keys or the values outgrow "
                "float16, compile with cache_dtype=\"float32\"");
  return logits;
}

Profile Decoder::profile(const Conversation &conversation, int64_t count) {
  computeLogits(conversation, 1);
  int64_t length = countTokens(conversation.sequences);
  cache.prepareFor(conversation.sequences, length - count, twins);
  Profile profile;
  withInputs(conversation.sequences, length, 1, [&](auto inputs, size_t entry) {
    profile = Profile::measure(model, inputs, entry);
  });
  return profile;
}

void Decoder::copyCache(const Decoder &other) {
  cache.copyFrom(other.cache);
  source = other.source;
  attended = other.attended;
  twins = other.twins;
}

void Decoder::dropCache() {
  cache.clear();
  source.reset();
  attended.clear();
}
