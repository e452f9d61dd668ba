//===- ReplaceFile.cpp - Writing a file whole or not at all ---------------===//

#include "braze/Runtime/ReplaceFile.h"
#include "System/File.h"
#include "braze/Runtime/Error.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

using namespace braze;
using namespace braze::runtime;

void runtime::replaceFile(const std::string &path,
                          std::span<const std::string_view> pieces,
                          bool isExecutable) {
  auto fill = [&](const File &file) {
    return file.isOpen() &&
           std::ranges::all_of(
               pieces, [&](std::string_view x) { return file.append(x); });
  };
  auto describeFailure = [&] {
    return fmt::format("cannot write {}: {}", path,
                       std::generic_category().message(errno));
  };

  struct stat old{};
  bool exists = !stat(path.c_str(), &old);
  if (exists && !S_ISREG(old.st_mode)) {
    File stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!fill(stream))
      throw Error(Error::Kind::Artifact, describeFailure());
    return;
  }

  // Replace a symlink's target and not the link.
  std::error_code isNew;
  std::string target = std::filesystem::canonical(path, isNew);
  if (isNew)
    target = path;
  mode_t mode = exists ? old.st_mode & 0666 : 0666;
  if (isExecutable)
    mode |= (mode & 0444) >> 2;
  uint32_t nonce = 0;
  if (getentropy(&nonce, sizeof(nonce)))
    throw Error(Error::Kind::Artifact, describeFailure());
  std::string draft = fmt::format("{}.{:x}.tmp", target, nonce);
  File file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  // The file keeps its permissions whatever the umask, unless they would then
  // apply to another group.
  if (exists && file.isOpen() && !fchown(file.get(), uid_t(-1), old.st_gid))
    fchmod(file.get(), mode);
  if (fill(file) && !fsync(file.get()) &&
      !rename(draft.c_str(), target.c_str()))
    return;
  std::string failure = describeFailure();
  if (file.isOpen())
    unlink(draft.c_str());
  throw Error(Error::Kind::Artifact, failure);
}
