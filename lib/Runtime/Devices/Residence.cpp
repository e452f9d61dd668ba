//===- Residence.cpp - Where a model's weights and state are --------------===//

#include "Residence.h"

#include "braze/Runtime/Devices.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

using namespace braze;
using namespace braze::runtime;

namespace {
/// Not an `Error`, which `SharedDevice::use` would take for a new device loss.
struct StateWasLost : std::exception {};
} // namespace

/// Asks the operating system, since a fork would duplicate a generator in
/// memory.
static int64_t drawSeed() {
  int64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)))
    throw Error(Error::Kind::Execution,
                fmt::format("cannot seed the model's random numbers: {}",
                            std::strerror(errno)));
  return seed;
}

Residence::Residence(const Artifact &artifact, Contents given,
                     const Placement &where)
    : artifact(artifact), placement(where),
      device(
          SharedDevice::get(artifact.variants.front().device, where.ordinal)),
      contents(std::move(given)) {
  if (placement.threads <= 0)
    placement.threads = countUsableCores();
  if (artifact.variants.size() > 1 && device.isPresent())
    while (
        variant + 1 < artifact.variants.size() &&
        device.getDriver().accept(placement.ordinal, getVariant().arch.c_str()))
      ++variant;
  device.add(*this);
}

// The copy is a new tenant, which has not used the device yet.
// NOLINTNEXTLINE(bugprone-copy-constructor-init)
Residence::Residence(Residence &other)
    : artifact(other.artifact), placement(other.placement),
      device(other.device), variant(other.variant) {
  other.use([&] {
    std::scoped_lock lock(other.mutex);
    other.fetchState();
    contents = other.contents;
    image = other.image;
  });
  device.add(*this);
}

Residence::~Residence() {
  // Free device memory before unregistering, since memory without a tenant
  // could be neither evicted nor waited for.
  if (!mutex.isAbandoned()) {
    std::scoped_lock lock(mutex);
    moveOut();
  }
  device.remove(*this);
}

void Residence::moveIn() {
  if (hasLostState)
    throw StateWasLost();
  if (program)
    return;
  if (!contents.weights[variant])
    throw Error(Error::Kind::Artifact,
                "the model was saved without its weights; give it some with "
                "load_state_dict()");
  device.accept(getVariant().arch);
  ConnectionRef connection =
      device.connect(placement.waitSeconds, placement.poll);
  std::unique_lock lock(image->mutex);
  std::shared_ptr<LoadedProgram> loaded = image->program.lock();
  if (!loaded)
    image->program = loaded = std::make_shared<LoadedProgram>(
        connection, getVariant().program, artifact.entries,
        contents.weights[variant], placement.threads);
  lock.unlock();

  std::vector<DeviceState> uploaded;
  if (!contents.state.empty()) {
    Stream stream(connection);
    for (const auto &[spec, bytes] : contents.state)
      uploaded.push_back(
          {stream.upload(bytes.data(), std::ssize(bytes)), spec.shape});
    stream.finish();
  }
  state = std::move(uploaded);
  program = std::move(loaded);
  attached = true;
}

void Residence::moveOut() {
  attached = isPinned = false;
  state.clear();
  program.reset();
}

void Residence::fetchState() {
  if (hasLostState)
    throw StateWasLost();
  if (fetchedCalls == calls)
    return;
  std::vector<StoredTensor> fetched = contents.state;
  Stream stream(program->getConnection());
  for (size_t i = 0; i < state.size(); ++i) {
    auto &[spec, bytes] = fetched[i];
    spec.shape = state[i].shape;
    bytes.resize(spec.countBytes());
    stream.copyToHost(bytes.data(), state[i].buffer.getAddress(),
                      std::ssize(bytes));
  }
  contents.state = std::move(fetched);
  fetchedCalls = calls;
}

bool Residence::vacate() {
  std::scoped_lock lock(mutex);
  if (!program)
    return false;
  if (program->getConnection()->isLost)
    hasLostState = fetchedCalls != calls;
  else if (isPinned)
    return false;
  else
    fetchState();
  moveOut();
  return true;
}

std::string Residence::describeRollback() {
  if (!std::exchange(hasLostState, false))
    return {};
  int64_t made = std::exchange(calls, fetchedCalls);
  return fmt::format(
      ", and the model's state is back to what it was after {} of its {} calls",
      fetchedCalls, made);
}

void Residence::use(const std::function<void()> &action) {
  try {
    device.use(this, action);
  } catch (const StateWasLost &) {
    std::scoped_lock lock(mutex);
    throw Error(Error::Kind::DeviceLost,
                fmt::format("{} was lost since the last call{}",
                            device.getName(), describeRollback()));
  } catch (const Error &error) {
    if (error.getKind() != Error::Kind::DeviceLost)
      throw;
    std::scoped_lock lock(mutex);
    throw Error(Error::Kind::DeviceLost,
                fmt::format("{} was lost ({}){}; if the next call fails too, "
                            "restart the process",
                            device.getName(), error.what(),
                            describeRollback()));
  }
}

std::vector<OwnedTensor> Residence::run(size_t entry,
                                        std::span<const TensorView> inputs,
                                        const CallOptions &options) {
  bool isCaptured = options.ending == CallOptions::Ending::Captured;
  if (isCaptured && !artifact.state.empty())
    throw Error(Error::Kind::Input,
                "a model with state or random numbers cannot be captured in a "
                "CUDA graph; pass what it changes as an argument");
  std::vector<OwnedTensor> results;
  auto action = [&] {
    std::unique_lock lock(mutex);
    moveIn();
    std::shared_ptr<LoadedProgram> loaded = program;
    if (state.empty()) {
      isPinned |= isCaptured;
      lock.unlock();
      results = loaded->run(entry, inputs, {}, options);
      return;
    }
    if (contents.isUnseeded)
      writeRandomState(nextSeed ? *nextSeed : drawSeed());
    results = loaded->run(entry, inputs, state, options);
    nextSeed.reset();
    ++calls;
  };
  use(std::ref(action));
  return results;
}

void Residence::attach() {
  use([&] {
    std::scoped_lock lock(mutex);
    moveIn();
  });
}

void Residence::detach() {
  use([&] {
    std::scoped_lock lock(mutex);
    fetchState();
    if (!isPinned)
      moveOut();
  });
}

Contents Residence::copyContents() {
  Contents copy;
  use([&] {
    std::scoped_lock lock(mutex);
    fetchState();
    copy = contents;
  });
  return copy;
}

std::shared_ptr<const std::vector<StoredTensor>> Residence::getConstants() {
  std::scoped_lock lock(mutex);
  return contents.constants;
}

std::optional<size_t> Residence::findRandomState() const {
  for (size_t i = 0; i < artifact.state.size(); ++i)
    if (artifact.state[i].spec.name == randomStateName &&
        artifact.state[i].spec.str() == "int64[]")
      return i;
  return std::nullopt;
}

void Residence::writeRandomState(int64_t value) {
  std::optional<size_t> index = findRandomState();
  if (!index)
    return;
  if (program) {
    Stream stream(program->getConnection());
    stream.copyToDevice(state[*index].buffer.getAddress(), &value,
                        sizeof(value));
    stream.flush();
  }
  std::memcpy(contents.state[*index].bytes.data(), &value, sizeof(value));
}

void Residence::seed(std::optional<int64_t> start) {
  if (!findRandomState())
    return;
  use([&] {
    std::scoped_lock lock(mutex);
    if (start)
      writeRandomState(*start);
    contents.isUnseeded = !start;
  });
}

void Residence::seedNextCall(int64_t start) {
  std::scoped_lock lock(mutex);
  nextSeed = start;
}

void Residence::replaceContents(const std::function<void(Contents &)> &change) {
  use([&] {
    std::scoped_lock lock(mutex);
    if (isPinned)
      throw Error(Error::Kind::Input,
                  "a CUDA graph has captured the model with its present "
                  "weights; give new ones to a clone, and capture that");
    fetchState();
    Contents next = contents;
    change(next);
    image = std::make_shared<Image>();
    contents = std::move(next);
    moveOut();
  });
}
