//===- Backend.h - What a device's compiler provides ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_BACKEND_H
#define BRAZE_CODEGEN_BACKEND_H

#include "braze/Codegen/BackendOptions.h"
#include "braze/Dialect/Prim/IR/Prim.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Error.h"

namespace mlir {
class ConversionTarget;
} // namespace mlir

namespace braze::codegen {

enum class CodeFormat : uint8_t { LLVM, Assembly, Binary };

/// Marks a contraction of quantized uint8 by int8 in which sums of four
/// products fit an int16. In each 8 channels, the sums are of terms 0, 1, 4 and
/// 5, and of terms 2, 3, 6 and 7.
inline constexpr llvm::StringLiteral boundedAttrName = "prim.bounded";
/// Marks a quantized convolution in which four times each operand fits an
/// int16, and four times each sum an int32. Integer Winograd needs this.
inline constexpr llvm::StringLiteral narrowAttrName = "prim.narrow";
/// Quantization gives `narrowAttrName` only to a convolution that sums at most
/// this many terms.
inline constexpr int64_t mostNarrowDepth = 4608;

/// What a device lacks, so that legalization must rewrite it or report it.
struct Capabilities {
  bool has(StringRef name) const { return !llvm::is_contained(missing, name); }
  bool has(DType dtype) const;

  /// Primitives and composites by name, and element types as MLIR spells them.
  /// A missing 16-bit float type can still be stored, but is widened for every
  /// product.
  std::vector<std::string> missing;
};

/// A back end, set up for one architecture. It never sees the aten dialect.
class Backend {
public:
  using Factory = llvm::Expected<std::unique_ptr<Backend>> (*)(
      const BackendOptions &options);

  /// `portable` lists the architectures that together serve every machine, best
  /// first.
  static void add(StringRef device, Factory factory,
                  std::vector<std::string> portable);
  static llvm::Expected<std::unique_ptr<Backend>>
  create(const BackendOptions &options);
  /// `archs`, with "portable" replaced by what it stands for.
  static std::vector<std::string> expandArchs(StringRef device,
                                              ArrayRef<std::string> archs);

  explicit Backend(BackendOptions options) : options(std::move(options)) {}
  virtual ~Backend() = default;

  const BackendOptions &getOptions() const { return options; }

  /// What a machine must have to run the code, as the driver names it.
  virtual std::string getArch() const = 0;
  /// All that the code depends on besides the options and the back end's own
  /// library, such as what "native" stands for here. The cache is keyed on it.
  virtual std::string describeTarget() const { return getArch(); }
  /// The processors that drive the device: "x86-64" or "aarch64".
  virtual StringRef getHostFamily() const { return "x86-64"; }
  /// The least `brazeRuntimeVersion` that has a driver for the code.
  virtual int64_t getRuntimeVersion() const { return 1; }
  /// What users call the text of `CodeFormat::Assembly`.
  virtual StringRef getAssemblyName() const { return "asm"; }

  /// By default, the device lacks what the option `without` lists. An override
  /// must add to that list.
  virtual Capabilities getCapabilities() const { return {options.without}; }

  /// Adds rewrites of the back end's own, which are tried before Braze's. They
  /// see only illegal ops: `target` holds what the capabilities imply, and may
  /// be narrowed here.
  virtual void addRewrites(mlir::ConversionTarget & /*target*/,
                           mlir::RewritePatternSet & /*patterns*/) const {}

  /// How the composite is compiled, or none if it is to be expanded.
  virtual std::optional<prim::Fusion> getFusion(prim::CompositeOp op) const = 0;

  /// Whether the back end has a generator for the op, which is otherwise
  /// expanded.
  virtual bool keeps(prim::AttentionOp /*op*/) const { return false; }

  /// Whether the generators handle elementwise kernels with several outputs, as
  /// `generateLoops` does.
  virtual bool joinsMaps() const { return false; }

  /// The columns in each panel of a quantized weight.
  virtual int64_t getPanelColumns() const { return 32; }
  /// The input type that the device multiplies fastest by int8 weights: uint8,
  /// int8 or int16. A back end that names one must also handle int16. If it
  /// names none, weights are unpacked to floats.
  virtual std::optional<DType> getCodeType() const { return std::nullopt; }
  /// Whether the device multiplies uint8 faster when sums of four products fit
  /// an int16, as `boundedAttrName` promises.
  virtual bool sumsInShorts() const { return false; }
  /// Whether the convolution is faster in floats than with its input quantized
  /// to the type `codes`.
  virtual bool prefersFloats(prim::ConvolutionOp /*op*/,
                             DType /*codes*/) const {
    return false;
  }

  /// Adds passes that rewrite legal primitives to suit the device. They run
  /// before the work on weights is hoisted.
  virtual void addGraphPasses(mlir::OpPassManager &module) const = 0;
  /// Adds passes that run after hoisting, when the entry points hold only the
  /// work of a call.
  virtual void addLatePasses(mlir::OpPassManager & /*module*/) const {}
  /// Adds passes that give each `exec.kernel` its tasks and work, and fill a
  /// module `@device` with their code, in which the kernels are numbered in
  /// order.
  virtual void addKernelPasses(mlir::OpPassManager &module) const = 0;
  /// Turns `@device` into text, or into the bytes that the driver loads.
  virtual FailureOr<std::string> serialize(ModuleOp device,
                                           CodeFormat format) const = 0;

private:
  BackendOptions options;
};

/// A `getFusion` for softmax, the norms and other composites that make several
/// passes over each row. Gives none for any other composite.
std::optional<prim::Fusion> getRowFusion(prim::CompositeOp op);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_BACKEND_H
