//===- Generator.h - Runs a language model token by token -------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_GENERATOR_H
#define BRAZE_RUNTIME_GENERATOR_H

#include "braze/Runtime/Profile.h"
#include "braze/Runtime/Sampler.h"

namespace braze::runtime {

/// They all have one length.
using Sequences = std::vector<std::vector<Token>>;

inline int64_t countTokens(const Sequences &sequences) {
  return sequences.empty() ? 0 : std::ssize(sequences[0]);
}

/// What a generator holds. Its cache only saves computing this again.
struct Conversation {
  Sequences sequences;
  /// What a decoder attends to: the results of the entry point `encode`.
  std::shared_ptr<const std::vector<StoredTensor>> source;
};

/// When generating ends.
struct Stopping {
  /// By default, as many as the context has room for.
  std::optional<int64_t> mostNewTokens;
  std::vector<int64_t> tokens;
  /// Follows a stop token while other sequences go on; by default the first
  /// stop token.
  std::optional<int64_t> padding;
  /// Hears each step's tokens, one for each sequence, and says whether to go
  /// on.
  std::function<bool(std::span<const int64_t>)> listener;
};

/// Keeps the key-value cache of a model that `compile_generation` has made.
/// Calls take turns. One that throws leaves the conversation as it was.
class Generator {
public:
  /// `model` must outlive this. Throws an `Error` unless it can generate.
  explicit Generator(const Model &model, Poll poll = nullptr);
  /// Copies the conversation and the cache, for a copy of the other's model.
  Generator(const Model &model, Generator &other);
  Generator(const Generator &) = delete;
  Generator &operator=(const Generator &) = delete;
  ~Generator();

  /// This does not wait for a call, so a listener may ask.
  int64_t getLength() const;
  Conversation getConversation();
  /// Computes nothing until logits are asked for.
  void setConversation(Conversation next);
  /// Forgets the tokens after `length`.
  void rewind(int64_t length);
  /// Starts a conversation about what the encoder makes of `inputs`.
  void encode(std::span<const TensorView> inputs);

  /// Holds `next`, and gives the float32 logits of its last `kept` tokens, as
  /// `[sequences, kept, vocabulary]`. Only what the cache lacks is computed.
  OwnedTensor advance(Conversation next, int64_t kept);
  /// Appends the int64 `ids`, which are `[sequences, count]`.
  OwnedTensor feed(const TensorView &ids, bool keepsAll);
  /// Times `feed`, and appends nothing.
  Profile profile(const TensorView &ids);

  /// Goes on from `prompts`, about the present source, and gives the ids of the
  /// whole sequences. It then holds all but the last of them.
  std::vector<std::vector<int64_t>> generate(Sequences prompts,
                                             const Sampling &sampling,
                                             const Stopping &stopping);

  /// Gives up the cache's memory.
  void dropCache();
  /// The model's weights must change only within this. An encoder's result is
  /// then forgotten, with the tokens that followed it.
  void changeWeights(const std::function<void()> &change);
  /// As `Model`'s, with `generation` and, if there is no encoder, the tokens.
  void save(const std::string &path, const std::string &metadata,
            bool withWeights, Generation generation);

private:
  struct State;

  std::unique_ptr<State> state;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_GENERATOR_H
