//===- CompilerModule.cpp - braze._compiler, which needs no libtorch ------===//

#include "Arrays.h"
#include "OutOfMemory.h"
#include "Recording.h"
#include "Signals.h"
#include "braze/Codegen/BackendPlugin.h"
#include "braze/Compiler/Compiler.h"

#include <malloc.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>

using namespace braze;
namespace py = pybind11;

using Fetch = std::function<py::array(const std::string &)>;

/// The result refers to `fetch`, and may be called without holding the GIL.
static WeightSource toSource(const Fetch &fetch) {
  return [&](const std::string &name) -> runtime::LentTensor {
    py::gil_scoped_acquire acquire;
    std::shared_ptr<py::array> array(new py::array(fetch(name)),
                                     [](py::array *owned) {
                                       py::gil_scoped_acquire again;
                                       delete owned;
                                     });
    return {python::viewArray(*array), array};
  };
}

/// Returns freed heap memory to the system. Without this, the process keeps
/// most of what LLVM and the recorder have freed.
static void releaseFreeMemory() { malloc_trim(0); }

static std::pair<runtime::Artifact, Report>
compileProgram(const std::vector<Source> &sources, const Fetch &weights,
               const CompileOptions &options) {
  auto [artifact, report] = compile(sources, toSource(weights), options);
  releaseFreeMemory();
  return {std::move(artifact), std::move(report)};
}

static std::string lowerProgram(const std::vector<Source> &sources,
                                const Fetch &weights, Stage stage,
                                const CompileOptions &options) {
  return lower(sources, toSource(weights), stage, options);
}

/// `answer` takes the key and the tensors, the result last. Each is an array,
/// or an address if it is in a device's memory.
static auto toAnswer(std::function<void(int64_t, const py::list &)> answer) {
  return [answer = std::move(answer)](
             int64_t key, std::span<const runtime::TensorView> inputs,
             const runtime::TensorView &result) {
    py::gil_scoped_acquire acquire;
    py::list tensors;
    auto add = [&](const runtime::TensorView &tensor) {
      if (tensor.isOnDevice)
        tensors.append(reinterpret_cast<uintptr_t>(tensor.data));
      else
        tensors.append(python::borrowArray(tensor));
    };
    llvm::for_each(inputs, add);
    add(result);
    answer(key, tensors);
  };
}

static void bindResolver(py::module_ &module) {
  py::enum_<Resolver::Means>(module, "Means")
      .value("override", Resolver::Means::Override)
      .value("decomposition", Resolver::Means::Decomposition)
      .value("fallback", Resolver::Means::Fallback);
  py::class_<Resolver::Answer>(module, "Answer")
      .def(py::init<std::string, std::string>())
      .def_readonly("function", &Resolver::Answer::function);
  py::class_<Resolver>(module, "Resolver")
      .def(py::init<>())
      .def(py::init<std::vector<std::string>, decltype(Resolver::knows),
                    decltype(Resolver::resolve)>());
  module.def("list_rules", listRules);
}

static void translateError(std::exception_ptr pending) {
  try {
    std::rethrow_exception(std::move(pending));
  } catch (const CompileError &error) {
    auto toPair = [](const SourceSite::Frame &frame) {
      return py::make_tuple(frame.file, frame.line);
    };
    constexpr const char *kinds[] = {"internal", "unsupported", "invalid",
                                     "fixed"};
    py::list problems;
    for (const auto &[kind, op, reason, site] : error.problems) {
      py::list stack;
      for (const SourceSite::Frame &frame : site.stack)
        stack.append(toPair(frame));
      problems.append(py::make_tuple(kinds[int(kind)], op, reason,
                                     toPair(site.getUserFrame()), site.module,
                                     stack));
    }
    py::object raised = py::module_::import("braze._compile.diagnostics")
                            .attr("to_error")(problems, error.reproducer);
    py::set_error(py::type::of(raised), raised);
  }
}

PYBIND11_MODULE(_compiler, module) {
  py::module_::import("braze._runtime");
  py::register_local_exception_translator(translateError);
  py::register_local_exception_translator(python::translateBadAlloc);

  py::enum_<Stage>(module, "Stage")
      .value("aten", Stage::Aten)
      .value("prim", Stage::Prim)
      .value("legal", Stage::Legal)
      .value("exec", Stage::Exec)
      .value("llvm", Stage::LLVM)
      .value("asm", Stage::Assembly)
      .value("ptx", Stage::PTX)
      .value("linalg", Stage::Linalg);
  py::enum_<Observation>(module, "Observation")
      .value("results", Observation::Results)
      .value("inputs", Observation::Inputs)
      .value("errors", Observation::Errors);
  bindResolver(module);
  python::bindRecording(module);
  using Names = std::vector<std::string>;
  py::class_<codegen::BackendOptions>(module, "Backend")
      .def(py::init<std::string, std::string, std::string, Names, bool,
                    std::string>(),
           py::arg("device"), py::arg("arch") = "", py::arg("precision"),
           py::arg("without"), py::arg("tensor_cores"), py::arg("quantize"));
  py::class_<CompileOptions>(module, "Options")
      .def(py::init<codegen::BackendOptions, Names, Names, bool, std::string,
                    std::function<void(const std::string &)>, Resolver>(),
           py::arg("backend"), py::arg("archs"), py::arg("constants"),
           py::arg("verifies_each_pass"), py::arg("dump_directory"),
           py::arg("on_stage"), py::arg("resolver"))
      .def_readwrite("cache_directory", &CompileOptions::cacheDirectory)
      .def_readwrite("cache_bytes", &CompileOptions::cacheBytes)
      .def_readwrite("observation", &CompileOptions::observation)
      .def("check_signals",
           [](CompileOptions &options) { options.poll = python::checkSignals; })
      .def("answer_calls",
           [](CompileOptions &options,
              std::function<void(int64_t, const py::list &)> answer,
              std::function<bool(int64_t)> takesDeviceTensors) {
             options.callOut = {toAnswer(std::move(answer)),
                                std::move(takesDeviceTensors)};
           });
  using Limit = std::optional<int64_t>;
  py::class_<SizeRange>(module, "SizeRange")
      .def(py::init<std::string, Limit, Limit, Limit>());
  py::class_<Source>(module, "Source")
      .def(py::init<std::string, std::string, std::string,
                    std::vector<SizeRange>, std::vector<unsigned>, Names,
                    decltype(Source::weightBounds), Names>());
  py::class_<LayerFacts>(module, "LayerFacts")
      .def_readonly("module", &LayerFacts::module)
      .def_readonly("place", &LayerFacts::place)
      .def_readonly("format", &LayerFacts::format)
      .def_readonly("parameters", &LayerFacts::parameters)
      .def_readonly("is_observed", &LayerFacts::isObserved)
      .def_readonly("channels", &LayerFacts::channels)
      .def_readonly("is_quantized", &LayerFacts::isQuantized);
  py::class_<Guard>(module, "Guard")
      .def_readonly("blames_input", &Guard::blamesInput)
      .def_readonly("is_declared", &Guard::isDeclared)
      .def_readonly("condition", &Guard::condition)
      .def_readonly("message", &Guard::message)
      .def_readonly("place", &Guard::place);
  py::class_<Report>(module, "Report")
      .def_readonly("guards", &Report::guards)
      .def_readonly("fallbacks", &Report::fallbacks)
      .def_readonly("coarse_types", &Report::coarseTypes)
      .def_readonly("changes_attributes", &Report::changesAttributes)
      .def_readonly("kernels", &Report::kernels)
      .def_readonly("launches", &Report::launches)
      .def_readonly("is_cached", &Report::isCached)
      .def_readonly("arena_bytes", &Report::arenaBytes);

  using ReleaseGil = py::call_guard<py::gil_scoped_release>;
  module.def("release_free_memory", releaseFreeMemory);
  module.def("load_plugin", codegen::loadPlugin);
  module.def("compile", compileProgram, ReleaseGil());
  module.def("check", check, ReleaseGil());
  module.def("list_layers", listLayers, ReleaseGil());
  module.def("lower", lowerProgram, ReleaseGil());
}
