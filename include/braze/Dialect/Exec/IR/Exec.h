//===- Exec.h - The exec dialect --------------------------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_EXEC_IR_EXEC_H
#define BRAZE_DIALECT_EXEC_IR_EXEC_H

#include "braze/Dialect/Prim/IR/Prim.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include "braze/Dialect/Exec/IR/ExecDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Exec/IR/ExecTypes.h.inc"
#define GET_OP_CLASSES
#include "braze/Dialect/Exec/IR/ExecOps.h.inc"

namespace braze::exec {

/// The function that turns weights into prepared weights.
inline constexpr llvm::StringLiteral prepareName = "prepare";
/// On a result of `@prepare`: its place in the prepared weights.
inline constexpr llvm::StringLiteral offsetAttrName = "exec.offset";
/// On `@prepare`: the size of the prepared weights.
inline constexpr llvm::StringLiteral bytesAttrName = "exec.bytes";
/// On a buffer argument: the tensor that it holds.
inline constexpr llvm::StringLiteral tensorAttrName = "exec.tensor";

/// On a kernel that has code: its estimated steps, and the steps that its ops
/// would take unfused. `verify-work` compares the two.
inline constexpr llvm::StringLiteral stepsAttrName = "exec.steps";

/// Whether the op determines its kernel's loop nest. A kernel has at most one
/// such op.
inline bool isAnchor(Operation *op) {
  return isa<prim::ReduceOp, prim::ReduceWindowOp, prim::MatmulOp,
             prim::ConvolutionOp, prim::AttentionOp, prim::CompositeOp>(op);
}

/// Whether the op can be part of a kernel that has several outputs.
inline bool isMapOp(Operation *op) {
  return op->hasTrait<prim::Elementwise>() || op->hasTrait<prim::View>() ||
         prim::isGenerated(op);
}

/// Buffers start on cache lines.
inline constexpr int64_t bufferAlignment = 64;

/// The tensor type behind each buffer argument of `function`. Fails if an
/// argument lacks `tensorAttrName`.
FailureOr<SmallVector<prim::TensorType>>
getArgumentTensors(mlir::FunctionOpInterface function);

} // namespace braze::exec

#endif // BRAZE_DIALECT_EXEC_IR_EXEC_H
