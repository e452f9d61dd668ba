//===- Decoder.h - Calls a language model's entry points --------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_GENERATE_DECODER_H
#define BRAZE_RUNTIME_GENERATE_DECODER_H

#include "KeyValueCache.h"

namespace braze::runtime {

/// Turns conversations into logits, with the entry points that
/// docs/file-format.md describes. It holds only what can be computed again.
class Decoder {
public:
  /// Throws an `Error` unless `model` has those entry points.
  Decoder(const Model &model, Poll poll);

  bool hasEncoder() const { return sourceCount > 0; }
  /// Throws an `Error` unless the model can hold the conversation.
  void check(const Conversation &conversation) const;
  /// Returns the logits that `Generator::advance` describes.
  OwnedTensor computeLogits(const Conversation &conversation, int64_t kept);
  /// Times the call that takes the last `count` tokens.
  Profile profile(const Conversation &conversation, int64_t count);

  void copyCache(const Decoder &other);
  void truncateCache(int64_t length) { cache.truncate(length); }
  void dropCache();

private:
  using Call = std::function<void(std::span<const TensorView>, size_t entry)>;

  /// Runs the entry point `attend` to fill `attended`, unless the encoder
  /// output is unchanged.
  void attendTo(const Conversation &conversation);
  /// Passes `call` an entry point and its inputs for the tokens from the KV
  /// cache's end up to `end`. The inputs ask for the logits of the last `kept`
  /// tokens.
  void withInputs(const Sequences &sequences, int64_t end, int64_t kept,
                  const Call &call) const;
  /// Brings the cache up to date, and stores the logits from `firstKept` on.
  void run(const Sequences &sequences, int64_t firstKept,
           const HostMemory &logits);

  const Model &model;
  Poll poll;
  const Generation &limits;
  size_t sourceCount;
  KeyValueCache cache;
  /// The encoder output that the KV cache was computed for, and the results of
  /// `attend` on it, which `forward` takes.
  std::shared_ptr<const std::vector<StoredTensor>> source;
  std::vector<std::shared_ptr<const DeviceTensor>> attended;
  /// For each sequence, the index of the first sequence with the same encoder
  /// output.
  std::vector<size_t> twins;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_GENERATE_DECODER_H
