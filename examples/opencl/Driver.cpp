//===- Driver.cpp - The driver of OpenCL devices --------------------------===//

#include "braze/Runtime/DriverTable.h"
#include "braze/Runtime/Plugin.h"

#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <unistd.h>

#include <algorithm>
#include <mutex>

using braze::Error;

static void check(cl_int code, const std::string &action) {
  if (code == CL_SUCCESS)
    return;
  bool isFull = code == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                code == CL_INVALID_BUFFER_SIZE || code == CL_OUT_OF_HOST_MEMORY;
  throw Error(isFull                        ? Error::Kind::DeviceMemory
              : code == CL_OUT_OF_RESOURCES ? Error::Kind::DeviceLost
                                            : Error::Kind::Execution,
              "OpenCL cannot " + action + " (error " + std::to_string(code) +
                  ")");
}

/// OpenCL's threads do not survive a fork, so the child would wait for ever.
static void expectSameProcess() {
  static const pid_t starter = getpid();
  if (getpid() != starter)
    throw Error(Error::Kind::DeviceUnavailable,
                "the process forked after OpenCL started; load the model after "
                "the fork, or spawn");
}

/// Those of all platforms.
static std::vector<cl::Device> listDevices() {
  expectSameProcess();
  static const std::vector<cl::Device> all = [] {
    std::vector<cl::Platform> platforms;
    cl::Platform::get(&platforms);
    std::vector<cl::Device> found;
    for (const cl::Platform &platform : platforms)
      if (std::vector<cl::Device> own;
          !platform.getDevices(CL_DEVICE_TYPE_ALL, &own))
        found.insert(found.end(), own.begin(), own.end());
    return found;
  }();
  if (all.empty())
    throw Error(Error::Kind::DeviceUnavailable,
                "no OpenCL platform has a device");
  return all;
}

namespace {
/// The runtime adds offsets to addresses, which OpenCL's buffers lack. So an
/// address is a buffer's number, from 1, above this many bits of offset.
constexpr int offsetBits = 40;

struct Place {
  cl::Buffer buffer;
  cl_ulong offset;
};

class Device : public BrazeDevice {
public:
  explicit Device(const cl::Device &handle) : handle(handle) {
    cl_int code = 0;
    context = cl::Context(handle, nullptr, nullptr, nullptr, &code);
    check(code, "open the device");
  }

  int64_t allocate(int64_t bytes) {
    expectSameProcess();
    cl_int code = CL_INVALID_BUFFER_SIZE;
    cl::Buffer buffer;
    if (bytes >> offsetBits == 0)
      buffer = {context, CL_MEM_READ_WRITE, size_t(std::max<int64_t>(bytes, 1)),
                nullptr, &code};
    check(code, "allocate " + std::to_string(bytes) + " bytes");
    std::scoped_lock lock(mutex);
    auto slot = std::find_if(buffers.begin() + 1, buffers.end(),
                             [](const cl::Buffer &x) { return !x(); });
    if (slot == buffers.end())
      slot = buffers.emplace(slot);
    *slot = buffer;
    return (slot - buffers.begin()) << offsetBits;
  }

  void free(int64_t address) {
    std::scoped_lock lock(mutex);
    buffers[address >> offsetBits] = {};
  }

  Place find(int64_t address) {
    std::scoped_lock lock(mutex);
    return {buffers.at(address >> offsetBits),
            cl_ulong(address) % (cl_ulong(1) << offsetBits)};
  }

  const cl::Device handle;
  cl::Context context;

private:
  std::mutex mutex;
  std::vector<cl::Buffer> buffers{1};
};

struct Kernels : BrazeKernels {
  Kernels(Device &device, std::string_view source, int64_t count) {
    cl::Program program(device.context, std::string(source));
    if (program.build(
            "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"))
      throw Error(
          Error::Kind::Artifact,
          "OpenCL cannot compile the model: " +
              program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device.handle));
    for (int64_t i = 0; i < count; ++i) {
      cl_int code = 0;
      all.emplace_back(program, ("kernel_" + std::to_string(i)).c_str(), &code);
      check(code, "find a kernel");
    }
  }

  std::vector<cl::Kernel> all;
  /// A kernel holds its arguments until it is queued.
  std::mutex mutex;
};

class Stream : public BrazeStream {
public:
  Stream(Device &device, int64_t /*threads*/) : device(device) {
    expectSameProcess();
    cl_int code = 0;
    queue = cl::CommandQueue(device.context, device.handle, 0, &code);
    check(code, "create a queue");
    BrazeCheckStatus clear{};
    status = {device.context, CL_MEM_COPY_HOST_PTR, sizeof(clear), &clear,
              &code};
    check(code, "allocate a status");
  }
  Stream(const Stream &) = delete;
  Stream &operator=(const Stream &) = delete;
  ~Stream() {
    // After a failure, a copy may still be reading the caller's memory.
    if (hasWork)
      queue.finish();
  }

  void begin(BrazeCall *next, const int64_t * /*queue*/) {
    expectSameProcess();
    call = next;
  }

  void launch(const BrazeLaunch &launch) {
    const int64_t *words = launch.arguments;
    if (launch.kernel == brazeCopyRow)
      return copy(words[0], words[1], words[2]);
    if (launch.tasks <= 0)
      return;
    auto &kernels = *static_cast<Kernels *>(launch.kernels);
    std::scoped_lock lock(kernels.mutex);
    cl::Kernel &kernel = kernels.all[launch.kernel];
    cl_uint position = 0;
    auto pass = [&](const auto &value) {
      check(kernel.setArg(position++, value), "pass an argument");
    };
    pass(status);
    // The buffers come first, and each takes a second parameter.
    int64_t buffers =
        kernel.getInfo<CL_KERNEL_NUM_ARGS>() - 1 - launch.argumentCount;
    for (int64_t i = 0; i < buffers; ++i) {
      auto [buffer, offset] = device.find(words[i]);
      pass(buffer);
      pass(offset);
    }
    std::for_each(words + buffers, words + launch.argumentCount, pass);

    // One size for all launches, since a driver may compile anew for each.
    size_t group = std::min<size_t>(
        64, kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device.handle));
    size_t items = (launch.tasks + group - 1) / group * group;
    hasWork = hasKernels = true;
    check(queue.enqueueNDRangeKernel(kernel, cl::NullRange, items, group),
          "launch a kernel");
  }

  void copyToDevice(int64_t target, const void *source, int64_t bytes) {
    if (bytes <= 0)
      return;
    auto [buffer, offset] = device.find(target);
    hasWork = true;
    check(queue.enqueueWriteBuffer(buffer, false, offset, bytes, source),
          "copy to the device");
  }

  void copyToHost(void *target, int64_t source, int64_t bytes) {
    if (auto [buffer, offset] = device.find(source); bytes > 0)
      check(queue.enqueueReadBuffer(buffer, true, offset, bytes, target),
            "copy from the device");
    finish();
  }

  void finish() {
    BrazeCheckStatus outcome{};
    if (std::exchange(hasKernels, false))
      check(queue.enqueueReadBuffer(status, true, 0, sizeof(outcome), &outcome),
            "read the status");
    if (std::exchange(hasWork, false))
      check(queue.finish(), "wait for the device");
    // The runtime gives up a stream whose call has failed, so nothing resets
    // this.
    if (outcome.site)
      call->services->require(call, -1, outcome.site - 1, outcome.firstDetail,
                              outcome.secondDetail);
  }

private:
  void copy(int64_t target, int64_t source, int64_t bytes) {
    if (bytes <= 0 || target == source)
      return;
    Place to = device.find(target), from = device.find(source);
    hasWork = true;
    check(queue.enqueueCopyBuffer(from.buffer, to.buffer, from.offset,
                                  to.offset, bytes),
          "copy");
  }

  Device &device;
  cl::CommandQueue queue;
  /// A `BrazeCheckStatus`.
  cl::Buffer status;
  BrazeCall *call = nullptr;
  /// What has been queued since the last wait.
  bool hasWork = false, hasKernels = false;
};

struct Platform {
  using Device = ::Device;
  using Kernels = ::Kernels;
  using Stream = ::Stream;

  static int64_t enumerate() { return std::ssize(listDevices()); }

  static BrazeDeviceInfo describe(int64_t ordinal) {
    cl::Device device = listDevices().at(ordinal);
    BrazeDeviceInfo info{.arch = "opencl-1.2"};
    device.getInfo<CL_DEVICE_NAME>().copy(info.model, sizeof(info.model) - 1);
    info.memoryBytes = int64_t(device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>());
    return info;
  }

  /// A device with less than IEEE's floats would quietly differ from PyTorch.
  static void accept(int64_t ordinal, std::string_view arch) {
    constexpr cl_device_fp_config needed = CL_FP_DENORM | CL_FP_INF_NAN |
                                           CL_FP_ROUND_TO_NEAREST |
                                           CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    cl::Device device = listDevices().at(ordinal);
    if (arch != describe(ordinal).arch ||
        !device.getInfo<CL_DEVICE_ENDIAN_LITTLE>() ||
        (device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & needed) != needed)
      throw Error(
          Error::Kind::Artifact,
          "the model needs a little-endian " + std::string(arch) +
              " device with subnormal floats and correctly rounded division");
  }

  static Device *open(int64_t ordinal) {
    return new Device(listDevices().at(ordinal));
  }
};

constexpr BrazeDriver driver = braze::runtime::makeDriverTable<Platform>(
    "opencl", /*sharesHostMemory=*/false);
} // namespace

BRAZE_DRIVER_PLUGIN(driver);
