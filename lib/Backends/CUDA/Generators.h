//===- Generators.h - The kernels that are tuned for a GPU ------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_GENERATORS_H
#define BRAZE_BACKENDS_CUDA_GENERATORS_H

#include "CudaFrame.h"
#include "TiledContraction.h"
#include "braze/Codegen/ElementEmitter.h"
#include "braze/Codegen/SplitKeys.h"

namespace braze::cuda {

/// Marks a replacing scatter whose colliding updates are equal, so that they
/// may run in any order.
inline constexpr llvm::StringLiteral unorderedAttrName = "cuda.unordered";

// These composites take keys and the length of a run, and give the positions
// that put each run of each line in order. The second also takes the positions
// for runs of half that length.
inline constexpr llvm::StringLiteral sortRunsName = "sorted_runs",
                                     mergeRunsName = "merged_runs";
inline constexpr int64_t longestSortedRun = 2048;

/// A reduction with a new first axis, whose results are still to be combined.
/// Its second operand is the number of threads for each.
inline constexpr llvm::StringLiteral reducedPartsName = "reduced_parts";

/// The number of parts into which the reduction must be split to have enough
/// threads, or 1.
int64_t countParts(prim::ReduceOp op);

// The generators of the composites above.
void generateSortedRuns(codegen::ElementEmitter &emitter, CudaFrame &frame,
                        prim::CompositeOp op);
void generateMergedRuns(codegen::ElementEmitter &emitter, CudaFrame &frame,
                        prim::CompositeOp op);
void generateReducedParts(codegen::ElementEmitter &emitter, CudaFrame &frame,
                          prim::CompositeOp op);

// Each says whether it takes the kernel, and builds nothing if it does not.

/// A team of threads for each row that is reduced.
bool generateRows(codegen::ElementEmitter &emitter, CudaFrame &frame);
/// A block for each line.
bool generateScan(codegen::ElementEmitter &emitter, CudaFrame &frame);
/// A thread for each update.
bool generateScatter(codegen::ElementEmitter &emitter, CudaFrame &frame);
/// A thread for each element.
bool generateCheck(codegen::ElementEmitter &emitter, CudaFrame &frame);
/// A block for each square tile of an elementwise kernel that transposes.
bool generateTransposition(codegen::ElementEmitter &emitter, CudaFrame &frame);

// A block for each tile of a matmul or a convolution.
void generateScalarContraction(codegen::ElementEmitter &emitter,
                               CudaFrame &frame,
                               const TiledContraction &problem);
void generateTensorContraction(codegen::ElementEmitter &emitter,
                               CudaFrame &frame,
                               const TiledContraction &problem);
void generateRowProduct(codegen::ElementEmitter &emitter, CudaFrame &frame,
                        const TiledContraction &problem);

// A block for some queries, with no matrix of scores in memory. Tensor cores
// take only halves.
void generateScalarAttention(codegen::ElementEmitter &emitter, CudaFrame &frame,
                             prim::AttentionOp op);
void generateTensorAttention(codegen::ElementEmitter &emitter, CudaFrame &frame,
                             prim::AttentionOp op);

/// A block for each query, or for each part of its keys.
void generateQueryAttention(codegen::ElementEmitter &emitter, CudaFrame &frame,
                            prim::AttentionOp op);
bool hasFewQueries(prim::AttentionOp op);

/// Whether the three attention generators take the op.
bool isFusedAttention(prim::AttentionOp op);

/// Adds the entry `copy_bytes`.
void generateCopy(ModuleOp module);

} // namespace braze::cuda

#endif // BRAZE_BACKENDS_CUDA_GENERATORS_H
