//===- BackendPlugin.h - Back ends that are built out of tree ---*- C++ -*-===//

#ifndef BRAZE_CODEGEN_BACKENDPLUGIN_H
#define BRAZE_CODEGEN_BACKENDPLUGIN_H

#include "braze/Version.h"

#include <string>

/// What a plug-in exports as `brazeBackendPlugin`. It never changes, so that
/// every release can say what is wrong with any plug-in.
struct BrazeBackendPlugin {
  const char *release;
  const char *device;
  /// Calls `Backend::add`, and may register passes.
  void (*registerBackend)();
};

/// Makes a shared library a plug-in. The library must also link its device's
/// driver, and works only with the release of Braze that it was built for.
#define BRAZE_BACKEND_PLUGIN(device, registerBackend)                          \
  extern "C" [[gnu::visibility(                                                \
      "default")]] const BrazeBackendPlugin brazeBackendPlugin = {             \
      BRAZE_VERSION, device, registerBackend}

namespace braze::codegen {

/// Adds the back end and the driver in a shared library, unless it has been
/// loaded already. Throws an `Error`.
void loadPlugin(const std::string &path);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_BACKENDPLUGIN_H
