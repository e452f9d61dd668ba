//===- KeyValueCache.h - Keys and values of past tokens ---------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_GENERATE_KEYVALUECACHE_H
#define BRAZE_RUNTIME_GENERATE_KEYVALUECACHE_H

#include "braze/Runtime/DeviceTensor.h"
#include "braze/Runtime/Generator.h"

namespace braze::runtime {

/// The tensors `[sequences, heads, capacity, width]` that a language model's
/// `forward` writes, and the tokens that they were computed for. After a
/// failure it may have fewer tokens, and is still right about those.
class KeyValueCache {
public:
  /// `specs` are those inputs. Both arguments must outlive this.
  KeyValueCache(const Model &model, std::span<const TensorSpec> specs)
      : model(model), specs(specs) {}

  /// Keeps as much as it can of the start of `wanted`, up to `most` tokens, and
  /// makes room for the rest. A sequence may go on from another's row, unless
  /// they have different `sources`.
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

  /// Makes tensor `i` of the first `length` tokens of the rows `order` of
  /// `source`, in `spare` if that fits.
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
