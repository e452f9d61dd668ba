//===- Overwriting.h - Kernels that may run in place ------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_EXEC_IR_OVERWRITING_H
#define BRAZE_DIALECT_EXEC_IR_OVERWRITING_H

#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::exec {

/// Whether a launch may pass one buffer as both this argument and this output.
/// That is safe if the kernel is elementwise in the argument, so that each
/// element is read only to compute the outputs at the same index.
bool mayOverwrite(KernelOp kernel, unsigned argument, unsigned output);

/// Whether an op of a function on tensors can fail the call.
bool isFallible(Operation *op);

/// Maps the new value of a written argument to that argument, where the old
/// value may be overwritten right away: nothing after the kernel that computes
/// the new value can fail, or reads the old one.
using LateWrites = DenseMap<Value, mlir::BlockArgument>;
LateWrites findLateWrites(mlir::func::FuncOp function);

/// The function argument from which a chain of in-place updates leads to
/// `tensor`, provided that each update's base is dead afterwards; or null.
mlir::BlockArgument findUpdatedArgument(Value tensor,
                                        mlir::SymbolTable &kernels);

} // namespace braze::exec

#endif // BRAZE_DIALECT_EXEC_IR_OVERWRITING_H
