//===- Compiler.h - From the text of a program to a model -------*- C++ -*-===//

#ifndef BRAZE_COMPILER_COMPILER_H
#define BRAZE_COMPILER_COMPILER_H

#include "braze/Codegen/BackendOptions.h"
#include "braze/Compiler/Report.h"
#include "braze/Conversion/Resolver.h"
#include "braze/Runtime/Model.h"
#include "braze/Runtime/Weights.h"
#include "braze/Support/Diagnostics.h"

#include <functional>
#include <map>

namespace braze {

/// What each entry point returns: its results, or one f32 vector in which
/// `observe-layers` describes the inputs or the errors of its layers.
enum class Observation : uint8_t { Results, Inputs, Errors };

struct CompileOptions {
  /// `backend.arch` is ignored in favour of `archs`.
  codegen::BackendOptions backend;
  /// One variant is compiled for each; the first that can run is used.
  std::vector<std::string> archs = {"native"};
  /// The weights that `Model::loadWeights` will not be given, so that the
  /// artifact must keep them.
  std::vector<std::string> constants;
  /// Whether to run MLIR's verifier after each pass, instead of each stage.
  bool verifiesEachPass = false;
  /// If not empty, the text of every stage is written here.
  std::string dumpDirectory;
  /// If set, it is told the name of each stage that begins, and may throw.
  std::function<void(const std::string &)> onStage;
  /// Unlike other resolvers, this one may throw, which ends the compilation.
  Resolver resolver;
  /// Handles each `prim.call_out` at run time, such as the resolver's
  /// fallbacks.
  runtime::CallOut callOut;
  runtime::Poll poll = nullptr;
  /// If not empty, code is kept here and reused, unless stages are dumped.
  std::string cacheDirectory;
  uint64_t cacheBytes = uint64_t(1) << 30;
  Observation observation = Observation::Results;
};

/// A symbol of the arguments: the range that the user has declared for it, and
/// its value in the example.
struct SizeRange {
  std::string symbol;
  std::optional<int64_t> least, most, hint;
};

/// One entry point.
struct Source {
  /// MLIR of the aten or the prim stage, with one function.
  std::string text;
  /// Both are stored in the signature, for the caller's own use. If
  /// `outputStructure` is empty, the structure of the function's result is
  /// used.
  std::string inputStructure, outputStructure;
  /// Checked before anything else in a call.
  std::vector<SizeRange> ranges;
  /// The inputs, by number, that a failed call may leave partly updated.
  std::vector<unsigned> expendableInputs;
  /// The weights that quantization must leave as they are.
  std::vector<std::string> exactWeights;
  /// Bounds on the elements of integer weights, by name; see `boundsAttrName`.
  std::map<std::string, std::array<int64_t, 2>> weightBounds;
  /// One quantization plan for each layer, or none at all; see `plansAttrName`.
  std::vector<std::string> plans;
};

/// A layer that the option `quantize` applies to.
struct LayerFacts {
  std::string module, place, format;
  std::vector<std::string> parameters;
  /// Whether `observe-layers` can measure the layer's error.
  bool isObserved;
  /// The number of input channels that calibration measures, or 0 if it cannot.
  int64_t channels;
  bool isQuantized;
};

enum class Stage : uint8_t {
  Aten,
  Prim,
  Legal,
  Exec,
  LLVM,
  Assembly,
  PTX,
  Linalg
};

/// Everything that was found wrong with a program.
class CompileError : public std::runtime_error {
public:
  explicit CompileError(std::vector<Problem> problems)
      : runtime_error("compilation failed"), problems(std::move(problems)) {}

  std::vector<Problem> problems;
  /// For an internal fault: a file that `braze-opt --run-reproducer` replays.
  std::string reproducer;
};

using runtime::WeightSource;

struct Compiled {
  runtime::Artifact artifact;
  /// For the first architecture.
  Report report;
};

// These throw `CompileError`, or `Error` at a bad option or weight.

Compiled compile(const std::vector<Source> &sources,
                 const WeightSource &weights, const CompileOptions &options);
/// Goes only as far as it must to find every unsupported op, and reports the
/// guards and the fallbacks.
Report check(const std::vector<Source> &sources, const CompileOptions &options);
/// Lists the quantizable layers of each source, for the first architecture.
std::vector<std::vector<LayerFacts>>
listLayers(const std::vector<Source> &sources, const CompileOptions &options);
/// The text of a stage, for the first architecture. Only the linalg stage
/// embeds the weights.
std::string lower(const std::vector<Source> &sources,
                  const WeightSource &weights, Stage stage,
                  const CompileOptions &options);

} // namespace braze

#endif // BRAZE_COMPILER_COMPILER_H
