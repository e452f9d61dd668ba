//===- SharedDevice.h - How a process's models share one device -*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICES_SHAREDDEVICE_H
#define BRAZE_RUNTIME_DEVICES_SHAREDDEVICE_H

#include "Connection.h"
#include "System/ForkSafeMutex.h"
#include "braze/Runtime/Tensor.h"

#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

namespace braze::runtime {

/// Something that holds a device's memory, and can give it back.
class Tenant {
public:
  /// Moves off the device, and says whether there was anything to move.
  virtual bool vacate() = 0;

  /// When it last used the device, on a clock that counts uses.
  uint64_t lastUse = 0;

protected:
  ~Tenant() = default;
};

/// Shares one device among the process's models. Instances are never destroyed.
/// Lock order: this object's locks come before a tenant's own.
class SharedDevice {
public:
  /// Throws an `Error` if there is no driver of that name.
  static SharedDevice &get(const std::string &kind, int64_t ordinal);

  const BrazeDriver &getDriver() const { return driver; }
  /// Such as `cuda:0`.
  std::string getName() const;
  /// Whether the driver loads, and has a device of this number.
  bool isPresent() const;
  /// Throws an `Error` unless the device can run code for `arch`.
  void accept(const std::string &arch) const;

  /// Opens the device unless it is open, waiting for another process to let go.
  ConnectionRef connect(double waitSeconds, Poll poll = nullptr);

  void add(Tenant &tenant);
  void remove(Tenant &tenant);

  /// Runs `action`, which must change nothing if it throws. If memory runs out,
  /// this waits for the other actions to end, evicts tenants in LRU order, and
  /// retries. If the device is lost, all tenants are evicted.
  void use(Tenant *tenant, const std::function<void()> &action);

private:
  SharedDevice(const BrazeDriver &driver, int64_t ordinal)
      : driver(driver), ordinal(ordinal) {}

  void makeRoomFor(const std::function<void()> &action);
  void abandon(uint64_t knownLosses);

  const BrazeDriver &driver;
  int64_t ordinal;

  /// Actions hold `turn` shared, and eviction holds it exclusively. Eviction
  /// also holds `gate`, so that new actions cannot starve it.
  std::mutex gate;
  std::shared_mutex turn;
  /// `gate` guards these, and each tenant's `lastUse`.
  uint64_t clock = 0, losses = 0;

  ForkSafeMutex connectionMutex;
  std::weak_ptr<Connection> connection;

  std::mutex tenantsMutex;
  std::vector<Tenant *> tenants;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICES_SHAREDDEVICE_H
