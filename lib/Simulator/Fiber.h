//===- Fiber.h - A function that can be left and resumed --------*- C++ -*-===//

#ifndef BRAZE_SIMULATOR_FIBER_H
#define BRAZE_SIMULATOR_FIBER_H

#include <cstddef>

namespace braze::runtime::sim {

/// A stackful coroutine. It avoids `swapcontext`, which makes a system call at
/// each switch, since a simulated kernel switches at every barrier of every
/// thread.
class Fiber {
public:
  /// Throws an `Error` if there is no memory for the stack.
  Fiber();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;
  ~Fiber();

  /// Forgets what the fiber was doing, without unwinding. The next `resume`
  /// calls `entry`, which must end in `suspend` and never return.
  void reset(void (*entry)(void *), void *data);
  /// Runs the fiber until it suspends.
  void resume();
  void suspend();

private:
  char *stack;
  /// The stack pointer of whichever side is not running.
  void *saved = nullptr;
};

} // namespace braze::runtime::sim

#endif // BRAZE_SIMULATOR_FIBER_H
