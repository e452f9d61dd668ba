//===- TorchScriptModule.cpp - braze._torchscript -------------------------===//

#include "braze/Import/TorchScript.h"

#include <pybind11/stl.h>
#include <torch/csrc/jit/python/pybind_utils.h>

using namespace braze;
namespace py = pybind11;

/// The fields of a `torchscript::Input`, with the dtype given by name.
using InputTuple =
    std::tuple<std::string, std::string, std::vector<torchscript::Dimension>,
               at::Tensor, std::optional<size_t>>;

static torchscript::Input toInput(const InputTuple &tuple) {
  const auto &[name, dtypeName, sizes, marker, number] = tuple;
  const auto *info = std::ranges::find(allDTypes, dtypeName, &DTypeInfo::name);
  if (info == allDTypes.end())
    throw py::type_error("input '" + name + "' has the dtype " + dtypeName +
                         ", which Braze lacks");
  return {name, info->dtype, sizes, marker, number};
}

/// Raises TypeError if the arguments do not fit the function.
static auto importProgram(const std::string &name, const py::object &callee,
                          const py::tuple &args, const py::dict &kwargs,
                          const std::vector<InputTuple> &inputs,
                          const torchscript::Weights &earlier,
                          const std::vector<std::string> &guards,
                          const std::string &wrapped,
                          const std::string &wrapperFile, bool ownsArguments) {
  torchscript::Request request{name,    nullptr,     {},
                               {},      earlier,     guards,
                               wrapped, wrapperFile, ownsArguments};
  std::ranges::transform(inputs, std::back_inserter(request.inputs), toInput);
  std::optional<c10::IValue> self;
  if (py::isinstance<torch::jit::Method>(callee)) {
    auto &method = callee.cast<torch::jit::Method &>();
    request.function = &method.function();
    self = method.owner()._ivalue();
  } else {
    request.function = callee.cast<torch::jit::StrongFunctionPtr &>().function_;
  }
  try {
    request.arguments = torch::jit::createStackForSchema(
        request.function->getSchema(), torch::jit::tuple_slice(args),
        py::reinterpret_borrow<py::kwargs>(kwargs), self);
  } catch (const std::exception &error) {
    throw py::type_error(error.what());
  }
  auto [program, weights] = torchscript::import(request);
  return std::pair(std::move(program), std::move(weights));
}

PYBIND11_MODULE(_torchscript, module) {
  module.def("import_program", importProgram);
}
