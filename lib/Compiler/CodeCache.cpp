//===- CodeCache.cpp - Code that has been compiled before -----------------===//

#include "CodeCache.h"

#include "llvm-c/Core.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>
#include <link.h>

using namespace braze;
namespace fs = std::filesystem;

/// A hash of the loaded library that holds `address`. It reads memory, since an
/// upgrade may have replaced the library's file.
static uint64_t hashLibrary(const void *address) {
  std::pair search(uintptr_t(address), uint64_t(0));
  dl_iterate_phdr(
      [](dl_phdr_info *library, size_t, void *data) {
        auto &[wanted, hash] = *static_cast<decltype(search) *>(data);
        ArrayRef segments(library->dlpi_phdr, library->dlpi_phnum);
        if (llvm::none_of(segments, [&](const auto &x) {
              return x.p_type == PT_LOAD &&
                     wanted - library->dlpi_addr - x.p_vaddr < x.p_memsz;
            }))
          return 0;
        for (const auto &x : segments)
          if (x.p_type == PT_LOAD && !(x.p_flags & PF_W))
            hash =
                31 * hash +
                llvm::xxh3_64bits(StringRef(
                    runtime::toPointer(int64_t(library->dlpi_addr + x.p_vaddr)),
                    x.p_memsz));
        return 1;
      },
      &search);
  return search.second;
}

static std::string describeCompiler() {
  unsigned major = 0, minor = 0, patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return fmt::format("{:x} LLVM {}.{}.{}\n", hashLibrary(&typeid(CompileError)),
                     major, minor, patch);
}

CodeCache::CodeCache(const CompileOptions &options, ModuleOp program,
                     ArrayRef<std::unique_ptr<codegen::Backend>> backends)
    : options(options) {
  if (options.cacheDirectory.empty() || !options.dumpDirectory.empty())
    return;
  static const std::string compiler = describeCompiler();
  std::string text = compiler;
  llvm::raw_string_ostream stream(text);
  for (const codegen::Backend &backend : llvm::make_pointee_range(backends))
    stream << hashLibrary(&typeid(backend)) << ' ' << backend.getOptions().str()
           << ' ' << backend.describeTarget() << '\n';
  program.print(stream, mlir::OpPrintingFlags().assumeVerified());
  // Only the short form of a location reaches the generated code, so the key
  // covers no more.
  DenseMap<Location, std::string> places;
  program.walk([&](Operation *op) {
    auto [place, isNew] = places.try_emplace(op->getLoc());
    if (isNew)
      place->second = SourceSite::fromLocation(op->getLoc()).str();
    stream << place->second << '\n';
  });
  key = llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)),
                    /*LowerCase=*/true);
  path = fs::path(options.cacheDirectory) / (key + ".braze");
}

bool CodeCache::load(Compiled &result) const {
  if (path.empty())
    return false;
  runtime::Artifact entry;
  try {
    entry = runtime::Artifact::read(path);
  } catch (const Error &) {
    return false;
  }
  using Notes = std::map<std::string, std::string>;
  std::optional<Notes> notes =
      llvm::expectedToOptional(llvm::json::parse<Notes>(entry.metadata));
  if (!notes || (*notes)["key"] != key ||
      !llvm::to_integer((*notes)["launches"], result.report.launches))
    return false;
  result.report.arenaBytes = (*notes)["arena"];
  result.report.kernels = entry.variants.front().program.kernelCount;
  result.artifact.runtimeVersion = entry.runtimeVersion;
  result.artifact.variants = std::move(entry.variants);
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return true;
}

void CodeCache::store(const Compiled &result) const {
  // The folder is private, since whoever can write to it can run code as this
  // user.
  if (path.empty() ||
      llvm::sys::fs::create_directories(options.cacheDirectory, true,
                                        llvm::sys::fs::owner_all))
    return;
  runtime::Artifact entry{.runtimeVersion = result.artifact.runtimeVersion,
                          .entries = {{}},
                          .variants = result.artifact.variants};
  llvm::raw_string_ostream(entry.metadata) << llvm::json::Value(
      llvm::json::Object{{"key", key},
                         {"launches", std::to_string(result.report.launches)},
                         {"arena", result.report.arenaBytes}});
  try {
    entry.write(path);
    prune();
  } catch (const std::runtime_error &) {
    return;
  }
}

void CodeCache::prune() const {
  // The folder may hold other people's files too.
  static const llvm::Regex ours("^[0-9a-f]{64}\\.braze(\\.[0-9a-f]+\\.tmp)?$");
  // A temporary file this old was left by a process that was killed.
  auto stale = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code isGone;
  for (const fs::directory_entry &file :
       fs::directory_iterator(path.parent_path())) {
    if (!ours.match(file.path().filename().string()))
      continue;
    fs::file_time_type used = file.last_write_time(isGone);
    uintmax_t bytes = file.file_size(isGone);
    if (isGone)
      continue;
    if (file.path().extension() != ".tmp")
      entries.emplace_back(used, bytes, file);
    else if (used < stale)
      fs::remove(file, isGone);
  }
  llvm::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto &[used, bytes, file] : entries) {
    total += bytes;
    if (total > options.cacheBytes)
      fs::remove(file, isGone);
  }
}
