//===- ABI.h - What generated code and drivers rely on ----------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_ABI_H
#define BRAZE_RUNTIME_ABI_H

// Saved models hold code that was built against these declarations, so nothing
// here may change, and structs grow only at their ends.

#include <cstdint>

extern "C" {

/// Rises whenever saved models come to need more of the runtime.
inline constexpr int64_t brazeRuntimeVersion = 6;

struct BrazeCall;

/// The kernel number of a launch-table row that copies memory. The row's
/// arguments are the target, the source and the number of bytes.
inline constexpr int64_t brazeCopyRow = -1;

/// The number of extra arguments that end each row of a program with profiling
/// data: the launch's number, its arithmetic operations and the bytes that it
/// moves. No kernel reads them.
inline constexpr int64_t brazeProfileWords = 3;

/// The functions that generated code can call; it imports no symbol. Device
/// addresses are integers. Once a call has failed, the functions that take a
/// `BrazeCall` do nothing and return 0, so host code needs no error paths.
struct BrazeServices {
  /// Runs `count` rows of a launch table. A row is the kernel's number, its
  /// number of arguments, and then words: its tasks, its work and each
  /// argument. A word is a pair `slot, offset`, and means `slots[slot] +
  /// offset`. Loops pass no rows in each round, so that a call can be stopped.
  void (*launch)(BrazeCall *call, const int64_t *table, int64_t count,
                 const int64_t *slots);
  /// Makes a segment of the arena at least this large. If it grows, its
  /// contents are lost.
  int64_t (*reserve)(BrazeCall *call, int64_t segment, int64_t bytes);
  int64_t (*allocateResult)(BrazeCall *call, int64_t index, int64_t bytes,
                            const int64_t *shape);
  int64_t (*read)(BrazeCall *call, int64_t source);
  /// Fails the call at `site` if `value` is negative.
  void (*require)(BrazeCall *call, int64_t value, int64_t site, int64_t first,
                  int64_t second);

  double (*floor)(double);
  double (*ceil)(double);
  double (*round)(double);
  double (*trunc)(double);
  double (*exp)(double);
  double (*expm1)(double);
  double (*log)(double);
  double (*log1p)(double);
  double (*tanh)(double);
  double (*erf)(double);
  double (*sin)(double);
  double (*cos)(double);
  double (*pow)(double, double);
  double (*fmod)(double, double);

  /// Runs the host callback for `prim.call_out`, which computes the last of
  /// `count` tensors from the others. Each tensor is encoded as an address, a
  /// dtype, a rank and that many sizes.
  void (*callOut)(BrazeCall *call, int64_t key, const int64_t *tensors,
                  int64_t count);

  /// Like `launch`, but runs either all rows or, if an earlier check has
  /// failed, none. These are the call's last rows, so they may update inputs
  /// and state in place, with no result allocated for them. Since version 3.
  void (*launchWrites)(BrazeCall *call, const int64_t *table, int64_t count,
                       const int64_t *slots);
};

/// The part of a call's context that generated code sees.
struct BrazeCall {
  const BrazeServices *services;
  /// Not 0 once the call has failed.
  int64_t failed;
};

/// Exported by host code as `entry_<name>`. The arguments are the addresses of
/// the prepared weights, of each input and of each piece of state, then the
/// value of each of the inputs' symbols in order of first appearance, and then
/// the state's dynamic sizes.
using BrazeEntry = void(BrazeCall *call, const int64_t *arguments);

/// Exported by CPU code as `kernel_<number>`; runs the tasks in [begin, end).
/// The arguments are its buffers, its sizes and, for a check, its site.
using BrazeCpuKernel = void(BrazeCall *call, const int64_t *arguments,
                            int64_t begin, int64_t end);

/// CUDA code has the entries `kernel_<number>`, whose tasks are blocks of
/// `brazeBlockThreads` threads. Their parameters are 64-bit words: the address
/// of a `BrazeCheckStatus`, and then the arguments of a CPU kernel. The entry
/// `copy_bytes` runs a `brazeCopyRow`, with a block for each
/// `brazeCopyBlockBytes`. A launch's `work` holds the bytes of dynamic shared
/// memory for each block, plus `brazeChecksNothing` if the kernel never writes
/// the status.
inline constexpr int64_t brazeChecksNothing = int64_t(1) << 32;
inline constexpr int64_t brazeBlockThreads = 256;
inline constexpr int64_t brazeCopyBlockBytes = 16 * brazeBlockThreads;

/// Every buffer of a device with memory of its own has at least this alignment.
inline constexpr int64_t brazeDeviceAlignment = 16;

/// Where a kernel that cannot call the host records the first failed check.
struct BrazeCheckStatus {
  /// One more than the site's number, and 0 while no check has failed.
  int64_t site;
  int64_t firstDetail, secondDetail;
};
}

#endif // BRAZE_RUNTIME_ABI_H
