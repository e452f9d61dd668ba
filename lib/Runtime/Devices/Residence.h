//===- Residence.h - Where a model's weights and state are ------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICES_RESIDENCE_H
#define BRAZE_RUNTIME_DEVICES_RESIDENCE_H

#include "Execute/LoadedProgram.h"
#include "SharedDevice.h"
#include "braze/Runtime/Model.h"

namespace braze::runtime {

/// The mutable parts of a model.
struct Contents {
  /// The prepared weights of each variant; null if none have been loaded.
  std::vector<std::shared_ptr<const HostMemory>> weights;
  std::shared_ptr<const std::vector<StoredTensor>> constants;
  std::vector<StoredTensor> state;
  bool isUnseeded = false;
};

/// Moves one model onto its device and off it.
class Residence final : private Tenant {
public:
  /// `artifact` must outlive this.
  Residence(const Artifact &artifact, Contents contents,
            const Placement &placement);
  /// Shares the weights, on the device too, and copies the state.
  Residence(Residence &other);
  Residence &operator=(const Residence &) = delete;
  ~Residence();

  SharedDevice &getDevice() const { return device; }
  const Variant &getVariant() const { return artifact.variants[variant]; }
  bool isAttached() const { return attached; }
  int64_t getThreads() const { return placement.threads; }

  std::vector<OwnedTensor> run(size_t entry, std::span<const TensorView> inputs,
                               const CallOptions &options);
  void attach();
  void detach();

  Contents copyContents();
  std::shared_ptr<const std::vector<StoredTensor>> getConstants();
  /// The position of the random state among the state, if there is one.
  std::optional<size_t> findRandomState() const;
  /// See `Model::seed` and `Model::seedNextCall`.
  void seed(std::optional<int64_t> start);
  void seedNextCall(int64_t start);
  /// Lets `change` edit a copy of the contents, which then replaces them.
  void replaceContents(const std::function<void(Contents &)> &change);

private:
  /// One set of weights on the device, for the models that share them.
  struct Image {
    ForkSafeMutex mutex;
    std::weak_ptr<LoadedProgram> program;
  };

  bool vacate() override;
  /// Runs `action` through `SharedDevice::use`. If the device is lost, the
  /// error says how far the model's state was rolled back.
  void use(const std::function<void()> &action);

  // These need `mutex`.
  void moveIn();
  void moveOut();
  void fetchState();
  void writeRandomState(int64_t value);
  std::string describeRollback();

  const Artifact &artifact;
  Placement placement;
  SharedDevice &device;
  size_t variant = 0;

  ForkSafeMutex mutex;
  Contents contents;
  std::shared_ptr<Image> image = std::make_shared<Image>();
  std::shared_ptr<LoadedProgram> program;
  std::atomic<bool> attached = false;
  /// The current state while the model is attached; `contents.state` may then
  /// be stale.
  std::vector<DeviceState> state;
  std::optional<int64_t> nextSeed;
  /// How many calls have changed the state, and how many of them
  /// `contents.state` reflects.
  int64_t calls = 0, fetchedCalls = 0;
  /// Whether the state was lost with the device, and nobody has been told.
  bool hasLostState = false;
  /// Whether a captured CUDA graph refers to the code and the weights, which
  /// must then stay on the device.
  bool isPinned = false;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICES_RESIDENCE_H
