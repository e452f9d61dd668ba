//===- ForkSafeMutex.h - A lock that a forked child can use -----*- C++ -*-===//

#ifndef BRAZE_RUNTIME_SYSTEM_FORKSAFEMUTEX_H
#define BRAZE_RUNTIME_SYSTEM_FORKSAFEMUTEX_H

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

namespace braze::runtime {

/// `fork` waits a few seconds for other threads to release every such lock. If
/// one is still held, what it guards may be half changed, so in the child
/// `lock` throws an `Error` where a plain mutex would hang. `lock` also throws
/// in the thread that already holds it, as when a Python signal handler runs
/// during a call.
class ForkSafeMutex {
public:
  void lock();
  void unlock();
  /// Whether a thread of the parent process held the lock at the fork.
  bool isAbandoned() const;

private:
  std::mutex mutex;
  /// The fork depth, from 1, of the process that holds the lock; 0 if it is
  /// free.
  std::atomic<uint64_t> holder = 0;
  std::atomic<std::thread::id> thread;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_SYSTEM_FORKSAFEMUTEX_H
