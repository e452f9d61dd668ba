//===- Driver.h - The table through which a device is driven ----*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVER_H
#define BRAZE_RUNTIME_DRIVER_H

#include "braze/Runtime/ABI.h"

#include <cstddef>

extern "C" {

/// A queue of work. One call at a time uses it, from one thread.
struct BrazeStream;
/// Device code that is ready to launch.
struct BrazeKernels;

/// No function throws. One that returns text gives null on success and else the
/// reason, which is valid until its thread next calls the driver.
struct BrazeDriver {
  /// `sizeof` this struct as the driver knew it, which is its version.
  size_t size;
  const char *device;

  /// Whether the device can run code that was compiled for `arch`.
  bool (*supports)(const char *arch);

  const char *(*load)(const void *code, size_t bytes, int64_t count,
                      BrazeKernels **kernels);
  void (*unload)(BrazeKernels *kernels);

  /// Returns 0 if the device is out of memory.
  int64_t (*allocate)(int64_t bytes);
  void (*free)(int64_t address, int64_t bytes);

  /// `threads` bounds the host threads that the stream's work may occupy.
  const char *(*open)(int64_t threads, BrazeStream **stream);
  void (*close)(BrazeStream *stream);

  void (*launch)(BrazeStream *stream, BrazeCall *call, BrazeKernels *kernels,
                 int64_t kernel, const int64_t *arguments, int64_t tasks,
                 int64_t work);
  void (*copy)(BrazeStream *stream, int64_t target, int64_t source,
               int64_t bytes);
  /// Waits for the work before it.
  void (*copyToHost)(BrazeStream *stream, void *target, int64_t source,
                     int64_t bytes);
  /// Ends a call: waits for its work, and lets go of what it shares.
  void (*finish)(BrazeStream *stream);
};
}

namespace braze::runtime {
const BrazeDriver &getCpuDriver();
} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DRIVER_H
