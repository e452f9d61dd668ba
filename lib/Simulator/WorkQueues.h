//===- WorkQueues.h - A simulated device's streams --------------*- C++ -*-===//

#ifndef BRAZE_SIMULATOR_WORKQUEUES_H
#define BRAZE_SIMULATOR_WORKQUEUES_H

#include "Drivers/CUDA/CudaApi.h"

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace braze::runtime::sim {

/// Work is done as late as CUDA allows, so that a missing wait gives a wrong
/// answer. Any handle names a queue.
class WorkQueues {
  struct Queue;

public:
  /// A position in a queue, which an event records. A default `Mark` counts as
  /// already reached.
  struct Mark {
    std::shared_ptr<Queue> queue;
    uint64_t position = 0;
  };

  void push(const cuda::Queue *handle, std::function<void()> work);
  /// Sets `mark` to the queue's end.
  void record(const cuda::Queue *handle, Mark &mark);
  /// Has the queue's later work wait for where `mark` is now.
  void follow(const cuda::Queue *handle, const Mark &mark);

  // These do the work in the caller's thread.
  void reach(const Mark &mark);
  void finish(const cuda::Queue *handle);
  void finishAll();

  /// No other thread does work for as long as the lock is held.
  std::unique_lock<std::recursive_mutex> pause() {
    return std::unique_lock(mutex);
  }

  /// Forgets the handle. Its work is still done when something waits for it.
  void remove(const cuda::Queue *handle);
  /// Drops all queues, with their work undone.
  void clear();

private:
  struct Queue {
    uint64_t getEnd() const { return started + work.size(); }

    std::deque<std::function<void()>> work;
    uint64_t started = 0;
  };

  const std::shared_ptr<Queue> &find(const cuda::Queue *handle);

  /// Held while work runs. It is recursive, since a work item may wait for
  /// another queue.
  std::recursive_mutex mutex;
  std::map<const cuda::Queue *, std::shared_ptr<Queue>> queues;
  std::vector<std::shared_ptr<Queue>> removed;
};

} // namespace braze::runtime::sim

#endif // BRAZE_SIMULATOR_WORKQUEUES_H
