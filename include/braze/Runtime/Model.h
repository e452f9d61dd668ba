//===- Model.h - Runs a compiled model --------------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_MODEL_H
#define BRAZE_RUNTIME_MODEL_H

#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Error.h"

#include <memory>
#include <span>

namespace braze::runtime {

/// A caller's tensor in host memory, with any strides and alignment.
struct TensorView {
  const void *data;
  DType dtype;
  std::span<const int64_t> shape;
  /// In bytes; empty for a contiguous tensor.
  std::span<const int64_t> strides;
};

/// A contiguous result.
struct OwnedTensor {
  DType dtype;
  std::vector<int64_t> shape;
  HostMemory memory;
};

class LoadedProgram;

/// Any number of threads may run one model at once. Failures throw `Error`, and
/// leave the model usable.
class Model {
public:
  /// Takes the first variant that this machine can run. With 0 `threads`, it
  /// uses every usable core.
  Model(std::shared_ptr<const Artifact> artifact, int64_t threads);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model();

  const Artifact &getArtifact() const { return *artifact; }
  const Variant &getVariant() const { return variant; }
  /// The first entry point.
  const Signature &getSignature() const { return artifact->entries.front(); }
  /// The variant, and each input and output, a line each.
  std::string describe() const;

  std::vector<OwnedTensor> run(std::span<const TensorView> inputs) const;

private:
  std::shared_ptr<const Artifact> artifact;
  const Variant &variant;
  std::unique_ptr<LoadedProgram> program;
};

/// Runs the variant's preparation on the model's own `weights`, and so fills
/// the variant's, which must already have their size.
void prepareWeights(Variant &variant, std::span<const TensorView> weights);

/// The cores that affinity and cgroup limits leave this process.
int64_t countUsableCores();

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_MODEL_H
