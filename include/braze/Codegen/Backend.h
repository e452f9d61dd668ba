//===- Backend.h - What a device's compiler provides ------------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_BACKEND_H
#define BRAZE_CODEGEN_BACKEND_H

#include "braze/Dialect/Prim/IR/Prim.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Error.h"

namespace braze::codegen {

enum class CodeFormat : uint8_t { LLVM, Assembly, Binary };

/// The module that holds a back end's generated code.
inline constexpr llvm::StringLiteral deviceModuleName = "device";

/// A back end, set up for one architecture. It never sees the aten dialect.
class Backend {
public:
  using Factory = llvm::Expected<std::unique_ptr<Backend>> (*)(StringRef arch);

  /// Not safe to call while another thread compiles.
  static void add(StringRef device, Factory factory);
  static llvm::Expected<std::unique_ptr<Backend>> create(StringRef device,
                                                         StringRef arch);

  virtual ~Backend() = default;

  /// What a machine must have to run the code, as the driver names it.
  virtual std::string getArch() const = 0;
  /// How the composite is compiled, or none if it is to be expanded.
  virtual std::optional<prim::Fusion> getFusion(prim::CompositeOp op) const = 0;

  /// Adds passes that rewrite legal primitives to suit the device. They run
  /// before the work on weights is hoisted.
  virtual void addGraphPasses(mlir::OpPassManager &module) const = 0;
  /// Adds passes that give each `exec.kernel` its tasks and work, and fill a
  /// module `@device` with their code, in which the kernels are numbered in
  /// order.
  virtual void addKernelPasses(mlir::OpPassManager &module) const = 0;
  /// Turns `@device` into text, or into the bytes that the driver loads.
  virtual FailureOr<std::string> serialize(ModuleOp device,
                                           CodeFormat format) const = 0;
};

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_BACKEND_H
