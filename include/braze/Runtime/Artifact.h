//===- Artifact.h - A compiled model, as data -------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_ARTIFACT_H
#define BRAZE_RUNTIME_ARTIFACT_H

#include "braze/Runtime/Tensor.h"

#include <memory>
#include <string>
#include <vector>

namespace braze::runtime {

struct Dimension {
  /// The fixed size, if `symbol` is empty. For state, it is always the current
  /// size.
  int64_t size = 0;
  /// An input's symbol, an output's expression, or a name for a size of state
  /// that calls change.
  std::string symbol;
};

struct TensorSpec {
  /// Such as `float32[n, 3]`.
  std::string str() const;
  /// Requires that all sizes are known.
  int64_t countBytes() const {
    int64_t bytes = getInfo(dtype).bytes;
    for (const Dimension &dimension : shape)
      bytes *= dimension.size;
    return bytes;
  }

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
  /// The indices of the tensors that a call writes. Inputs are numbered first,
  /// and then the pieces of state.
  std::vector<int64_t> writes;
};

struct StoredTensor {
  TensorSpec spec;
  std::string bytes;
};

/// The piece of state from which a model draws its random numbers.
inline constexpr std::string_view randomStateName = "braze.random_state";

/// An entry of the model's state dict.
struct StateDictKey {
  std::string key;
  /// The program's name for that tensor; empty if it has none.
  std::string tensor;
};

/// A check that can fail.
struct Site {
  bool blamesInput = false;
  /// Has a `{}` for each detail.
  std::string message;
  /// The user's line and module.
  std::string place;
};

struct LaunchSite {
  std::string kernel, place;
};

/// The host callback that implements `prim.call_out`.
struct CallOut {
  /// Computes `result` in the calling thread. All tensors are dense, and are
  /// valid only until it returns. What it throws fails the call.
  std::function<void(int64_t key, std::span<const TensorView> inputs,
                     const TensorView &result)>
      answer;
  /// Whether the call-out with this key takes tensors in device memory. If it
  /// returns false or is unset, `answer` gets copies on the host.
  std::function<bool(int64_t key)> takesDeviceTensors;

  explicit operator bool() const { return bool(answer); }
};

struct Program {
  /// A shared object with the entry points.
  std::string hostCode;
  std::string deviceCode;
  int64_t kernelCount = 0;
  std::vector<Site> sites;
  /// If present, each row of a launch table ends in `brazeProfileWords` extra
  /// arguments.
  std::optional<std::vector<LaunchSite>> launchSites;
  /// For each launch site, the primitives that its kernel computes. Empty in
  /// older files.
  std::vector<std::string> fusedOps;
  /// A program with a call-out cannot be saved.
  CallOut callOut;
};

/// The model for one device and architecture.
struct Variant {
  std::string device, arch;
  Program program;
  int64_t weightBytes = 0;
  /// Null if the model was saved without weights.
  std::shared_ptr<const HostMemory> weights;

  /// The CPU program that computes `weights` from the source model's weights.
  struct Preparation {
    std::string arch;
    /// Has all of the weights as its inputs.
    Signature signature;
    Program program;
  } preparation;
  /// If not empty, these entry points replace the preparation's single one.
  /// Each takes only a few of the weights.
  std::vector<Signature> preparationSteps;
  /// The preparation compiled for other processor families, such as that of the
  /// compiling machine.
  std::vector<Preparation> otherPreparations;
};

/// One token of a sequence.
struct Token {
  bool operator==(const Token &) const = default;

  int64_t id = 0, position = 0;
  /// False for padding, which other tokens do not attend to.
  bool isVisible = true;
};

/// What a `Generator` needs to know of a language model.
struct Generation {
  /// The most tokens in a sequence, the most sequences, and the number of ids.
  int64_t context = 0, batch = 1, vocabulary = 0;
  /// The ids that end a sequence, unless the caller names others.
  std::vector<int64_t> stopTokens;
  /// The model's generation settings, as JSON. The runtime only stores them.
  std::string settings;
  /// The tokens that the generator held when the model was saved.
  std::vector<std::vector<Token>> sequences;
};

struct Artifact {
  /// Throws an `Error` unless the file is intact and of a known format. With
  /// `mapsWeights`, the weights are mmapped, and the file must not be changed
  /// in place while they are in use.
  static Artifact read(const std::string &path, bool mapsWeights = false);
  /// Like `read`, but from a file's bytes, which are copied.
  static Artifact parse(std::string_view bytes);
  /// Whether the file is a program that `write` has added a model to.
  static bool isStandAlone(const std::string &path);
  /// Replaces the file atomically, or throws and leaves it as it was. Given the
  /// bytes of `braze-run`, this makes the file a stand-alone program.
  void write(const std::string &path, std::string_view runner = {}) const;

  /// The least `brazeRuntimeVersion` that can run the model.
  int64_t runtimeVersion = 1;
  std::vector<Signature> entries;
  /// The tensors that calls change, and that outlive them.
  std::vector<StoredTensor> state;
  /// The weights that are not in the state dict. They are kept so that new
  /// weights can be prepared.
  std::vector<StoredTensor> constants;
  /// The state dict's keys. If they were not recorded, each tensor's name
  /// serves as its key.
  std::optional<std::vector<StateDictKey>> keys;
  /// The weights and state that are complex. Code knows them as pairs of
  /// floats.
  std::vector<std::string> complexTensors;
  /// Whether each call draws from a stream of its own, which never repeats.
  /// Otherwise the random state goes on from call to call.
  bool isUnseeded = false;
  /// In order of preference.
  std::vector<Variant> variants;
  /// Present if the entry points are those of a language model.
  std::optional<Generation> generation;
  /// The user's metadata, as JSON.
  std::string metadata;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_ARTIFACT_H
