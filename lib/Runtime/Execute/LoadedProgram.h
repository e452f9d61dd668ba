//===- LoadedProgram.h - A program that is ready to call --------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_EXECUTE_LOADEDPROGRAM_H
#define BRAZE_RUNTIME_EXECUTE_LOADEDPROGRAM_H

#include "Devices/Connection.h"
#include "System/ForkSafeMutex.h"
#include "System/SharedObject.h"
#include "braze/Runtime/Artifact.h"
#include "braze/Runtime/Tensor.h"

namespace braze::runtime {

class CallContext;

/// A piece of state on the device.
struct DeviceState {
  DeviceBuffer buffer;
  /// No two pieces have a symbol in common.
  std::vector<Dimension> shape;
};

/// Code and weights on a device. It refers to `program` and `signatures`, which
/// must outlive it.
class LoadedProgram {
public:
  LoadedProgram(ConnectionRef connection, const Program &program,
                std::span<const Signature> signatures,
                std::shared_ptr<const HostMemory> weights, int64_t threads);
  LoadedProgram(const LoadedProgram &) = delete;
  LoadedProgram &operator=(const LoadedProgram &) = delete;
  ~LoadedProgram();

  const ConnectionRef &getConnection() const { return connection; }

  /// The code takes `state` after the inputs, and gives the new value of each
  /// tensor that it writes after the outputs.
  std::vector<OwnedTensor> run(size_t entry, std::span<const TensorView> inputs,
                               std::span<DeviceState> state = {},
                               const CallOptions &options = {});

private:
  friend class CallContext;

  ConnectionRef connection;
  const Program &program;
  std::span<const Signature> signatures;
  int64_t threads;
  SharedObject hostCode;
  std::vector<BrazeEntry *> entries;
  BrazeKernels *kernels = nullptr;

  std::shared_ptr<const HostMemory> hostWeights;
  /// Empty if the device shares the host's memory.
  DeviceBuffer deviceWeights;
  int64_t weightsAddress;

  ForkSafeMutex mutex;
  /// Each call borrows a context from here, so concurrent calls share no
  /// mutable state.
  std::vector<std::unique_ptr<CallContext>> idle;
  /// The contexts of calls that a CUDA graph has captured, which keeps using
  /// their arenas.
  std::vector<std::unique_ptr<CallContext>> captured;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_EXECUTE_LOADEDPROGRAM_H
