//===- SourceSite.cpp - Where in the user's Python an op is ---------------===//

#include "braze/Support/SourceSite.h"

#include "llvm/Support/Path.h"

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

SourceSite::Frame SourceSite::getUserFrame() const {
  // Both site-packages and dist-packages.
  for (StringRef foreign : {"-packages/", "/torch/"})
    for (const Frame &frame : stack)
      if (!StringRef(frame.file).contains(foreign))
        return frame;
  return stack.empty() ? Frame() : stack.front();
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
