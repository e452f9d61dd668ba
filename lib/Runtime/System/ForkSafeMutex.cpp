//===- ForkSafeMutex.cpp - A lock that a forked child can use -------------===//

#include "ForkSafeMutex.h"
#include "braze/Runtime/Error.h"

#include <pthread.h>

#include <chrono>
#include <thread>

using namespace braze;
using namespace braze::runtime;

/// One more than the forks that led to this process.
static uint64_t generation = 1;
/// The forks under way, and the threads that hold a lock or wait for one.
static std::atomic<int> forks = 0, lockers = 0;
static thread_local int ownLocks = 0;

static void doze() {
  std::this_thread::sleep_for(std::chrono::microseconds(100));
}

static void beforeFork() {
  using Clock = std::chrono::steady_clock;
  // A call may never end, or may be waiting for the thread that forks.
  auto deadline = Clock::now() + std::chrono::seconds(3);
  ++forks;
  while (lockers > int(ownLocks > 0) && Clock::now() < deadline)
    doze();
}

static void inChild() {
  ++generation;
  forks = 0;
  lockers = int(ownLocks > 0);
}

[[maybe_unused]] static const int watchesForks =
    pthread_atfork(beforeFork, []() noexcept { --forks; }, inChild);

bool ForkSafeMutex::isAbandoned() const {
  uint64_t last = holder.load(std::memory_order_relaxed);
  return last && last != generation;
}

void ForkSafeMutex::lock() {
  if (isAbandoned())
    throw Error(Error::Kind::Execution,
                "the process was forked in the middle of a long call to this "
                "model, so its state is unknown; load the model again");
  if (thread.load(std::memory_order_relaxed) == std::this_thread::get_id())
    throw Error(Error::Kind::Execution,
                "a model with state cannot be used from within its own call");
  if (ownLocks++ == 0) {
    for (++lockers; forks; ++lockers) {
      --lockers;
      while (forks)
        doze();
    }
  }
  mutex.lock();
  holder.store(generation, std::memory_order_relaxed);
  thread.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

void ForkSafeMutex::unlock() {
  thread.store({}, std::memory_order_relaxed);
  holder.store(0, std::memory_order_relaxed);
  mutex.unlock();
  if (--ownLocks == 0)
    --lockers;
}
