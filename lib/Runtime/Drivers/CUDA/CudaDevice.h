//===- CudaDevice.h - A GPU's context and code ------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVERS_CUDA_CUDADEVICE_H
#define BRAZE_RUNTIME_DRIVERS_CUDA_CUDADEVICE_H

#include "CudaApi.h"
#include "braze/Runtime/Driver.h"

#include <mutex>
#include <set>
#include <string_view>
#include <vector>

namespace braze::runtime::cuda {

/// Holds the primary context, which is the one that PyTorch uses.
class CudaDevice : public BrazeDevice {
public:
  static int64_t enumerate(const Api &api);
  static BrazeDeviceInfo describe(const Api &api, int64_t ordinal);
  static void accept(const Api &api, int64_t ordinal, std::string_view arch);

  CudaDevice(const Api &api, int64_t ordinal);
  CudaDevice(const CudaDevice &) = delete;
  CudaDevice &operator=(const CudaDevice &) = delete;
  ~CudaDevice();

  int64_t allocate(int64_t bytes);
  void free(int64_t address);

  // One event orders all work that nobody has waited for into a "chain", across
  // queues, so that an arena, state or a tensor can pass from call to call. The
  // next three functions need the context to be current.

  /// What is put into `queue` from now on comes after the chain.
  void followChain(Queue *queue);
  /// Appends the work that is in `queue` to the chain.
  void extendChain(Queue *queue);
  /// Must be called before freeing anything that the chain's work may use.
  void awaitChain() const { api.eventSynchronize(chainEnd); }

  /// Runs `action` with the context current, and then restores the thread's.
  void within(const auto &action) {
    api.check(api.contextPush(context), "enter the GPU's context");
    Visit visit(api);
    action();
  }

  /// Like `within`, for freeing a resource. Errors are ignored, since freeing
  /// fails only in a dead context, whose resources go with it.
  void release(const auto &action) noexcept {
    if (api.contextPush(context) != Result::Success)
      return;
    Visit visit(api);
    action();
  }

  const Api &api;

private:
  /// Pops the context when destroyed. Until then the thread is in relaxed
  /// capture mode, so that allocating or waiting does not invalidate a graph
  /// capture.
  struct Visit {
    explicit Visit(const Api &api) : api(api) {
      api.captureExchangeMode(&mode);
    }
    Visit(const Visit &) = delete;
    Visit &operator=(const Visit &) = delete;
    ~Visit() {
      api.captureExchangeMode(&mode);
      Context *popped = nullptr;
      api.contextPop(&popped);
    }
    const Api &api;
    CaptureMode mode = CaptureMode::Relaxed;
  };

  int device;
  Context *context = nullptr;
  std::mutex chainMutex;
  Event *chainEnd = nullptr;
};

class CudaKernels : public BrazeKernels {
public:
  CudaKernels(CudaDevice &device, std::string_view code, int64_t count);
  CudaKernels(const CudaKernels &) = delete;
  CudaKernels &operator=(const CudaKernels &) = delete;
  ~CudaKernels() { unload(); }

  /// Takes a kernel's number, or `brazeCopyRow`.
  Function *get(int64_t kernel) const {
    return functions[kernel - brazeCopyRow];
  }
  /// Lets the kernel be launched with this much dynamic shared memory, which
  /// must be the same each time.
  void allowSharedBytes(int64_t kernel, int64_t bytes);

private:
  void unload();

  CudaDevice &device;
  Module *module = nullptr;
  std::vector<Function *> functions;
  std::mutex mutex;
  std::set<int64_t> allowed;
};

} // namespace braze::runtime::cuda

#endif // BRAZE_RUNTIME_DRIVERS_CUDA_CUDADEVICE_H
