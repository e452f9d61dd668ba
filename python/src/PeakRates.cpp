//===- PeakRates.cpp - How fast this machine's cores can go ---------------===//

#include "PeakRates.h"

#include "braze/Runtime/HostMemory.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <future>
#include <utility>
#include <vector>

using namespace braze;
using namespace braze::runtime;

/// Enough independent sums to hide the latency of two units, and few enough for
/// sixteen registers.
constexpr auto chains = std::make_index_sequence<12>();
constexpr int64_t mostVectorBytes = 64;

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(mostVectorBytes)));

/// Without `data`, does `count` multiply-adds on each chain and returns the
/// number of operations. With `data`, reads about `count` bytes and returns the
/// number of bytes.
template <typename Vector, size_t... Chain>
[[gnu::always_inline]] static inline double
exercise(const char *data, int64_t count, std::index_sequence<Chain...>) {
  constexpr size_t lanes = sizeof(Vector) / sizeof(float);
  // A volatile number keeps the compiler from knowing or dropping the sums.
  volatile float hidden = 0.5;
  Vector half = Vector{} + hidden, sums[] = {half * float(Chain)...};
  int64_t done = 0;
  if (data) {
    for (; done < count; done += sizeof(sums))
      ((sums[Chain] += reinterpret_cast<const Vector *>(data + done)[Chain]),
       ...);
  } else {
    for (int64_t i = 0; i < count; ++i)
      ((sums[Chain] = sums[Chain] * half + half), ...);
    done = count * 2 * int64_t(sizeof...(Chain) * lanes);
  }
  Vector total = (sums[Chain] + ...);
  for (size_t lane = 0; lane < lanes; ++lane)
    hidden = hidden + total[lane];
  return double(done);
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] static double exerciseAvx512(const char *data,
                                                        int64_t count) {
  return exercise<Floats16>(data, count, chains);
}

[[gnu::target("avx2,fma")]] static double exerciseAvx2(const char *data,
                                                       int64_t count) {
  return exercise<Floats8>(data, count, chains);
}
#endif

static double exerciseWidest(const char *data, int64_t count) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4"))
    return exerciseAvx512(data, count);
  if (__builtin_cpu_supports("x86-64-v3"))
    return exerciseAvx2(data, count);
#endif
  return exercise<Floats4>(data, count, chains);
}

/// The best rate of a few rounds, in which each thread repeats `work` for a
/// while. `work` takes the thread's number, and returns how much it has done.
static double measureRate(int64_t threads,
                          const std::function<double(int64_t)> &work) {
  using Clock = std::chrono::steady_clock;
  constexpr int rounds = 3;
  constexpr std::chrono::milliseconds roundTime(10);
  double best = 0;
  for (int round = 0; round < rounds; ++round) {
    Clock::time_point start = Clock::now();
    std::vector<std::future<double>> shares;
    shares.reserve(threads);
    for (int64_t thread = 0; thread < threads; ++thread)
      shares.push_back(std::async(std::launch::async, [&, thread] {
        double done = 0;
        while (done == 0 || Clock::now() < start + roundTime)
          done += work(thread);
        return done;
      }));
    double done = 0;
    for (std::future<double> &share : shares)
      done += share.get();
    std::chrono::duration<double> seconds = Clock::now() - start;
    best = std::max(best, done / seconds.count());
  }
  return best;
}

double python::measurePeakOperations(int64_t threads) {
  return measureRate(threads,
                     [](int64_t) { return exerciseWidest(nullptr, 10'000); });
}

double python::measurePeakBandwidth(int64_t threads, int64_t bytes) {
  constexpr int64_t step = chains.size() * mostVectorBytes,
                    bytesPerLook = 1 << 20;
  int64_t share = std::max<int64_t>(bytes / threads / step, 1) * step;
  HostMemory buffer(share * threads);
  // Pages that were never written would all be one page of zeros.
  std::memset(buffer.data(), 0, buffer.size());
  return measureRate(threads, [&](int64_t thread) {
    double done = 0;
    while (done < bytesPerLook)
      done += exerciseWidest(buffer.data() + thread * share, share);
    return done;
  });
}
