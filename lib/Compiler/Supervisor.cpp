//===- Supervisor.cpp - Stops a compilation between its steps -------------===//

#include "Supervisor.h"

#include "braze/Runtime/Error.h"

#include "mlir/IR/Action.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <future>

using namespace braze;

/// LLVM aborts when an allocation fails, so under a memory limit the compiler
/// must stop well before it runs out.
static bool hasHeadroom() {
  constexpr size_t bytes = 256 << 20;
  auto isLimited = [](auto resource) {
    rlimit limit{};
    return !getrlimit(resource, &limit) && limit.rlim_cur != RLIM_INFINITY;
  };
  if (!isLimited(RLIMIT_AS) && !isLimited(RLIMIT_DATA))
    return true;
  void *block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return block != MAP_FAILED && !munmap(block, bytes);
}

Supervisor::Supervisor(MLIRContext &context, runtime::Poll poll)
    : poll(poll), lacksMemory(!hasHeadroom()) {
  expectWhole();
  context.registerActionHandler([this](function_ref<void()> step,
                                       const mlir::tracing::Action &action) {
    // Only whole passes and Braze's own steps may be skipped. A running pass
    // relies on its other actions being done.
    if (action.getTag() != "pass-execution" && action.getTag() != "braze-step")
      return step();
    if (!hasHeadroom())
      lacksMemory = true;
    if (!isInterrupted && !lacksMemory)
      step();
  });
}

void Supervisor::watch(function_ref<void()> work) {
  if (!poll)
    return work();
  std::future<void> done = std::async(std::launch::async, work);
  try {
    do
      poll();
    while (done.wait_for(std::chrono::milliseconds(50)) !=
           std::future_status::ready);
  } catch (...) {
    isInterrupted = true;
    done.wait();
    throw;
  }
  done.get();
}

void Supervisor::expectWhole() const {
  if (lacksMemory)
    throw Error(Error::Kind::DeviceMemory,
                "the process's limit on memory leaves too little to compile");
}
