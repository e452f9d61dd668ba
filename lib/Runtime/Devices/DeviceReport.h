//===- DeviceReport.h - Names and lists the devices -------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICES_DEVICEREPORT_H
#define BRAZE_RUNTIME_DEVICES_DEVICEREPORT_H

#include "braze/Runtime/Plugin.h"

#include <string>

namespace braze::runtime {

/// Such as `cuda:0`, or `cpu` for the first device that shares the host's
/// memory.
std::string nameDevice(const BrazeDriver &driver, int64_t ordinal);
/// Such as `process 41 (python)`.
std::string describeProcess(int64_t pid);

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICES_DEVICEREPORT_H
