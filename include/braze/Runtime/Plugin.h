//===- Plugin.h - Drivers that are built out of tree ------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_PLUGIN_H
#define BRAZE_RUNTIME_PLUGIN_H

#include "braze/Runtime/Driver.h"
#include "braze/Version.h"

#include <string>
#include <vector>

/// What a plug-in exports as `brazeDriverPlugin`. Its layout never changes, so
/// that every release can report a version mismatch with any plug-in.
struct BrazeDriverPlugin {
  const char *release;
  int64_t runtimeVersion;
  const BrazeDriver *driver;
};

/// Exports a `BrazeDriver` that has static storage. The library needs to link
/// nothing of Braze's, and also works with later releases.
#define BRAZE_DRIVER_PLUGIN(table)                                             \
  extern "C" [[gnu::visibility(                                                \
      "default")]] const BrazeDriverPlugin brazeDriverPlugin = {               \
      BRAZE_VERSION, brazeRuntimeVersion, &(table)}

namespace braze::runtime {

/// A shared library that stays loaded until the process ends. Failures throw an
/// `Error`.
class Plugin {
public:
  explicit Plugin(std::string path);

  /// Null unless the library, or one that it links, has the symbol.
  const void *find(const char *symbol) const;
  /// Registers the plug-in's driver. Registering the same driver again does
  /// nothing.
  void addDriver() const;
  [[noreturn]] void refuse(const std::string &reason) const;

private:
  std::string path;
  void *handle;
};

/// The built-in drivers, followed by those of the plug-ins.
std::vector<const BrazeDriver *> listDrivers();

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_PLUGIN_H
