//===- Grid.cpp - Runs one launch on the host -----------------------------===//

#include "Grid.h"

#include "AccessLog.h"
#include "AsyncCopies.h"
#include "Drivers/CPU/ThreadPool.h"
#include "Fiber.h"
#include "Warp.h"
#include "braze/Runtime/Devices.h"
#include "braze/Runtime/Error.h"
#include "braze/Runtime/HostMemory.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

using namespace braze;
using namespace braze::runtime;
using namespace braze::runtime::sim;
using cuda::Result;

namespace {

/// Where a thread has stopped.
struct Stop {
  enum class Kind : uint8_t { Exit, Barrier, Collective, Fault, FullLog };

  std::string str() const {
    if (kind == Kind::Exit)
      return "has exited";
    return fmt::format("waits at {} {}",
                       kind == Kind::Barrier ? "barrier" : "warp instruction",
                       site);
  }
  friend bool operator==(const Stop &, const Stop &) = default;

  Kind kind = Kind::Exit;
  int64_t site = 0;
  BrazeSimCollective collective = {};
};

struct Thread : BrazeSimThread {
  void stopAt(Stop place) {
    stop = place;
    fiber.suspend();
  }

  const Grid *grid = nullptr;
  Fiber fiber;
  Stop stop;
  std::optional<Fault> fault;
  AsyncCopies copies;
  AccessLog *log = nullptr;
};

/// Runs one block at a time. Each host thread has its own, which reuses its
/// fibers' stacks.
class BlockRunner {
public:
  /// Throws a `Fault` if the kernel faults. The counts are complete only if
  /// `grid.counts` is set.
  KernelCounts run(const Grid &grid, int64_t block);

private:
  static void resume(Thread &thread);
  /// Runs the warp that starts at `first` up to a barrier or its end.
  void runWarp(int64_t first, int64_t count, bool isReversed);
  /// Counts the lanes' logged accesses, and resumes the lanes that stopped
  /// because their log was full.
  void emptyLogs(std::span<BrazeSimThread *const> lanes);

  std::deque<Thread> threads;
  HostMemory shared;
  std::array<AccessLog, warpLanes> logs;
  KernelCounts counts;
};

} // namespace

static void reportFault(BrazeSimThread *handle, int64_t parameter,
                        int64_t offset, int64_t bytes, int64_t limit) {
  auto &thread = *static_cast<Thread *>(handle);
  bool isInside = offset >= 0 && offset <= limit - bytes;
  thread.fault = {
      isInside ? Result::MisalignedAddress : Result::IllegalAddress,
      fmt::format("thread {} of block {} makes {} access of {} bytes at offset "
                  "{} of {}, which has {}",
                  thread.thread, thread.block,
                  isInside ? "a misaligned" : "an out-of-bounds", bytes, offset,
                  parameter < 0 ? "shared memory"
                                : fmt::format("parameter {}", parameter),
                  limit)};
  thread.stopAt({Stop::Kind::Fault});
}

static void inspect(BrazeSimThread *handle, const BrazeSimAccess *access,
                    int64_t address, int64_t offset, int64_t bytes,
                    int64_t limit) {
  constexpr size_t mostLogged = 4096;
  if (bytes &&
      (offset < 0 || offset > limit - bytes || address % access->alignment))
    reportFault(handle, access->parameter, offset, bytes, limit);
  auto &thread = *static_cast<Thread *>(handle);
  thread.log->push_back({access, address, bytes});
  if (thread.log->size() == mostLogged)
    thread.stopAt({Stop::Kind::FullLog});
}

static void raiseTwo(BrazeSimThread *thread) {
  float power = std::exp2(std::bit_cast<float>(thread->words[0]));
  thread->words[0] = std::fpclassify(power) == FP_SUBNORMAL
                         ? 0
                         : std::bit_cast<uint32_t>(power);
}

static constexpr BrazeSimServices services = {
    .barrier =
        [](BrazeSimThread *thread, int64_t site) {
          static_cast<Thread *>(thread)->stopAt({Stop::Kind::Barrier, site});
        },
    .collective =
        [](BrazeSimThread *thread, int64_t site, BrazeSimCollective kind) {
          static_cast<Thread *>(thread)->stopAt(
              {Stop::Kind::Collective, site, kind});
        },
    .fault = reportFault,
    .inspect = inspect,
    .startCopy =
        [](BrazeSimThread *thread, char *target, const char *source,
           int64_t bytes) {
          static_cast<Thread *>(thread)->copies.start(target, source, bytes);
        },
    .commitCopies =
        [](BrazeSimThread *thread) {
          static_cast<Thread *>(thread)->copies.commit();
        },
    .waitForCopies =
        [](BrazeSimThread *thread, int64_t pending) {
          static_cast<Thread *>(thread)->copies.wait(pending);
        },
    .exp2 = raiseTwo,
};

static void runThread(void *data) {
  auto &thread = *static_cast<Thread *>(data);
  thread.grid->kernel.run(&thread);
  thread.stopAt({});
}

/// Threads that never wait can take turns on one stack.
static void runAllThreads(void *data) {
  auto &thread = *static_cast<Thread *>(data);
  int64_t count = thread.grid->threads;
  for (int64_t i = 0; i < count; ++i) {
    thread.thread = thread.block % 2 ? i : count - 1 - i;
    thread.grid->kernel.run(&thread);
  }
  thread.stopAt({});
}

static void expectTogether(const Thread &first, const Thread &second) {
  if (first.stop != second.stop)
    throw Fault{
        Result::LaunchTimeout,
        fmt::format("block {} is in a deadlock: thread {} {}, and thread {} {}",
                    first.block, first.thread, first.stop.str(), second.thread,
                    second.stop.str())};
}

void BlockRunner::resume(Thread &thread) {
  thread.fiber.resume();
  if (thread.stop.kind == Stop::Kind::Fault)
    throw Fault(*thread.fault);
}

void BlockRunner::emptyLogs(std::span<BrazeSimThread *const> lanes) {
  for (bool isBehind = true; std::exchange(isBehind, false);) {
    countAccesses(logs, counts);
    int64_t most = 0;
    for (BrazeSimThread *lane : lanes) {
      auto &thread = *static_cast<Thread *>(lane);
      thread.log->clear();
      most = std::max(most, std::exchange(thread.floatInstructions, 0));
      if (thread.stop.kind == Stop::Kind::FullLog) {
        resume(thread);
        isBehind = true;
      }
    }
    counts.floatInstructions += most;
  }
}

void BlockRunner::runWarp(int64_t first, int64_t count, bool isReversed) {
  std::array<BrazeSimThread *, warpLanes> lanes{};
  for (int64_t i = 0; i < count; ++i)
    lanes[i] = &threads[first + i];
  auto lane = [&](int64_t i) -> Thread & {
    return *static_cast<Thread *>(lanes[isReversed ? count - 1 - i : i]);
  };
  for (;;) {
    for (int64_t i = 0; i < count; ++i)
      resume(lane(i));
    if (lane(0).isCounted)
      emptyLogs(std::span(lanes).first(count));
    for (int64_t i = 1; i < count; ++i)
      expectTogether(lane(0), lane(i));
    Stop stop = lane(0).stop;
    counts.barriers += stop.kind == Stop::Kind::Barrier;
    if (stop.kind != Stop::Kind::Collective)
      return;
    if (count < warpLanes)
      throw Fault{
          Result::LaunchTimeout,
          fmt::format("a warp of {} threads is in a deadlock, waiting for {}",
                      count, warpLanes)};
    runCollective(stop.collective, lanes, counts);
  }
}

KernelCounts BlockRunner::run(const Grid &grid, int64_t block) {
  int64_t sharedBytes = grid.kernel.sharedBytes + grid.sharedBytes;
  if (shared.size() < sharedBytes)
    shared = HostMemory(sharedBytes);
  if (sharedBytes)
    std::memset(shared.data(), 0xff, sharedBytes);
  counts = {.blocks = 1};
  logs = {};
  bool runsInWarps = grid.kernel.cooperates || grid.counts;
  int64_t count = runsInWarps ? grid.threads : 1;
  for (int64_t i = 0; i < count; ++i) {
    Thread &thread =
        i < std::ssize(threads) ? threads[i] : threads.emplace_back();
    static_cast<BrazeSimThread &>(thread) = {
        .services = &services,
        .thread = i,
        .block = block,
        .shared = shared.data(),
        .parameters = grid.parameters.data(),
        .limits = grid.limits.data(),
        .launchSharedBytes = grid.sharedBytes,
        .isCounted = grid.counts != nullptr};
    thread.grid = &grid;
    thread.log = &logs[i % warpLanes];
    thread.copies.clear();
    thread.fiber.reset(runsInWarps ? runThread : runAllThreads, &thread);
  }
  if (!runsInWarps) {
    resume(threads.front());
    return counts;
  }

  int64_t warps = (count + warpLanes - 1) / warpLanes;
  for (int64_t round = block;; ++round) {
    auto firstOf = [&](int64_t i) {
      return (round % 3 ? i : warps - 1 - i) * warpLanes;
    };
    for (int64_t i = 0; i < warps; ++i) {
      runWarp(firstOf(i), std::min<int64_t>(warpLanes, count - firstOf(i)),
              round % 2);
      expectTogether(threads[firstOf(0)], threads[firstOf(i)]);
    }
    if (threads.front().stop.kind == Stop::Kind::Exit)
      return counts;
  }
}

std::optional<Fault> sim::runGrid(const Grid &grid) {
  std::mutex mutex;
  std::optional<Fault> fault;
  std::atomic<bool> hasFailed = false;
  auto record = [&](const Fault &found) {
    std::scoped_lock lock(mutex);
    if (!hasFailed.exchange(true))
      fault = found;
  };
  int64_t blocks =
      grid.counts ? std::min(grid.blocks, grid.countedBlocks) : grid.blocks;
  auto runBlocks = [&](int64_t begin, int64_t end) {
    static thread_local BlockRunner runner;
    try {
      for (int64_t i = begin; i < end && !hasFailed; ++i) {
        KernelCounts own = runner.run(grid, i * grid.blocks / blocks);
        if (!grid.counts)
          continue;
        std::scoped_lock lock(mutex);
        *grid.counts += own;
      }
    } catch (const Fault &found) {
      record(found);
    } catch (const std::exception &error) {
      record({Result::LaunchFailed, error.what()});
    }
  };
  static const int64_t cores = countUsableCores();
  if (ThreadPool *pool = blocks > 1 ? ThreadPool::tryAcquire() : nullptr) {
    pool->run(runBlocks, blocks, cores);
    pool->release();
  } else {
    runBlocks(0, blocks);
  }
  return fault;
}
