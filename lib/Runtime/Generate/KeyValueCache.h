//===- KeyValueCache.h - Keys and values of past tokens ---------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_GENERATE_KEYVALUECACHE_H
#define BRAZE_RUNTIME_GENERATE_KEYVALUECACHE_H

#include "braze/Runtime/DeviceTensor.h"
#include "braze/Runtime/Generator.h"

namespace braze::runtime {

/// The tensors `[sequences, heads, capacity, width]` that a language model's
/// `forward` writes, and the tokens that they were computed for. A failure may
/// shorten the cache, but what remains is valid.
class KeyValueCache {
public:
  /// `specs` describe the cache inputs of `forward`. Both arguments must
  /// outlive this.
  KeyValueCache(const Model &model, std::span<const TensorSpec> specs)
      : model(model), specs(specs) {}

  /// Keeps the longest cached prefix of `wanted`, up to `most` tokens, and
  /// makes room for the rest. A sequence may reuse another's row, unless their
  /// entries in `sources` differ.
  void prepareFor(const Sequences &wanted, int64_t most,
                  std::span<const size_t> sources);
  /// Forgets the tokens after `length`.
  void truncate(int64_t length);
  int64_t getLength() const { return countTokens(rows); }
  /// Notes that the model has written the tokens of `wanted` up to `length`.
  void extend(const Sequences &wanted, int64_t length);
  void appendViews(std::vector<TensorView> &views) const;

  /// Takes a copy of the cache of a model that shares this one's code.
  void copyFrom(const KeyValueCache &other);
  void clear();

private:
  using Tensor = std::unique_ptr<DeviceTensor>;

  /// Builds cache tensor `i` by gathering the rows `order` of `source`, up to
  /// `length` tokens. It reuses `spare` if that has the right shape.
  Tensor move(size_t i, const Tensor &source, std::span<const int64_t> order,
              int64_t length, Tensor spare) const;

  const Model &model;
  std::span<const TensorSpec> specs;
  std::vector<Tensor> tensors;
  int64_t capacity = 0;
  Sequences rows;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_GENERATE_KEYVALUECACHE_H
