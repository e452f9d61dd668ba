//===- Sampler.h - Chooses the next token -----------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_SAMPLER_H
#define BRAZE_RUNTIME_SAMPLER_H

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace braze::runtime {

/// The fields mean what transformers' arguments of these names do.
struct Sampling {
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// 0 keeps all.
  int64_t topK = 0;
  double topP = 1, repetitionPenalty = 1;
  uint64_t seed = 0;
  /// The ids that are never chosen, and the ids that are not chosen as the
  /// first new token.
  std::vector<int64_t> suppressed, suppressedAtFirst;
};

class Sampler {
public:
  /// Throws an `Error` at a setting that is out of range.
  explicit Sampler(Sampling settings);

  /// Changes `logits`. `earlier` has the sequence so far, all of whose ids lie
  /// in the vocabulary.
  int64_t choose(std::span<float> logits, std::span<const int64_t> earlier,
                 bool isFirst);

private:
  int64_t draw(std::span<const float> logits, float top);

  Sampling settings;
  std::mt19937_64 random;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_SAMPLER_H
