//===- Model.h - A compiled model, ready to call ----------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_MODEL_H
#define BRAZE_RUNTIME_MODEL_H

#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Error.h"
#include "braze/Runtime/Tensor.h"

#include <map>
#include <memory>

namespace braze::runtime {

struct Placement {
  /// The device's number among the devices of its kind.
  int64_t ordinal = 0;
  /// 0 means every usable core.
  int64_t threads = 0;
  /// How long to wait for a device that another process holds.
  double waitSeconds = 0;
  /// Called periodically while waiting for the device. It may throw to end the
  /// wait.
  Poll poll = nullptr;
};

class Residence;
class SharedDevice;

/// Any number of threads may use one model at once; if it has state, calls take
/// turns. Failures throw `Error`, and leave the model and the inputs as they
/// were.
class Model {
public:
  /// Takes the first variant that the device can run, or else the last. The
  /// device is not opened yet.
  explicit Model(Artifact artifact, const Placement &placement = {});
  /// Shares the code and the weights, and copies the state.
  Model(const Model &other);
  Model &operator=(const Model &) = delete;
  ~Model();

  /// Throws if the device is present and cannot run the model.
  void expectRunnable() const;

  /// The artifact, without its weights, its constants and the values of its
  /// state.
  const Artifact &getArtifact() const { return *artifact; }
  const Variant &getVariant() const;
  SharedDevice &getDevice() const;
  /// Such as `cuda:0`.
  std::string getDeviceName() const;
  /// The most threads that one call uses.
  int64_t getThreads() const;
  /// The number of the entry point with this name.
  size_t findEntry(std::string_view name) const;
  /// The variant, and each input, output and piece of state, a line each.
  std::string describe() const;

  /// Attaches the model if need be, and returns when its work is done.
  std::vector<OwnedTensor> run(std::span<const TensorView> inputs,
                               size_t entry = 0,
                               const CallOptions &options = {}) const;

  /// Puts the code, the weights and the state on the device.
  void attach() const;
  /// Copies the state back to the host, and frees the model's device memory.
  void detach() const;
  bool isAttached() const;

  /// Pairs the keys of a state dict with the tensors that `loadWeights` takes,
  /// and leaves out those that the code does not use. If `isStrict`, a key that
  /// the model never had is an error.
  std::vector<StateDictKey> matchKeys(std::span<const std::string> given,
                                      bool isStrict) const;
  /// Replaces all weights from `tensors`, along with any state and constants
  /// that `tensors` names. Other models that shared the weights keep the old
  /// ones.
  void loadWeights(const std::map<std::string, TensorView> &tensors);

  bool drawsRandomNumbers() const;
  /// Sets the random state that calls draw from. With no `state`, no two calls
  /// draw the same numbers, even in clones or forked processes.
  void seed(std::optional<int64_t> state);
  /// Sets the random state for the next call only. A seeded model ignores it.
  void seedNextCall(int64_t state);

  /// The whole artifact, with the state as it is now.
  Artifact copyArtifact(bool withWeights = true) const;
  /// Writes the result of `copyArtifact` to `path`, with `metadata`.
  void save(const std::string &path, const std::string &metadata,
            bool withWeights = true, std::string_view runner = {}) const;

private:
  std::shared_ptr<const Artifact> artifact;
  std::unique_ptr<Residence> residence;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_MODEL_H
