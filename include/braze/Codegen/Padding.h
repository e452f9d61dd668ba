//===- Padding.h - A convolution's padding, as a tensor ---------*- C++ -*-===//

#ifndef BRAZE_CODEGEN_PADDING_H
#define BRAZE_CODEGEN_PADDING_H

#include "braze/Dialect/Prim/IR/Builder.h"

namespace braze::codegen {

/// `input`, which stands for the op's, with the margins that the op reads and
/// at least `channels`. The margins hold the scalar `filler`, or else zeros.
Value padInput(prim::Builder &builder, prim::ConvolutionOp op, Value input,
               Value filler = {}, Size channels = 0);

/// A matmul, or a convolution without its padding, on other operands.
Value rebuildUnpadded(prim::Builder &builder, Operation *contraction,
                      Value left, Value right);

} // namespace braze::codegen

#endif // BRAZE_CODEGEN_PADDING_H
