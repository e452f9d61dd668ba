//===- Overwriting.h - Kernels that may run in place ------------*- C++ -*-===//

#ifndef BRAZE_DIALECT_EXEC_IR_OVERWRITING_H
#define BRAZE_DIALECT_EXEC_IR_OVERWRITING_H

#include "braze/Dialect/Exec/IR/Exec.h"

namespace braze::exec {

/// Whether a launch may pass one buffer as both this argument and this output:
/// the kernel is a plain map, and reads each element of the argument only for
/// the outputs' elements at the same place.
bool mayOverwrite(KernelOp kernel, unsigned argument, unsigned output);

/// Whether an op of a function on tensors can fail the call.
bool isFallible(Operation *op);

/// Each new value of an argument that can take the argument's place at once:
/// nothing after its kernel can fail, or reads the old value.
using LateWrites = DenseMap<Value, mlir::BlockArgument>;
LateWrites findLateWrites(mlir::func::FuncOp function);

/// The argument in whose own buffer `tensor` can be computed, by updates whose
/// bases nothing reads afterwards; or null.
mlir::BlockArgument findUpdatedArgument(Value tensor,
                                        mlir::SymbolTable &kernels);

} // namespace braze::exec

#endif // BRAZE_DIALECT_EXEC_IR_OVERWRITING_H
