//===- Capsules.h - Tensors as DLPack capsules ------------------*- C++ -*-===//

#ifndef BRAZE_CAPSULES_H
#define BRAZE_CAPSULES_H

#include "braze/Runtime/DeviceTensor.h"

#include <pybind11/pybind11.h>

namespace braze::python {

/// A tensor that a capsule describes. It is valid as long as the capsule is.
class CapsuleView {
public:
  /// Throws an `Error` unless the tensor is on `model`'s device, and has a
  /// dtype that Braze knows.
  CapsuleView(const pybind11::capsule &capsule, const runtime::Model &model);

  runtime::TensorView get() const {
    return {data, dtype, shape, strides, true, true};
  }

private:
  const void *data;
  DType dtype;
  std::span<const int64_t> shape;
  std::vector<int64_t> strides;
};

/// The name of the capsule's dtype; empty if Braze has no such dtype.
std::string_view getDTypeName(const pybind11::capsule &capsule);

/// DLPack's kind of device and number for a name such as `cuda:0`.
std::pair<int32_t, int32_t> toDLPackDevice(std::string_view name);

pybind11::capsule toCapsule(std::shared_ptr<runtime::DeviceTensor> tensor);
pybind11::capsule toHostCapsule(runtime::OwnedTensor tensor);

} // namespace braze::python

#endif // BRAZE_CAPSULES_H
