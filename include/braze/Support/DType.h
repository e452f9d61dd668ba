//===- DType.h - Element types ----------------------------------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_DTYPE_H
#define BRAZE_SUPPORT_DTYPE_H

#include <array>
#include <cfloat>
#include <cstdint>
#include <optional>
#include <string_view>

namespace braze {

/// The values are PyTorch's `ScalarType` codes. Files store them, so they never
/// change.
enum class DType : uint8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  /// The complex types appear only in signatures and in the aten stage.
  /// Compiled code sees pairs of floats, along one more axis.
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  BFloat16 = 15,
};

struct DTypeInfo {
  DType dtype;
  /// As NumPy and PyTorch spell it.
  std::string_view name;
  /// NumPy's letter: `b`, `u`, `i`, `f` or `c`.
  char kind;
  int64_t bytes;
};

inline constexpr std::array<DTypeInfo, 12> allDTypes = {{
    {DType::Bool, "bool", 'b', 1},
    {DType::UInt8, "uint8", 'u', 1},
    {DType::Int8, "int8", 'i', 1},
    {DType::Int16, "int16", 'i', 2},
    {DType::Int32, "int32", 'i', 4},
    {DType::Int64, "int64", 'i', 8},
    {DType::Float16, "float16", 'f', 2},
    {DType::BFloat16, "bfloat16", 'f', 2},
    {DType::Float32, "float32", 'f', 4},
    {DType::Float64, "float64", 'f', 8},
    {DType::Complex64, "complex64", 'c', 8},
    {DType::Complex128, "complex128", 'c', 16},
}};

constexpr const DTypeInfo &getInfo(DType dtype) {
  for (const DTypeInfo &info : allDTypes)
    if (info.dtype == dtype)
      return info;
  return allDTypes.front();
}

constexpr std::optional<DType> dtypeFromCode(int64_t code) {
  for (const DTypeInfo &info : allDTypes)
    if (int64_t(info.dtype) == code)
      return info.dtype;
  return std::nullopt;
}

constexpr std::optional<DType> dtypeFromName(std::string_view name) {
  for (const DTypeInfo &info : allDTypes)
    if (info.name == name)
      return info.dtype;
  return std::nullopt;
}

/// Looks a dtype up by NumPy's letter and size. The result is never bfloat16,
/// which NumPy lacks.
constexpr std::optional<DType> dtypeFromKind(char kind, int64_t bytes) {
  for (const DTypeInfo &info : allDTypes)
    if (info.kind == kind && info.bytes == bytes)
      return info.dtype;
  return std::nullopt;
}

constexpr bool isFloat(DType dtype) { return getInfo(dtype).kind == 'f'; }
constexpr bool isHalf(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16;
}

constexpr bool isByte(DType dtype) {
  return dtype == DType::Int8 || dtype == DType::UInt8;
}

constexpr bool isComplex(DType dtype) { return getInfo(dtype).kind == 'c'; }
/// The type of the real and imaginary parts. A real type maps to itself.
constexpr DType getPartType(DType dtype) {
  if (!isComplex(dtype))
    return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
/// `part` must be float32 or float64.
constexpr DType getComplexType(DType part) {
  return part == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

/// The type that arithmetic on `dtype` is done in.
constexpr DType getComputeType(DType dtype) {
  return isHalf(dtype) ? DType::Float32 : dtype;
}

/// Bool and uint8.
constexpr bool isUnsigned(DType dtype) {
  return dtype == DType::Bool || dtype == DType::UInt8;
}

/// The greatest value of an integer or boolean type.
constexpr int64_t getHighest(DType dtype) {
  if (isUnsigned(dtype))
    return dtype == DType::Bool ? 1 : UINT8_MAX;
  return INT64_MAX >> (64 - 8 * getInfo(dtype).bytes);
}
constexpr int64_t getLowest(DType dtype) {
  return isUnsigned(dtype) ? 0 : -getHighest(dtype) - 1;
}

/// The greatest finite value of a float type.
constexpr double getLargest(DType dtype) {
  if (isHalf(dtype))
    return dtype == DType::Float16 ? 0x1.ffcp15 : 0x1.fep127;
  return dtype == DType::Float32 ? FLT_MAX : DBL_MAX;
}

} // namespace braze

#endif // BRAZE_SUPPORT_DTYPE_H
