//===- Driver.h - What the runtime needs of a device ------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVER_H
#define BRAZE_RUNTIME_DRIVER_H

#include "braze/Runtime/ABI.h"

#include <cstddef>

// A driver derives its own classes from these empty handle types.

/// An open device. Any thread may use it.
struct BrazeDevice {};
/// A queue of work. One call at a time uses it, from one thread.
struct BrazeStream {};
/// Device code that is ready to launch.
struct BrazeKernels {};

extern "C" {

/// A driver's error. It is valid until the same thread next calls the driver.
struct BrazeFailure {
  /// A `BrazeStatus`.
  int32_t status;
  const char *message;
};

struct BrazeDeviceInfo {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  char model[256], arch[32];
  int64_t memoryBytes;
  /// The id of the process that holds the device exclusively, or 0.
  int64_t holder;
};

struct BrazeLaunch {
  BrazeKernels *kernels;
  /// A kernel's number, or `brazeCopyRow`.
  int64_t kernel;
  const int64_t *arguments;
  int64_t argumentCount, tasks, work;
  /// Set in every other round of a loop. Tasks that then run backwards start
  /// with the data that is still in the cache.
  bool prefersReverse;
};

/// No function throws; those that can fail give null on success.
struct BrazeDriver {
  /// `sizeof` this struct as the driver knew it, which is its version.
  size_t size;
  const char *name;
  /// Whether the device's addresses are the host's.
  bool sharesHostMemory;

  const BrazeFailure *(*enumerate)(int64_t *count);
  const BrazeFailure *(*describe)(int64_t ordinal, BrazeDeviceInfo *info);
  /// Fails unless the device can run code that was compiled for `arch`.
  const BrazeFailure *(*accept)(int64_t ordinal, const char *arch);
  const BrazeFailure *(*open)(int64_t ordinal, BrazeDevice **device);
  /// Called only after all of the device's buffers, streams and kernels have
  /// been released.
  void (*close)(BrazeDevice *device);

  /// `code` is followed by a null byte, which `bytes` does not count.
  const BrazeFailure *(*load)(BrazeDevice *device, const char *code,
                              size_t bytes, int64_t count,
                              BrazeKernels **kernels);
  void (*unload)(BrazeKernels *kernels);
  const BrazeFailure *(*allocate)(BrazeDevice *device, int64_t bytes,
                                  int64_t *address);
  void (*free)(BrazeDevice *device, int64_t address);

  /// `threads` bounds the host threads that the stream's work may occupy.
  const BrazeFailure *(*openStream)(BrazeDevice *device, int64_t threads,
                                    BrazeStream **stream);
  void (*closeStream)(BrazeStream *stream);
  /// Starts a call, on the caller's `queue` unless that is null. A failed check
  /// must reach `call`'s `require` before the next wait returns.
  const BrazeFailure *(*begin)(BrazeStream *stream, BrazeCall *call,
                               const int64_t *queue);
  const BrazeFailure *(*launch)(BrazeStream *stream, const BrazeLaunch *launch);
  /// May read `source` until the next wait.
  const BrazeFailure *(*copyToDevice)(BrazeStream *stream, int64_t target,
                                      const void *source, int64_t bytes);
  /// Returns when the stream's earlier work and the copy are done.
  const BrazeFailure *(*copyToHost)(BrazeStream *stream, void *target,
                                    int64_t source, int64_t bytes);
  /// Waits for all of the stream's work, and releases shared resources such as
  /// the thread pool. The stream stays usable.
  const BrazeFailure *(*finish)(BrazeStream *stream);
  /// Like `finish`, but it need wait only for checks and for copies that still
  /// read host memory. Later work on the device, in any stream, must be ordered
  /// after what is still running.
  const BrazeFailure *(*flush)(BrazeStream *stream);
};
}

namespace braze::runtime {
const BrazeDriver &getCpuDriver();
const BrazeDriver &getCudaDriver();
/// The CUDA driver, running on the simulator. Null if the simulator is not
/// linked in.
const BrazeDriver *findSimDriver();
} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DRIVER_H
