//===- Connection.h - An open device, and what it gives out -----*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DEVICES_CONNECTION_H
#define BRAZE_RUNTIME_DEVICES_CONNECTION_H

#include "braze/Runtime/Driver.h"
#include "braze/Runtime/Error.h"

#include <atomic>
#include <memory>
#include <utility>

namespace braze::runtime {

inline void check(const BrazeFailure *failure) {
  if (failure)
    throw Error(Error::Kind(failure->status), failure->message);
}

/// An open device. Its buffers, streams and programs share ownership of it, so
/// it closes when the last of them is destroyed.
struct Connection {
  Connection(const BrazeDriver &driver, int64_t ordinal) : driver(driver) {
    check(driver.open(ordinal, &handle));
  }
  Connection(const Connection &) = delete;
  Connection &operator=(const Connection &) = delete;
  ~Connection() { driver.close(handle); }

  const BrazeDriver &driver;
  BrazeDevice *handle = nullptr;
  std::atomic<bool> isLost = false;
};

using ConnectionRef = std::shared_ptr<Connection>;

/// Owns a block of a device's memory, whose contents start undefined.
class DeviceBuffer {
public:
  DeviceBuffer() = default;
  DeviceBuffer(DeviceBuffer &&other) noexcept { *this = std::move(other); }
  DeviceBuffer &operator=(DeviceBuffer &&other) noexcept {
    std::swap(owner, other.owner);
    std::swap(address, other.address);
    std::swap(capacity, other.capacity);
    return *this;
  }
  ~DeviceBuffer() {
    if (owner)
      owner->driver.free(owner->handle, address);
  }

  int64_t getAddress() const { return address; }

  bool mustGrowFor(int64_t bytes) const { return owner && bytes > capacity; }

  /// Makes the block at least this large, and gives its address. If it grows,
  /// its contents are lost.
  int64_t reserve(const ConnectionRef &connection, int64_t bytes) {
    if (owner && bytes <= capacity)
      return address;
    *this = {};
    check(connection->driver.allocate(connection->handle, bytes, &address));
    owner = connection;
    capacity = bytes;
    return address;
  }

private:
  ConnectionRef owner;
  int64_t address = 0, capacity = 0;
};

/// Owns one of a device's streams. See `BrazeDriver` for the contracts.
class Stream {
public:
  explicit Stream(ConnectionRef given, int64_t threads = 1)
      : connection(std::move(given)), driver(connection->driver) {
    check(driver.openStream(connection->handle, threads, &handle));
  }
  Stream(const Stream &) = delete;
  Stream &operator=(const Stream &) = delete;
  ~Stream() { driver.closeStream(handle); }

  const ConnectionRef &getConnection() const { return connection; }

  void begin(BrazeCall *call, const int64_t *queue) {
    check(driver.begin(handle, call, queue));
  }
  void launch(const BrazeLaunch &launch) {
    check(driver.launch(handle, &launch));
  }
  void copy(BrazeKernels *kernels, int64_t target, int64_t source,
            int64_t bytes) {
    const int64_t words[] = {target, source, bytes};
    launch({kernels, brazeCopyRow, words, std::ssize(words)});
  }
  void copyToDevice(int64_t target, const void *source, int64_t bytes) {
    check(driver.copyToDevice(handle, target, source, bytes));
  }
  void copyToHost(void *target, int64_t source, int64_t bytes) {
    check(driver.copyToHost(handle, target, source, bytes));
  }
  void finish() { check(driver.finish(handle)); }
  void flush() { check(driver.flush(handle)); }

  /// Allocates a buffer and starts copying `source` into it. The copy is
  /// complete once the stream has finished.
  DeviceBuffer upload(const void *source, int64_t bytes) {
    DeviceBuffer buffer;
    copyToDevice(buffer.reserve(connection, bytes), source, bytes);
    return buffer;
  }

private:
  ConnectionRef connection;
  const BrazeDriver &driver;
  BrazeStream *handle = nullptr;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_DEVICES_CONNECTION_H
