//===- CudaDevice.cpp - A GPU's context and code --------------------------===//

#include "CudaDevice.h"

#include "braze/Runtime/CudaArch.h"
#include "braze/Runtime/Error.h"
#include "braze/Runtime/HostMemory.h"

#include <fmt/format.h>

using namespace braze;
using namespace braze::runtime;
using namespace braze::runtime::cuda;

static int findDevice(const Api &api, int64_t ordinal) {
  int device = 0;
  api.check(api.deviceGet(&device, int(ordinal)), "find the GPU");
  return device;
}

static int getAttribute(const Api &api, int device, Attribute attribute) {
  int value = 0;
  api.check(api.deviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

static int getCapability(const Api &api, int device) {
  return 10 * getAttribute(api, device, Attribute::CapabilityMajor) +
         getAttribute(api, device, Attribute::CapabilityMinor);
}

/// 0 if the device can be shared, is free, or its holder cannot be found out.
static int64_t findHolder(const Api &api, int device) {
  if (getAttribute(api, device, Attribute::ComputeMode) !=
          exclusiveProcessMode ||
      !api.managementInit || !api.managementFindDevice ||
      !api.managementListProcesses)
    return 0;
  // CUDA and the management library number the devices differently.
  std::array<char, 32> bus{};
  api.check(api.deviceGetBusId(bus.data(), bus.size(), device),
            "query the GPU");
  ManagedDevice *managed = nullptr;
  std::array<ProcessInfo, 64> processes{};
  unsigned count = processes.size();
  bool isKnown =
      api.managementInit() == Result::Success &&
      api.managementFindDevice(bus.data(), &managed) == Result::Success &&
      api.managementListProcesses(managed, &count, processes.data()) ==
          Result::Success;
  return isKnown && count ? processes[0].pid : 0;
}

int64_t CudaDevice::enumerate(const Api &api) {
  // Whatever goes wrong this early, no device was there to be lost.
  try {
    int count = 0;
    api.check(api.init(0), "start the NVIDIA driver");
    api.check(api.deviceGetCount(&count), "count the GPUs");
    return count;
  } catch (const Error &error) {
    throw Error(Error::Kind::DeviceUnavailable, error.what());
  }
}

BrazeDeviceInfo CudaDevice::describe(const Api &api, int64_t ordinal) {
  int device = findDevice(api, ordinal);
  BrazeDeviceInfo info{};
  size_t bytes = 0;
  api.check(api.deviceGetName(info.model, sizeof(info.model) - 1, device),
            "query the GPU");
  api.check(api.deviceTotalMem(&bytes, device), "query the GPU");
  fmt::format("sm_{}", getCapability(api, device))
      .copy(info.arch, sizeof(info.arch) - 1);
  info.memoryBytes = int64_t(bytes);
  info.holder = findHolder(api, device);
  return info;
}

void CudaDevice::accept(const Api &api, int64_t ordinal,
                        std::string_view name) {
  const CudaArch *arch = CudaArch::find(name);
  if (!arch)
    throw Error(
        Error::Kind::Artifact,
        fmt::format(
            "this release does not know the architecture {}; upgrade Braze",
            name));
  int version = 0;
  api.check(api.driverGetVersion(&version), "query the NVIDIA driver");
  auto show = [](int number) {
    return fmt::format("{}.{} ({})", number / 1000, number % 1000 / 10, number);
  };
  if (version < arch->driverVersion || !api.graphAddNode || !api.graphSetNode)
    throw Error(Error::Kind::DeviceUnavailable,
                fmt::format("the model needs a driver for CUDA {} or later, "
                            "and this one is for {}; upgrade the NVIDIA driver",
                            show(arch->driverVersion), show(version)));
  if (int capability = getCapability(api, findDevice(api, ordinal));
      capability < arch->capability)
    throw Error(Error::Kind::Artifact,
                fmt::format("the model needs {} or later, and the GPU is sm_{}",
                            name, capability));
}

CudaDevice::CudaDevice(const Api &api, int64_t ordinal)
    : api(api), device(findDevice(api, ordinal)) {
  Result result = api.contextRetain(&context, device);
  // A GPU whose compute mode is "prohibited" returns `Unknown`.
  api.check(result == Result::Unknown ? Result::DeviceUnavailable : result,
            "open the GPU");
  try {
    within([&] {
      api.check(api.eventCreate(&chainEnd, untimedEvent), "create an event");
    });
  } catch (...) {
    api.contextRelease(device);
    throw;
  }
}

CudaDevice::~CudaDevice() {
  release([&] { api.eventDestroy(chainEnd); });
  api.contextRelease(device);
}

void CudaDevice::followChain(Queue *queue) {
  api.check(api.queueWaitEvent(queue, chainEnd, 0), "order two streams");
}

void CudaDevice::extendChain(Queue *queue) {
  std::scoped_lock lock(chainMutex);
  // Another thread may have extended it since this queue last followed it.
  followChain(queue);
  api.check(api.eventRecord(chainEnd, queue), "record an event");
}

int64_t CudaDevice::allocate(int64_t bytes) {
  Address address = 0;
  within([&] {
    // CUDA refuses 0 bytes.
    Result result = bytes < 0
                        ? Result::OutOfMemory
                        : api.memAlloc(&address, std::max<int64_t>(bytes, 1));
    if (result != Result::Success)
      api.raise(result,
                fmt::format("allocate {} bytes on the device", bytes).c_str());
  });
  return int64_t(address);
}

void CudaDevice::free(int64_t address) {
  release([&] {
    awaitChain();
    api.memFree(address);
  });
}

CudaKernels::CudaKernels(CudaDevice &device, std::string_view code,
                         int64_t count)
    : device(device) {
  const Api &api = device.api;
  try {
    device.within([&] {
      std::string log(4096, '\0');
      std::array options{JitOption::ErrorLog, JitOption::ErrorLogBytes};
      // CUDA takes the log's size cast to a pointer.
      std::array<void *, 2> values{log.data(), toPointer(std::ssize(log) - 1)};
      Result result = api.moduleLoad(&module, code.data(), options.size(),
                                     options.data(), values.data());
      log.resize(log.find('\0'));
      api.check(result, ("load the model's kernels" +
                         (log.empty() ? "" : " (" + log + ")"))
                            .c_str());
      for (int64_t i = brazeCopyRow; i < count; ++i) {
        std::string name =
            i == brazeCopyRow ? "copy_bytes" : fmt::format("kernel_{}", i);
        api.check(api.moduleGetFunction(&functions.emplace_back(), module,
                                        name.c_str()),
                  "find a kernel");
      }
    });
  } catch (...) {
    unload();
    throw;
  }
}

void CudaKernels::allowSharedBytes(int64_t kernel, int64_t bytes) {
  std::scoped_lock lock(mutex);
  if (allowed.contains(kernel))
    return;
  device.within([&] {
    device.api.check(
        device.api.functionSetAttribute(
            get(kernel), FunctionAttribute::MostDynamicSharedBytes, int(bytes)),
        "give a kernel its shared memory");
  });
  allowed.insert(kernel);
}

void CudaKernels::unload() {
  if (module)
    device.release([&] {
      device.awaitChain();
      device.api.moduleUnload(module);
    });
}
