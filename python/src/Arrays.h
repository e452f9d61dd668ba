//===- Arrays.h - NumPy arrays as the runtime's tensors ---------*- C++ -*-===//

#ifndef BRAZE_ARRAYS_H
#define BRAZE_ARRAYS_H

#include "braze/Runtime/Model.h"

#include <pybind11/numpy.h>

#include <algorithm>

namespace braze::python {

/// NumPy has no bfloat16, so a record with one field of that name stands for
/// it.
inline pybind11::dtype toNumPy(DType dtype) {
  // Never destroyed, since that would happen after Python has ended.
  static std::array<pybind11::handle, 16> known;
  pybind11::handle &type = known[size_t(dtype)];
  if (!type) {
    pybind11::object name = pybind11::cast(getInfo(dtype).name);
    if (dtype == DType::BFloat16)
      name = pybind11::list(
          pybind11::make_tuple(pybind11::make_tuple(name, "u2")));
    type = pybind11::dtype::from_args(name).release();
  }
  return pybind11::reinterpret_borrow<pybind11::dtype>(type);
}

/// Takes the tensor's memory over.
inline pybind11::array toArray(runtime::OwnedTensor &tensor) {
  pybind11::capsule owner(tensor.memory.data(), runtime::freeHost);
  return {toNumPy(tensor.dtype), tensor.shape, tensor.memory.release(), owner};
}

/// An array over a dense tensor's memory, which it does not keep alive.
inline pybind11::array borrowArray(const runtime::TensorView &tensor) {
  return {toNumPy(tensor.dtype),
          std::vector(tensor.shape.begin(), tensor.shape.end()), tensor.data,
          pybind11::none()};
}

/// Valid as long as `array` is. Throws an `Error` at an unknown dtype.
inline runtime::TensorView viewArray(const pybind11::array &array) {
  pybind11::dtype type = array.dtype();
  std::optional<DType> dtype = dtypeFromKind(type.kind(), type.itemsize());
  if (type.kind() == 'V' && type.equal(toNumPy(DType::BFloat16)))
    dtype = DType::BFloat16;
  if (!dtype || type.byteorder() == '>')
    throw Error(
        Error::Kind::Input,
        "expected a dtype of bool, int8 to int64, uint8, a float of 16 to 64 "
        "bits, complex64 or complex128, in this machine's byte order; got " +
            std::string(pybind11::str(type)));
  auto rank = size_t(array.ndim());
  return {array.data(),
          *dtype,
          {array.shape(), rank},
          {array.strides(), rank},
          array.writeable()};
}

inline std::vector<runtime::TensorView>
viewArrays(const std::vector<pybind11::array> &arrays) {
  std::vector<runtime::TensorView> views(arrays.size());
  std::ranges::transform(arrays, views.begin(), viewArray);
  return views;
}

inline std::map<std::string, runtime::TensorView>
viewArrays(const std::map<std::string, pybind11::array> &arrays) {
  std::map<std::string, runtime::TensorView> views;
  for (const auto &[name, array] : arrays)
    views.emplace(name, viewArray(array));
  return views;
}

} // namespace braze::python

#endif // BRAZE_ARRAYS_H
