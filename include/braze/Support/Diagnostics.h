//===- Diagnostics.h - Errors that are the program's own --------*- C++ -*-===//
//
// An MLIR error that does not come from `emitProblem` is a fault in Braze, or
// in the IR that Braze was handed.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_SUPPORT_DIAGNOSTICS_H
#define BRAZE_SUPPORT_DIAGNOSTICS_H

#include "braze/Support/SourceSite.h"

namespace braze {

struct Problem {
  enum class Kind : uint8_t {
    Internal,
    /// Braze cannot compile the op, although PyTorch can run it.
    Unsupported,
    /// PyTorch, too, would raise here on inputs of these types.
    Invalid,
    /// The op forces a dynamic dimension to one size; the reason is
    /// `name=size`.
    Fixed,
    /// A temporary file could not be written.
    Storage,
  };

  static Problem fromDiagnostic(mlir::Diagnostic &diagnostic);

  Kind kind = Kind::Internal;
  std::string op;
  std::string reason;
  SourceSite site;
};

void emitProblem(Location loc, Problem::Kind kind, StringRef op,
                 StringRef reason);

} // namespace braze

#endif // BRAZE_SUPPORT_DIAGNOSTICS_H
