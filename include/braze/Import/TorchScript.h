//===- TorchScript.h - From TorchScript to the aten dialect -----*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_H
#define BRAZE_IMPORT_TORCHSCRIPT_H

#include "braze/Support/DType.h"
#include "braze/Support/Shape.h"

#include <ATen/core/ivalue.h>

namespace braze::torchscript {

struct Input {
  std::string name;
  DType dtype;
  Shape shape;
  /// Stands for this input in the arguments. Only its identity counts.
  at::Tensor marker;
  /// The argument that this input is, if it is a Python number and no tensor.
  std::optional<size_t> numberArgument;
};

using Weights = std::vector<std::pair<std::string, at::Tensor>>;

struct Request {
  /// The entry point's name.
  std::string name;
  torch::jit::Function *function;
  /// One for each in the schema; a method's start with its module. All but the
  /// inputs' markers become constants.
  std::vector<c10::IValue> arguments;
  std::vector<Input> inputs;
  /// Those of the model's other entry points, whose names are kept.
  Weights weights;

  /// A message for each guard: a boolean tensor at the end of the result tuple.
  std::vector<std::string> guards;
  /// The attribute under which the module holds the user's own, if it wraps it.
  std::string wrapped;
  /// The file that holds the wrapper. Its folder's frames, and those outside
  /// the wrapper's `forward`, are left out of locations.
  std::string wrapperFile;
};

struct Imported {
  /// MLIR with locations, and one function.
  std::string program;
  /// The request's, and then the new ones.
  Weights weights;
};

/// Translates everything; whether an op can be compiled is decided later.
Imported import(const Request &request);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_H
