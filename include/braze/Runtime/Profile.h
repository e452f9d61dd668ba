//===- Profile.h - Where a call spends its time -----------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_PROFILE_H
#define BRAZE_RUNTIME_PROFILE_H

#include "braze/Runtime/Model.h"

namespace braze::runtime {

struct Profile {
  /// Times the launches of a few calls, each on a copy of the model's state and
  /// of the inputs, and keeps the fastest. Inputs on a device are not copied.
  static Profile measure(const Model &model, std::span<const TensorView> inputs,
                         size_t entry);

  /// The launches of one kernel from one line of one module, added up.
  struct Row {
    std::string kernel, place, fusedOps;
    int64_t launches = 0;
    double seconds = 0, operations = 0, bytes = 0;
    KernelCounts counts;
  };
  /// Slowest first.
  std::vector<Row> getRows() const;
  std::string toTable() const;
  /// JSON for `chrome://tracing` and Perfetto.
  std::string toChromeTrace() const;

  std::vector<LaunchSite> sites;
  std::vector<std::string> fusedOps;
  std::vector<LaunchRecord> launches;
  /// The cores that the kernels could use; 0 if they ran on another device.
  int64_t cores = 0;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_PROFILE_H
