//===- SharedDevice.cpp - How a process's models share one device ---------===//

#include "SharedDevice.h"

#include "DeviceReport.h"
#include "System/ForkSafeMutex.h"
#include "braze/Runtime/Devices.h"
#include "braze/Runtime/Plugin.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

using namespace braze;
using namespace braze::runtime;

SharedDevice &SharedDevice::get(const std::string &kind, int64_t ordinal) {
  // Never destroyed, since models may outlive static objects.
  static auto &devices =
      *new std::map<std::pair<std::string, int64_t>, SharedDevice *>;
  static ForkSafeMutex mutex;
  for (const BrazeDriver *driver : listDrivers()) {
    if (kind != driver->name)
      continue;
    std::scoped_lock lock(mutex);
    SharedDevice *&device = devices[{kind, ordinal}];
    if (!device)
      device = new SharedDevice(*driver, ordinal);
    return *device;
  }
  throw Error(
      Error::Kind::DeviceUnavailable,
      fmt::format("this runtime has no driver for '{}'; load its plug-in",
                  kind));
}

std::string SharedDevice::getName() const {
  return nameDevice(driver, ordinal);
}

bool SharedDevice::isPresent() const {
  int64_t count = 0;
  return !driver.enumerate(&count) && ordinal < count;
}

void SharedDevice::accept(const std::string &arch) const {
  int64_t count = 0;
  check(driver.enumerate(&count));
  if (ordinal >= count)
    throw Error(Error::Kind::DeviceUnavailable,
                fmt::format("there is no {}; the number of such devices is {}",
                            getName(), count));
  check(driver.accept(ordinal, arch.c_str()));
}

ConnectionRef SharedDevice::connect(double waitSeconds, Poll poll) {
  using Clock = std::chrono::steady_clock;
  constexpr auto pause = std::chrono::milliseconds(50);
  auto start = Clock::now();
  // The holding process may let go between the failed open and the query for
  // its id, so retry once.
  bool mayRetry = true;
  for (;; std::this_thread::sleep_for(pause)) {
    try {
      std::scoped_lock lock(connectionMutex);
      ConnectionRef open = connection.lock();
      if (!open || open->isLost)
        connection = open = std::make_shared<Connection>(driver, ordinal);
      return open;
    } catch (const Error &error) {
      if (error.getKind() != Error::Kind::DeviceUnavailable)
        throw;
      if (poll)
        poll();
      if (std::chrono::duration<double>(Clock::now() - start).count() <
          waitSeconds)
        continue;
      BrazeDeviceInfo info{};
      if (!driver.describe(ordinal, &info) && info.holder)
        throw Error(Error::Kind::DeviceUnavailable,
                    fmt::format("{} is held by {}; to wait for it, set the "
                                "device option 'wait'",
                                getName(), describeProcess(info.holder)));
      if (!std::exchange(mayRetry, false))
        throw;
    }
  }
}

void SharedDevice::add(Tenant &tenant) {
  if (driver.sharesHostMemory)
    return;
  std::scoped_lock lock(tenantsMutex);
  tenants.push_back(&tenant);
}

void SharedDevice::remove(Tenant &tenant) {
  if (driver.sharesHostMemory)
    return;
  std::scoped_lock lock(tenantsMutex);
  std::erase(tenants, &tenant);
}

static std::atomic<void (*)(const std::string &)> memoryReleaser;

void runtime::setMemoryReleaser(void (*release)(const std::string &)) {
  memoryReleaser = release;
}

/// Says whether `action` had the memory that it needed.
static bool fits(const std::function<void()> &action) {
  try {
    action();
    return true;
  } catch (const Error &error) {
    if (error.getKind() != Error::Kind::DeviceMemory)
      throw;
    return false;
  }
}

void SharedDevice::makeRoomFor(const std::function<void()> &action) {
  std::scoped_lock closed(gate);
  std::unique_lock alone(turn);
  // Moving each tenant at most once ends the loop even though the action may
  // bring its own tenant back.
  for (uint64_t moved = 0; !fits(action);) {
    std::unique_lock lock(tenantsMutex);
    std::ranges::sort(tenants, {}, &Tenant::lastUse);
    auto next = std::ranges::find_if(tenants, [&](Tenant *tenant) {
      return tenant->lastUse > moved && tenant->vacate();
    });
    if (next == tenants.end()) {
      lock.unlock();
      return action();
    }
    moved = (*next)->lastUse;
  }
}

void SharedDevice::abandon(uint64_t knownLosses) {
  std::scoped_lock closed(gate);
  std::unique_lock alone(turn);
  // Another thread may have handled this loss already, and reattached since.
  if (losses != knownLosses)
    return;
  ++losses;
  if (std::scoped_lock lock(connectionMutex);
      ConnectionRef open = connection.lock())
    open->isLost = true;
  std::scoped_lock lock(tenantsMutex);
  for (Tenant *tenant : tenants)
    tenant->vacate();
}

void SharedDevice::use(Tenant *tenant, const std::function<void()> &action) {
  if (driver.sharesHostMemory)
    return action();
  std::unique_lock passing(gate);
  uint64_t knownLosses = losses;
  if (tenant)
    tenant->lastUse = ++clock;
  try {
    std::shared_lock shared(turn);
    passing.unlock();
    if (fits(action))
      return;
    shared.unlock();
    if (auto *release = memoryReleaser.load())
      release(getName());
    makeRoomFor(action);
  } catch (const Error &error) {
    if (error.getKind() == Error::Kind::DeviceLost)
      abandon(knownLosses);
    throw;
  }
}
