//===- Devices.h - The devices of this machine ------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICES_H
#define BRAZE_RUNTIME_DEVICES_H

#include <cstdint>
#include <string>
#include <vector>

namespace braze::runtime {

struct DeviceReport {
  /// Such as `cuda:0`; a kind of device that is absent has no number.
  std::string name;
  /// Why the device cannot be used; empty if it is present.
  std::string absence;
  std::string model, arch;
  int64_t memoryBytes = 0;
  /// The id of the process that holds the device exclusively, or 0.
  int64_t holder = 0;

  std::string str() const;
};

/// Lists the devices without opening any.
std::vector<DeviceReport> listDevices();

/// Registers a function that frees another library's cached device memory. When
/// a device runs out of memory, the runtime calls it with the device's name and
/// no lock held, before evicting any model.
void setMemoryReleaser(void (*release)(const std::string &device));

/// The cores that affinity and cgroup limits leave this process.
int64_t countUsableCores();

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICES_H
