//===- DirectCall.cpp - Calls a model with no Python in between -----------===//

#include "DirectCall.h"

#include "Signals.h"

#include <memory_resource>

using namespace braze;
using namespace braze::python;
namespace py = pybind11;

bool DirectCall::adopt(PyTypeObject *candidate) {
  // A subclass may mean something else by its data, so the table must be the
  // type's own.
  PyObject *capsule = candidate->tp_dict
                          ? PyDict_GetItemString(candidate->tp_dict,
                                                 "__dlpack_c_exchange_api__")
                          : nullptr;
  constexpr const char *name = "dlpack_exchange_api";
  if (!capsule || !PyCapsule_IsValid(capsule, name))
    return false;
  const auto *table =
      static_cast<DLPackExchangeAPI *>(PyCapsule_GetPointer(capsule, name));
  if (table->header.version.major != DLPACK_MAJOR_VERSION ||
      !table->dltensor_from_py_object_no_sync)
    return false;
  exchange = table;
  type = py::reinterpret_borrow<py::object>(
      reinterpret_cast<PyObject *>(candidate));
  // PyTorch negates lazily, which DLPack cannot say.
  isNegated = py::getattr(type, "is_neg", py::none());
  parameter = py::none();
  if (std::string(py::str(type.attr("__module__"))) == "torch")
    parameter = py::module_::import("torch.nn").attr("Parameter");
  return true;
}

static PyObject *toObject(const DLPackExchangeAPI &exchange,
                          runtime::OwnedTensor result) {
  struct Export : DLManagedTensorVersioned {
    runtime::OwnedTensor owner;
  };
  auto *managed =
      new Export{{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                  .deleter =
                      [](DLManagedTensorVersioned *self) {
                        delete static_cast<Export *>(self);
                      },
                  .dl_tensor = {.device = {kDLCPU, 0}}},
                 std::move(result)};
  // DLPack 1.2 and later require strides. They are stored after the sizes in
  // the shape's vector.
  std::vector<int64_t> &words = managed->owner.shape;
  size_t rank = words.size();
  words.resize(2 * rank, 1);
  for (size_t axis = rank; axis-- > 1;)
    words[rank + axis - 1] =
        words[rank + axis] * std::max<int64_t>(words[axis], 1);
  managed->dl_tensor = dlpack::describe({managed->owner.memory.data(),
                                         managed->owner.dtype,
                                         {words.data(), rank}});
  managed->dl_tensor.strides = words.data() + rank;
  void *object = nullptr;
  if (exchange.managed_tensor_to_py_object_no_sync(managed, &object))
    throw py::error_already_set();
  return static_cast<PyObject *>(object);
}

py::object DirectCall::operator()(const py::tuple &arguments) {
  size_t count = arguments.size();
  if (count == 0)
    return py::none();
  PyTypeObject *given = Py_TYPE(PyTuple_GET_ITEM(arguments.ptr(), 0));
  if (reinterpret_cast<PyObject *>(given) != type.ptr() && !adopt(given))
    return py::none();
  const DLPackExchangeAPI &library = *exchange;

  std::array<std::byte, 1024> room; // NOLINT(*-member-init)
  std::pmr::monotonic_buffer_resource scratch(room.data(), room.size());
  std::pmr::vector<runtime::TensorView> inputs(&scratch);
  inputs.reserve(count);
  for (py::handle argument : arguments) {
    DLTensor tensor{.device = {kDLCPU, 0}};
    py::handle own = py::type::handle_of(argument);
    if ((!own.is(type) && !own.is(parameter)) ||
        library.dltensor_from_py_object_no_sync(argument.ptr(), &tensor)) {
      PyErr_Clear();
      return py::none();
    }
    std::optional<DType> dtype = dlpack::findDType(tensor);
    // DLPack cannot say that PyTorch has conjugated a tensor lazily.
    if (dtype && isComplex(*dtype) && !isNegated.is_none() &&
        argument.attr("is_conj")().ptr() != Py_False)
      return py::none();
    if (!dtype || tensor.device.device_type != kDLCPU ||
        (!isNegated.is_none() && isNegated(argument).ptr() != Py_False))
      return py::none();
    // Copy the shape and the strides, since the library may change them once
    // the GIL is released.
    size_t rank = tensor.ndim, strideCount = tensor.strides ? rank : 0;
    int64_t *words =
        std::pmr::polymorphic_allocator<int64_t>(&scratch).allocate(2 * rank +
                                                                    1);
    std::copy_n(tensor.shape, rank, words);
    for (size_t axis = 0; axis < strideCount; ++axis)
      words[rank + axis] = tensor.strides[axis] * getInfo(*dtype).bytes;
    inputs.push_back({static_cast<char *>(tensor.data) + tensor.byte_offset,
                      *dtype,
                      {words, rank},
                      {words + rank, strideCount}});
  }

  std::vector<runtime::OwnedTensor> results =
      (py::gil_scoped_release(),
       model.run(inputs, entry, {.poll = checkSignals}));
  py::tuple tensors(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    PyTuple_SET_ITEM(tensors.ptr(), i,
                     toObject(library, std::move(results[i])));
  return tensors;
}
