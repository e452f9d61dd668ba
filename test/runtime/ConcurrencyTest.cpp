//===- ConcurrencyTest.cpp - One model in many threads --------------------===//

#include "SavedModel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

using namespace braze;

namespace {
constexpr int threadCount = 4, rounds = 25;

/// Repeats `disturb` for as long as several threads repeat `call`.
void race(const std::function<void()> &call,
          const std::function<void()> &disturb) {
  std::atomic<int> running = threadCount;
  std::array<std::jthread, threadCount> threads;
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (int i = 0; i < rounds; ++i)
        call();
      --running;
    });
  while (running) {
    disturb();
    std::this_thread::yield();
  }
}

using ConcurrencyTest = DeviceTest;
BRAZE_ON_EACH_DEVICE(ConcurrencyTest);

TEST_P(ConcurrencyTest, EachCallSeesOneWholeSetOfWeights) {
  OwnedModel model = loadModel("lookup", GetParam());
  // Enough for the thread pool to share.
  int64_t count = GetParam() == "cpu" ? 1 << 17 : 300, three = 3;
  std::vector<float> ones(count, 1);
  std::vector<int64_t> indices(count);
  std::ranges::generate(indices, [i = 0]() mutable { return i++ % 3; });
  BrazeTensor x{sizeof(x), ones.data(), BrazeFloat32, 1, &count};
  BrazeTensor index{sizeof(index), indices.data(), BrazeInt64, 1, &count};

  std::array<float, 3> weights{};
  BrazeTensor table{sizeof(table), weights.data(), BrazeFloat32, 1, &three};
  auto change = [&] {
    weights.fill(weights[0] + 1);
    EXPECT_EQ(brazeLoadWeights(model.get(), std::array{"table"}.data(),
                               std::array{&table}.data(), 1),
              BrazeOk);
  };
  change();
  race(
      [&] {
        std::vector<float> y(count);
        BrazeOutput output{sizeof(output), y.data(), y.size() * sizeof(float)};
        ASSERT_EQ(brazeRunInto(model.get(), nullptr,
                               std::array{&x, &index}.data(), 2,
                               std::array{&output}.data(), 1),
                  BrazeOk);
        EXPECT_GE(y[0], 1);
        EXPECT_EQ(std::ranges::count(y, y[0]), count);
      },
      change);
}

TEST_P(ConcurrencyTest, NoUpdateOfTheStateIsLost) {
  OwnedModel model = loadModel("counter", GetParam());
  auto add = [&] {
    std::array<float, 2> values{0.25, 0.75};
    int64_t two = 2;
    float total = 0;
    BrazeTensor x{sizeof(x), values.data(), BrazeFloat32, 1, &two};
    BrazeOutput output{sizeof(output), &total, sizeof(total)};
    EXPECT_EQ(brazeRunInto(model.get(), nullptr, std::array{&x}.data(), 1,
                           std::array{&output}.data(), 1),
              BrazeOk);
    EXPECT_EQ(values[1], -0.75);
    return total;
  };
  race(add, [&] {
    BrazeModel *clone = nullptr;
    EXPECT_EQ(brazeDetachModel(model.get()), BrazeOk);
    EXPECT_EQ(brazeCloneModel(model.get(), &clone), BrazeOk);
    EXPECT_EQ(brazeAttachModel(clone), BrazeOk);
    brazeFreeModel(clone);
  });
  EXPECT_EQ(add(), threadCount * rounds + 1);
}
} // namespace
