//===- Container.cpp - The tagged sections of a .braze file ---------------===//

#include "Container.h"

#include "File.h"
#include "braze/Runtime/Error.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <zlib.h>

#include <array>
#include <bit>
#include <cstring>
#include <random>
#include <system_error>

using namespace braze;
using namespace braze::runtime;

// docs/file-format.md specifies these records.
static_assert(std::endian::native == std::endian::little);

namespace {
constexpr std::array<char, 8> magic = {'\x89', 'B', 'R',  'A',
                                       'Z',    'E', '\r', '\n'};
constexpr uint32_t formatVersion = 1;
constexpr uint32_t requiredFlag = 1;
/// Large sections start on a page, so that they can be mapped.
constexpr uint64_t pageSize = 4096;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t sectionCount;
  uint64_t fileSize;
  uint32_t tableChecksum;
  /// Of the fields above.
  uint32_t checksum;
};

struct TableEntry {
  std::array<char, 4> tag;
  uint32_t flags;
  uint32_t variant;
  uint32_t checksum;
  uint64_t offset;
  uint64_t size;
};
static_assert(sizeof(Header) == 32 && sizeof(TableEntry) == 32);

template <typename T>
std::string_view bytesOf(const T *values, size_t count) {
  return {reinterpret_cast<const char *>(values), count * sizeof(T)};
}

uint32_t checksumOf(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()),
                 bytes.size());
}

uint32_t checksumOf(const Header &header) {
  return checksumOf(bytesOf(&header, 1).substr(0, offsetof(Header, checksum)));
}

std::string describeErrno() { return std::generic_category().message(errno); }

Header readHeader(const File &file, const std::string &path) {
  struct stat status{};
  if (!file.isOpen() || fstat(file.get(), &status))
    refuseFile(path, describeErrno());
  Header header{};
  if (!S_ISREG(status.st_mode) || !file.read(&header, sizeof(header), 0) ||
      header.magic != magic)
    refuseFile(path, "it is not a .braze file");
  if (header.checksum != checksumOf(header))
    refuseFile(path, "its header is damaged");
  if (header.version != formatVersion)
    refuseFile(path, fmt::format("it has format {}, and this release reads "
                                 "format {}; upgrade Braze",
                                 header.version, formatVersion));
  if (header.fileSize != uint64_t(status.st_size))
    refuseFile(path, fmt::format("it has {} bytes where {} were written",
                                 status.st_size, header.fileSize));
  if (header.sectionCount > header.fileSize / sizeof(TableEntry))
    refuseFile(path, "its header is damaged");
  return header;
}
} // namespace

void runtime::refuseFile(const std::string &path, std::string_view reason) {
  throw Error(Error::Kind::Artifact,
              fmt::format("cannot load {}: {}", path, reason));
}

std::vector<SectionOf<HostMemory>>
runtime::readSections(const std::string &path) {
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  Header header = readHeader(file, path);
  std::vector<TableEntry> table(header.sectionCount);
  if (!file.read(table.data(), table.size() * sizeof(TableEntry),
                 sizeof(Header)) ||
      header.tableChecksum != checksumOf(bytesOf(table.data(), table.size())))
    refuseFile(path, "its table of sections is damaged");

  std::vector<SectionOf<HostMemory>> sections;
  uint64_t end = 0;
  for (const TableEntry &entry : table) {
    if (entry.offset < end || entry.offset > header.fileSize ||
        entry.size > header.fileSize - entry.offset)
      refuseFile(path, "its table of sections is damaged");
    end = entry.offset + entry.size;
    // Read, not mapped: huge pages are faster, and the file may be overwritten.
    HostMemory bytes{int64_t(entry.size)};
    if (!file.read(bytes.data(), entry.size, entry.offset) ||
        entry.checksum != checksumOf({bytes.data(), entry.size}))
      refuseFile(path, "a section is damaged");
    sections.push_back({{entry.tag.begin(), entry.tag.end()},
                        (entry.flags & requiredFlag) != 0,
                        entry.variant,
                        std::move(bytes)});
  }
  return sections;
}

void runtime::writeSections(
    const std::string &path,
    const std::vector<SectionOf<std::string_view>> &sections) {
  std::vector<TableEntry> table;
  uint64_t end = sizeof(Header) + sections.size() * sizeof(TableEntry);
  for (const auto &section : sections) {
    uint64_t size = section.bytes.size();
    uint64_t alignment = size >= pageSize ? pageSize : 1;
    TableEntry entry{{},
                     section.isRequired ? requiredFlag : 0,
                     section.variant,
                     checksumOf(section.bytes),
                     (end + alignment - 1) / alignment * alignment,
                     size};
    section.tag.copy(entry.tag.data(), entry.tag.size());
    table.push_back(entry);
    end = entry.offset + size;
  }
  std::string_view tableBytes = bytesOf(table.data(), table.size());
  Header header{magic, formatVersion, uint32_t(table.size()), end,
                checksumOf(tableBytes)};
  header.checksum = checksumOf(header);

  std::string draft = fmt::format("{}.{:x}.tmp", path, std::random_device()());
  File file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  bool isWritten = file.isOpen() && file.write(bytesOf(&header, 1), 0) &&
                   file.write(tableBytes, sizeof(Header));
  for (size_t i = 0; i < table.size() && isWritten; ++i)
    isWritten = file.write(sections[i].bytes, table[i].offset);
  if (isWritten && !fsync(file.get()) && !rename(draft.c_str(), path.c_str()))
    return;
  std::string reason = describeErrno();
  if (file.isOpen())
    unlink(draft.c_str());
  throw Error(Error::Kind::Artifact,
              fmt::format("cannot write {}: {}", path, reason));
}
