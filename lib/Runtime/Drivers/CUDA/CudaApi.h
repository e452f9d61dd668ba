//===- CudaApi.h - What Braze calls of NVIDIA's -----------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVERS_CUDA_CUDAAPI_H
#define BRAZE_RUNTIME_DRIVERS_CUDA_CUDAAPI_H

#include <cstddef>
#include <cstdint>

/// The parts of the CUDA driver API that Braze uses, declared here so that
/// building needs no toolkit. A unit test compares them with `cuda.h`.
namespace braze::runtime::cuda {

struct Context;
struct Module;
struct Function;
struct Queue;
struct Event;
struct Graph;
struct GraphNode;
struct GraphExec;
struct ManagedDevice;
using Address = unsigned long long;

// NOLINTNEXTLINE(performance-enum-size)
enum class Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NoDevice = 100,
  InvalidDevice = 101,
  DeviceUnavailable = 46,
  InvalidImage = 200,
  InvalidContext = 201,
  EccUncorrectable = 214,
  InvalidPtx = 218,
  NvlinkUncorrectable = 220,
  Contained = 226,
  InvalidHandle = 400,
  IllegalAddress = 700,
  LaunchOutOfResources = 701,
  LaunchTimeout = 702,
  ContextIsDestroyed = 709,
  Assert = 710,
  HardwareStackError = 714,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  TensorMemoryLeak = 721,
  MpsClientTerminated = 810,
  CaptureUnsupported = 900,
  ExternalDevice = 911,
  Unknown = 999,
};

// NOLINTNEXTLINE(performance-enum-size)
enum class Attribute : int {
  ComputeMode = 20,
  CapabilityMajor = 75,
  CapabilityMinor = 76
};
// NOLINTNEXTLINE(performance-enum-size)
enum class FunctionAttribute : int { MostDynamicSharedBytes = 8 };
// NOLINTNEXTLINE(performance-enum-size)
enum class JitOption : int { ErrorLog = 5, ErrorLogBytes = 6 };

// NOLINTNEXTLINE(performance-enum-size)
enum class CaptureMode : int { Global = 0, Relaxed = 2 };
// NOLINTNEXTLINE(performance-enum-size)
enum class CaptureStatus : int { None = 0, Active = 1 };

inline constexpr int exclusiveProcessMode = 3;
inline constexpr unsigned nonBlockingQueue = 1, untimedEvent = 2;

struct KernelNode {
  Function *function;
  unsigned gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes;
  void **parameters, **extra;
  void *kernel;
  Context *context;
};

struct ProcessInfo {
  unsigned pid;
  unsigned long long usedBytes;
  unsigned gpuInstance, computeInstance;
};

// Each function's name here, its symbol, and its parameters.
// clang-format off
#define BRAZE_CUDA_FUNCTIONS(X)                                                \
  X(init, cuInit, unsigned)                                                    \
  X(getErrorString, cuGetErrorString, Result, const char **)                   \
  X(driverGetVersion, cuDriverGetVersion, int *)                               \
  X(deviceGetCount, cuDeviceGetCount, int *)                                   \
  X(deviceGet, cuDeviceGet, int *, int)                                        \
  X(deviceGetName, cuDeviceGetName, char *, int, int)                          \
  X(deviceGetBusId, cuDeviceGetPCIBusId, char *, int, int)                     \
  X(deviceGetAttribute, cuDeviceGetAttribute, int *, Attribute, int)           \
  X(deviceTotalMem, cuDeviceTotalMem_v2, size_t *, int)                        \
  X(contextRetain, cuDevicePrimaryCtxRetain, Context **, int)                  \
  X(contextRelease, cuDevicePrimaryCtxRelease_v2, int)                         \
  X(contextPush, cuCtxPushCurrent_v2, Context *)                               \
  X(contextPop, cuCtxPopCurrent_v2, Context **)                                \
  X(moduleLoad, cuModuleLoadDataEx, Module **, const void *, unsigned,         \
    JitOption *, void **)                                                      \
  X(moduleUnload, cuModuleUnload, Module *)                                    \
  X(moduleGetFunction, cuModuleGetFunction, Function **, Module *,             \
    const char *)                                                              \
  X(functionSetAttribute, cuFuncSetAttribute, Function *, FunctionAttribute,   \
    int)                                                                       \
  X(memAlloc, cuMemAlloc_v2, Address *, size_t)                                \
  X(memFree, cuMemFree_v2, Address)                                            \
  X(copyToDevice, cuMemcpyHtoDAsync_v2, Address, const void *, size_t,         \
    Queue *)                                                                   \
  X(copyToHost, cuMemcpyDtoHAsync_v2, void *, Address, size_t, Queue *)        \
  X(queueCreate, cuStreamCreate, Queue **, unsigned)                           \
  X(queueDestroy, cuStreamDestroy_v2, Queue *)                                 \
  X(queueSynchronize, cuStreamSynchronize, Queue *)                            \
  X(queueWaitEvent, cuStreamWaitEvent, Queue *, Event *, unsigned)             \
  X(eventCreate, cuEventCreate, Event **, unsigned)                            \
  X(eventDestroy, cuEventDestroy_v2, Event *)                                  \
  X(eventRecord, cuEventRecord, Event *, Queue *)                              \
  X(eventSynchronize, cuEventSynchronize, Event *)                             \
  X(captureBegin, cuStreamBeginCapture_v2, Queue *, CaptureMode)               \
  X(captureEnd, cuStreamEndCapture, Queue *, Graph **)                         \
  X(captureGetStatus, cuStreamIsCapturing, Queue *, CaptureStatus *)           \
  X(captureExchangeMode, cuThreadExchangeStreamCaptureMode, CaptureMode *)     \
  X(launchKernel, cuLaunchKernel, Function *, unsigned, unsigned, unsigned,    \
    unsigned, unsigned, unsigned, unsigned, Queue *, void **, void **)         \
  X(graphCreate, cuGraphCreate, Graph **, unsigned)                            \
  X(graphDestroy, cuGraphDestroy, Graph *)                                     \
  X(graphInstantiate, cuGraphInstantiateWithFlags, GraphExec **, Graph *,      \
    unsigned long long)                                                        \
  X(graphLaunch, cuGraphLaunch, GraphExec *, Queue *)                          \
  X(graphExecDestroy, cuGraphExecDestroy, GraphExec *)

// Missing from drivers that are too old, which must still tell their version.
#define BRAZE_CUDA_12_FUNCTIONS(X)                                             \
  X(graphAddNode, cuGraphAddKernelNode_v2, GraphNode **, Graph *,              \
    GraphNode *const *, size_t, const KernelNode *)                            \
  X(graphSetNode, cuGraphExecKernelNodeSetParams_v2, GraphExec *, GraphNode *, \
    const KernelNode *)

// From the management library, which alone knows who holds a device.
#define BRAZE_NVML_FUNCTIONS(X)                                                \
  X(managementInit, nvmlInit_v2)                                               \
  X(managementFindDevice, nvmlDeviceGetHandleByPciBusId_v2, const char *,      \
    ManagedDevice **)                                                          \
  X(managementListProcesses, nvmlDeviceGetComputeRunningProcesses_v3,          \
    ManagedDevice *, unsigned *, ProcessInfo *)
// clang-format on

struct Api {
#define BRAZE_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;
  BRAZE_CUDA_FUNCTIONS(BRAZE_DECLARE)
  BRAZE_CUDA_12_FUNCTIONS(BRAZE_DECLARE)
  BRAZE_NVML_FUNCTIONS(BRAZE_DECLARE)
#undef BRAZE_DECLARE

  /// Throws an `Error` if `result` is a failure. `deed` completes the message
  /// "cannot ...".
  void check(Result result, const char *deed) const {
    if (result != Result::Success)
      raise(result, deed);
  }
  [[noreturn]] void raise(Result result, const char *deed) const;
};

/// Opens NVIDIA's libraries. Throws an `Error` if there is no driver.
const Api &getNvidiaApi();
/// Throws an `Error` if `BRAZE_SIM` is malformed. Its address is null in a
/// program that does not link the simulator.
[[gnu::weak]] const Api &getSimulatedApi();

} // namespace braze::runtime::cuda

#endif // BRAZE_RUNTIME_DRIVERS_CUDA_CUDAAPI_H
