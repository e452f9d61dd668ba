//===- Model.h - Runs a compiled model --------------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_MODEL_H
#define BRAZE_RUNTIME_MODEL_H

#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Error.h"

#include <memory>
#include <mutex>
#include <span>

namespace braze::runtime {

/// A caller's tensor in host memory, with any strides and alignment.
struct TensorView {
  const void *data;
  DType dtype;
  std::span<const int64_t> shape;
  /// In bytes; empty for a contiguous tensor.
  std::span<const int64_t> strides;
  /// Whether a model that writes to this input may do so.
  bool isWritable = true;
};

/// A contiguous result.
struct OwnedTensor {
  DType dtype;
  std::vector<int64_t> shape;
  HostMemory memory;
};

class LoadedProgram;

/// Any number of threads may run one model at once; if it has state, they take
/// turns. Failures throw `Error`, and leave the state and the inputs as they
/// were.
class Model {
public:
  /// Takes the first variant that this machine can run. With 0 `threads`, it
  /// uses every usable core.
  Model(std::shared_ptr<const Artifact> artifact, int64_t threads);
  /// Shares the code and the weights, and copies the state.
  Model(const Model &other);
  Model &operator=(const Model &) = delete;
  ~Model();

  const Artifact &getArtifact() const { return *artifact; }
  const Variant &getVariant() const { return variant; }
  /// The number of the entry point with this name.
  size_t findEntry(std::string_view name) const;
  /// The variant, and each input, output and piece of state, a line each.
  std::string describe() const;

  std::vector<OwnedTensor> run(std::span<const TensorView> inputs,
                               size_t entry = 0) const;
  /// Writes the artifact, with the state as it is now.
  void save(const std::string &path, const std::string &metadata) const;

private:
  std::vector<StateTensor> copyState() const;

  std::shared_ptr<const Artifact> artifact;
  const Variant &variant;
  std::shared_ptr<LoadedProgram> program;

  mutable std::mutex stateMutex;
  mutable std::vector<OwnedTensor> state;
};

/// Runs the variant's preparation on the model's own `weights`, and so fills
/// the variant's, which must already have their size.
void prepareWeights(Variant &variant, std::span<const TensorView> weights);

/// Copies `value`, which must fit `spec`.
StateTensor makeState(const TensorSpec &spec, const TensorView &value);

/// The cores that affinity and cgroup limits leave this process.
int64_t countUsableCores();

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_MODEL_H
