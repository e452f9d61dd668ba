//===- Compiler.h - From the text of a program to a model -------*- C++ -*-===//

#ifndef BRAZE_COMPILER_COMPILER_H
#define BRAZE_COMPILER_COMPILER_H

#include "braze/Runtime/Model.h"
#include "braze/Support/Diagnostics.h"

#include <functional>

namespace braze {

struct CompileOptions {
  std::string device = "cpu";
  /// One variant is compiled for each; the first that can run is used.
  std::vector<std::string> archs = {"native"};
  /// Stored in the signature, for the caller's own use. Without the second, the
  /// program's own containers are.
  std::string inputStructure, outputStructure;
  /// Whether to run MLIR's verifier after each pass, instead of each stage.
  bool verifiesEachPass = false;
};

enum class Stage : uint8_t { Aten, Prim, Legal, Exec, LLVM, Assembly };

/// Everything that was found wrong with a program.
class CompileError : public std::runtime_error {
public:
  explicit CompileError(std::vector<Problem> problems)
      : runtime_error("compilation failed"), problems(std::move(problems)) {}

  std::vector<Problem> problems;
};

/// Finds a weight by name. Its memory must last until `compile` returns.
using WeightSource = std::function<runtime::TensorView(const std::string &)>;

/// `program` is MLIR of the aten or the prim stage, with one function. Both of
/// these throw `CompileError`, or `Error` at a bad option or weight.
runtime::Artifact compile(StringRef program, const WeightSource &weights,
                          const CompileOptions &options);
/// The text of a stage, for the first architecture.
std::string lower(StringRef program, Stage stage,
                  const CompileOptions &options);

} // namespace braze

#endif // BRAZE_COMPILER_COMPILER_H
