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
};

struct Request {
  torch::jit::Function *function;
  /// One for each in the schema; a method's start with its module. All but the
  /// inputs' markers become constants.
  std::vector<c10::IValue> arguments;
  std::vector<Input> inputs;

  /// A message for each guard: a boolean tensor at the end of the result tuple.
  std::vector<std::string> guards;
  /// The attribute under which the module holds the user's own, if it wraps it.
  std::string wrapped;
  /// The file that holds the wrapper. Its frames, and those outside the
  /// wrapper's `forward`, are left out of locations.
  std::string wrapperFile;
};

struct Imported {
  /// MLIR with locations, and one function, `forward`.
  std::string program;
  std::vector<std::pair<std::string, at::Tensor>> weights;
};

/// Translates everything; whether an op can be compiled is decided later.
Imported import(const Request &request);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_H
