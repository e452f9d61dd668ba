//===- Sections.cpp - The tagged sections of a .braze file ----------------===//

#include "Sections.h"

#include "Checksum.h"
#include "System/File.h"
#include "braze/Runtime/Error.h"
#include "braze/Runtime/ReplaceFile.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <optional>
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
/// Far more than a real file needs, which is about six for each architecture.
constexpr uint32_t mostSections = 4096;
/// Large sections start on a page, so that they can be mapped.
constexpr uint64_t pageSize = 4096;

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t sectionCount;
  uint64_t fileSize;
  uint32_t tableChecksum;
  /// The checksum of the fields above.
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
/// Ends a stand-alone program.
struct Trailer {
  uint64_t headerOffset;
  std::array<char, 8> magic;
};

/// The bytes of a .braze file, without any program that it is embedded in.
struct Input {
  const std::string &name;
  uint64_t size;
  std::function<bool(void *data, uint64_t bytes, uint64_t offset)> transfer;
  /// Optional. Mmaps a section, or returns an empty block if the section should
  /// be read instead.
  std::function<HostMemory(const TableEntry &)> map;

  bool read(void *data, uint64_t bytes, uint64_t offset) const {
    return offset <= size && bytes <= size - offset &&
           (bytes == 0 || transfer(data, bytes, offset));
  }
};

static_assert(sizeof(Header) == 32 && sizeof(TableEntry) == 32);

template <typename T>
std::string_view bytesOf(const T *values, size_t count) {
  return {reinterpret_cast<const char *>(values), count * sizeof(T)};
}

uint32_t checksumOfFields(const Header &header) {
  return checksumOf(bytesOf(&header, 1).substr(0, offsetof(Header, checksum)));
}

Header readHeader(const Input &input) {
  const std::string &path = input.name;
  Header header{};
  if (!input.read(&header, sizeof(header), 0) || header.magic != magic)
    refuseFile(path, "it is not a .braze file");
  if (header.checksum != checksumOfFields(header))
    refuseFile(path, "its header is damaged");
  if (header.version != formatVersion)
    refuseFile(path, fmt::format("it has format {}, and this release reads "
                                 "format {}; upgrade Braze",
                                 header.version, formatVersion));
  if (header.fileSize != input.size)
    refuseFile(path, fmt::format("it has {} bytes where {} were written",
                                 input.size, header.fileSize));
  if (header.sectionCount > mostSections)
    refuseFile(path, fmt::format("it has more sections than the limit of {}",
                                 mostSections));
  return header;
}

/// Whether the `bytes` at `offset` could be read, and have this checksum.
bool readChecked(const Input &input, char *data, uint64_t bytes,
                 uint64_t offset, uint32_t expected) {
  // Each piece is summed while it is still in the cache.
  constexpr uint64_t pieceBytes = 256 << 10;
  uint32_t sum = 0;
  for (uint64_t done = 0; done < bytes; done += pieceBytes) {
    uint64_t count = std::min(pieceBytes, bytes - done);
    if (!input.read(data + done, count, offset + done))
      return false;
    sum = checksumOf({data + done, count}, sum);
  }
  return sum == expected;
}

/// Returns nothing if the section cannot be read or fails its checksum.
std::optional<HostMemory> readSection(const Input &input,
                                      const TableEntry &entry) {
  if (HostMemory mapped = input.map ? input.map(entry) : HostMemory();
      mapped.data())
    return checksumInParallel({mapped.data(), entry.size}) == entry.checksum
               ? std::optional(std::move(mapped))
               : std::nullopt;
  HostMemory bytes{int64_t(entry.size)};
  if (!readChecked(input, bytes.data(), entry.size, entry.offset,
                   entry.checksum))
    return std::nullopt;
  return bytes;
}

Sections readFrom(const Input &input) {
  Header header = readHeader(input);
  std::vector<TableEntry> table(header.sectionCount);
  uint64_t tableBytes = table.size() * sizeof(TableEntry);
  if (!readChecked(input, reinterpret_cast<char *>(table.data()), tableBytes,
                   sizeof(Header), header.tableChecksum))
    refuseFile(input.name, "its table of sections is damaged");

  Sections sections;
  uint64_t end = sizeof(Header) + tableBytes;
  for (const TableEntry &entry : table) {
    if (entry.offset - end >= pageSize || entry.offset > input.size ||
        entry.size > input.size - entry.offset)
      refuseFile(input.name, "its table of sections is damaged");
    std::string gap(entry.offset - end, '\0');
    std::optional<HostMemory> bytes = readSection(input, entry);
    if (!bytes || !input.read(gap.data(), gap.size(), end) ||
        gap.find_first_not_of('\0') != std::string::npos)
      refuseFile(input.name, "a section is damaged");
    end = entry.offset + entry.size;
    sections.push_back({{entry.tag.begin(), entry.tag.end()},
                        (entry.flags & requiredFlag) != 0,
                        entry.variant,
                        std::move(*bytes)});
  }
  return sections;
}

/// Without O_NONBLOCK, opening a pipe would wait for ever.
int openForReading(const std::string &path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/// The offset of the embedded .braze file, if `file` is a stand-alone program.
std::optional<uint64_t> findEmbedded(const File &file, uint64_t size) {
  std::string start(4, '\0');
  Trailer trailer{};
  if (size < sizeof(Trailer) || !file.read(start.data(), start.size(), 0) ||
      start != "\177ELF" ||
      !file.read(&trailer, sizeof(Trailer), size - sizeof(Trailer)) ||
      trailer.magic != magic || trailer.headerOffset > size - sizeof(Trailer))
    return std::nullopt;
  return trailer.headerOffset;
}

} // namespace

void runtime::refuseFile(const std::string &path, std::string_view reason) {
  throw Error(Error::Kind::Artifact,
              fmt::format("cannot load {}: {}", path, reason));
}

bool runtime::isStandAlone(const std::string &path) {
  File file(openForReading(path));
  struct stat status{};
  return !fstat(file.get(), &status) && findEmbedded(file, status.st_size);
}

Sections runtime::readSections(const std::string &path,
                               std::string_view mappedTag) {
  File file(openForReading(path));
  struct stat status{};
  if (!file.isOpen() || fstat(file.get(), &status))
    refuseFile(path, std::generic_category().message(errno));
  uint64_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
  std::optional<uint64_t> start = findEmbedded(file, size);
  return readFrom({path, start ? size - *start - sizeof(Trailer) : size,
                   [&](void *data, uint64_t bytes, uint64_t offset) {
                     return file.read(data, bytes, start.value_or(0) + offset);
                   },
                   [&](const TableEntry &entry) {
                     return std::ranges::equal(entry.tag, mappedTag)
                                ? HostMemory::map(
                                      file.get(),
                                      int64_t(start.value_or(0) + entry.offset),
                                      int64_t(entry.size))
                                : HostMemory();
                   }});
}

Sections runtime::parseSections(const std::string &name,
                                std::string_view bytes) {
  return readFrom(
      {name, bytes.size(), [&](void *data, uint64_t count, uint64_t offset) {
         std::memcpy(data, bytes.data() + offset, count);
         return true;
       }});
}

void runtime::writeSections(
    const std::string &path,
    const std::vector<SectionOf<std::string_view>> &sections,
    std::string_view runner) {
  static constexpr std::array<char, pageSize> zeros{};
  Header header{magic, formatVersion, uint32_t(sections.size())};
  std::vector<TableEntry> table(sections.size());
  std::string_view tableBytes = bytesOf(table.data(), table.size());
  std::vector<std::string_view> pieces{runner, bytesOf(&header, 1), tableBytes};

  uint64_t end = sizeof(Header) + tableBytes.size();
  for (size_t i = 0; i < sections.size(); ++i) {
    const auto &[tag, isRequired, variant, bytes] = sections[i];
    uint64_t gap = bytes.size() >= pageSize ? -end % pageSize : 0;
    table[i] = {{},        isRequired ? requiredFlag : 0,
                variant,   checksumOf(bytes),
                end + gap, bytes.size()};
    tag.copy(table[i].tag.data(), table[i].tag.size());
    pieces.insert(pieces.end(), {{zeros.data(), gap}, bytes});
    end += gap + bytes.size();
  }
  header.fileSize = end;
  header.tableChecksum = checksumOf(tableBytes);
  header.checksum = checksumOfFields(header);

  Trailer trailer{runner.size(), magic};
  if (!runner.empty())
    pieces.push_back(bytesOf(&trailer, 1));
  replaceFile(path, pieces, /*isExecutable=*/!runner.empty());
}
