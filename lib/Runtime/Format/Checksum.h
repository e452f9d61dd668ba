//===- Checksum.h - The CRC-32 of zlib --------------------------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_FORMAT_CHECKSUM_H
#define BRAZE_RUNTIME_FORMAT_CHECKSUM_H

#include <cstdint>
#include <string_view>

#ifdef __aarch64__
#include <arm_acle.h>

#include <cstring>
#else
#include <zlib.h>
#endif

namespace braze::runtime {

/// `before` is the checksum of the bytes that precede these.
inline uint32_t checksumOf(std::string_view bytes, uint32_t before = 0) {
#ifdef __aarch64__
  // The processor has CRC-32 instructions, so a cross build needs no zlib.
  uint32_t sum = ~before;
  for (uint64_t word = 0; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::memcpy(&word, bytes.data(), 8);
    sum = __crc32d(sum, word);
  }
  for (char byte : bytes)
    sum = __crc32b(sum, byte);
  return ~sum;
#else
  return crc32_z(before, reinterpret_cast<const Bytef *>(bytes.data()),
                 bytes.size());
#endif
}

/// Like `checksumOf`, but on x86-64 a large input is split across the usable
/// cores.
uint32_t checksumInParallel(std::string_view bytes);

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_FORMAT_CHECKSUM_H
