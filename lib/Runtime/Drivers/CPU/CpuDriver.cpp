//===- CpuDriver.cpp - The driver for the host's own cores ----------------===//

#include "System/SharedObject.h"
#include "ThreadPool.h"
#include "braze/Runtime/DriverTable.h"
#include "braze/Runtime/HostMemory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

using namespace braze;
using namespace braze::runtime;

/// The architectures that this processor can run, oldest first.
static std::vector<std::string_view> listLevels() {
  std::vector<std::string_view> levels;
#ifdef __x86_64__
  // The compiler's own library knows each level's features from the psABI.
  bool v2 = __builtin_cpu_supports("x86-64-v2"),
       v3 = __builtin_cpu_supports("x86-64-v3"),
       v4 = __builtin_cpu_supports("x86-64-v4");
  levels = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};
  levels.resize(1 + int(v2) + int(v3) + int(v4));
#elif defined(__aarch64__)
  levels = {"aarch64"};
#endif
  return levels;
}

/// The levels that this processor runs, and then their variants with dot
/// products of bytes.
static std::vector<std::string_view> listArchs() {
  std::vector<std::string_view> archs = listLevels();
#ifdef __x86_64__
  size_t levels = archs.size();
  if (levels >= 3 && __builtin_cpu_supports("avxvnni"))
    archs.emplace_back("x86-64-v3+vnni");
  if (levels >= 4 && __builtin_cpu_supports("avx512vnni"))
    archs.emplace_back("x86-64-v4+vnni");
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
    archs.emplace_back("aarch64+dotprod");
#endif
  return archs;
}

namespace {

struct CpuDevice : BrazeDevice {
  int64_t allocate(int64_t bytes) {
    return reinterpret_cast<int64_t>(HostMemory(bytes).release());
  }
  void free(int64_t address) { freeHost(toPointer(address)); }
};

struct CpuKernels : BrazeKernels {
  CpuKernels(CpuDevice &, std::string_view code, int64_t count) : object(code) {
    for (int64_t i = 0; i < count; ++i)
      functions.push_back(
          object.find<BrazeCpuKernel>("kernel_" + std::to_string(i)));
  }

  SharedObject object;
  std::vector<BrazeCpuKernel *> functions;
};

class CpuStream : public BrazeStream {
public:
  CpuStream(CpuDevice &, int64_t threads) : mostThreads(threads) {}

  void begin(BrazeCall *next, const int64_t *) { call = next; }
  void launch(const BrazeLaunch &launch);
  void copyToDevice(int64_t target, const void *source, int64_t bytes) {
    copyToHost(toPointer(target), reinterpret_cast<int64_t>(source), bytes);
  }
  void copyToHost(void *target, int64_t source, int64_t bytes) {
    if (bytes > 0)
      std::memcpy(target, toPointer(source), bytes);
  }
  void finish() {
    if (pool)
      std::exchange(pool, nullptr)->release();
  }

private:
  /// The number of threads for a job. If it is more than one, `pool` is held.
  int64_t enlist(int64_t tasks, int64_t work);
  void copy(int64_t target, int64_t source, int64_t bytes);

  /// The least work, in cycles, for which an extra thread saves more than it
  /// costs.
  static constexpr int64_t leastWorkPerThread = 10'000;

  int64_t mostThreads;
  BrazeCall *call = nullptr;
  /// Held from a call's first parallel launch to its end.
  ThreadPool *pool = nullptr;
};

struct CpuPlatform {
  using Device = CpuDevice;
  using Kernels = CpuKernels;
  using Stream = CpuStream;

  static int64_t enumerate() { return 1; }

  static BrazeDeviceInfo describe(int64_t) {
    BrazeDeviceInfo info{"this machine's processor"};
    if (std::vector<std::string_view> levels = listLevels(); !levels.empty())
      levels.back().copy(info.arch, sizeof(info.arch) - 1);
    info.memoryBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return info;
  }

  static void accept(int64_t, std::string_view arch) {
    std::vector<std::string_view> archs = listArchs();
    if (!std::ranges::count(archs, arch))
      throw Error(Error::Kind::Artifact,
                  fmt::format("the model needs {}, which this machine lacks; "
                              "compile it for one of: {}",
                              arch, fmt::join(archs, ", ")));
  }
  static Device *open(int64_t) { return new Device; }
};

} // namespace

int64_t CpuStream::enlist(int64_t tasks, int64_t work) {
  int64_t threads = std::min({mostThreads, tasks, work / leastWorkPerThread});
  if (threads > 1 && !pool)
    pool = ThreadPool::tryAcquire();
  return pool ? threads : 1;
}

void CpuStream::copy(int64_t target, int64_t source, int64_t bytes) {
  constexpr int64_t taskBytes = 16384, bytesPerCycle = 8;
  int64_t tasks = (bytes + taskBytes - 1) / taskBytes;
  auto run = [&](int64_t begin, int64_t end) {
    int64_t start = begin * taskBytes;
    copyToHost(toPointer(target + start), source + start,
               std::min(end * taskBytes, bytes) - start);
  };
  if (int64_t threads = enlist(tasks, bytes / bytesPerCycle); threads > 1)
    pool->run(run, tasks, threads, /*isReversed=*/false);
  else
    run(0, tasks);
}

void CpuStream::launch(const BrazeLaunch &launch) {
  const int64_t *words = launch.arguments;
  if (launch.kernel == brazeCopyRow)
    return copy(words[0], words[1], words[2]);

  constexpr int64_t mostReversedTasks = 256;
  BrazeCpuKernel *kernel =
      static_cast<CpuKernels *>(launch.kernels)->functions[launch.kernel];
  auto run = [&](int64_t begin, int64_t end) {
    kernel(call, words, begin, end);
  };
  if (int64_t threads = enlist(launch.tasks, launch.work); threads > 1)
    pool->run(run, launch.tasks, threads, launch.prefersReverse);
  else if (launch.prefersReverse && launch.work >= leastWorkPerThread &&
           launch.tasks <= mostReversedTasks)
    for (int64_t task = launch.tasks; task > 0; --task)
      run(task - 1, task);
  else if (launch.tasks > 0)
    run(0, launch.tasks);
}

const BrazeDriver &runtime::getCpuDriver() {
  static constexpr BrazeDriver driver =
      makeDriverTable<CpuPlatform>("cpu", /*sharesHostMemory=*/true);
  return driver;
}
