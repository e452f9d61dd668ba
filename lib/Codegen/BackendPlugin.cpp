//===- BackendPlugin.cpp - Back ends that are built out of tree -----------===//

#include "braze/Codegen/BackendPlugin.h"

#include "braze/Runtime/Plugin.h"

#include <fmt/format.h>

#include <mutex>
#include <set>

using namespace braze;

void codegen::loadPlugin(const std::string &path) {
  runtime::Plugin library(path);
  const auto *plugin = static_cast<const BrazeBackendPlugin *>(
      library.find("brazeBackendPlugin"));
  if (!plugin)
    library.refuse("it has no back end");
  if (std::string_view(plugin->release) != BRAZE_VERSION)
    library.refuse(fmt::format("its back end '{}' was built for Braze {}, and "
                               "this is Braze " BRAZE_VERSION
                               "; build it again",
                               plugin->device, plugin->release));
  library.addDriver();

  static std::mutex mutex;
  static std::set<const BrazeBackendPlugin *> known;
  if (std::scoped_lock lock(mutex); known.insert(plugin).second)
    plugin->registerBackend();
}
