//===- CpuQuota.h - The CPU time that cgroups allow -------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_SYSTEM_CPUQUOTA_H
#define BRAZE_RUNTIME_SYSTEM_CPUQUOTA_H

#include <cstdint>
#include <filesystem>

namespace braze::runtime {

/// The tightest quota of this process's cgroups and of those above them,
/// rounded up to whole cores; `INT64_MAX` if there is none. Tests give another
/// `root` for the file system.
int64_t findCpuQuota(const std::filesystem::path &root = "/");

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_SYSTEM_CPUQUOTA_H
