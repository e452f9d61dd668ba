//===- Diagnostics.cpp - Errors that are the program's own ----------------===//

#include "braze/Support/Diagnostics.h"

using namespace braze;

void braze::emitProblem(Location loc, Problem::Kind kind, StringRef op,
                        StringRef reason) {
  constexpr const char *verdicts[] = {": ", " is unsupported: ", " fails: ",
                                      " fixes a dynamic dimension: ", ": "};
  mlir::InFlightDiagnostic error =
      mlir::emitError(loc) << op.str() << verdicts[int(kind)] << reason.str();
  mlir::Builder builder(loc.getContext());
  auto &metadata = error.getUnderlyingDiagnostic()->getMetadata();
  metadata.emplace_back(int64_t(kind));
  metadata.emplace_back(builder.getStringAttr(op));
  metadata.emplace_back(builder.getStringAttr(reason));
}

Problem Problem::fromDiagnostic(mlir::Diagnostic &diagnostic) {
  SourceSite site = SourceSite::fromLocation(diagnostic.getLocation());
  auto &metadata = diagnostic.getMetadata();
  if (metadata.size() != 3)
    return {Kind::Internal, {}, diagnostic.str(), site};
  auto text = [&](int i) {
    return cast<mlir::StringAttr>(metadata[i].getAsAttribute()).str();
  };
  return {Kind(metadata[0].getAsInteger()), text(1), text(2), site};
}
