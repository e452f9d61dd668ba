//===- Generation.cpp - The bindings of language models -------------------===//

#include "Generation.h"

#include "Arrays.h"
#include "Signals.h"
#include "braze/Runtime/Generator.h"
#include "braze/Runtime/Weights.h"

#include <pybind11/functional.h>
#include <pybind11/stl.h>

using namespace braze;
using namespace braze::runtime;
namespace py = pybind11;

namespace {
/// `[sequences, length, 3]`: each token's id, its position, and whether it is
/// visible.
using Tokens = py::array_t<int64_t>;

/// An encoder's output, which is opaque to Python.
struct Encoded {
  std::shared_ptr<const std::vector<StoredTensor>> tensors;
};
} // namespace

static Sequences toSequences(const Tokens &tokens) {
  auto table = tokens.unchecked<3>();
  Sequences sequences(table.shape(0));
  for (py::ssize_t i = 0; i < table.shape(0); ++i)
    for (py::ssize_t k = 0; k < table.shape(1); ++k)
      sequences[i].push_back(
          {table(i, k, 0), table(i, k, 1), table(i, k, 2) != 0});
  return sequences;
}

static Encoded toEncoded(const std::vector<py::array> &arrays) {
  auto tensors = std::make_shared<std::vector<StoredTensor>>();
  for (const py::array &array : arrays) {
    TensorView view = python::viewArray(array);
    TensorSpec spec{"", view.dtype};
    for (int64_t size : view.shape)
      spec.shape.push_back({size});
    tensors->push_back(storeTensor(spec, view));
  }
  return {tensors};
}

static std::vector<std::vector<int64_t>>
generate(Generator &generator, const Tokens &prompts, const Sampling &sampling,
         std::optional<int64_t> mostNewTokens, std::vector<int64_t> stopTokens,
         std::optional<int64_t> padding,
         const std::function<void(std::vector<int64_t>)> &listener) {
  Sequences sequences = toSequences(prompts);
  Stopping stopping{mostNewTokens, std::move(stopTokens), padding};
  if (listener)
    stopping.listener = [&](std::span<const int64_t> tokens) {
      listener({tokens.begin(), tokens.end()});
      return true;
    };
  py::gil_scoped_release release;
  return generator.generate(std::move(sequences), sampling, stopping);
}

void python::bindGeneration(py::module_ &module) {
  using ReleaseGil = py::call_guard<py::gil_scoped_release>;
  using Ids = std::vector<int64_t>;
  py::class_<Generation>(module, "Generation")
      .def(py::init<int64_t, int64_t, int64_t, Ids, std::string>())
      .def_readonly("context", &Generation::context)
      .def_readonly("batch", &Generation::batch)
      .def_readonly("vocabulary", &Generation::vocabulary)
      .def_readonly("settings", &Generation::settings);
  py::class_<Sampling>(module, "Sampling")
      .def(py::init<double, int64_t, double, double, uint64_t, Ids, Ids>());
  py::class_<Encoded>(module, "Encoded").def(py::init(&toEncoded));
  py::class_<Conversation>(module, "Conversation")
      .def(py::init([](const Tokens &tokens, const Encoded *source) {
        return Conversation{toSequences(tokens),
                            source ? source->tensors : nullptr};
      }));

  py::class_<Generator>(module, "Generator")
      .def(py::init([](const Model &model) {
             return new Generator(model, checkSignals);
           }),
           py::keep_alive<1, 2>())
      .def(py::init([](const Model &model, Generator &other) {
             py::gil_scoped_release release;
             return new Generator(model, other);
           }),
           py::keep_alive<1, 2>())
      .def("get_length", &Generator::getLength)
      .def("get_conversation", &Generator::getConversation, ReleaseGil())
      .def("set_conversation", &Generator::setConversation, ReleaseGil())
      .def("rewind", &Generator::rewind, ReleaseGil())
      .def("drop_cache", &Generator::dropCache, ReleaseGil())
      .def("change_weights", &Generator::changeWeights, ReleaseGil())
      .def("save", &Generator::save, ReleaseGil())
      .def("generate", generate)
      .def("encode",
           [](Generator &x, const std::vector<py::array> &arrays) {
             std::vector<TensorView> inputs = viewArrays(arrays);
             py::gil_scoped_release release;
             x.encode(inputs);
           })
      .def("advance",
           [](Generator &x, const Conversation &next, int64_t kept) {
             OwnedTensor logits =
                 (py::gil_scoped_release(), x.advance(next, kept));
             return toArray(logits);
           })
      .def("feed",
           [](Generator &x, const py::array &ids, bool keepsAll) {
             TensorView view = viewArray(ids);
             OwnedTensor logits =
                 (py::gil_scoped_release(), x.feed(view, keepsAll));
             return toArray(logits);
           })
      .def("profile", [](Generator &x, const py::array &ids) {
        TensorView view = viewArray(ids);
        py::gil_scoped_release release;
        return x.profile(view);
      });
}
