//===- Generators.h - The kernels that are tuned for the CPU ----*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_GENERATORS_H
#define BRAZE_BACKENDS_CPU_GENERATORS_H

#include "Target.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

/// A matmul or a convolution without padding, which is the last op of its body.
/// Its second operand is `[batch..., panels, depth, width]`: the right side,
/// cut into panels of `width` columns and filled up with zeros.
inline constexpr llvm::StringLiteral packedContractionName =
    "packed_contraction";

/// Transforms an image into `[points, tiles, channels]`; a last tile may be
/// spare. Its attributes are the side of a tile of the result, the padding, and
/// the numbers of tiles by image, row and column.
inline constexpr llvm::StringLiteral winogradInputName = "winograd_input";
/// A convolution, which is its whole body. After the image and the filter it
/// takes the product of their transforms, from which it gets most results. It
/// has the side of a tile as an attribute.
inline constexpr llvm::StringLiteral winogradOutputName = "winograd_output";
inline constexpr llvm::StringLiteral tileAttrName = "cpu.tile",
                                     paddingAttrName = "cpu.padding",
                                     countsAttrName = "cpu.counts";

/// Takes keys, each of which names a group. Gives where each group starts and
/// the last ends, and then the keys' positions, group by group and in order.
inline constexpr llvm::StringLiteral groupByKeyName = "group_by_key";
/// A scatter of rows, which is the last op of its body. It takes the base, the
/// updates, the keys and their groups.
inline constexpr llvm::StringLiteral segmentReduceName = "segment_reduce";

// Each generates a kernel whose anchor is `op`.
void generateContraction(codegen::ElementEmitter &emitter, prim::CompositeOp op,
                         const Target &target);
void generateWinogradInput(codegen::ElementEmitter &emitter,
                           prim::CompositeOp op);
void generateWinogradOutput(codegen::ElementEmitter &emitter,
                            prim::CompositeOp op);
void generateGroupByKey(codegen::ElementEmitter &emitter, prim::CompositeOp op);
void generateSegmentReduce(codegen::ElementEmitter &emitter,
                           prim::CompositeOp op, const Target &target);
void generateAttention(codegen::ElementEmitter &emitter, prim::CompositeOp op,
                       const Target &target);
void generateDepthwise(codegen::ElementEmitter &emitter,
                       prim::ConvolutionOp op);

/// Whether those generators take the op.
bool isFusedAttention(prim::CompositeOp op);
bool isDepthwise(prim::ConvolutionOp op);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_GENERATORS_H
