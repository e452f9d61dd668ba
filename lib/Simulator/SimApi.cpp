//===- SimApi.cpp - NVIDIA's libraries, on simulated devices --------------===//

#include "SimDevice.h"
#include "System/SharedObject.h"
#include "braze/Runtime/Driver.h"
#include "braze/Runtime/Error.h"

#include <fmt/format.h>

#include <cstring>
#include <deque>

using namespace braze;
using namespace braze::runtime;
using namespace braze::runtime::cuda;
using sim::Fault;
using sim::SimDevice;

struct cuda::Context : SimDevice {
  using SimDevice::SimDevice;

  std::mutex capturesMutex;
  /// What each queue that is being captured has been given so far.
  std::map<const Queue *, Graph *> captures;
};
struct cuda::Function {
  const BrazeSimKernel *kernel;
  std::string name;
  /// Set by `functionSetAttribute`, which overrides the default limit on shared
  /// memory.
  std::optional<int64_t> mostDynamicSharedBytes;
};
struct cuda::Module {
  explicit Module(std::string_view code) : object(code) {}

  SharedObject object;
  std::deque<Function> functions;
};
struct cuda::Queue {};
struct cuda::Event {
  sim::WorkQueues::Mark mark;
};
struct cuda::GraphNode {
  size_t position;
  sim::Launch launch;
};
struct cuda::Graph {
  std::deque<GraphNode> nodes;
};
struct cuda::GraphExec : Graph {};

namespace {
struct Machine {
  Machine() {
    if (const char *text = std::getenv("BRAZE_SIM"))
      settings = sim::Settings::parse(text);
    if (getCpuDriver().accept(0, "x86-64-v3"))
      throw Error(Error::Kind::DeviceUnavailable,
                  "the simulator needs a processor with AVX2 and FMA");
    for (int64_t i = 0; i < settings.devices; ++i)
      devices.emplace_back(settings, i);
  }

  sim::Settings settings;
  std::deque<Context> devices;
};

/// Never destroyed, since models may outlive static objects.
Machine &getMachine() {
  static auto *machine = new Machine;
  return *machine;
}

// Plain data, so that it is still there for a model that a static object owns.
struct ThreadState {
  std::array<Context *, 8> contexts;
  size_t depth;
  CaptureMode captureMode;
  std::array<char, 512> reason;
};
thread_local ThreadState threadState;

void expect(bool holds, Result result, const char *complaint) {
  if (!holds)
    throw Fault{result, complaint};
}

Context &getDevice(int ordinal) {
  expect(ordinal >= 0 && ordinal < std::ssize(getMachine().devices),
         Result::InvalidDevice, "there is no such device");
  return getMachine().devices[ordinal];
}

Context &getCurrent() {
  expect(threadState.depth > 0, Result::InvalidContext,
         "no context is current");
  return *threadState.contexts[threadState.depth - 1];
}

Context &getLiving() {
  getCurrent().expectAlive();
  return getCurrent();
}

Graph *findCapture(const Queue *queue) {
  Context &context = getCurrent();
  std::scoped_lock lock(context.capturesMutex);
  auto found = context.captures.find(queue);
  return found == context.captures.end() ? nullptr : found->second;
}

/// The current context, for an API call that a graph cannot capture. Throws if
/// `queue` is being captured.
Context &getUncaptured(const Queue *queue) {
  expect(!findCapture(queue), Result::CaptureUnsupported,
         "the stream is being captured");
  return getLiving();
}

/// Fails a call outside any stream, such as an allocation, while a stream is
/// being captured, unless the thread is in relaxed mode.
void expectSafeForCaptures() {
  Context &context = getCurrent();
  std::scoped_lock lock(context.capturesMutex);
  expect(context.captures.empty() ||
             threadState.captureMode == CaptureMode::Relaxed,
         Result::CaptureUnsupported, "a stream is being captured");
}

void copyText(std::string_view text, char *buffer, int bytes) {
  buffer[text.copy(buffer, bytes - 1)] = '\0';
}

/// Holds a launch to the limits of every GPU from sm_80 on.
sim::Launch makeLaunch(const KernelNode &node) {
  constexpr int64_t mostThreads = 1024, mostSharedBytes = int64_t(48) << 10,
                    mostParameters = 4096 / 8;
  const BrazeSimKernel &kernel = *node.function->kernel;
  expect(node.gridY == 1 && node.gridZ == 1 && node.blockY == 1 &&
             node.blockZ == 1,
         Result::InvalidValue,
         "the simulator has only one-dimensional launches");
  expect(node.gridX > 0 && node.gridX <= INT32_MAX, Result::InvalidValue,
         "a grid has from 1 to 2147483647 blocks");
  expect(node.blockX > 0 &&
             node.blockX <= std::min(mostThreads, kernel.mostThreads),
         Result::InvalidValue,
         "a block has no threads, or more than the kernel or a GPU allows");
  expect(node.sharedBytes <= node.function->mostDynamicSharedBytes.value_or(
                                 mostSharedBytes - kernel.sharedBytes),
         Result::LaunchOutOfResources,
         "a block has at most 48 KiB of shared memory, or what its kernel has "
         "been allowed");
  expect(kernel.parameterCount <= mostParameters, Result::LaunchOutOfResources,
         "a kernel has at most 4096 bytes of parameters");
  sim::Launch launch{&kernel, node.function->name, node.gridX, node.blockX,
                     node.sharedBytes};
  for (void *parameter : std::span(node.parameters, kernel.parameterCount))
    launch.parameters.push_back(*static_cast<int64_t *>(parameter));
  return launch;
}

/// The implementations of `Api`'s functions, which throw instead of returning
/// an error code.
namespace calls {
void init(unsigned) {
  expect(!getMachine().devices.empty(), Result::NoDevice,
         "BRAZE_SIM has no devices");
}
void getErrorString(Result, const char **text) {
  *text = threadState.reason.data();
}
void driverGetVersion(int *version) {
  *version = int(getMachine().settings.driver);
}
void deviceGetCount(int *count) { *count = int(getMachine().devices.size()); }
void deviceGet(int *device, int ordinal) {
  getDevice(ordinal);
  *device = ordinal;
}
void deviceGetName(char *name, int bytes, int) {
  copyText("simulated GPU", name, bytes);
}
void deviceGetBusId(char *id, int bytes, int device) {
  copyText(std::to_string(device), id, bytes);
}
void deviceGetAttribute(int *value, Attribute attribute, int) {
  if (attribute == Attribute::ComputeMode)
    *value = getMachine().settings.exclusive ? exclusiveProcessMode : 0;
  else
    *value = attribute == Attribute::CapabilityMajor ? 12 : 1;
}
void deviceTotalMem(size_t *bytes, int) {
  *bytes = getMachine().settings.memory;
}

void contextRetain(Context **context, int device) {
  getDevice(device).retain();
  *context = &getDevice(device);
}
void contextRelease(int device) { getDevice(device).release(); }
void contextPush(Context *context) {
  threadState.contexts.at(threadState.depth++) = context;
}
void contextPop(Context **context) {
  *context = &getCurrent();
  --threadState.depth;
}

void moduleLoad(Module **module, const void *image, unsigned, JitOption *,
                void **) {
  getLiving();
  uint64_t bytes = 0;
  std::memcpy(&bytes, image, sizeof(bytes));
  *module =
      new Module({static_cast<const char *>(image) + sizeof(bytes), bytes});
}
void moduleUnload(Module *module) {
  getCurrent().queues.finishAll();
  delete module;
}
void moduleGetFunction(Function **function, Module *module, const char *name) {
  module->functions.push_back(
      {module->object.find<BrazeSimKernel>(name), name});
  *function = &module->functions.back();
}
void functionSetAttribute(Function *function, FunctionAttribute, int bytes) {
  constexpr int64_t mostSharedBytes = int64_t(99) << 10;
  expect(function->kernel->sharedBytes + bytes <= mostSharedBytes,
         Result::InvalidValue,
         "some GPUs allow a block only 99 KiB of shared memory");
  function->mostDynamicSharedBytes = bytes;
}

void memAlloc(Address *address, size_t bytes) {
  expectSafeForCaptures();
  *address = getLiving().allocate(int64_t(bytes));
}
void memFree(Address address) {
  expectSafeForCaptures();
  getCurrent().free(int64_t(address));
}
void copyToDevice(Address target, const void *source, size_t bytes,
                  Queue *queue) {
  getUncaptured(queue).copyToDevice(int64_t(target), source, int64_t(bytes),
                                    queue);
}
void copyToHost(void *target, Address source, size_t bytes, Queue *queue) {
  getUncaptured(queue).copyToHost(target, int64_t(source), int64_t(bytes),
                                  queue);
}

void queueCreate(Queue **queue, unsigned) {
  getLiving();
  *queue = new Queue;
}
void queueDestroy(Queue *queue) {
  getCurrent().queues.remove(queue);
  delete queue;
}
void queueSynchronize(Queue *queue) {
  getUncaptured(queue).queues.finish(queue);
  getLiving();
}
void queueWaitEvent(Queue *queue, Event *event, unsigned) {
  getUncaptured(queue).queues.follow(queue, event->mark);
}

void eventCreate(Event **event, unsigned) {
  getLiving();
  *event = new Event;
}
void eventDestroy(Event *event) { delete event; }
void eventRecord(Event *event, Queue *queue) {
  getUncaptured(queue).queues.record(queue, event->mark);
}
void eventSynchronize(Event *event) {
  getCurrent().queues.reach(event->mark);
  getLiving();
}

void captureBegin(Queue *queue, CaptureMode) {
  Context &context = getUncaptured(queue);
  std::scoped_lock lock(context.capturesMutex);
  context.captures[queue] = new Graph;
}
void captureEnd(Queue *queue, Graph **graph) {
  *graph = findCapture(queue);
  expect(*graph, Result::InvalidValue, "the stream is not being captured");
  std::scoped_lock lock(getCurrent().capturesMutex);
  getCurrent().captures.erase(queue);
}
void captureGetStatus(Queue *queue, CaptureStatus *status) {
  *status = findCapture(queue) ? CaptureStatus::Active : CaptureStatus::None;
}
void captureExchangeMode(CaptureMode *mode) {
  std::swap(*mode, threadState.captureMode);
}

void launchKernel(Function *function, unsigned gridX, unsigned gridY,
                  unsigned gridZ, unsigned blockX, unsigned blockY,
                  unsigned blockZ, unsigned sharedBytes, Queue *queue,
                  void **parameters, void **) {
  sim::Launch launch = makeLaunch({function, gridX, gridY, gridZ, blockX,
                                   blockY, blockZ, sharedBytes, parameters});
  if (Graph *graph = findCapture(queue))
    graph->nodes.push_back({graph->nodes.size(), std::move(launch)});
  else
    getLiving().launch(std::move(launch), queue);
}

void graphCreate(Graph **graph, unsigned) { *graph = new Graph; }
void graphDestroy(Graph *graph) { delete graph; }
void graphAddNode(GraphNode **added, Graph *graph, GraphNode *const *after,
                  size_t count, const KernelNode *node) {
  getLiving();
  expect(graph->nodes.empty() ? count == 0
                              : count == 1 && *after == &graph->nodes.back(),
         Result::InvalidValue, "the simulator has only graphs that are chains");
  graph->nodes.push_back({graph->nodes.size(), makeLaunch(*node)});
  *added = &graph->nodes.back();
}
void graphInstantiate(GraphExec **executable, Graph *graph,
                      unsigned long long) {
  *executable = new GraphExec{*graph};
}
void graphSetNode(GraphExec *executable, GraphNode *original,
                  const KernelNode *node) {
  executable->nodes.at(original->position).launch = makeLaunch(*node);
}
void graphLaunch(GraphExec *executable, Queue *queue) {
  Context &context = getUncaptured(queue);
  for (const GraphNode &node : executable->nodes)
    context.launch(node.launch, queue);
}
void graphExecDestroy(GraphExec *executable) { delete executable; }

void managementInit() {}
void managementFindDevice(const char *id, ManagedDevice **device) {
  *device = reinterpret_cast<ManagedDevice *>(&getDevice(std::stoi(id)));
}
void managementListProcesses(ManagedDevice *device, unsigned *count,
                             ProcessInfo *processes) {
  processes[0].pid = reinterpret_cast<Context *>(device)->findHolder();
  *count = processes[0].pid != 0;
}
} // namespace calls

Result fail(Result result, std::string_view reason) {
  copyText(reason, threadState.reason.data(), threadState.reason.size());
  return result;
}

template <auto Call, typename... Args>
Result withErrorCode(Args... arguments) {
  try {
    Call(arguments...);
    return Result::Success;
  } catch (const Fault &fault) {
    return fail(fault.result, fault.message);
  } catch (const Error &error) {
    return fail(error.getKind() == Error::Kind::DeviceMemory
                    ? Result::OutOfMemory
                    : Result::InvalidImage,
                error.what());
  } catch (const std::exception &error) {
    return fail(Result::InvalidValue, error.what());
  }
}
} // namespace

const Api &cuda::getSimulatedApi() {
#define BRAZE_BIND(name, ...) .name = withErrorCode<calls::name>,
  static constexpr Api api = {BRAZE_CUDA_FUNCTIONS(BRAZE_BIND)
                                  BRAZE_CUDA_12_FUNCTIONS(BRAZE_BIND)
                                      BRAZE_NVML_FUNCTIONS(BRAZE_BIND)};
#undef BRAZE_BIND
  getMachine();
  return api;
}
