//===- SimABI.h - The contract of simulated code ----------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_SIMABI_H
#define BRAZE_RUNTIME_SIMABI_H

#include <cstdint>

// Saved models hold code that was built against these declarations, so nothing
// here may change, and structs grow only at their ends.
extern "C" {

struct BrazeSimThread;

/// What the threads of a warp do together.
enum class BrazeSimCollective : int64_t { // NOLINT(performance-enum-size)
  /// Each lane receives the `words[0]` of the lane that its `words[1]` names.
  Shuffle,
  // For `mma.sync`, the words are the registers of A, B and C, and D replaces
  // C.
  MmaFloat16,
  MmaBFloat16,
  MmaTensorFloat32,
  // For `ldmatrix.x4`, `words[0]` is the offset of a row in shared memory, and
  // the first four words become the results.
  LoadMatrices,
  LoadMatricesTransposed,
};

/// An instruction that reads or writes memory.
struct BrazeSimAccess {
  /// The parameter whose buffer it is meant for, or -1 for shared memory.
  int64_t parameter;
  int64_t alignment, writes;
};

/// A `site` tells the instructions of one kernel apart.
struct BrazeSimServices {
  void (*barrier)(BrazeSimThread *thread, int64_t site);
  void (*collective)(BrazeSimThread *thread, int64_t site,
                     BrazeSimCollective kind);
  /// Reports a bad access of `bytes` at `offset` into a buffer of `limit`
  /// bytes, which is a parameter or, if that is -1, shared memory. It does not
  /// return.
  void (*fault)(BrazeSimThread *thread, int64_t parameter, int64_t offset,
                int64_t bytes, int64_t limit);
  /// Called before each invalid memory access, and before every access if the
  /// thread's `isCounted` is set.
  void (*inspect)(BrazeSimThread *thread, const BrazeSimAccess *access,
                  int64_t address, int64_t offset, int64_t bytes,
                  int64_t limit);
  // These are `cp.async` of 16 bytes, `commit_group` and `wait_group`.
  void (*startCopy)(BrazeSimThread *thread, char *target, const char *source,
                    int64_t bytes);
  void (*commitCopies)(BrazeSimThread *thread);
  void (*waitForCopies)(BrazeSimThread *thread, int64_t pending);
  /// Applies `ex2.approx.ftz` to `words[0]`.
  void (*exp2)(BrazeSimThread *thread);
};

struct BrazeSimThread {
  const BrazeSimServices *services;
  int64_t thread, block;
  char *shared;
  const int64_t *parameters;
  /// For each parameter, the bytes from it to the end of its allocation.
  const int64_t *limits;
  uint32_t words[10]; // NOLINT(modernize-avoid-c-arrays)
  /// The shared memory that the launch adds after the kernel's own.
  int64_t launchSharedBytes;
  int64_t isCounted;
  /// The kernel increments this for each floating-point instruction that it
  /// runs.
  int64_t floatInstructions;
};

/// Describes a kernel, and is exported under the kernel's name. A simulated
/// module is a shared object that is prefixed with its size as a 64-bit word.
struct BrazeSimKernel {
  void (*run)(BrazeSimThread *thread);
  int64_t parameterCount, sharedBytes, mostThreads;
  /// Whether threads ever wait for each other.
  int64_t cooperates;
};
}

#endif // BRAZE_RUNTIME_SIMABI_H
