//===- Checksum.cpp - The checksum of many bytes --------------------------===//

#include "Checksum.h"

#include "braze/Runtime/Devices.h"

#include <algorithm>
#include <future>
#include <vector>

using namespace braze;

uint32_t runtime::checksumInParallel(std::string_view bytes) {
#ifdef __aarch64__
  return checksumOf(bytes);
#else
  constexpr size_t leastPiece = size_t(1) << 24;
  size_t piece = std::max(leastPiece, bytes.size() / countUsableCores() + 1);
  std::vector<std::future<uint32_t>> sums;
  for (size_t start = piece; start < bytes.size(); start += piece)
    sums.push_back(
        std::async([=] { return checksumOf(bytes.substr(start, piece)); }));
  uint32_t sum = checksumOf(bytes.substr(0, piece));
  for (size_t i = 0; i < sums.size(); ++i)
    sum = crc32_combine(sum, sums[i].get(),
                        z_off_t(bytes.substr((i + 1) * piece, piece).size()));
  return sum;
#endif
}
