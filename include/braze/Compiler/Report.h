//===- Report.h - What a compiled program demands and uses ------*- C++ -*-===//

#ifndef BRAZE_COMPILER_REPORT_H
#define BRAZE_COMPILER_REPORT_H

#include "braze/Support/LLVM.h"

#include <set>

namespace braze {

/// A check that turns some inputs away.
struct Guard {
  /// False where PyTorch would fail on those inputs too.
  bool blamesInput;
  /// What the inputs' sizes must satisfy; empty for a check of their values.
  std::string condition;
  std::string message, place;
  /// Whether it is a bound that the user has declared.
  bool isDeclared = false;
};

struct Report {
  std::vector<Guard> guards;
  /// The name and source location of each operator that falls back to PyTorch.
  std::vector<std::pair<std::string, std::string>> fallbacks;
  /// Whether the program has a `prim.call_out`, for a fallback or anything
  /// else.
  bool callsOut = false;
  /// The 16-bit floats that the program rounds to, by name, and "int8" if it
  /// has come with quantized activations.
  std::set<std::string> coarseTypes;
  /// Whether some call changes an `aten.attribute`.
  bool changesAttributes = false;
  int64_t kernels = 0, launches = 0;
  /// The size of the first entry point's arena, as an expression.
  std::string arenaBytes;
  /// Whether the code came from the cache.
  bool isCached = false;
};

// These take a module of the prim stage.

/// Whether the module has int8 matrices, as an already quantized model does.
bool hasIntegerWeights(ModuleOp module);
Report inspectProgram(ModuleOp module);

/// Takes a module of the exec stage.
void countResources(ModuleOp module, Report &report);

} // namespace braze

#endif // BRAZE_COMPILER_REPORT_H
