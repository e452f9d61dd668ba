//===- Cancellation.h - Steps that a compilation may skip -------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_CANCELLATION_H
#define BRAZE_CODEGEN_CANCELLATION_H

#include "braze/Support/LLVM.h"

namespace braze::codegen {

/// Runs `step` as an MLIR action, like a pass, or fails if the context's
/// handler skips it. Nothing may be thrown through MLIR, so this is how long
/// work stops.
LogicalResult runUnlessCancelled(Operation *subject,
                                 function_ref<LogicalResult()> step);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_CANCELLATION_H
