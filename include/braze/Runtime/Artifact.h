//===- Artifact.h - A compiled model, as data -------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_ARTIFACT_H
#define BRAZE_RUNTIME_ARTIFACT_H

#include "braze/Runtime/HostMemory.h"
#include "braze/Support/DType.h"

#include <string>
#include <vector>

namespace braze::runtime {

struct Dimension {
  /// The size, if `symbol` is empty.
  int64_t size = 0;
  /// An input's symbol, or an output's expression.
  std::string symbol;
};

struct TensorSpec {
  /// Such as `float32[n, 3]`.
  std::string str() const;

  std::string name;
  DType dtype = DType::Float32;
  std::vector<Dimension> shape;
};

struct Signature {
  std::string name;
  std::vector<TensorSpec> inputs, outputs;
  /// The containers around the tensors, as JSON. The runtime only stores them.
  std::string inputStructure, outputStructure;
  bool needsContiguousInputs = false;
  /// What a call changes: inputs by their number, and state numbered after
  /// them.
  std::vector<int64_t> writes;
};

/// A tensor that calls change, and that outlives them.
struct StateTensor {
  TensorSpec spec;
  std::string bytes;
};

/// A check that can fail.
struct Site {
  bool blamesInput = false;
  /// Has a `{}` for each detail.
  std::string message;
  /// The user's line and module.
  std::string place;
};

struct Program {
  /// A shared object with the entry points.
  std::string hostCode;
  std::string deviceCode;
  int64_t kernelCount = 0;
  std::vector<Site> sites;
};

/// The model for one device and architecture.
struct Variant {
  std::string device, arch;
  Program program;
  HostMemory weights;

  /// The CPU program that made `weights` from the model's own.
  struct Preparation {
    std::string arch;
    Signature signature;
    Program program;
  } preparation;
};

struct Artifact {
  Artifact() = default;
  Artifact(Artifact &&) = default;
  Artifact &operator=(Artifact &&) = default;

  /// Throws an `Error` unless the file is whole and of a known format.
  static Artifact read(const std::string &path);
  /// Replaces the file atomically, or throws and leaves it as it was.
  void write(const std::string &path, const std::string &newMetadata,
             const std::vector<StateTensor> &newState) const;

  std::vector<Signature> entries;
  std::vector<StateTensor> state;
  /// In order of preference.
  std::vector<Variant> variants;
  /// The user's own, as JSON.
  std::string metadata;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_ARTIFACT_H
