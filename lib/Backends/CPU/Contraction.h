//===- Contraction.h - Register-tiled matmul and convolution ----*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_CONTRACTION_H
#define BRAZE_BACKENDS_CPU_CONTRACTION_H

#include "Target.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

/// The composite that `cpu-pack-operands` makes of a matmul or a convolution
/// without padding, which is the last op of its body. Its second operand is
/// `[batch..., panels, depth, width]`: the right side, cut into panels of
/// `width` columns and filled up with zeros.
inline constexpr llvm::StringLiteral packedContractionName =
    "packed_contraction";

/// Generates a kernel whose anchor is such a composite.
void generateContraction(codegen::ElementEmitter &emitter,
                         prim::CompositeOp anchor, const Target &target);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_CONTRACTION_H
