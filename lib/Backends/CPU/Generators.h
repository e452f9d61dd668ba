//===- Generators.h - The kernels that are tuned for the CPU ----*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_GENERATORS_H
#define BRAZE_BACKENDS_CPU_GENERATORS_H

#include "CpuFrame.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

// The names of the composites that the CPU's passes make.

/// A matmul or a convolution without padding, which is the last op of its body.
/// Its second operand is `[batch..., panels, depth, width]`: the right side,
/// cut into panels of `width` columns and filled up with zeros.
inline constexpr llvm::StringLiteral packedContractionName =
    "packed_contraction";
/// A product of `[rows, depth]` with the `prim.dequantize` in its body. Its
/// operands are the left side, the operands of that `dequantize`, and for a
/// `grouped_matmul` the ends of the groups. With integer weights, the left side
/// is quantized too, and is up to three operands: each group's greatest
/// magnitude, the quantized values, and for 4-bit weights each group's sum.
inline constexpr llvm::StringLiteral panelProductName = "panel_product";
/// A contraction with few rows, or with few columns. The other side is read
/// once, without being packed.
inline constexpr llvm::StringLiteral fewRowsName = "few_rows",
                                     fewColumnsName = "few_columns";
/// A convolution with narrow groups, which is its whole body.
inline constexpr llvm::StringLiteral channelwiseName = "channelwise";
/// A pointwise contraction, elementwise ops and a depthwise convolution. It
/// takes the left side, the panels, and the other values that its ops read.
/// `cpu.tile` is the number of result rows in a task.
inline constexpr llvm::StringLiteral stagedChannelwiseName =
    "staged_channelwise";
/// A product, and elementwise ops that combine equal slices of its columns. Its
/// operands are those of `staged_channelwise`, with a set of panels for each
/// slice.
inline constexpr llvm::StringLiteral gatedContractionName = "gated_contraction";
/// A convolution of few channels, in channels-first layout. It has no generator
/// of its own, and is compiled from its body.
inline constexpr llvm::StringLiteral planarName = "planar";

/// Transforms an image into `[points, tiles, channels]`, where the last tile
/// may be padding. Its attributes are the side of a tile of the result, the
/// convolution's padding, and the numbers of tiles by image, row and column.
inline constexpr llvm::StringLiteral winogradInputName = "winograd_input";
/// Transforms a filter into `[points, panels, channels, width]`, in whole
/// panels. It has the side of a tile as an attribute.
inline constexpr llvm::StringLiteral winogradFilterName = "winograd_filter";
/// A convolution, which is its whole body. After the image and the filter it
/// takes the product of their transforms, from which it gets most results. It
/// has the side of a tile as an attribute.
inline constexpr llvm::StringLiteral winogradOutputName = "winograd_output";
/// `winograd_input`, the product and `winograd_output` as one kernel. It takes
/// the image, the filter's transform in panels, and the filter.
inline constexpr llvm::StringLiteral winogradName = "winograd";
/// A quantized 3x3 convolution, laid out as a `packed_contraction`. Its panels
/// are two vectors wide, and hold each column's terms in pairs.
inline constexpr llvm::StringLiteral integerWinogradName = "integer_winograd";
inline constexpr llvm::StringLiteral tileAttrName = "cpu.tile",
                                     paddingAttrName = "cpu.padding",
                                     countsAttrName = "cpu.counts";

/// Takes keys, each of which is the number of a group. Gives the offset at
/// which each group starts and the total count, followed by the keys'
/// positions, stably sorted by group.
inline constexpr llvm::StringLiteral groupByKeyName = "group_by_key";
/// A scatter of rows, which is the last op of its body. It takes the base, the
/// updates, the keys and their groups.
inline constexpr llvm::StringLiteral segmentReduceName = "segment_reduce";

/// The first positions of a sort, which is the first op of its body.
inline constexpr llvm::StringLiteral firstInOrderName = "first_in_order";
/// Like `first_in_order`, but gives one position for each line. A second
/// operand says which place in the sorted order is wanted.
inline constexpr llvm::StringLiteral nthInOrderName = "nth_in_order";

/// A rule's composite: the positions at which a vector is true, and a last
/// element that is undefined. The rule slices that off, so there is no
/// epilogue.
inline constexpr llvm::StringLiteral findTrueName = "find_true";

/// A rule's composite: non-maximum suppression. It gives a flag for each box,
/// which is 1 if no earlier box that is kept overlaps it too much. The rule
/// slices off an extra last element, so there is no epilogue.
inline constexpr llvm::StringLiteral suppressName = "suppress";

/// A rule's composites: Fourier transforms of rows, from complex to complex,
/// from real to complex, and from complex to real. A complex input is two
/// operands, and a complex result is pairs. The last operand is the table of
/// twiddle factors.
inline constexpr llvm::StringLiteral fourierNames[] = {"fft", "rfft", "irfft"};

/// A rule's composite: each line of its first operand, after step `k` has
/// exchanged element `k` with the one that the second operand names.
inline constexpr llvm::StringLiteral exchangesName = "exchanges";

/// A rule's composite: the gradient of a convolution's filter, as `[pieces,
/// features, channels * taps]`, from that of the result and the padded image,
/// both with their channels last. Each piece sums a run of the pixels.
inline constexpr llvm::StringLiteral filterGradientName = "filter_gradient";
inline constexpr llvm::StringLiteral tapsAttrName = "taps",
                                     stridesAttrName = "strides",
                                     dilationsAttrName = "dilations";
/// About this many of a feature's weights belong to one task.
inline constexpr int64_t filterGradientRows = 144;

/// A rule's composites: attention with dropout, and the gradients of the query,
/// the key and the value. Each gives one vector, whose parts are `[batch,
/// length, heads, width]`.
inline constexpr llvm::StringLiteral droppedAttentionName = "dropped_attention",
                                     attentionGradientName =
                                         "attention_gradient";

/// A kernel that streams weights from memory prefetches this many bytes ahead.
inline constexpr int64_t bytesInFlight = 2048;

// Each generates a kernel whose anchor is `op`.
using codegen::ElementEmitter;
using prim::CompositeOp;
void generateContraction(ElementEmitter &emitter, CompositeOp op,
                         const Target &target);
void generatePanelProduct(ElementEmitter &emitter, CompositeOp op,
                          const Target &target);
void generateThinContraction(ElementEmitter &emitter, CompositeOp op,
                             const Target &target);
void generateChannelwise(ElementEmitter &emitter, CompositeOp op);
void generateStagedChannelwise(ElementEmitter &emitter, CompositeOp op,
                               const Target &target);
void generateGatedContraction(ElementEmitter &emitter, CompositeOp op,
                              const Target &target);
void generateWinogradInput(ElementEmitter &emitter, CompositeOp op);
void generateWinogradFilter(ElementEmitter &emitter, CompositeOp op);
void generateWinogradOutput(ElementEmitter &emitter, CompositeOp op);
void generateWinograd(ElementEmitter &emitter, CompositeOp op,
                      const Target &target);
void generateIntegerWinograd(ElementEmitter &emitter, CompositeOp op,
                             const Target &target);
void generateFilterGradient(ElementEmitter &emitter, CompositeOp op,
                            const Target &target);
void generateFourier(ElementEmitter &emitter, CompositeOp op,
                     const Target &target);
void generateSuppression(ElementEmitter &emitter, CompositeOp op);
void generateGroupByKey(ElementEmitter &emitter, CompositeOp op);
void generateSegmentReduce(ElementEmitter &emitter, CompositeOp op,
                           const Target &target);
void generateCompaction(ElementEmitter &emitter, CompositeOp op);
void generateExchanges(ElementEmitter &emitter, CpuFrame &frame,
                       CompositeOp op);
void generateOrdering(ElementEmitter &emitter, CpuFrame &frame, CompositeOp op);
void generateFactorization(ElementEmitter &emitter, CpuFrame &frame,
                           CompositeOp op);
void generateAttention(ElementEmitter &emitter, prim::AttentionOp op,
                       const Target &target);
void generateTrainedAttention(ElementEmitter &emitter, CpuFrame &frame,
                              CompositeOp op, const Target &target);

// Each of these says whether it takes the kernel, and builds nothing if not.

/// A reduction that keeps the axis which is stored last.
bool generateColumns(ElementEmitter &emitter);
/// Any kernel whose elements are computed independently, in vectors.
bool generateMaps(ElementEmitter &emitter);

/// Whether `generateAttention` takes the op.
bool isFusedAttention(prim::AttentionOp op);
/// Whether `generateFactorization` takes the composite, which a rule has made.
bool isFactorization(CompositeOp op);
/// Whether `generateFilterGradient` takes the composite.
bool isDirectFilterGradient(CompositeOp op);
/// Whether `generateTrainedAttention` takes the composite.
bool isTrainedAttention(CompositeOp op);
/// The bytes of scratch memory that each op's generator needs.
Size countOrderingScratch(prim::SortOp op);
Size countFactorizationScratch(CompositeOp op);
Size countTrainedAttentionScratch(CompositeOp op);
/// The tiles that a task of `generateWinograd` takes; 0 if its stack would not
/// hold enough of them.
int64_t countTilesInTask(int64_t tile, int64_t channels, int64_t features,
                         const Target &target);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_GENERATORS_H
