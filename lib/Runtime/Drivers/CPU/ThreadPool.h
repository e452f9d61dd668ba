//===- ThreadPool.h - The process's worker threads --------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVERS_CPU_THREADPOOL_H
#define BRAZE_RUNTIME_DRIVERS_CPU_THREADPOOL_H

#include <array>
#include <atomic>
#include <cstdint>

namespace braze::runtime {

/// Runs ranges of tasks with work stealing. A job never waits for a worker to
/// wake up, so having more threads than cores costs little.
class ThreadPool {
public:
  using Body = void(void *data, int64_t begin, int64_t end);
  static constexpr int64_t mostThreads = 256;

  /// The pool, or null if another call holds it. A forked child gets a new one.
  static ThreadPool *tryAcquire();
  void release() { isHeld.store(false, std::memory_order_release); }

  /// Runs the tasks in [0, tasks) on at most `threads`, the caller among them.
  /// If `isReversed`, each thread goes through its share from the end.
  void run(Body *body, void *data, int64_t tasks, int64_t threads,
           bool isReversed = false);
  template <typename Function>
  void run(Function &body, int64_t tasks, int64_t threads,
           bool isReversed = false) {
    run([](void *data, int64_t begin,
           int64_t end) { (*static_cast<Function *>(data))(begin, end); },
        &body, tasks, threads, isReversed);
  }

private:
  /// One thread's share of the job, on a cache line of its own.
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t first = 0, end = 0;
    std::atomic<int> isAsleep = 0;
  };

  ThreadPool() = default;
  void startWorkers(int64_t threads);
  [[noreturn]] void serve(int64_t self);
  /// Returns the epoch of a job other than `last` that wants this worker.
  uint64_t awaitJob(int64_t self, uint64_t last);
  void work(int64_t self);

  std::atomic<bool> isHeld = false;
  int64_t started = 1;

  /// Odd while a job is open. The fields after it change only while it is even
  /// and no worker is `active`.
  alignas(64) std::atomic<uint64_t> epoch = 0;
  std::atomic<int64_t> jobThreads = 0;
  Body *jobBody = nullptr;
  void *jobData = nullptr;
  int64_t jobChunk = 1;
  bool jobIsReversed = false;

  alignas(64) std::atomic<int64_t> active = 0;
  std::array<Share, mostThreads> shares;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DRIVERS_CPU_THREADPOOL_H
