//===- ThreadPoolTest.cpp - The worker threads ----------------------------===//

#include "Drivers/CPU/ThreadPool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <vector>

using namespace braze::runtime;

namespace {
TEST(ThreadPoolTest, RunsEachTaskOnceInReverseToo) {
  ThreadPool *pool = ThreadPool::tryAcquire();
  for (int64_t tasks : {1, 7, 1001}) {
    std::vector<int> counts(tasks);
    auto count = [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task)
        ++counts.at(task);
    };
    pool->run(count, tasks, 3, /*isReversed=*/true);
    EXPECT_EQ(counts, std::vector(tasks, 1));
  }
  pool->release();
}

TEST(ThreadPoolTest, RunsEachTaskOnce) {
  ThreadPool *pool = ThreadPool::tryAcquire();
  ASSERT_TRUE(pool);
  auto count = [](void *data, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      ++static_cast<int *>(data)[i];
  };
  for (int64_t round = 0; round < 3000; ++round) {
    std::vector<int> runs(round * 7 % 1000);
    pool->run(count, runs.data(), std::ssize(runs), round % 9 + 1);
    EXPECT_EQ(std::ranges::count(runs, 1), std::ssize(runs));
  }
  pool->release();
}

TEST(ThreadPoolTest, WakesASleepingWorker) {
  ThreadPool *pool = ThreadPool::tryAcquire();
  ASSERT_TRUE(pool);
  // Each of the two tasks waits for the other, so one thread alone would hang.
  auto meet = [](void *data, int64_t, int64_t) {
    auto &arrived = *static_cast<std::atomic<int> *>(data);
    for (++arrived; arrived < 2;)
      std::this_thread::yield();
  };
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    pool->run(meet, &arrived, 2, 2);
    EXPECT_EQ(arrived, 2);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  pool->release();
}

TEST(ThreadPoolTest, HasOneHolderAtATime) {
  ThreadPool *pool = ThreadPool::tryAcquire();
  ASSERT_TRUE(pool);
  EXPECT_EQ(ThreadPool::tryAcquire(), nullptr);
  pool->release();
  EXPECT_EQ(ThreadPool::tryAcquire(), pool);
  pool->release();
}
} // namespace
