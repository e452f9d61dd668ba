//===- Generator.cpp - Runs a language model token by token ---------------===//

#include "braze/Runtime/Generator.h"

#include "Decoder.h"
#include "Execute/Strides.h"
#include "System/ForkSafeMutex.h"

#include <fmt/format.h>

#include <algorithm>

using namespace braze;
using namespace braze::runtime;

struct Generator::State {
  State(const Model &model, Poll poll)
      : model(model), poll(poll), decoder(model, poll) {}

  void hold(Conversation next) {
    held = std::move(next);
    length = countTokens(held.sequences);
  }

  const Model &model;
  Poll poll;
  ForkSafeMutex mutex;
  Decoder decoder;
  Conversation held;
  std::atomic<int64_t> length = 0;
};

Generator::Generator(const Model &model, Poll poll)
    : state(std::make_unique<State>(model, poll)) {
  setConversation({model.getArtifact().generation->sequences});
}

Generator::Generator(const Model &model, Generator &other)
    : state(std::make_unique<State>(model, other.state->poll)) {
  std::scoped_lock lock(other.state->mutex);
  state->hold(other.state->held);
  state->decoder.copyCache(other.state->decoder);
}

Generator::~Generator() = default;

int64_t Generator::getLength() const { return state->length; }

Conversation Generator::getConversation() {
  std::scoped_lock lock(state->mutex);
  return state->held;
}

void Generator::setConversation(Conversation next) {
  std::scoped_lock lock(state->mutex);
  state->decoder.check(next);
  state->hold(std::move(next));
}

void Generator::rewind(int64_t length) {
  std::scoped_lock lock(state->mutex);
  int64_t held = countTokens(state->held.sequences);
  if (length < 0 || length > held)
    throw Error(Error::Kind::Input,
                fmt::format("cannot rewind to {} tokens, since {} are held",
                            length, held));
  if (length == 0)
    state->held.sequences.clear();
  for (std::vector<Token> &sequence : state->held.sequences)
    sequence.resize(length);
  state->length = length;
  state->decoder.truncateCache(length);
}

void Generator::encode(std::span<const TensorView> inputs) {
  const Model &model = state->model;
  if (!state->decoder.hasEncoder())
    throw Error(Error::Kind::Input, "the model has no encoder");
  auto source = std::make_shared<std::vector<StoredTensor>>();
  for (const auto &[dtype, shape, memory] :
       model.run(inputs, model.findEntry("encode"), {.poll = state->poll})) {
    StoredTensor &tensor = source->emplace_back(
        StoredTensor{{"", dtype}, {memory.data(), size_t(memory.size())}});
    for (int64_t size : shape)
      tensor.spec.shape.push_back({size});
  }
  setConversation({{}, source});
}

OwnedTensor Generator::advance(Conversation next, int64_t kept) {
  std::scoped_lock lock(state->mutex);
  OwnedTensor logits = state->decoder.computeLogits(next, kept);
  state->hold(std::move(next));
  return logits;
}

static void append(std::vector<Token> &sequence, int64_t id) {
  sequence.push_back({id, sequence.empty() ? 0 : sequence.back().position + 1});
}

static Conversation extend(Conversation conversation, const TensorView &ids) {
  if (ids.dtype != DType::Int64 || ids.shape.size() != 2 || !countBytes(ids))
    throw Error(Error::Kind::Input,
                "the ids must be int64[sequences, tokens], and not empty");
  Sequences &sequences = conversation.sequences;
  if (countTokens(sequences) > 0 && std::ssize(sequences) != ids.shape[0])
    throw Error(Error::Kind::Input,
                fmt::format("got {} sequences where {} are held; rewind to 0 "
                            "to change their number",
                            ids.shape[0], sequences.size()));
  sequences.resize(ids.shape[0]);
  std::vector<int64_t> dense(ids.shape[0] * ids.shape[1]);
  copyFromView(reinterpret_cast<char *>(dense.data()), ids);
  for (int64_t i = 0; i < std::ssize(dense); ++i)
    append(sequences[i / ids.shape[1]], dense[i]);
  return conversation;
}

OwnedTensor Generator::feed(const TensorView &ids, bool keepsAll) {
  std::scoped_lock lock(state->mutex);
  Conversation next = extend(state->held, ids);
  OwnedTensor logits =
      state->decoder.computeLogits(next, keepsAll ? ids.shape[1] : 1);
  state->hold(std::move(next));
  return logits;
}

Profile Generator::profile(const TensorView &ids) {
  std::scoped_lock lock(state->mutex);
  Conversation next = extend(state->held, ids);
  return state->decoder.profile(next, ids.shape[1]);
}

std::vector<std::vector<int64_t>>
Generator::generate(Sequences prompts, const Sampling &sampling,
                    const Stopping &stopping) {
  std::scoped_lock lock(state->mutex);
  Conversation next{std::move(prompts), state->held.source};
  size_t batch = next.sequences.size();
  int64_t room = state->model.getArtifact().generation->context -
                 countTokens(next.sequences),
          steps = stopping.mostNewTokens.value_or(std::max<int64_t>(room, 1));
  if (steps < 1)
    throw Error(Error::Kind::Input, "at least one new token must be allowed");
  Sampler sampler(sampling);
  std::vector<std::vector<int64_t>> ids(batch);
  for (size_t i = 0; i < batch; ++i)
    for (const Token &token : next.sequences[i])
      ids[i].push_back(token.id);

  std::vector<int64_t> chosen(batch);
  std::vector<bool> hasEnded(batch);
  for (int64_t step = 0;; ++step) {
    OwnedTensor logits = state->decoder.computeLogits(next, 1);
    auto width = size_t(logits.shape.back());
    for (size_t i = 0; i < batch; ++i) {
      std::span row(reinterpret_cast<float *>(logits.memory.data()) + i * width,
                    width);
      chosen[i] = hasEnded[i] ? stopping.padding.value_or(stopping.tokens[0])
                              : sampler.choose(row, ids[i], step == 0);
      ids[i].push_back(chosen[i]);
      if (std::ranges::count(stopping.tokens, chosen[i]))
        hasEnded[i] = true;
    }
    if ((stopping.listener && !stopping.listener(chosen)) ||
        step + 1 == steps || std::ranges::all_of(hasEnded, std::identity()))
      break;
    for (size_t i = 0; i < batch; ++i)
      append(next.sequences[i], chosen[i]);
    if (state->poll)
      state->poll();
  }
  state->hold(std::move(next));
  return ids;
}

void Generator::dropCache() {
  std::scoped_lock lock(state->mutex);
  state->decoder.dropCache();
}

void Generator::changeWeights(const std::function<void()> &change) {
  std::scoped_lock lock(state->mutex);
  change();
  state->decoder.dropCache();
  if (state->decoder.hasEncoder())
    state->hold({});
}

void Generator::save(const std::string &path, const std::string &metadata,
                     bool withWeights, Generation generation) {
  Artifact whole = state->model.copyArtifact(withWeights);
  whole.metadata = metadata;
  generation.sequences =
      state->decoder.hasEncoder() ? Sequences() : getConversation().sequences;
  whole.generation = std::move(generation);
  whole.write(path);
}
