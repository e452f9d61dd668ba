//===- ReplaceFile.h - Writing a file whole or not at all -------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_REPLACEFILE_H
#define BRAZE_RUNTIME_REPLACEFILE_H

#include <span>
#include <string>
#include <string_view>

namespace braze::runtime {

/// Makes the file hold `pieces`, or throws an `Error` and leaves it as it was.
/// The new bytes first go to `<path>.<random>.tmp`. A pipe or a device is
/// simply written to.
void replaceFile(const std::string &path,
                 std::span<const std::string_view> pieces,
                 bool isExecutable = false);

inline void replaceFile(const std::string &path, std::string_view bytes) {
  replaceFile(path, std::span(&bytes, 1));
}

} // namespace braze::runtime

#endif // BRAZE_RUNTIME_REPLACEFILE_H
