//===- Printer.h - Writes a function in OpenCL C ----------------*- C++ -*-===//

#ifndef BRAZE_OPENCL_PRINTER_H
#define BRAZE_OPENCL_PRINTER_H

#include "braze/Support/LLVM.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braze::opencl {

/// What must come before the kernels.
StringRef getPrelude();

/// Takes the scalar code of a `CodeBuilder`. OpenCL has no addresses on the
/// host, so each pointer but the first becomes two parameters: a buffer and an
/// offset.
FailureOr<std::string> printKernel(mlir::func::FuncOp function);

} // namespace braze::opencl

#endif // BRAZE_OPENCL_PRINTER_H
