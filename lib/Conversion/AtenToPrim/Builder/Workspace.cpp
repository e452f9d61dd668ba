//===- Workspace.cpp - The rows that a factorization works on -------------===//

#include "Builder/Workspace.h"

#include "braze/Dialect/Prim/IR/Prim.h"

using namespace braze;

Size rules::getWorkspacePitch(Size length) {
  return roundUp(length, prim::workspaceRowMultiple);
}
