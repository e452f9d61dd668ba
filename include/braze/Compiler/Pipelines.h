//===- Pipelines.h - The passes that lead to each stage ---------*- C++ -*-===//

#ifndef BRAZE_COMPILER_PIPELINES_H
#define BRAZE_COMPILER_PIPELINES_H

#include "braze/Codegen/Backend.h"
#include "braze/Conversion/Resolver.h"

namespace braze {

/// Registers every back end, pass and pipeline, once, and adds the dialects.
void registerCompiler(mlir::DialectRegistry &registry);

// The main sequence is prim, legal, exec and code. Each of these pipelines
// takes the output of the one before.

/// aten to prim.
void addPrimPipeline(mlir::OpPassManager &module, Resolver resolver = {});
/// prim to upstream dialects. No other pipeline follows this one.
void addLinalgPipeline(mlir::OpPassManager &module);
/// The first passes of `addLegalPipeline`, after which the layers to quantize
/// can be listed. The output is still of the prim stage.
void addLayoutPipeline(mlir::OpPassManager &module,
                       const codegen::Backend &backend);
/// Makes each function measure its layers' inputs, or their quantization errors
/// if `errors` is set. It must follow `addLayoutPipeline`.
void addObserverPipeline(mlir::OpPassManager &module,
                         const codegen::Backend &backend, bool errors);
/// prim to legal: what the device supports, laid out as it likes. The work on
/// weights moves to `@prepare`.
void addLegalPipeline(mlir::OpPassManager &module,
                      const codegen::Backend &backend);

/// legal to exec.
void addExecPipeline(mlir::OpPassManager &module, bool joinsMaps);
/// exec to the modules `@device` and `@host`.
void addCodePipeline(mlir::OpPassManager &module,
                     const codegen::Backend &backend,
                     bool verifiesWork = false);

} // namespace braze

#endif // BRAZE_COMPILER_PIPELINES_H
