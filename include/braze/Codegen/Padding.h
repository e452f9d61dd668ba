//===- Padding.h - A convolution's padding, as a tensor ---------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_PADDING_H
#define BRAZE_CODEGEN_PADDING_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::codegen {

/// Pads `input`, which takes the place of the op's input, with the margins that
/// the op reads and to at least `channels` channels. The padding holds the
/// scalar `filler`, or zeros if that is null.
Value padInput(prim::Builder &builder, prim::ConvolutionOp op, Value input,
               Value filler = {}, Size channels = 0);

/// Builds a copy of `contraction` with new operands. The copy of a convolution
/// has no padding.
Value rebuildUnpadded(prim::Builder &builder, Operation *contraction,
                      Value left, Value right);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_PADDING_H
