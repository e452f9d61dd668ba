//===- Settings.h - How BRAZE_SIM sets the simulator up ---------*- C++ -*-===//

#ifndef BRAZE_SIMULATOR_SETTINGS_H
#define BRAZE_SIMULATOR_SETTINGS_H

#include <cstdint>
#include <string_view>

namespace braze::runtime::sim {

struct Settings {
  /// Reads text such as `devices=2,memory=64M`. Throws an `Error` at a flaw.
  static Settings parse(std::string_view text);

  int64_t devices = 1;
  /// The memory of each device, in bytes.
  int64_t memory = int64_t(16) << 30;
  /// Whether one process keeps all others from a device.
  int64_t exclusive = 0;
  /// Each device is lost once, after this many launches.
  int64_t loseAfter = INT64_MAX;
  /// The driver's version, in the encoding of `cuDriverGetVersion`.
  int64_t driver = 13000;
  /// A profile runs at most this many blocks of each launch.
  int64_t profiledBlocks = INT64_MAX;
};

} // namespace braze::runtime::sim

#endif // BRAZE_SIMULATOR_SETTINGS_H
