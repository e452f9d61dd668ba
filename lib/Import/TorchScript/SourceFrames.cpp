//===- SourceFrames.cpp - The Python frames behind a TorchScript node -----===//

#include "SourceFrames.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <torch/csrc/jit/frontend/source_range.h>

using namespace braze;
using namespace braze::torchscript;

SourceFrames::SourceFrames(const torch::jit::SourceRange &saved,
                           StringRef wrapperFile) {
  if (!saved.source())
    return;
  // A loaded module's ranges point into its archive, which records the original
  // Python source.
  torch::jit::SourceRange range =
      saved.findSourceRangeThatGenerated().value_or(saved);
  auto position = range.file_line_col();
  if (!position)
    return;
  auto [file, line, column] = *position;

  // The "source" of a traced node is its stack, as `file(line): function`.
  std::string text =
      range.source()->text_str().substr(0, file.size() + 1).str();
  isWhole = text == file + "(";
  if (!isWhole) {
    stack.push_back({file, unsigned(line)});
    return;
  }
  text = range.source()->text_str().str();
  for (StringRef row : llvm::split(text, '\n')) {
    auto [place, function] = row.rsplit("): ");
    auto [path, number] = place.rsplit('(');
    unsigned parsed = 0;
    if (path == wrapperFile && function == "forward")
      break;
    StringRef hidden = llvm::sys::path::parent_path(wrapperFile);
    if ((hidden.empty() || !path.starts_with(hidden)) &&
        !number.getAsInteger(10, parsed))
      stack.push_back({path.str(), parsed});
  }
}
