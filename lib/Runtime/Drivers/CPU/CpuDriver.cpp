//===- CpuDriver.cpp - The driver for the host's own cores ----------------===//

#include "SharedObject.h"
#include "ThreadPool.h"
#include "braze/Runtime/Driver.h"
#include "braze/Runtime/HostMemory.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

using namespace braze::runtime;

namespace {
struct Kernels {
  explicit Kernels(std::string_view code) : object(code) {}

  SharedObject object;
  std::vector<BrazeCpuKernel *> functions;
};

struct Stream {
  int64_t threads;
  /// Held from a call's first parallel launch to its end.
  ThreadPool *pool = nullptr;
};

struct Launch {
  BrazeCpuKernel *kernel;
  BrazeCall *call;
  const int64_t *arguments;
};

void *toPointer(int64_t address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

bool supports(const char *name) {
  std::string_view arch = name;
#ifdef __x86_64__
  bool v2 =
      __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  bool v3 = v2 && __builtin_cpu_supports("avx2") &&
            __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
            __builtin_cpu_supports("bmi2");
  bool v4 = v3 && __builtin_cpu_supports("avx512bw") &&
            __builtin_cpu_supports("avx512cd") &&
            __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vl");
  return arch == "x86-64" || (arch == "x86-64-v2" && v2) ||
         (arch == "x86-64-v3" && v3) || (arch == "x86-64-v4" && v4);
#else
  return false;
#endif
}

const char *load(const void *code, size_t bytes, int64_t count,
                 BrazeKernels **result) {
  try {
    auto kernels = std::make_unique<Kernels>(
        std::string_view(static_cast<const char *>(code), bytes));
    for (int64_t i = 0; i < count; ++i)
      kernels->functions.push_back(
          kernels->object.find<BrazeCpuKernel>("kernel_" + std::to_string(i)));
    *result = reinterpret_cast<BrazeKernels *>(kernels.release());
    return nullptr;
  } catch (const std::exception &error) {
    static thread_local std::string reason;
    reason = error.what();
    return reason.c_str();
  }
}

const char *openStream(int64_t threads, BrazeStream **result) {
  *result = reinterpret_cast<BrazeStream *>(new (std::nothrow) Stream{threads});
  return *result ? nullptr : "out of memory";
}

void launch(BrazeStream *handle, BrazeCall *call, BrazeKernels *kernels,
            int64_t kernel, const int64_t *arguments, int64_t tasks,
            int64_t work) {
  // In cycles. Below this, a thread costs more to enlist than it saves.
  constexpr int64_t leastWorkPerThread = 10'000;
  auto &stream = *reinterpret_cast<Stream *>(handle);
  Launch job{reinterpret_cast<Kernels *>(kernels)->functions[kernel], call,
             arguments};
  int64_t threads =
      std::min({stream.threads, tasks, work / leastWorkPerThread});
  if (threads > 1 && !stream.pool)
    stream.pool = ThreadPool::tryAcquire();
  if (threads > 1 && stream.pool) {
    auto body = [](void *data, int64_t begin, int64_t end) {
      auto &[function, owner, words] = *static_cast<Launch *>(data);
      function(owner, words, begin, end);
    };
    stream.pool->run(body, &job, tasks, threads);
  } else if (tasks > 0) {
    job.kernel(call, arguments, 0, tasks);
  }
}

void copyToHost(BrazeStream *, void *target, int64_t source, int64_t bytes) {
  if (bytes > 0)
    std::memcpy(target, toPointer(source), bytes);
}

void finish(BrazeStream *handle) {
  auto &stream = *reinterpret_cast<Stream *>(handle);
  if (ThreadPool *pool = std::exchange(stream.pool, nullptr))
    pool->release();
}
} // namespace

const BrazeDriver &braze::runtime::getCpuDriver() {
  static constexpr BrazeDriver driver = {
      .size = sizeof(BrazeDriver),
      .device = "cpu",
      .supports = supports,
      .load = load,
      .unload =
          [](BrazeKernels *kernels) {
            delete reinterpret_cast<Kernels *>(kernels);
          },
      .allocate =
          [](int64_t bytes) {
            return reinterpret_cast<int64_t>(allocateHost(bytes));
          },
      .free = [](int64_t address, int64_t) { freeHost(toPointer(address)); },
      .open = openStream,
      .close =
          [](BrazeStream *stream) {
            delete reinterpret_cast<Stream *>(stream);
          },
      .launch = launch,
      .copy =
          [](BrazeStream *stream, int64_t target, int64_t source,
             int64_t bytes) {
            copyToHost(stream, toPointer(target), source, bytes);
          },
      .copyToHost = copyToHost,
      .finish = finish,
  };
  return driver;
}
