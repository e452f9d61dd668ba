//===- Supervisor.h - Stops a compilation between its steps -----*- C++ -*-===//

#ifndef BRAZE_COMPILER_SUPERVISOR_H
#define BRAZE_COMPILER_SUPERVISOR_H

#include "braze/Runtime/Tensor.h"
#include "braze/Support/LLVM.h"

#include <atomic>

namespace braze {

/// Makes a context skip all further passes and steps once the caller has been
/// interrupted, or memory is nearly used up.
class Supervisor {
public:
  /// `poll` may be null.
  Supervisor(MLIRContext &context, runtime::Poll poll);

  /// Runs `work` in another thread while this one polls.
  void watch(function_ref<void()> work);
  /// Throws if steps were skipped for lack of memory, since the IR is then
  /// incomplete. An interruption is thrown by `watch` instead.
  void expectWhole() const;

private:
  runtime::Poll poll;
  std::atomic<bool> isInterrupted = false, lacksMemory = false;
};

} // namespace braze

#endif // BRAZE_COMPILER_SUPERVISOR_H
