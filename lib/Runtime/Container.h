//===- Container.h - The tagged sections of a .braze file -------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_CONTAINER_H
#define BRAZE_RUNTIME_CONTAINER_H

#include "braze/Runtime/HostMemory.h"

#include <string>
#include <string_view>
#include <vector>

namespace braze::runtime {

template <typename Bytes>
struct SectionOf {
  /// Four characters.
  std::string tag;
  /// Whether a reader that does not know the tag must refuse the file.
  bool isRequired;
  uint32_t variant;
  Bytes bytes;
};

/// Checks the header and every checksum, and throws an `Error` at a flaw.
std::vector<SectionOf<HostMemory>> readSections(const std::string &path);
void writeSections(const std::string &path,
                   const std::vector<SectionOf<std::string_view>> &sections);

[[noreturn]] void refuseFile(const std::string &path, std::string_view reason);

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_CONTAINER_H
