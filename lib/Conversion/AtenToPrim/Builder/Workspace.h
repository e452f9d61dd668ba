//===- Workspace.h - The rows that a factorization works on -----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_WORKSPACE_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_WORKSPACE_H

#include "braze/Support/Size.h"

namespace braze::rules {

/// The padded length of a row, as the back ends' kernels expect it.
Size getWorkspacePitch(Size length);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_WORKSPACE_H
