//===- Tensor.h - The tensors that pass in and out of a call ----*- C++ -*-===//

#ifndef BRAZE_RUNTIME_TENSOR_H
#define BRAZE_RUNTIME_TENSOR_H

#include "braze/Runtime/HostMemory.h"
#include "braze/Runtime/KernelCounts.h"
#include "braze/Support/DType.h"

#include <functional>
#include <span>
#include <vector>

namespace braze::runtime {

/// A caller's tensor, with any strides and alignment.
struct TensorView {
  const void *data;
  DType dtype;
  std::span<const int64_t> shape;
  /// In bytes; empty for a contiguous tensor.
  std::span<const int64_t> strides;
  /// Whether a model that writes to this input may do so.
  bool isWritable = true;
  /// Whether `data` is in the memory of the model's device, not the host's.
  bool isOnDevice = false;
};

/// A contiguous result.
struct OwnedTensor {
  DType dtype;
  std::vector<int64_t> shape;
  /// Empty if the caller has allocated the result.
  HostMemory memory;
};

struct LaunchRecord {
  /// An index into the program's `launchSites`.
  int64_t site;
  int64_t operations, bytes;
  double start, seconds;
  KernelCounts counts;
};

/// A cancellation callback. Long-running work calls it periodically in the
/// caller's thread, and stops if it throws.
using Poll = void (*)();

struct CallOptions {
  /// The caller's queue, as the device's own API knows it. The call's work goes
  /// there, after what is queued already.
  std::optional<int64_t> queue;
  /// How far the work must have got when the call returns. `Captured` means
  /// that the queue is recording a CUDA graph, which may be replayed as long as
  /// the model lives.
  enum class Ending : uint8_t { Finished, Queued, Captured };
  Ending ending = Ending::Finished;
  /// If set, results stay on the device, at the addresses that this returns. It
  /// may be called twice for one result, and may throw.
  std::function<int64_t(size_t index, DType, std::span<const int64_t> shape)>
      allocateResult;
  /// Whether `allocateResult` returns host addresses instead.
  bool resultsAreOnHost = false;
  /// If set, each launch is waited for and timed.
  std::vector<LaunchRecord> *launches = nullptr;
  Poll poll = nullptr;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_TENSOR_H
