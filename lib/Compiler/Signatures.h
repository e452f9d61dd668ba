//===- Signatures.h - A function, as a model's file records it --*- C++ -*-===//

#ifndef BRAZE_COMPILER_SIGNATURES_H
#define BRAZE_COMPILER_SIGNATURES_H

#include "braze/Compiler/Compiler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze {

/// `name` is a string, or null.
runtime::TensorSpec describeTensor(mlir::Type type, mlir::Attribute name,
                                   const llvm::Twine &defaultName);

/// The function as its callers see it, and the state that it takes besides.
std::pair<runtime::Signature, std::vector<runtime::TensorSpec>>
describeFunction(mlir::func::FuncOp function);

/// The state before the first call. `initial` is as for
/// `prim::initialAttrName`.
runtime::StoredTensor makeState(const runtime::TensorSpec &spec,
                                mlir::Attribute initial,
                                const WeightSource &weights);

} // namespace braze

#endif // BRAZE_COMPILER_SIGNATURES_H
