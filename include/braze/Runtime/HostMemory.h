//===- HostMemory.h - Aligned memory on the host ----------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_HOSTMEMORY_H
#define BRAZE_RUNTIME_HOSTMEMORY_H

#include <cstddef>
#include <cstdint>
#include <utility>

namespace braze::runtime {

/// Frees a block that a `HostMemory` has released.
void freeHost(void *data);
/// Zeroes a block that a `HostMemory` has allocated. The pages of a large block
/// take no memory until they are written.
void clearHost(char *data, int64_t bytes);

/// Turns a device address into a pointer, which is usable only if the device
/// shares the host's memory.
inline char *toPointer(int64_t address) {
  return reinterpret_cast<char *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// Owns a mapping of a file, or a block whose contents start undefined. A block
/// is aligned to a cache line, and a large one asks for huge pages.
class HostMemory {
public:
  HostMemory() = default;
  /// Throws an `Error` if there is no memory.
  explicit HostMemory(int64_t bytes);
  /// Mmaps part of an open file read-only, from a page-aligned offset. Returns
  /// an empty object on failure.
  static HostMemory map(int file, int64_t offset, int64_t bytes);
  HostMemory(HostMemory &&other) noexcept { *this = std::move(other); }
  HostMemory &operator=(HostMemory &&other) noexcept {
    std::swap(block, other.block);
    std::swap(bytes, other.bytes);
    std::swap(isMapped, other.isMapped);
    return *this;
  }
  ~HostMemory();

  char *data() const { return block; }
  int64_t size() const { return bytes; }
  /// Gives up ownership; the caller must free the block with `freeHost`. Not
  /// allowed for a mapped file.
  void *release() { return std::exchange(block, nullptr); }

private:
  char *block = nullptr;
  int64_t bytes = 0;
  bool isMapped = false;
};

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_HOSTMEMORY_H
