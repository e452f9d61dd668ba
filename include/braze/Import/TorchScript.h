//===- TorchScript.h - From TorchScript to the aten dialect -----*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_H
#define BRAZE_IMPORT_TORCHSCRIPT_H

#include "braze/Support/DType.h"

#include <ATen/core/ivalue.h>

#include <variant>

namespace braze::torchscript {

/// A size, or the name of one that is dynamic.
using Dimension = std::variant<int64_t, std::string>;

struct Input {
  std::string name;
  DType dtype;
  std::vector<Dimension> shape;
  /// Stands for this input in the arguments. Only its identity counts.
  at::Tensor marker;
  /// The position of the argument that this input supplies, if that argument is
  /// a Python number instead of a tensor.
  std::optional<size_t> numberArgument;
  /// Whether nothing is known of it but its name. Such a program can be read,
  /// but not compiled.
  bool isUntyped = false;
};

using Weights = std::vector<std::pair<std::string, at::Tensor>>;

struct Request {
  /// The entry point's name.
  std::string name;
  torch::jit::Function *function;
  /// One for each parameter in the schema; a method's first is its module. All
  /// but the inputs' markers become constants.
  std::vector<c10::IValue> arguments;
  std::vector<Input> inputs;
  /// The weights of the model's other entry points, which keep their names.
  Weights weights;

  /// A message for each guard: a boolean tensor at the end of the result tuple.
  std::vector<std::string> guards;
  /// If the module is a wrapper, the attribute that holds the user's module.
  std::string wrapped;
  /// The file that holds the wrapper. Its folder's frames, and those outside
  /// the wrapper's `forward`, are left out of locations.
  std::string wrapperFile;
  /// Whether the function may change the containers among its arguments. Python
  /// hands TorchScript copies, so its caller sees nothing of that.
  bool ownsArguments = true;
};

struct Imported {
  /// MLIR with locations, and one function.
  std::string program;
  /// The request's weights, followed by those that this import has found.
  Weights weights;
};

/// Translates everything; whether an op can be compiled is decided later.
/// Throws a `std::exception` if the graph is malformed.
Imported import(const Request &request);

/// Translates `bytes`, which are an archive that `torch.jit.save` wrote or a
/// graph in TorchScript's textual IR. Each of `arguments` is a tensor's type,
/// such as `batchx3xf32`, or a constant. Throws a `std::exception` that says
/// what is wrong with them.
Imported importFile(std::string_view bytes, const std::string &fileName,
                    const std::string &method,
                    const std::vector<std::string> &arguments);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_H
