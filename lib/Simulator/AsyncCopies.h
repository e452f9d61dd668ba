//===- AsyncCopies.h - One thread's cp.async instructions -------*- C++ -*-===//

#ifndef BRAZE_SIMULATOR_ASYNCCOPIES_H
#define BRAZE_SIMULATOR_ASYNCCOPIES_H

#include <cstdint>
#include <deque>

namespace braze::runtime::sim {

/// A copy spoils its target at once, and fills it only when the thread waits
/// for it. So a read that comes too early or too late finds NaNs.
class AsyncCopies {
public:
  static constexpr int64_t copyBytes = 16;

  /// Starts a copy of `bytes`, which is padded with zeros to `copyBytes`.
  void start(char *target, const char *source, int64_t bytes);
  /// Ends a group of copies.
  void commit() { ++groups; }
  /// Finishes all groups but the `pending` latest.
  void wait(int64_t pending);
  void clear() { copies.clear(); }

private:
  struct Copy {
    char *target;
    const char *source;
    int64_t bytes, group;
  };

  std::deque<Copy> copies;
  int64_t groups = 0;
};

} // namespace braze::runtime::sim

#endif // BRAZE_SIMULATOR_ASYNCCOPIES_H
