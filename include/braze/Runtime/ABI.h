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

/// In the place of a kernel's number: the row copies, and its arguments are the
/// target, the source and the number of bytes.
inline constexpr int64_t brazeCopyRow = -1;

/// A row may have these last arguments, which no kernel reads: its number among
/// the program's launches, its arithmetic operations and the bytes that it
/// moves.
inline constexpr int64_t brazeProfileWords = 3;

/// All that generated code can reach; it imports no symbol. Device addresses
/// are integers. Once a call has failed, the services that take it do nothing
/// and return 0, so host code needs no error paths.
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

  /// Has the model's owner fill the last of `count` tensors from the others.
  /// Each is an address, a dtype, a rank and that many sizes.
  void (*callOut)(BrazeCall *call, int64_t key, const int64_t *tensors,
                  int64_t count);

  /// Since version 3. Like `launch`, but runs no row if an earlier check fails,
  /// and otherwise all. These are the call's last rows, and may overwrite the
  /// arguments that it writes; it allocates no result for those.
  void (*launchWrites)(BrazeCall *call, const int64_t *table, int64_t count,
                       const int64_t *slots);
};

/// The part of a call's context that generated code sees.
struct BrazeCall {
  const BrazeServices *services;
  /// Not 0 once the call has failed.
  int64_t failed;
};

/// Exported by host code as `entry_<name>`. The arguments are the address of
/// the prepared weights, the address of each input, and the value of each of
/// the inputs' symbols in the order of their first appearance.
using BrazeEntry = void(BrazeCall *call, const int64_t *arguments);

/// Exported by CPU code as `kernel_<number>`; runs the tasks in [begin, end).
/// The arguments are its buffers, its sizes and, for a check, its site.
using BrazeCpuKernel = void(BrazeCall *call, const int64_t *arguments,
                            int64_t begin, int64_t end);

/// CUDA code has the entries `kernel_<number>`, whose tasks are blocks of this
/// many threads. Their parameters are words: the address of a
/// `BrazeCheckStatus`, and then the arguments of a CPU kernel. There is also an
/// entry `copy_bytes`, whose arguments are those of a copying row, and which
/// takes a block for each `brazeCopyBlockBytes`. In the place of its work, a
/// launch has the bytes of dynamic shared memory that each block needs, plus
/// `brazeChecksNothing` if the kernel never writes the status.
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
