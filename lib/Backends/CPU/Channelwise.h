//===- Channelwise.h - Rows of a depthwise convolution ----------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CPU_CHANNELWISE_H
#define BRAZE_BACKENDS_CPU_CHANNELWISE_H

#include "Target.h"
#include "braze/Codegen/ElementEmitter.h"

namespace braze::cpu {

/// Whether the op's rows are short, and of a fixed length.
bool hasFixedRows(prim::ConvolutionOp op);
/// Generates `count` features of one output row of the convolution with which
/// `anchor` ends. The convolution must satisfy `hasFixedRows`. `row` is an
/// index without its last two axes.
void generateChannelwiseRow(codegen::ElementEmitter &emitter,
                            prim::CompositeOp anchor, const Index &row,
                            Size firstFeature, int64_t count);

/// The rows of the result that a task of `generateStagedChannelwise` takes; 0
/// if that generator does not suit the op.
int64_t countStagedRows(prim::ConvolutionOp op, const Target &target);

} // namespace braze::cpu

#endif // BRAZE_BACKENDS_CPU_CHANNELWISE_H
