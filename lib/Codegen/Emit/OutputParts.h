//===- OutputParts.h - Where a kernel's values go in its output -*- C++ -*-===//

#ifndef BRAZE_CODEGEN_EMIT_OUTPUTPARTS_H
#define BRAZE_CODEGEN_EMIT_OUTPUTPARTS_H

#include "braze/Codegen/ElementEmitter.h"

namespace braze::codegen {

/// Lists the values that the kernel stores. A check's kernel has none.
SmallVector<OutputPart> listParts(exec::KernelOp kernel);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_EMIT_OUTPUTPARTS_H
