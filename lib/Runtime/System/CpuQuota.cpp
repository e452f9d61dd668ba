//===- CpuQuota.cpp - The CPU time that cgroups allow ---------------------===//
//
// proc(5) and cgroups(7) give the formats of the files that are read here.
//
//===----------------------------------------------------------------------===//

#include "CpuQuota.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>
#include <sstream>

using namespace braze;
using std::filesystem::path;

namespace {
/// A mounted hierarchy of cgroups that may limit CPU time.
struct Mount {
  bool isVersion2;
  /// The group that appears at `point`. A container sees only its own.
  path group, point;
};
} // namespace

static bool listsCpu(const std::string &names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// The kernel writes a space or a backslash as `\` and three octal digits.
static path unescape(std::string text) {
  for (size_t at = text.find('\\'); at < text.size() && at + 4 <= text.size();
       at = text.find('\\', at + 1)) {
    int code = 0;
    std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
    text.replace(at, 4, 1, char(code));
  }
  return text;
}

static std::optional<Mount> parseMount(const std::string &line) {
  std::istringstream fields(line);
  std::string other, group, point, type, options;
  fields >> other >> other >> other >> group >> point;
  while (fields >> other && other != "-") {
  }
  fields >> type >> other >> options;
  if (type != "cgroup2" && !(type == "cgroup" && listsCpu(options)))
    return std::nullopt;
  return Mount{type == "cgroup2", unescape(group), unescape(point)};
}

/// This process's group, relative to the mount. It is empty if it lies outside.
static path findOwnGroup(const path &root, const Mount &mount) {
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') &&
       std::getline(lines, group);) {
    path relative = path(group).lexically_relative(mount.group);
    if (mount.isVersion2 ? id == "0" : listsCpu(controllers))
      return relative.empty() || *relative.begin() == ".." ? path() : relative;
  }
  return {};
}

static int64_t readQuota(const path &folder, bool isVersion2) {
  int64_t allowed = 0, period = 0;
  if (isVersion2) {
    std::ifstream(folder / "cpu.max") >> allowed >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> allowed;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return allowed > 0 && period > 0 ? (allowed - 1) / period + 1 : INT64_MAX;
}

int64_t runtime::findCpuQuota(const path &root) {
  int64_t cores = INT64_MAX;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::optional<Mount> mount = parseMount(line);
    if (!mount)
      continue;
    path folder = root / mount->point.relative_path();
    cores = std::min(cores, readQuota(folder, mount->isVersion2));
    for (const path &name : findOwnGroup(root, *mount))
      cores = std::min(cores, readQuota(folder /= name, mount->isVersion2));
  }
  return cores;
}
