//===- BackendOptions.h - What a user asks of a back end --------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_BACKENDOPTIONS_H
#define BRAZE_CODEGEN_BACKENDOPTIONS_H

#include <string>
#include <vector>

namespace braze::codegen {

struct BackendOptions {
  /// What is wrong with the options that all back ends share; empty if nothing.
  std::string findFlaw() const;
  /// Formats the options in the syntax of a pass's options.
  std::string str() const;

  std::string device = "cpu", arch = "native";
  /// "strict", "default" or "fast".
  std::string precision = "default";
  /// Primitives, composites and element types to treat as missing.
  std::vector<std::string> without;
  /// Whether matrix instructions may be used.
  bool tensorCores = true;
  /// "bfloat16", "float16", "int8" or "int4"; empty leaves weights as they are.
  std::string quantize;
  /// Whether the model already has integer weight matrices, as a quantized
  /// model does.
  bool hasIntegerWeights = false;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_BACKENDOPTIONS_H
