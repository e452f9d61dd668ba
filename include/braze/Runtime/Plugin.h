//===- Plugin.h - Drivers that are built out of tree ------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_PLUGIN_H
#define BRAZE_RUNTIME_PLUGIN_H

#include "braze/Runtime/Driver.h"
#include "braze/Version.h"

#include <string>
#include <vector>

/// What a plug-in exports as `brazeDriverPlugin`. It never changes, so that
/// every release can say what is wrong with any plug-in.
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

/// A shared library that stays loaded until the process ends. What is wrong
/// with one is thrown as an `Error`.
class Plugin {
public:
  explicit Plugin(std::string path);

  /// Null unless the library, or one that it links, has the symbol.
  const void *find(const char *symbol) const;
  /// Makes its device known, unless that is known from this library already.
  void addDriver() const;
  [[noreturn]] void refuse(const std::string &reason) const;

private:
  std::string path;
  void *handle;
};

/// Braze's own, and then those of the plug-ins.
std::vector<const BrazeDriver *> listDrivers();

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_PLUGIN_H
