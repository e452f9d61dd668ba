//===- ConvolutionCosts.h - Chooses among ways to convolve ------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_CONVOLUTIONCOSTS_H
#define BRAZE_BACKENDS_CPU_CONVOLUTIONCOSTS_H

#include "Target.h"
#include "braze/Dialect/Prim/IR/Prim.h"

namespace braze::cpu {

/// The number of `side` x `side` tiles that cover a 2-D convolution's result,
/// at its likely sizes.
int64_t countTiles(prim::ConvolutionOp op, int64_t side);

/// The side of the tiles with which Winograd's method is fastest; 0 if the
/// convolution is best left as it is.
int64_t chooseWinogradTile(prim::ConvolutionOp op, const Target &target);

/// How integer Winograd divides a convolution's tiles and features into tasks.
struct IntegerWinogradPlan {
  IntegerWinogradPlan(prim::ConvolutionOp op, const Target &target);

  /// The tiles in a task, and those of them that are in registers together.
  int64_t tiles, rows;
  /// The panels in a task.
  int64_t panels;
};

/// Whether Winograd's method is faster than multiplying `codes` directly.
bool prefersIntegerWinograd(prim::ConvolutionOp op, DType codes,
                            const Target &target);

/// Whether the convolution would gain nothing from int8 weights and an input
/// quantized to the type `codes`.
bool isFasterInFloats(prim::ConvolutionOp op, DType codes, const Target &target,
                      bool mayUseWinograd);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_CONVOLUTIONCOSTS_H
