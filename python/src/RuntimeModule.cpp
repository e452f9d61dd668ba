//===- RuntimeModule.cpp - braze._runtime, which needs no LLVM ------------===//

#include "Arrays.h"

#include <pybind11/stl.h>

using namespace braze;
using namespace braze::runtime;
namespace py = pybind11;

static py::dtype toNumPy(DType dtype) {
  switch (dtype) {
  case DType::Bool:
    return py::dtype::of<bool>();
  case DType::UInt8:
    return py::dtype::of<uint8_t>();
  case DType::Int8:
    return py::dtype::of<int8_t>();
  case DType::Int16:
    return py::dtype::of<int16_t>();
  case DType::Int32:
    return py::dtype::of<int32_t>();
  case DType::Int64:
    return py::dtype::of<int64_t>();
  case DType::Float32:
    return py::dtype::of<float>();
  default:
    return py::dtype::of<double>();
  }
}

static py::list describe(const std::vector<TensorSpec> &specs) {
  py::list described;
  for (const TensorSpec &spec : specs) {
    py::list shape;
    for (const auto &[size, symbol] : spec.shape)
      shape.append(symbol.empty() ? py::cast(size) : py::cast(symbol));
    described.append(
        py::make_tuple(spec.name, getInfo(spec.dtype).name, py::tuple(shape)));
  }
  return described;
}

static py::list run(const Model &model, size_t entry,
                    const std::vector<py::array> &arrays) {
  std::vector<TensorView> inputs;
  inputs.reserve(arrays.size());
  for (const py::array &array : arrays)
    inputs.push_back(python::viewArray(array));
  std::vector<OwnedTensor> results;
  {
    py::gil_scoped_release release;
    results = model.run(inputs, entry);
  }
  py::list outputs;
  for (auto &[dtype, shape, memory] : results) {
    py::capsule owner(memory.data(), freeHost);
    outputs.append(py::array(toNumPy(dtype), shape, memory.release(), owner));
  }
  return outputs;
}

static void translateError(std::exception_ptr pending) {
  try {
    std::rethrow_exception(std::move(pending));
  } catch (const Error &error) {
    // A path in the message need not be UTF-8.
    py::set_error(py::module_::import("braze.errors").attr(error.getName()),
                  py::bytes(error.what()).attr("decode")("utf-8", "replace"));
  }
}

PYBIND11_MODULE(_runtime, module) {
  using ReleaseGil = py::call_guard<py::gil_scoped_release>;
  py::register_exception_translator(translateError);

  py::class_<Signature>(module, "Signature")
      .def_readonly("name", &Signature::name)
      .def_readonly("input_structure", &Signature::inputStructure)
      .def_readonly("output_structure", &Signature::outputStructure)
      .def_property_readonly(
          "inputs", [](const Signature &x) { return describe(x.inputs); })
      .def_property_readonly(
          "outputs", [](const Signature &x) { return describe(x.outputs); });

  py::class_<Artifact, std::shared_ptr<Artifact>>(module, "Artifact")
      .def_static("read", Artifact::read, ReleaseGil());

  py::class_<Model>(module, "Model")
      .def(py::init<std::shared_ptr<Artifact>, int64_t>())
      .def(py::init<const Model &>(), ReleaseGil())
      .def("run", run)
      .def("save", &Model::save, ReleaseGil())
      .def("describe", &Model::describe)
      .def_property_readonly(
          "device", [](const Model &x) { return x.getVariant().device; })
      .def_property_readonly(
          "weight_bytes",
          [](const Model &x) { return x.getVariant().weights.size(); })
      .def_property_readonly(
          "metadata", [](const Model &x) { return x.getArtifact().metadata; })
      .def_property_readonly(
          "entries", [](const Model &x) { return x.getArtifact().entries; });
}
