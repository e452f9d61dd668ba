//===- Diagnostics.h - Errors that are the program's own --------*- C++ -*-===//
//
// An MLIR error with no tag from this file is a fault in Braze, or in the IR
// that it was handed.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_SUPPORT_DIAGNOSTICS_H
#define BRAZE_SUPPORT_DIAGNOSTICS_H

#include "braze/Support/SourceSite.h"

namespace braze {

/// Braze cannot compile `op`, although PyTorch can run it.
void emitUnsupported(Location loc, StringRef op, StringRef reason);
/// PyTorch, too, would raise here on inputs of these types.
void emitInvalid(Location loc, StringRef op, StringRef reason);

struct Problem {
  enum class Kind : uint8_t { Internal, Unsupported, Invalid };

  static Problem fromDiagnostic(mlir::Diagnostic &diagnostic);

  Kind kind = Kind::Internal;
  std::string op;
  std::string reason;
  SourceSite site;
};

} // namespace braze

#endif // BRAZE_SUPPORT_DIAGNOSTICS_H
