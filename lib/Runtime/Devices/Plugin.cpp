//===- Plugin.cpp - Drivers that are built out of tree --------------------===//

#include "braze/Runtime/Plugin.h"
#include "System/ForkSafeMutex.h"
#include "braze/Runtime/Error.h"

#include <dlfcn.h>
#include <fmt/format.h>

using namespace braze;
using namespace braze::runtime;

static ForkSafeMutex driversMutex;

/// Never destroyed, since models may outlive static objects.
static std::vector<const BrazeDriver *> &getDrivers() {
  static auto &drivers = *[] {
    auto *builtIn =
        new std::vector{&getCpuDriver(), &getCudaDriver(), findSimDriver()};
    std::erase(*builtIn, nullptr);
    return builtIn;
  }();
  return drivers;
}

std::vector<const BrazeDriver *> runtime::listDrivers() {
  std::scoped_lock lock(driversMutex);
  return getDrivers();
}

Plugin::Plugin(std::string given) : path(std::move(given)) {
  // Without a slash, `dlopen` would search the system's library path.
  std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  // Binding lazily lets a plug-in for another release load far enough for its
  // version to be reported.
  handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!handle)
    refuse(fmt::format("{}. It must be built against Braze " BRAZE_VERSION,
                       dlerror()));
}

const void *Plugin::find(const char *symbol) const {
  return dlsym(handle, symbol);
}

void Plugin::refuse(const std::string &reason) const {
  throw Error(Error::Kind::DeviceUnavailable,
              fmt::format("cannot load the plug-in {}: {}", path, reason));
}

void Plugin::addDriver() const {
  const auto *plugin =
      static_cast<const BrazeDriverPlugin *>(find("brazeDriverPlugin"));
  if (!plugin)
    refuse("it has no driver");
  const BrazeDriver *driver = plugin->driver;
  if (plugin->runtimeVersion > brazeRuntimeVersion ||
      driver->size < sizeof(BrazeDriver))
    refuse(fmt::format("its driver '{}' was built for Braze {} (runtime {}), "
                       "and this is Braze " BRAZE_VERSION " (runtime {})",
                       driver->name, plugin->release, plugin->runtimeVersion,
                       brazeRuntimeVersion));

  std::scoped_lock lock(driversMutex);
  for (const BrazeDriver *known : getDrivers()) {
    if (known == driver)
      return;
    if (std::string_view(known->name) == driver->name)
      refuse(fmt::format("'{}' has a driver already", driver->name));
  }
  getDrivers().push_back(driver);
}
