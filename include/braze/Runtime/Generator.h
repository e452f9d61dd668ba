//===- Generator.h - Runs a language model token by token -------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_GENERATOR_H
#define BRAZE_RUNTIME_GENERATOR_H

#include "braze/Runtime/Profile.h"
#include "braze/Runtime/Sampler.h"

namespace braze::runtime {

/// A batch of token sequences, all of the same length.
using Sequences = std::vector<std::vector<Token>>;

inline int64_t countTokens(const Sequences &sequences) {
  return sequences.empty() ? 0 : std::ssize(sequences[0]);
}

/// A generator's tokens and encoder output. The KV cache can always be
/// recomputed from these.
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
  /// The token that pads a finished sequence while others go on; by default the
  /// first stop token.
  std::optional<int64_t> padding;
  /// Receives each step's tokens, one for each sequence. Returning false ends
  /// the generation.
  std::function<bool(std::span<const int64_t>)> listener;
};

/// Runs a model from `compile_generation`, and owns its KV cache. Calls are
/// serialized. A call that throws leaves the conversation as it was.
class Generator {
public:
  /// `model` must outlive this. Throws an `Error` unless it can generate.
  explicit Generator(const Model &model, Poll poll = nullptr);
  /// Copies `other`'s conversation and KV cache. `model` must be a copy of
  /// `other`'s model.
  Generator(const Model &model, Generator &other);
  Generator(const Generator &) = delete;
  Generator &operator=(const Generator &) = delete;
  ~Generator();

  /// The number of tokens in each sequence. It takes no lock, so a listener may
  /// call it.
  int64_t getLength() const;
  Conversation getConversation();
  /// Computes nothing until logits are asked for.
  void setConversation(Conversation next);
  /// Forgets the tokens after `length`.
  void rewind(int64_t length);
  /// Runs the encoder on `inputs`, and starts a new conversation with its
  /// output as the source.
  void encode(std::span<const TensorView> inputs);

  /// Makes `next` the conversation, and returns the float32 logits of its last
  /// `kept` tokens, as `[sequences, kept, vocabulary]`. Only tokens that the KV
  /// cache lacks are computed.
  OwnedTensor advance(Conversation next, int64_t kept);
  /// Appends the int64 `ids`, which are `[sequences, count]`.
  OwnedTensor feed(const TensorView &ids, bool keepsAll);
  /// Times `feed`, and appends nothing.
  Profile profile(const TensorView &ids);

  /// Continues `prompts`, with the current encoder output, and returns the ids
  /// of the whole sequences. The generator then holds all but the last token of
  /// each.
  std::vector<std::vector<int64_t>> generate(Sequences prompts,
                                             const Sampling &sampling,
                                             const Stopping &stopping);

  /// Frees the KV cache.
  void dropCache();
  /// Runs `change` and drops the KV cache; all weight changes must go through
  /// this. A model with an encoder also forgets its conversation.
  void changeWeights(const std::function<void()> &change);
  /// Like `Model::save`, but also stores `generation` and, if there is no
  /// encoder, the conversation's tokens.
  void save(const std::string &path, const std::string &metadata,
            bool withWeights, Generation generation);

private:
  struct State;

  std::unique_ptr<State> state;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_GENERATOR_H
