//===- SourceFrames.h - The Python frames behind a node ---------*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_SOURCEFRAMES_H
#define BRAZE_IMPORT_TORCHSCRIPT_SOURCEFRAMES_H

#include "braze/Support/SourceSite.h"

namespace torch::jit {
struct SourceRange;
} // namespace torch::jit

namespace braze::torchscript {

struct SourceFrames {
  /// Drops the frames of `wrapperFile`'s folder, and those outside its
  /// `forward`.
  SourceFrames(const torch::jit::SourceRange &range, StringRef wrapperFile);

  /// Innermost first.
  std::vector<SourceSite::Frame> stack;
  /// A traced node knows its whole stack, and a scripted one only its line.
  bool isWhole = false;
};

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_SOURCEFRAMES_H
