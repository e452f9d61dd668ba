//===- CudaDriver.cpp - The driver of GPUs, real or simulated -------------===//

#include "LaunchGraph.h"
#include "braze/Runtime/DriverTable.h"
#include "braze/Runtime/HostMemory.h"

#include <fmt/format.h>

using namespace braze;
using namespace braze::runtime;
using namespace braze::runtime::cuda;

namespace {

/// Gathers launches until the host has to wait or the call ends, so that each
/// such run can be one graph. After a failure it is fit only to be destroyed.
class CudaStream : public BrazeStream {
public:
  CudaStream(CudaDevice &device, int64_t /*threads*/)
      : device(device), api(device.api), replayer(device) {
    device.within([&] {
      api.check(api.queueCreate(&ownQueue, nonBlockingQueue),
                "create a stream");
      queue = ownQueue;
      device.followChain(queue);
    });
  }
  CudaStream(const CudaStream &) = delete;
  CudaStream &operator=(const CudaStream &) = delete;
  ~CudaStream();

  void begin(BrazeCall *next, const int64_t *callersQueue);
  void launch(const BrazeLaunch &launch);
  void copyToDevice(int64_t target, const void *source, int64_t bytes);
  void copyToHost(void *target, int64_t source, int64_t bytes);
  void finish() { copyToHost(nullptr, 0, 0); }
  void flush();

private:
  void expectNoCapture(const char *reason) const;
  // These need the context to be current.
  void submit();
  void wait();

  CudaDevice &device;
  const Api &api;
  Queue *ownQueue = nullptr, *queue = nullptr;
  LaunchList pending, submitted;
  LaunchReplayer replayer;
  BrazeCall *call = nullptr;
  /// The address of a `BrazeCheckStatus`, once there has been a check.
  int64_t status = 0;
  bool isCaptured = false;
  /// What has been queued since the last wait or flush.
  bool hasChecks = false, readsHost = false, hasWork = false;
  /// Whether the call has flushed work, which its next wait must include.
  bool hasFlushed = false;
};

template <const Api &(*GetApi)()>
struct CudaPlatform {
  using Device = CudaDevice;
  using Kernels = CudaKernels;
  using Stream = CudaStream;

  static int64_t enumerate() { return Device::enumerate(GetApi()); }
  static BrazeDeviceInfo describe(int64_t ordinal) {
    return Device::describe(GetApi(), ordinal);
  }
  static void accept(int64_t ordinal, const char *arch) {
    Device::accept(GetApi(), ordinal, arch);
  }
  static Device *open(int64_t ordinal) { return new Device(GetApi(), ordinal); }
};

} // namespace

CudaStream::~CudaStream() {
  device.release([&] {
    if (hasWork && !isCaptured)
      api.queueSynchronize(queue);
    api.queueDestroy(ownQueue);
  });
  if (status)
    device.free(status);
}

void CudaStream::begin(BrazeCall *next, const int64_t *callersQueue) {
  call = next;
  queue = callersQueue ? reinterpret_cast<Queue *>(toPointer(*callersQueue))
                       : ownQueue;
  hasFlushed = false;
  device.within([&] {
    CaptureStatus capture = CaptureStatus::None;
    if (callersQueue)
      api.check(api.captureGetStatus(queue, &capture), "query a stream");
    isCaptured = capture != CaptureStatus::None;
    if (!isCaptured)
      device.followChain(queue);
  });
}

void CudaStream::expectNoCapture(const char *reason) const {
  if (isCaptured)
    throw Error(Error::Kind::Input,
                fmt::format("the call cannot be captured in a CUDA graph, "
                            "since it {}",
                            reason));
}

void CudaStream::launch(const BrazeLaunch &launch) {
  // Keeps the GPU busy while the host goes through a long loop.
  constexpr size_t mostPending = 2048;
  int64_t blocks = launch.tasks;
  if (launch.kernel == brazeCopyRow)
    blocks =
        (launch.arguments[2] + brazeCopyBlockBytes - 1) / brazeCopyBlockBytes;
  if (blocks <= 0)
    return;
  if (blocks > INT32_MAX)
    throw Error(
        Error::Kind::Execution,
        fmt::format("a kernel needs {} blocks, and a GPU launches at most {}",
                    blocks, INT32_MAX));
  int64_t work =
      launch.kernel == brazeCopyRow ? brazeChecksNothing : launch.work;
  if (work < brazeChecksNothing) {
    expectNoCapture("checks indices or other values on the device, or was "
                    "compiled by an earlier release");
    hasChecks = true;
  }
  if (hasChecks && !status) {
    static constexpr BrazeCheckStatus clear{};
    status = device.allocate(sizeof(clear));
    copyToDevice(status, &clear, sizeof(clear));
  }
  auto &kernels = *static_cast<CudaKernels *>(launch.kernels);
  int64_t sharedBytes = work % brazeChecksNothing;
  if (sharedBytes)
    kernels.allowSharedBytes(launch.kernel, sharedBytes);
  pending.launches.push_back(
      {kernels.get(launch.kernel), unsigned(blocks), pending.words.size(),
       size_t(1 + launch.argumentCount), unsigned(sharedBytes)});
  pending.words.push_back(status);
  pending.words.insert(pending.words.end(), launch.arguments,
                       launch.arguments + launch.argumentCount);
  if (pending.launches.size() == mostPending)
    device.within([&] { submit(); });
}

void CudaStream::submit() {
  if (pending.launches.empty())
    return;
  hasWork = true;
  // Clear the pending launches first, so that a failure cannot make them run
  // twice.
  std::swap(pending, submitted);
  pending.launches.clear();
  pending.words.clear();
  if (isCaptured)
    replayer.launchEach(submitted, queue);
  else
    replayer.submit(submitted, queue);
}

void CudaStream::wait() {
  BrazeCheckStatus outcome{};
  if (std::exchange(hasChecks, false))
    api.check(api.copyToHost(&outcome, status, sizeof(outcome), queue),
              "copy from the GPU");
  bool isBusy = hasWork || hasFlushed;
  hasWork = hasFlushed = readsHost = false;
  if (isBusy)
    api.check(api.queueSynchronize(queue), "wait for the GPU");
  if (outcome.site)
    call->services->require(call, -1, outcome.site - 1, outcome.firstDetail,
                            outcome.secondDetail);
}

void CudaStream::copyToDevice(int64_t target, const void *source,
                              int64_t bytes) {
  if (bytes <= 0)
    return;
  expectNoCapture("takes a tensor or a number from the host");
  // CUDA reads pageable memory before it returns, but pinned memory later, and
  // `source` may be pinned. Staging a small tensor in pageable memory avoids a
  // wait.
  constexpr int64_t mostStaged = int64_t(1) << 16;
  std::string staged;
  if (bytes <= mostStaged)
    source = staged.assign(static_cast<const char *>(source), bytes).data();
  else
    readsHost = true;
  device.within([&] {
    submit();
    hasWork = true;
    api.check(api.copyToDevice(target, source, bytes, queue),
              "copy to the GPU");
  });
}

void CudaStream::flush() {
  if (hasChecks || readsHost)
    return finish();
  device.within([&] {
    submit();
    if (hasWork && !isCaptured) {
      device.extendChain(queue);
      hasFlushed = true;
    }
    hasWork = false;
  });
}

void CudaStream::copyToHost(void *target, int64_t source, int64_t bytes) {
  expectNoCapture("waits for the device, to read a size, a condition or a "
                  "tensor");
  device.within([&] {
    submit();
    if (bytes > 0) {
      hasWork = true;
      api.check(api.copyToHost(target, source, bytes, queue),
                "copy from the GPU");
    }
    wait();
  });
}

const BrazeDriver &runtime::getCudaDriver() {
  static constexpr BrazeDriver driver =
      makeDriverTable<CudaPlatform<getNvidiaApi>>("cuda",
                                                  /*sharesHostMemory=*/false);
  return driver;
}

const BrazeDriver *runtime::findSimDriver() {
  static constexpr BrazeDriver driver =
      makeDriverTable<CudaPlatform<getSimulatedApi>>(
          "sim", /*sharesHostMemory=*/false);
  return &getSimulatedApi ? &driver : nullptr;
}
