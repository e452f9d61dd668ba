//===- DeviceReport.cpp - Names and lists the devices ---------------------===//

#include "DeviceReport.h"

#include "braze/Runtime/Devices.h"

#include <fmt/format.h>

#include <fstream>

using namespace braze;
using namespace braze::runtime;

std::string runtime::describeProcess(int64_t pid) {
  std::string name;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
  return fmt::format("process {}", pid) +
         (name.empty() ? "" : " (" + name + ")");
}

std::string runtime::nameDevice(const BrazeDriver &driver, int64_t ordinal) {
  return driver.sharesHostMemory && ordinal == 0
             ? driver.name
             : fmt::format("{}:{}", driver.name, ordinal);
}

std::string DeviceReport::str() const {
  if (!absence.empty())
    return fmt::format("{:8}absent: {}", name, absence);
  return fmt::format("{:8}{}, {}, {} MiB{}", name, model, arch,
                     memoryBytes >> 20,
                     holder ? ", held by " + describeProcess(holder) : "");
}

std::vector<DeviceReport> runtime::listDevices() {
  std::vector<DeviceReport> reports;
  for (const BrazeDriver *driver : listDrivers()) {
    int64_t count = 0;
    if (const BrazeFailure *failure = driver->enumerate(&count))
      reports.push_back({driver->name, failure->message});
    for (int64_t ordinal = 0; ordinal < count; ++ordinal) {
      BrazeDeviceInfo info{};
      const BrazeFailure *failure = driver->describe(ordinal, &info);
      reports.push_back({nameDevice(*driver, ordinal),
                         failure ? failure->message : "", info.model, info.arch,
                         info.memoryBytes, info.holder});
    }
  }
  return reports;
}
