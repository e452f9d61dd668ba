//===- CallContext.h - The state of one running call ------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_EXECUTE_CALLCONTEXT_H
#define BRAZE_RUNTIME_EXECUTE_CALLCONTEXT_H

#include "Arguments.h"
#include "HostMirror.h"
#include "LoadedProgram.h"

#include <exception>

namespace braze::runtime {

/// Holds the arena, the stream and the status, and provides `BrazeServices`.
class CallContext : private BrazeCall {
public:
  explicit CallContext(const LoadedProgram &owner);
  CallContext(const CallContext &) = delete;
  CallContext &operator=(const CallContext &) = delete;

  /// Changes the inputs and the state only after everything that can fail.
  std::vector<OwnedTensor> run(size_t entry,
                               std::span<const TensorView> tensors,
                               std::span<DeviceState> pieces,
                               const CallOptions &given);

private:
  /// A written input whose new value must be copied back through host memory.
  struct Detour {
    size_t write;
    HostMirror target;
    HostMemory fetched;
  };

  /// Does the checks and allocations that the writes need. They must precede
  /// the first write, since a call that runs out of memory is retried.
  void prepareWrites();
  void finishWrites();
  /// Collects failed checks from the device, and waits for all work if the
  /// caller asked for `Ending::Finished`.
  void settle();
  void poll();

  static const BrazeServices &getServices();
  /// Wraps a member function for generated code, which exceptions must not
  /// unwind through.
  template <auto Member, typename Result, typename... Args>
  static Result serve(BrazeCall *call, Args... arguments);

  void launch(const int64_t *table, int64_t count, const int64_t *slots);
  void launchWrites(const int64_t *table, int64_t count, const int64_t *slots);
  void launchAndTime(const BrazeLaunch &launch);
  int64_t reserve(int64_t index, int64_t bytes);
  int64_t allocateResult(int64_t index, int64_t bytes, const int64_t *shape);
  int64_t read(int64_t source);
  void callOut(int64_t key, const int64_t *tensors, int64_t count);
  void require(int64_t value, int64_t site, int64_t first, int64_t second);

  const LoadedProgram &owner;
  const Signature *signature = nullptr;
  const CallOptions *options = nullptr;
  std::span<const TensorView> inputs;
  std::span<DeviceState> state;
  Stream stream;
  Arguments arguments;
  std::vector<DeviceBuffer> segments;
  std::vector<int64_t> words;
  /// A table that is launched twice in a row is the body of a loop.
  const int64_t *lastTable = nullptr;
  bool isOddRound = false;
  std::vector<OwnedTensor> results;
  /// A device buffer for each result and then each write, used if the value
  /// cannot go straight to its destination.
  std::vector<DeviceBuffer> staged;
  /// For each result, the host memory that its staged value is copied to, if
  /// any.
  std::vector<std::span<char>> landings;
  /// For each write, whether its new value is in `staged` and not in place.
  std::vector<bool> isStaged;
  /// For each staged write to state, the state's new shape.
  std::vector<std::vector<int64_t>> stagedShapes;
  std::vector<Detour> detours;
  bool isWriting = false;
  /// When to poll next, in nanoseconds; 0 until the call first reads the clock.
  int64_t nextPoll = 0;
  std::exception_ptr failure;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_EXECUTE_CALLCONTEXT_H
