//===- Intrinsics.h - The NVVM intrinsics that kernels use ------*- C++ -*-===//

#ifndef BRAZE_BACKENDS_CUDA_INTRINSICS_H
#define BRAZE_BACKENDS_CUDA_INTRINSICS_H

#include "braze/Codegen/CodeBuilder.h"

/// The simulator emulates exactly the intrinsics that are named here.
namespace braze::cuda::nvvm {

inline constexpr llvm::StringLiteral thread = "llvm.nvvm.read.ptx.sreg.tid.x";
inline constexpr llvm::StringLiteral block = "llvm.nvvm.read.ptx.sreg.ctaid.x";
inline constexpr llvm::StringLiteral barrier =
    "llvm.nvvm.barrier.cta.sync.aligned.all";
inline constexpr llvm::StringLiteral shuffle = "llvm.nvvm.shfl.sync.idx.i32";
inline constexpr llvm::StringLiteral mmaFloat16 =
    "llvm.nvvm.mma.m16n8k16.row.col.f32.f32";
inline constexpr llvm::StringLiteral mmaBFloat16 =
    "llvm.nvvm.mma.m16n8k16.row.col.bf16";
inline constexpr llvm::StringLiteral mmaTensorFloat32 =
    "llvm.nvvm.mma.m16n8k8.row.col.tf32";
inline constexpr llvm::StringLiteral loadMatrices =
    "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16.p3";
inline constexpr llvm::StringLiteral loadMatricesTransposed =
    "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16.p3";
inline constexpr llvm::StringLiteral startCopy =
    "llvm.nvvm.cp.async.cg.shared.global.16.s";
inline constexpr llvm::StringLiteral commitCopies =
    "llvm.nvvm.cp.async.commit.group";
inline constexpr llvm::StringLiteral waitForCopies =
    "llvm.nvvm.cp.async.wait.group";
inline constexpr llvm::StringLiteral exp2 = "llvm.nvvm.ex2.approx.ftz.f32";

inline constexpr unsigned globalAddressSpace = 1, sharedAddressSpace = 3;

/// Calls an intrinsic that gives four registers of type `dtype`.
codegen::Vals callForFour(codegen::CodeBuilder &builder, StringRef name,
                          DType dtype, ValueRange operands);
Value castPointer(codegen::CodeBuilder &builder, Value pointer,
                  unsigned addressSpace);

} // namespace braze::cuda::nvvm

#endif // BRAZE_BACKENDS_CUDA_INTRINSICS_H
