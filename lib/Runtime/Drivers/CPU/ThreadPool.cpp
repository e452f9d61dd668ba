//===- ThreadPool.cpp - The process's worker threads ----------------------===//

#include "ThreadPool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <system_error>
#include <thread>

using namespace braze::runtime;

/// Never freed, since its workers run until the process ends.
static std::atomic<ThreadPool *> instance = nullptr;

/// One step of a spin wait, which yields the core now and then.
static void relax(unsigned &steps) {
  if (++steps % 256 == 0) {
    std::this_thread::yield();
    return;
  }
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

ThreadPool *ThreadPool::tryAcquire() {
  [[maybe_unused]] static int watchesForks =
      pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  ThreadPool *pool = instance.load();
  if (!pool) {
    auto *fresh = new (std::nothrow) ThreadPool;
    if (instance.compare_exchange_strong(pool, fresh))
      pool = fresh;
    else
      delete fresh;
  }
  return !pool || pool->isHeld.exchange(true, std::memory_order_acquire)
             ? nullptr
             : pool;
}

void ThreadPool::startWorkers(int64_t threads) {
  try {
    for (; started < threads; ++started)
      std::thread([this, self = started] { serve(self); }).detach();
  } catch (const std::exception &) {
    // The job runs on the threads that there are.
    return;
  }
}

void ThreadPool::run(Body *body, void *data, int64_t tasks, int64_t threads,
                     bool isReversed) {
  // Small enough to even out the threads, large enough to be claimed rarely.
  constexpr int64_t chunksPerThread = 16;
  threads = std::min({threads, tasks, mostThreads});
  startWorkers(threads);
  threads = std::clamp<int64_t>(threads, 1, started);

  jobBody = body;
  jobData = data;
  jobIsReversed = isReversed;
  jobThreads.store(threads, std::memory_order_relaxed);
  jobChunk = std::max<int64_t>(tasks / (threads * chunksPerThread), 1);
  for (int64_t i = 0, begin = 0; i < threads; begin = shares[i++].end) {
    shares[i].next.store(begin, std::memory_order_relaxed);
    shares[i].first = begin;
    shares[i].end = begin + tasks / threads + (i < tasks % threads);
  }

  ++epoch;
  for (int64_t i = 1; i < threads; ++i)
    if (shares[i].isAsleep && shares[i].isAsleep.exchange(0))
      shares[i].isAsleep.notify_one();
  work(0);
  ++epoch;
  for (unsigned steps = 0; active;)
    relax(steps);
}

void ThreadPool::work(int64_t self) {
  // A thread takes its own share before stealing from others, which keeps its
  // data in its cache from one kernel to the next.
  int64_t threads = jobThreads.load(std::memory_order_relaxed);
  for (int64_t i = 0; i < threads; ++i) {
    Share &share = shares[(self + i) % threads];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      int64_t begin = share.next.fetch_add(jobChunk, std::memory_order_relaxed);
      if (begin >= share.end)
        break;
      int64_t end = std::min(begin + jobChunk, share.end),
              mirror = share.first + share.end;
      jobBody(jobData, jobIsReversed ? mirror - end : begin,
              jobIsReversed ? mirror - begin : end);
    }
  }
}

uint64_t ThreadPool::awaitJob(int64_t self, uint64_t last) {
  using Clock = std::chrono::steady_clock;
  constexpr auto spinTime = std::chrono::milliseconds(1);
  auto isWanted = [&](uint64_t now) {
    return now % 2 && now != last && self < jobThreads;
  };
  for (;;) {
    auto deadline = Clock::now() + spinTime;
    for (unsigned steps = 1; steps % 64 || Clock::now() < deadline;
         relax(steps))
      if (uint64_t now = epoch; isWanted(now))
        return now;
    std::atomic<int> &isAsleep = shares[self].isAsleep;
    isAsleep = 1;
    if (!isWanted(epoch))
      isAsleep.wait(1);
    isAsleep = 0;
  }
}

void ThreadPool::serve(int64_t self) {
  for (uint64_t job = 0;;) {
    job = awaitJob(self, job);
    ++active;
    // The job may have closed since it was seen.
    if (epoch == job)
      work(self);
    --active;
  }
}
