//===- CudaArch.h - The GPU architectures that Braze knows ------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_CUDAARCH_H
#define BRAZE_RUNTIME_CUDAARCH_H

#include <array>
#include <string_view>

namespace braze {

struct CudaArch {
  /// Null if there is none of this name.
  static constexpr const CudaArch *find(std::string_view name);

  std::string_view name;
  /// Ten times the compute capability. Its PTX runs on every later GPU too.
  int capability;
  /// Ten times the oldest PTX version that has the architecture.
  int ptxVersion;
  /// The oldest driver that supports `ptxVersion` and Braze's API calls, in the
  /// encoding of `cuDriverGetVersion`.
  int driverVersion;
};

inline constexpr std::array<CudaArch, 10> allCudaArchs = {{
    {"sm_80", 80, 70, 12000},
    {"sm_86", 86, 71, 12000},
    {"sm_87", 87, 74, 12000},
    {"sm_89", 89, 78, 12000},
    {"sm_90", 90, 78, 12000},
    {"sm_100", 100, 86, 12070},
    {"sm_103", 103, 88, 12090},
    {"sm_110", 110, 90, 13000},
    {"sm_120", 120, 87, 12080},
    {"sm_121", 121, 88, 12090},
}};

constexpr const CudaArch *CudaArch::find(std::string_view name) {
  for (const CudaArch &arch : allCudaArchs)
    if (arch.name == name)
      return &arch;
  return nullptr;
}

} // namespace braze

#endif // BRAZE_RUNTIME_CUDAARCH_H
