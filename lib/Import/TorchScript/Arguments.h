//===- Arguments.h - The arguments of a function from a file ----*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_ARGUMENTS_H
#define BRAZE_IMPORT_TORCHSCRIPT_ARGUMENTS_H

#include "braze/Import/TorchScript.h"

#include "llvm/ADT/ArrayRef.h"

namespace braze::torchscript {

/// Appends the arguments that `request` lacks, with their inputs. Each comes
/// from the first of these that exists: its entry in `given`, its tensor in
/// `examples`, its default value, or an input of the parameter's own type.
void addArguments(Request &request, llvm::ArrayRef<std::string> given,
                  llvm::ArrayRef<c10::IValue> examples);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_ARGUMENTS_H
