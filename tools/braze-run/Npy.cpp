//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//

#include "Npy.h"
#include "braze/Runtime/ReplaceFile.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>

using namespace braze;

static constexpr std::string_view magic = "\x93NUMPY";

[[noreturn]] static void refuse(const std::string &path,
                                std::string_view reason) {
  throw Error(Error::Kind::Input,
              fmt::format("cannot read {}: {}", path, reason));
}

/// What follows `'key':` in the header, which is a Python dict.
static std::string_view findValue(std::string_view header,
                                  std::string_view key) {
  size_t position = header.find(':', header.find(fmt::format("'{}'", key)));
  if (position != std::string_view::npos)
    position = header.find_first_not_of(' ', position + 1);
  return position == std::string_view::npos ? "" : header.substr(position);
}

static std::optional<std::vector<int64_t>> parseShape(std::string_view text) {
  if (!text.starts_with('('))
    return std::nullopt;
  std::vector<int64_t> shape;
  for (size_t i = 1; (i = text.find_first_not_of(", ", i)) < text.size();) {
    if (text[i] == ')')
      return shape;
    auto [end, error] = std::from_chars(&text[i], text.data() + text.size(),
                                        shape.emplace_back());
    if (error != std::errc() || shape.back() < 0)
      break;
    i = end - text.data();
  }
  return std::nullopt;
}

NpyArray NpyArray::read(const std::string &path) {
  std::error_code code;
  auto left = int64_t(std::filesystem::file_size(path, code));
  if (code)
    refuse(path, code.message());
  std::ifstream file(path, std::ios::binary);
  if (!file)
    refuse(path, std::generic_category().message(errno));
  return parse(path, file, left);
}

NpyArray NpyArray::parse(const std::string &path, std::istream &file,
                         int64_t left) {
  auto claim = [&](int64_t count) {
    if (count > left)
      refuse(path, "it ends early");
    left -= count;
  };
  auto take = [&](int64_t count) {
    claim(count);
    std::string bytes(count, '\0');
    file.read(bytes.data(), count);
    return bytes;
  };

  if (left < 8 || take(std::ssize(magic)) != magic)
    refuse(path, "it is not a .npy file");
  int version = uint8_t(take(2)[0]);
  if (version < 1 || version > 3)
    refuse(path, fmt::format("it has the unknown version {}", version));
  int64_t headerSize = 0, shift = 0;
  for (char byte : take(version == 1 ? 2 : 4))
    headerSize |= int64_t(uint8_t(byte)) << std::exchange(shift, shift + 8);
  constexpr int64_t mostHeaderBytes = 1 << 20;
  if (headerSize > mostHeaderBytes)
    refuse(path, "its header is longer than the limit of 1 MiB");
  std::string header = take(headerSize);

  // Such as '<f4'.
  std::string_view type = findValue(header, "descr");
  size_t end = type.find('\'', 1);
  std::optional<DType> dtype;
  if ((end == 4 || (end == 5 && type.substr(3, 2) == "16")) &&
      type[0] == '\'' &&
      std::string_view("<>|=").find(type[1]) != std::string_view::npos)
    dtype = dtypeFromKind(type[2], end == 5 ? 16 : type[3] - '0');
  if (!dtype)
    refuse(path, "its dtype is not bool, int8 to int64, uint8, a float of 16 "
                 "to 64 bits, complex64 or complex128");
  auto shape = parseShape(findValue(header, "shape"));
  if (!shape)
    refuse(path, "its header has no valid shape");

  std::string_view order = findValue(header, "fortran_order");
  bool isFortran = order.starts_with("True");
  if (!isFortran && !order.starts_with("False"))
    refuse(path, "its header has no valid fortran_order");
  int64_t width = getInfo(*dtype).bytes, size = width;
  std::vector<int64_t> strides(shape->size());
  for (size_t i = 0; i < strides.size(); ++i) {
    size_t axis = isFortran ? i : strides.size() - 1 - i;
    strides[axis] = size;
    if (__builtin_mul_overflow(size, (*shape)[axis], &size))
      refuse(path, "its shape is too large");
  }
  claim(size);
  runtime::HostMemory bytes(size);
  if (!file.read(bytes.data(), size))
    refuse(path, "it is not readable");
  for (int64_t i = 0; type[1] == '>' && i < size; i += width)
    std::reverse(bytes.data() + i, bytes.data() + i + width);
  return {*dtype, *shape, strides, std::move(bytes)};
}

void braze::writeNpy(const std::string &path,
                     const runtime::OwnedTensor &tensor) {
  if (tensor.dtype == DType::BFloat16)
    throw Error(Error::Kind::Artifact,
                fmt::format("cannot write {}: a .npy file cannot hold "
                            "bfloat16; let the model return float32",
                            path));
  const DTypeInfo &info = getInfo(tensor.dtype);
  std::string shape;
  for (int64_t size : tensor.shape)
    shape += fmt::format("{},", size);
  std::string header =
      fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}",
                  info.kind, info.bytes, shape);
  // The data starts at a multiple of 64.
  header.append(63 - (magic.size() + 4 + header.size()) % 64, ' ');
  header += '\n';

  header.insert(0, std::string(magic) + '\1' + '\0' + char(header.size()) +
                       char(header.size() >> 8));
  runtime::replaceFile(
      path, std::array<std::string_view, 2>{
                header, {tensor.memory.data(), size_t(tensor.memory.size())}});
}
