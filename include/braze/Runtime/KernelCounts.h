//===- KernelCounts.h - What a simulated kernel did -------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_KERNELCOUNTS_H
#define BRAZE_RUNTIME_KERNELCOUNTS_H

#include <array>
#include <cstdint>
#include <string_view>

namespace braze::runtime {

/// Instructions are counted once for each warp. An asynchronous copy is both a
/// shared and a global access.
struct KernelCounts {
  /// While one of these lives, the simulator counts the launches of its thread.
  class Scope {
  public:
    explicit Scope(KernelCounts &counts);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

    /// Null outside a scope.
    static KernelCounts *getCurrent();
  };

  static constexpr int64_t sectorBytes = 32;

  KernelCounts &operator+=(const KernelCounts &other);

  /// The number of blocks that ran. It is 0 on any device but the simulator.
  int64_t blocks = 0;
  int64_t floatInstructions = 0, matrixInstructions = 0, sharedAccesses = 0,
          globalAccesses = 0, shuffles = 0, barriers = 0;
  /// The passes over shared memory beyond the fewest that its accesses need.
  int64_t bankConflicts = 0;
  /// The sectors that global accesses touch, and the bytes of them in use.
  int64_t sectorsRead = 0, bytesRead = 0, sectorsWritten = 0, bytesWritten = 0;
};

struct KernelCountField {
  std::string_view name;
  int64_t KernelCounts::*member;
};

inline constexpr std::array<KernelCountField, 12> kernelCountFields = {{
    {"blocks", &KernelCounts::blocks},
    {"float_instructions", &KernelCounts::floatInstructions},
    {"matrix_instructions", &KernelCounts::matrixInstructions},
    {"shared_accesses", &KernelCounts::sharedAccesses},
    {"global_accesses", &KernelCounts::globalAccesses},
    {"shuffles", &KernelCounts::shuffles},
    {"barriers", &KernelCounts::barriers},
    {"bank_conflicts", &KernelCounts::bankConflicts},
    {"sectors_read", &KernelCounts::sectorsRead},
    {"bytes_read", &KernelCounts::bytesRead},
    {"sectors_written", &KernelCounts::sectorsWritten},
    {"bytes_written", &KernelCounts::bytesWritten},
}};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_KERNELCOUNTS_H
