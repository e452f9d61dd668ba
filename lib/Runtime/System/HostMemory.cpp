//===- HostMemory.cpp - Aligned memory on the host ------------------------===//

#include "braze/Runtime/HostMemory.h"

#include "braze/Runtime/Error.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

using namespace braze;
using namespace braze::runtime;

/// Null if there is no memory.
static void *allocateHost(int64_t bytes) {
  constexpr int64_t cacheLine = 64, hugePage = int64_t(2) << 20;
  bool isLarge = bytes >= 2 * hugePage;
  void *data = nullptr;
  if (bytes < 0 ||
      posix_memalign(&data, isLarge ? hugePage : cacheLine, bytes ? bytes : 1))
    return nullptr;
  if (isLarge)
    madvise(data, bytes / hugePage * hugePage, MADV_HUGEPAGE);
  return data;
}

void runtime::freeHost(void *data) { std::free(data); }

void runtime::clearHost(char *data, int64_t bytes) {
  // `madvise` fails for a block that is not page-aligned, which `memset` then
  // clears.
  int64_t pages = bytes - bytes % sysconf(_SC_PAGESIZE);
  int64_t cleared = madvise(data, pages, MADV_DONTNEED) ? 0 : pages;
  std::memset(data + cleared, 0, bytes - cleared);
}

HostMemory HostMemory::map(int file, int64_t offset, int64_t bytes) {
  HostMemory memory;
  void *data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, offset);
  if (data != MAP_FAILED) {
    memory.block = static_cast<char *>(data);
    memory.bytes = bytes;
    memory.isMapped = true;
  }
  return memory;
}

HostMemory::~HostMemory() {
  if (isMapped)
    munmap(block, bytes);
  else
    freeHost(block);
}

HostMemory::HostMemory(int64_t bytes)
    : block(static_cast<char *>(allocateHost(bytes))), bytes(bytes) {
  if (!block)
    throw Error(Error::Kind::DeviceMemory,
                fmt::format("cannot allocate {} bytes", bytes));
}
