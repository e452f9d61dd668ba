//===- Sections.h - The tagged sections of a .braze file --------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_FORMAT_SECTIONS_H
#define BRAZE_RUNTIME_FORMAT_SECTIONS_H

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

using Sections = std::vector<SectionOf<HostMemory>>;

/// Checks every byte, and throws an `Error` at a flaw. The file may also be a
/// stand-alone program. A section with `mappedTag` that starts on a page is
/// mapped.
Sections readSections(const std::string &path, std::string_view mappedTag = {});
/// Like `readSections`, but from bytes in memory. `name` stands for the path in
/// error messages.
Sections parseSections(const std::string &name, std::string_view bytes);
bool isStandAlone(const std::string &path);

/// Unless `runner` is empty, the file is that program and then the sections.
void writeSections(const std::string &path,
                   const std::vector<SectionOf<std::string_view>> &sections,
                   std::string_view runner = {});

[[noreturn]] void refuseFile(const std::string &path, std::string_view reason);

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_FORMAT_SECTIONS_H
