//===- braze-opt.cpp - Runs Braze's passes on MLIR text -------------------===//

#include "braze/Codegen/BackendPlugin.h"
#include "braze/Compiler/Pipelines.h"
#include "braze/Runtime/Error.h"
#include "braze/Version.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

/// Before the options are parsed, so that a plug-in's passes are among them.
static void loadPlugins(llvm::ArrayRef<char *> arguments) {
  for (size_t i = 1; i < arguments.size(); ++i) {
    llvm::StringRef argument = arguments[i];
    if (argument.consume_front("--plugin="))
      braze::codegen::loadPlugin(argument.str());
    else if (argument == "--plugin" && ++i < arguments.size())
      braze::codegen::loadPlugin(arguments[i]);
  }
}

int main(int argc, char **argv) {
  llvm::cl::list<std::string> plugins(
      "plugin", llvm::cl::desc("Load a back end from a shared library"));
  llvm::cl::SetVersionPrinter(
      [](llvm::raw_ostream &stream) { stream << "Braze " BRAZE_VERSION "\n"; });
  mlir::DialectRegistry registry;
  braze::registerCompiler(registry);
  try {
    loadPlugins(llvm::ArrayRef(argv, argc));
  } catch (const braze::Error &error) {
    llvm::errs() << error.getName() << ": " << error.what() << "\n";
    return 1;
  }
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Braze's pass driver\n", registry));
}
