//===- Pipelines.h - The passes that lead to each stage ---------*- C++ -*-===//

#ifndef BRAZE_COMPILER_PIPELINES_H
#define BRAZE_COMPILER_PIPELINES_H

#include "braze/Codegen/Backend.h"
#include "braze/Conversion/Resolver.h"

namespace braze {

/// Registers every back end, pass and pipeline, once, and adds the dialects.
void registerCompiler(mlir::DialectRegistry &registry);

// Each pipeline takes the previous one's output.

/// aten to prim.
void addPrimPipeline(mlir::OpPassManager &module, Resolver resolver = {});
/// prim to upstream dialects, apart from the other pipelines.
void addLinalgPipeline(mlir::OpPassManager &module);
/// The start of the next pipeline, after which the layers that it would
/// quantize can be listed. Its output is of the prim stage too.
void addLayoutPipeline(mlir::OpPassManager &module,
                       const codegen::Backend &backend);
/// Follows that, and has each function measure its layers' inputs or `errors`.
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
