//===- Capsules.cpp - Tensors as DLPack capsules --------------------------===//

#include "Capsules.h"

#include "DLPack.h"

using namespace braze;
using namespace braze::python::dlpack;
namespace py = pybind11;

static constexpr const char *capsuleName = "dltensor";

std::pair<int32_t, int32_t> python::toDLPackDevice(std::string_view name) {
  size_t colon = name.find(':');
  if (colon == std::string_view::npos)
    return {Host, 0};
  return {name.substr(0, colon) == "cuda" ? Cuda : Extension,
          std::stoi(std::string(name.substr(colon + 1)))};
}

static const ManagedTensor *unwrap(const py::capsule &capsule) {
  const auto *tensor = static_cast<ManagedTensor *>(
      PyCapsule_GetPointer(capsule.ptr(), capsuleName));
  if (!tensor)
    throw py::error_already_set();
  return tensor;
}

std::string_view python::getDTypeName(const py::capsule &capsule) {
  std::optional<DType> dtype = findDType(*unwrap(capsule));
  return dtype ? getInfo(*dtype).name : "";
}

python::CapsuleView::CapsuleView(const py::capsule &capsule,
                                 const runtime::Model &model) {
  const ManagedTensor *tensor = unwrap(capsule);
  if (std::string own = model.getDeviceName();
      toDLPackDevice(own) !=
      std::pair<int32_t, int32_t>(
          tensor->deviceKind == CudaManaged ? Cuda : tensor->deviceKind,
          tensor->deviceNumber))
    throw Error(Error::Kind::Input, "the model is on " + own +
                                        ", and a tensor is on another device; "
                                        "move it there or to the host");
  data = static_cast<char *>(tensor->data) + tensor->byteOffset;
  std::optional<DType> known = findDType(*tensor);
  if (!known)
    throw Error(Error::Kind::Input,
                "a tensor on the device has a dtype that Braze lacks");
  dtype = *known;
  shape = {tensor->shape, size_t(tensor->rank)};
  for (int32_t axis = 0; tensor->strides && axis < tensor->rank; ++axis)
    strides.push_back(tensor->strides[axis] * getInfo(dtype).bytes);
}

py::capsule python::toCapsule(std::shared_ptr<runtime::DeviceTensor> tensor) {
  struct Export : ManagedTensor {
    std::shared_ptr<runtime::DeviceTensor> owner;
  };
  Tensor described = describe(tensor->getView());
  std::tie(described.deviceKind, described.deviceNumber) =
      toDLPackDevice(tensor->getDeviceName());
  ManagedTensor *managed = new Export{
      {described, nullptr,
       [](ManagedTensor *self) { delete static_cast<Export *>(self); }},
      std::move(tensor)};
  // A consumer that takes the tensor over renames the capsule.
  return py::capsule(managed, capsuleName, [](PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, capsuleName)) {
      auto *self = static_cast<ManagedTensor *>(
          PyCapsule_GetPointer(capsule, capsuleName));
      self->deleter(self);
    }
  });
}
