//===- SourceSite.cpp - Where in the user's Python an op is ---------------===//

#include "braze/Support/SourceSite.h"

#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

using namespace braze;

SourceSite SourceSite::fromLocation(Location loc) {
  SourceSite site;
  if (auto named = dyn_cast<mlir::NameLoc>(loc))
    site.module = named.getName().str();
  loc->walk([&](Location part) {
    if (auto frame = dyn_cast<mlir::FileLineColLoc>(part))
      site.stack.push_back({frame.getFilename().str(), frame.getLine()});
    return mlir::WalkResult::advance();
  });
  return site;
}

Location SourceSite::toLocation(MLIRContext *context) const {
  Location loc = mlir::UnknownLoc::get(context);
  for (const Frame &frame : llvm::reverse(stack)) {
    Location here =
        mlir::FileLineColLoc::get(context, frame.file, frame.line, 0);
    loc = isa<mlir::UnknownLoc>(loc) ? here : mlir::CallSiteLoc::get(here, loc);
  }
  if (module.empty())
    return loc;
  return mlir::NameLoc::get(mlir::StringAttr::get(context, module), loc);
}

/// PyTorch Geometric writes code to files whose names differ in each process.
static bool isGenerated(StringRef file) {
  static const llvm::Regex pattern(
      "_(propagate|edge_updater|[0-9a-f]{6})_[a-z0-9_]{8}\\.py$");
  return file.contains('_') && pattern.match(file);
}

SourceSite::Frame SourceSite::getUserFrame() const {
  auto frames = llvm::make_filter_range(
      stack, [](const Frame &frame) { return !isGenerated(frame.file); });
  // "-packages/" matches both site-packages and dist-packages.
  for (StringRef foreign : {"-packages/", "/torch/"})
    for (const Frame &frame : frames)
      if (!StringRef(frame.file).contains(foreign))
        return frame;
  return frames.empty() ? Frame() : *frames.begin();
}

std::string SourceSite::str() const {
  std::string text;
  if (Frame frame = getUserFrame(); !frame.file.empty())
    text =
        (llvm::sys::path::filename(frame.file) + ":" + Twine(frame.line)).str();
  if (!module.empty())
    text += (text.empty() ? "in " : ", in ") + module;
  return text;
}
