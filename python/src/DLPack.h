//===- DLPack.h - Between DLPack's tensors and the runtime's ----*- C++ -*-===//

#ifndef BRAZE_DLPACK_H
#define BRAZE_DLPACK_H

#include "braze/Runtime/Model.h"

#include <ATen/dlpack.h>
#include <pybind11/pybind11.h>

namespace braze::python::dlpack {

inline DLDataType toDataType(const DTypeInfo &info) {
  DLDataTypeCode code = info.kind == 'u' ? kDLUInt : kDLInt;
  if (info.kind == 'f')
    code = info.dtype == DType::BFloat16 ? kDLBfloat : kDLFloat;
  else if (info.kind == 'b')
    code = kDLBool;
  else if (info.kind == 'c')
    code = kDLComplex;
  return {.code = uint8_t(code), .bits = uint8_t(8 * info.bytes), .lanes = 1};
}

inline std::optional<DType> findDType(const DLTensor &tensor) {
  for (const DTypeInfo &info : allDTypes)
    if (DLDataType own = toDataType(info); tensor.dtype.code == own.code &&
                                           tensor.dtype.bits == own.bits &&
                                           tensor.dtype.lanes == own.lanes)
      return info.dtype;
  return std::nullopt;
}

/// Describes `view` as a contiguous host tensor.
inline DLTensor describe(const runtime::TensorView &view) {
  return {.data = const_cast<void *>(view.data),
          .device = {kDLCPU, 0},
          .ndim = int32_t(view.shape.size()),
          .dtype = toDataType(getInfo(view.dtype)),
          .shape = const_cast<int64_t *>(view.shape.data())};
}

} // namespace braze::python::dlpack

#endif // BRAZE_DLPACK_H
