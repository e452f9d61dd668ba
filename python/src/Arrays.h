//===- Arrays.h - NumPy arrays as the runtime's tensors ---------*- C++ -*-===//

#ifndef BRAZE_ARRAYS_H
#define BRAZE_ARRAYS_H

#include "braze/Runtime/Model.h"

#include <pybind11/numpy.h>

namespace braze::python {

/// Valid as long as `array` is. Throws an `Error` at an unknown dtype.
inline runtime::TensorView viewArray(const pybind11::array &array) {
  pybind11::dtype type = array.dtype();
  std::optional<DType> dtype = dtypeFromKind(type.kind(), type.itemsize());
  if (!dtype || type.byteorder() == '>')
    throw Error(Error::Kind::Input,
                "expected float32, float64, bool or an integer dtype, in this "
                "machine's byte order; got " +
                    std::string(pybind11::str(type)));
  auto rank = size_t(array.ndim());
  return {array.data(),
          *dtype,
          {array.shape(), rank},
          {array.strides(), rank},
          array.writeable()};
}

} // namespace braze::python

#endif // BRAZE_ARRAYS_H
