//===- RuntimeModule.cpp - braze._runtime, which needs no LLVM ------------===//

#include "Arrays.h"
#include "Capsules.h"
#include "DirectCall.h"
#include "Generation.h"
#include "OutOfMemory.h"
#include "PeakRates.h"
#include "Signals.h"
#include "braze/Runtime/Devices.h"
#include "braze/Runtime/Plugin.h"
#include "braze/Runtime/Profile.h"
#include "braze/Runtime/ReplaceFile.h"

#include <pybind11/stl.h>

#include <deque>

using namespace braze;
using namespace braze::runtime;
namespace py = pybind11;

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

static py::list toPairs(const std::vector<StateDictKey> &keys) {
  py::list pairs;
  for (const auto &[key, tensor] : keys)
    pairs.append(py::make_tuple(key, tensor));
  return pairs;
}

static py::list run(const Model &model, size_t entry,
                    const std::vector<py::array> &arrays) {
  std::vector<TensorView> inputs = python::viewArrays(arrays);
  std::vector<OwnedTensor> results;
  {
    py::gil_scoped_release release;
    results = model.run(inputs, entry, {.poll = python::checkSignals});
  }
  py::list outputs;
  for (OwnedTensor &result : results)
    outputs.append(python::toArray(result));
  return outputs;
}

/// Each input is an array or a capsule. `allocate` gives a capsule too, whose
/// tensor it keeps alive.
static void runOnDevice(const Model &model, size_t entry,
                        const std::vector<py::object> &tensors, int64_t queue,
                        CallOptions::Ending ending,
                        const py::function &allocate) {
  std::deque<python::CapsuleView> capsules;
  std::vector<TensorView> inputs;
  inputs.reserve(tensors.size());
  for (const py::object &tensor : tensors)
    inputs.push_back(
        py::isinstance<py::capsule>(tensor)
            ? capsules.emplace_back(tensor, model).get()
            : python::viewArray(py::reinterpret_borrow<py::array>(tensor)));
  auto allocateResult = [&](size_t index, DType dtype,
                            std::span<const int64_t> shape) {
    py::gil_scoped_acquire acquire;
    try {
      py::capsule result = allocate(index, getInfo(dtype).name,
                                    std::vector(shape.begin(), shape.end()));
      python::CapsuleView room(result, model);
      if (room.get().dtype != dtype ||
          !std::ranges::equal(room.get().shape, shape))
        throw Error(Error::Kind::Input,
                    "the caller's library did not allocate a result as asked");
      return reinterpret_cast<int64_t>(room.get().data);
    } catch (const py::error_already_set &error) {
      // Convert these two errors, so that the runtime can evict other models or
      // reset the device.
      for (Error::Kind kind :
           {Error::Kind::DeviceMemory, Error::Kind::DeviceLost})
        if (error.matches(py::module_::import("braze.errors")
                              .attr(Error(kind, "").getName())))
          throw Error(kind, py::str(error.value()));
      throw;
    }
  };
  py::gil_scoped_release release;
  model.run(inputs, entry,
            {.queue = queue,
             .ending = ending,
             .allocateResult = allocateResult,
             .poll = python::checkSignals});
}

static void releaseCachedMemory(const std::string &device) {
  py::gil_scoped_acquire acquire;
  py::module_::import("braze._run.loaded_torch")
      .attr("release_cached_memory")(device);
}

static void bindDevices(py::module_ &module) {
  setMemoryReleaser(releaseCachedMemory);
  py::enum_<CallOptions::Ending>(module, "Ending")
      .value("finished", CallOptions::Ending::Finished)
      .value("queued", CallOptions::Ending::Queued)
      .value("captured", CallOptions::Ending::Captured);
  py::class_<DeviceReport>(module, "DeviceReport")
      .def_readonly("name", &DeviceReport::name)
      .def_readonly("absence", &DeviceReport::absence)
      .def_readonly("model", &DeviceReport::model)
      .def_readonly("arch", &DeviceReport::arch)
      .def_readonly("bytes", &DeviceReport::memoryBytes)
      .def_readonly("holder", &DeviceReport::holder)
      .def("__str__", &DeviceReport::str);
  module.def("load_driver",
             [](const std::string &path) { Plugin(path).addDriver(); });
  module.def("get_dtype_name", python::getDTypeName);
  module.def("list_devices", listDevices,
             py::call_guard<py::gil_scoped_release>());

  py::class_<DeviceTensor, std::shared_ptr<DeviceTensor>>(module,
                                                          "DeviceTensor")
      .def(py::init([](const Model &model, std::string_view dtype,
                       const std::vector<int64_t> &shape) {
        return new DeviceTensor(model, dtypeFromName(dtype).value(), shape);
      }))
      .def(py::init([](const Model &model, const py::array &source) {
        TensorView view = python::viewArray(source);
        py::gil_scoped_release release;
        return new DeviceTensor(model, view);
      }))
      .def(py::init([](const DeviceTensor &source, int64_t queue) {
        py::gil_scoped_release release;
        return new DeviceTensor(source, queue);
      }))
      .def("to_capsule", python::toCapsule)
      .def("hand_over", &DeviceTensor::handOver,
           py::call_guard<py::gil_scoped_release>())
      .def("copy_to_host_capsule",
           [](const DeviceTensor &x, int64_t queue) {
             OwnedTensor copy = (py::gil_scoped_release(), x.copyToHost(queue));
             return python::toHostCapsule(std::move(copy));
           })
      .def("copy_to_host",
           [](const DeviceTensor &x, int64_t queue) {
             OwnedTensor copy = (py::gil_scoped_release(), x.copyToHost(queue));
             return python::toArray(copy);
           })
      .def_property_readonly("device", &DeviceTensor::getDeviceName)
      .def_property_readonly("dlpack_device",
                             [](const DeviceTensor &x) {
                               return python::toDLPackDevice(x.getDeviceName());
                             })
      .def_property_readonly(
          "dtype",
          [](const DeviceTensor &x) { return getInfo(x.getView().dtype).name; })
      .def_property_readonly("shape", [](const DeviceTensor &x) {
        std::span<const int64_t> shape = x.getView().shape;
        return std::vector(shape.begin(), shape.end());
      });
}

static void bindProfile(py::module_ &module) {
  module.def("measure_peak_operations", python::measurePeakOperations,
             py::call_guard<py::gil_scoped_release>());
  module.def("measure_peak_bandwidth", python::measurePeakBandwidth,
             py::call_guard<py::gil_scoped_release>());
  py::class_<Profile>(module, "Profile")
      .def(py::init([](const Model &model, size_t entry,
                       const std::vector<py::array> &arrays) {
        std::vector<TensorView> inputs = python::viewArrays(arrays);
        py::gil_scoped_release release;
        return Profile::measure(model, inputs, entry);
      }))
      .def_readonly("cores", &Profile::cores)
      .def("to_table", &Profile::toTable)
      .def("to_chrome_trace", &Profile::toChromeTrace)
      .def_property_readonly("rows", [](const Profile &profile) {
        py::list rows;
        for (const Profile::Row &x : profile.getRows()) {
          py::dict counts;
          for (const KernelCountField &field : kernelCountFields)
            counts[py::str(field.name)] = x.counts.*field.member;
          rows.append(py::make_tuple(x.kernel, x.place, x.launches, x.seconds,
                                     x.operations, x.bytes, x.fusedOps,
                                     counts));
        }
        return rows;
      });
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
  py::register_local_exception_translator(python::translateBadAlloc);
  module.attr("version") = BRAZE_VERSION;
  module.def(
      "replace_file",
      py::overload_cast<const std::string &, std::string_view>(replaceFile),
      ReleaseGil());

  py::class_<Signature>(module, "Signature")
      .def_readonly("name", &Signature::name)
      .def_readonly("input_structure", &Signature::inputStructure)
      .def_readonly("output_structure", &Signature::outputStructure)
      .def_readonly("writes", &Signature::writes)
      .def_property_readonly("reads_only_values",
                             [](const Signature &x) {
                               return x.writes.empty() &&
                                      !x.needsContiguousInputs;
                             })
      .def_property_readonly(
          "inputs", [](const Signature &x) { return describe(x.inputs); })
      .def_property_readonly(
          "outputs", [](const Signature &x) { return describe(x.outputs); });

  py::class_<Artifact>(module, "Artifact")
      .def_property_readonly(
          "device", [](const Artifact &x) { return x.variants.front().device; })
      .def_readwrite("generation", &Artifact::generation)
      .def_readwrite("complex_tensors", &Artifact::complexTensors)
      .def("record_keys",
           [](Artifact &x,
              const std::vector<std::pair<std::string, std::string>> &pairs) {
             x.keys.emplace();
             for (const auto &[key, tensor] : pairs)
               x.keys->push_back({key, tensor});
           })
      .def_static("read", Artifact::read, ReleaseGil())
      .def_static("parse", Artifact::parse, ReleaseGil());

  py::class_<Model>(module, "Model")
      .def(py::init([](const Artifact &artifact, int64_t ordinal,
                       int64_t threads, double wait) {
        return new Model(artifact,
                         {ordinal, threads, wait, python::checkSignals});
      }))
      .def(py::init<const Model &>(), ReleaseGil())
      .def("run", run)
      .def("run_on_device", runOnDevice)
      .def("expect_runnable", &Model::expectRunnable, ReleaseGil())
      .def("attach", &Model::attach, ReleaseGil())
      .def("detach", &Model::detach, ReleaseGil())
      .def("load_weights",
           [](Model &x, const std::map<std::string, py::array> &arrays) {
             std::map<std::string, TensorView> views =
                 python::viewArrays(arrays);
             py::gil_scoped_release release;
             x.loadWeights(views);
           })
      .def("match_keys",
           [](const Model &x, const std::vector<std::string> &given,
              bool isStrict) { return toPairs(x.matchKeys(given, isStrict)); })
      .def("seed", &Model::seed, ReleaseGil())
      .def("seed_next_call", &Model::seedNextCall, ReleaseGil())
      .def_property_readonly("is_random", &Model::drawsRandomNumbers)
      .def_property_readonly("state_names",
                             [](const Model &x) {
                               py::list names;
                               for (const auto &each : x.getArtifact().state)
                                 names.append(each.spec.name);
                               return names;
                             })
      .def_property_readonly("keys",
                             [](const Model &x) -> py::object {
                               const auto &keys = x.getArtifact().keys;
                               if (!keys)
                                 return py::none();
                               return toPairs(*keys);
                             })
      .def_property_readonly(
          "generation",
          [](const Model &x) { return x.getArtifact().generation; })
      .def_property_readonly("attached", &Model::isAttached)
      .def("save", &Model::save, ReleaseGil())
      .def("describe", &Model::describe)
      .def_property_readonly("device", &Model::getDeviceName)
      .def_property_readonly(
          "weight_bytes",
          [](const Model &x) { return x.getVariant().weightBytes; })
      .def_property_readonly(
          "metadata", [](const Model &x) { return x.getArtifact().metadata; })
      .def_property_readonly(
          "entries", [](const Model &x) { return x.getArtifact().entries; });

  py::class_<python::DirectCall>(module, "DirectCall")
      .def(py::init<const Model &, size_t>(), py::keep_alive<1, 2>())
      .def("run", &python::DirectCall::operator());

  bindDevices(module);
  bindProfile(module);
  python::bindGeneration(module);
}
