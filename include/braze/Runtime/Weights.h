//===- Weights.h - Prepares a model's weights -------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_WEIGHTS_H
#define BRAZE_RUNTIME_WEIGHTS_H

#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Tensor.h"

namespace braze::runtime {

/// A view whose `owner` keeps its data or shape alive. `owner` may be null if
/// those outlive the view anyway.
struct LentTensor : TensorView {
  std::shared_ptr<const void> owner;
};

/// Finds one of a model's own weights by name, or throws.
using WeightSource = std::function<LentTensor(const std::string &)>;

/// Runs the variant's preparation, which holds a few of the weights at a time.
std::shared_ptr<const HostMemory> prepareWeights(const Variant &variant,
                                                 const WeightSource &weights);

/// Copies `value`. Throws an `Error` unless it fits `spec`.
StoredTensor storeTensor(const TensorSpec &spec, const TensorView &value);

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_WEIGHTS_H
