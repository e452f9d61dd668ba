//===- Profile.cpp - Where a call spends its time -------------------------===//

#include "braze/Runtime/Profile.h"

#include "Strides.h"
#include "braze/Runtime/Devices.h"

#include <fmt/format.h>

#include <algorithm>

using namespace braze;
using namespace braze::runtime;

static double sumSeconds(const std::vector<LaunchRecord> &launches) {
  double seconds = 0;
  for (const LaunchRecord &launch : launches)
    seconds += launch.seconds;
  return seconds;
}

static bool isCounted(const std::vector<LaunchRecord> &launches) {
  return std::ranges::any_of(launches, [](const LaunchRecord &launch) {
    return launch.counts.blocks > 0;
  });
}

static std::vector<LaunchRecord>
record(const Model &model, std::span<const TensorView> given, size_t entry) {
  std::vector<TensorView> inputs(given.begin(), given.end());
  std::vector<HostMemory> copies;
  const Signature &signature = model.getArtifact().entries.at(entry);
  for (size_t target : signature.writes) {
    if (target >= std::min(inputs.size(), signature.inputs.size()) ||
        inputs[target].isOnDevice)
      continue;
    TensorView &input = inputs[target];
    copyFromView(copies.emplace_back(countBytes(input)).data(), input);
    input = {copies.back().data(), input.dtype, input.shape};
  }
  std::vector<LaunchRecord> launches;
  Model(model).run(inputs, entry, {.launches = &launches});
  return launches;
}

Profile Profile::measure(const Model &model, std::span<const TensorView> inputs,
                         size_t entry) {
  constexpr int mostCalls = 50, leastCalls = 3;
  constexpr double enoughSeconds = 1;
  const Variant &variant = model.getVariant();
  if (!variant.program.launchSites)
    throw Error(Error::Kind::Artifact,
                "the model's file has no data for a profile; compile it again");
  // This copy stays attached, so that the copies for each timed call share its
  // loaded code and its arena.
  Model resident(model); // NOLINT(performance-unnecessary-copy-initialization)
  resident.attach();
  Profile profile{*variant.program.launchSites, variant.program.fusedOps,
                  record(resident, inputs, entry)};
  profile.fusedOps.resize(profile.sites.size());
  if (variant.device == "cpu")
    profile.cores = std::min(model.getThreads(), countUsableCores());
  // The simulator's times mean nothing, and its counts do not vary.
  if (isCounted(profile.launches))
    return profile;
  double spent = 0;
  for (int calls = 1;
       calls < mostCalls && (calls < leastCalls || spent < enoughSeconds);
       ++calls) {
    std::vector<LaunchRecord> next = record(resident, inputs, entry);
    spent += sumSeconds(next);
    if (sumSeconds(next) < sumSeconds(profile.launches))
      profile.launches = std::move(next);
  }
  return profile;
}

std::vector<Profile::Row> Profile::getRows() const {
  std::map<std::pair<std::string, std::string>, Row> bySite;
  for (const LaunchRecord &launch : launches) {
    const auto &[kernel, place] = sites.at(launch.site);
    Row &row = bySite
                   .try_emplace({kernel, place},
                                Row{kernel, place, fusedOps.at(launch.site)})
                   .first->second;
    ++row.launches;
    row.seconds += launch.seconds;
    row.operations += double(launch.operations);
    row.bytes += double(launch.bytes);
    row.counts += launch.counts;
  }
  std::vector<Row> rows;
  rows.reserve(bySite.size());
  for (const auto &[site, row] : bySite)
    rows.push_back(row);
  std::ranges::sort(rows, std::greater(), &Row::seconds);
  return rows;
}

/// In billions a second.
static double rate(double count, double seconds) {
  return seconds > 0 ? count / seconds / 1e9 : 0;
}

static std::string showUse(int64_t bytes, int64_t sectors) {
  return sectors ? fmt::format("{}%", 100 * bytes /
                                          (sectors * KernelCounts::sectorBytes))
                 : "-";
}

static std::string tabulateCounts(const std::vector<Profile::Row> &rows) {
  constexpr std::string_view layout =
      "{:>10} {:>9} {:>9} {:>9} {:>8} {:>8} {:>9} {:>5} {:>7}  {:24} {}\n";
  std::string text = fmt::format(layout, "float", "matrix", "shared", "global",
                                 "shuffle", "barrier", "conflicts", "read",
                                 "written", "kernel", "source");
  for (const Profile::Row &row : rows) {
    const KernelCounts &x = row.counts;
    text += fmt::format(
        layout, x.floatInstructions, x.matrixInstructions, x.sharedAccesses,
        x.globalAccesses, x.shuffles, x.barriers, x.bankConflicts,
        showUse(x.bytesRead, x.sectorsRead),
        showUse(x.bytesWritten, x.sectorsWritten), row.kernel, row.place);
  }
  return text;
}

std::string Profile::toTable() const {
  double total = sumSeconds(launches);
  std::string text =
      fmt::format("{:>9} {:>6} {:>8} {:>8} {:>7}  {:24} {}\n", "ms", "share",
                  "launches", "GFLOP/s", "GB/s", "kernel", "source");
  for (const Row &row : getRows())
    text += fmt::format("{:9.4f} {:5.1f}% {:8} {:8.1f} {:7.1f}  {:24} {}\n",
                        row.seconds * 1e3,
                        total > 0 ? 100 * row.seconds / total : 0, row.launches,
                        rate(row.operations, row.seconds),
                        rate(row.bytes, row.seconds), row.kernel, row.place);
  text += fmt::format("{:9.4f} {:>6} {:8}\n", total * 1e3, "in all",
                      launches.size());
  return isCounted(launches) ? text + "\n" + tabulateCounts(getRows()) : text;
}

static std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (unsigned char c : text)
    quoted += c < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", c)
                                               : std::string(1, char(c));
  return quoted + '"';
}

std::string Profile::toChromeTrace() const {
  std::string text = R"({"traceEvents": [)";
  for (const LaunchRecord &launch : launches) {
    const auto &[kernel, place] = sites.at(launch.site);
    text += fmt::format(R"({}
{{"name": {}, "ph": "X", "pid": 0, "tid": 0, "ts": {:.3f}, "dur": {:.3f}, "args": {{"source": {}, "GFLOP/s": {:.2f}, "GB/s": {:.2f}}}}})",
                        &launch == launches.data() ? "" : ",", quote(kernel),
                        (launch.start - launches.front().start) * 1e6,
                        launch.seconds * 1e6, quote(place),
                        rate(double(launch.operations), launch.seconds),
                        rate(double(launch.bytes), launch.seconds));
  }
  return text + "\n]}\n";
}
