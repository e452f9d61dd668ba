//===- CompilerModule.cpp - braze._compiler, which needs no libtorch ------===//

#include "Arrays.h"
#include "braze/Compiler/Compiler.h"

#include <pybind11/stl.h>

using namespace braze;
namespace py = pybind11;

static runtime::Artifact
compileProgram(const std::string &program,
               const std::map<std::string, py::array> &weights,
               const CompileOptions &options) {
  std::map<std::string, runtime::TensorView> views;
  for (const auto &[name, array] : weights)
    views.emplace(name, python::viewArray(array));
  py::gil_scoped_release release;
  return compile(
      program,
      [&](const std::string &name) {
        auto found = views.find(name);
        if (found == views.end())
          throw Error(Error::Kind::Input,
                      "the weight '" + name + "' is missing");
        return found->second;
      },
      options);
}

static void translateError(std::exception_ptr pending) {
  try {
    std::rethrow_exception(std::move(pending));
  } catch (const CompileError &error) {
    auto toPair = [](const SourceSite::Frame &frame) {
      return py::make_tuple(frame.file, frame.line);
    };
    constexpr const char *kinds[] = {"internal", "unsupported", "invalid"};
    py::list problems;
    for (const auto &[kind, op, reason, site] : error.problems) {
      py::list stack;
      for (const SourceSite::Frame &frame : site.stack)
        stack.append(toPair(frame));
      problems.append(py::make_tuple(kinds[int(kind)], op, reason,
                                     toPair(site.getUserFrame()), site.module,
                                     stack));
    }
    py::object raised =
        py::module_::import("braze._problems").attr("to_error")(problems);
    py::set_error(py::type::of(raised), raised);
  }
}

PYBIND11_MODULE(_compiler, module) {
  py::module_::import("braze._runtime");
  py::register_local_exception_translator(translateError);

  py::enum_<Stage>(module, "Stage")
      .value("aten", Stage::Aten)
      .value("prim", Stage::Prim)
      .value("legal", Stage::Legal)
      .value("exec", Stage::Exec)
      .value("llvm", Stage::LLVM)
      .value("asm", Stage::Assembly);
  py::class_<CompileOptions>(module, "Options")
      .def(py::init<std::string, std::vector<std::string>, std::string,
                    std::string, bool>(),
           py::arg("device"), py::arg("archs"), py::arg("input_structure"),
           py::arg("output_structure"), py::arg("verifies_each_pass"));

  module.def("compile", compileProgram);
  module.def(
      "lower",
      [](const std::string &program, Stage stage,
         const CompileOptions &options) {
        return lower(program, stage, options);
      },
      py::call_guard<py::gil_scoped_release>());
}
