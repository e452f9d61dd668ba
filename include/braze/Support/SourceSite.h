//===- SourceSite.h - Where in the user's Python an op is -------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_SOURCESITE_H
#define BRAZE_SUPPORT_SOURCESITE_H

#include "braze/Support/LLVM.h"

namespace braze {

/// A Python call stack and module path. In MLIR it is a `NameLoc` with the path
/// as its name, which wraps a chain of `CallSiteLoc`s.
struct SourceSite {
  struct Frame {
    std::string file;
    unsigned line = 0;
  };

  static SourceSite fromLocation(Location loc);
  Location toLocation(MLIRContext *context) const;

  /// The frame to show: the innermost outside installed packages, else the
  /// innermost outside PyTorch, else the innermost.
  Frame getUserFrame() const;
  /// Such as `model.py:41, in encoder.1`; empty if nothing is known.
  std::string str() const;

  /// Innermost first.
  std::vector<Frame> stack;
  std::string module;
};

} // namespace braze

#endif // BRAZE_SUPPORT_SOURCESITE_H
