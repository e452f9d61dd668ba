//===- braze-opt.cpp - Runs Braze's passes on MLIR text -------------------===//

#include "braze/Codegen/BackendPlugin.h"
#include "braze/Compiler/Pipelines.h"
#include "braze/Runtime/Error.h"
#include "braze/Support/Limits.h"
#include "braze/Version.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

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

static mlir::LogicalResult fail(const llvm::Twine &message) {
  llvm::errs() << "error: " << message << "\n";
  return mlir::failure();
}

/// Does what MLIR's own driver does with two files, but measures the input
/// first.
static mlir::LogicalResult run(const std::string &inputPath,
                               const std::string &outputPath,
                               mlir::DialectRegistry &registry) {
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  std::string problem;
  // These options only print a list, so they must not wait for an input.
  auto input = config.shouldShowDialects() || config.shouldListPasses()
                   ? llvm::MemoryBuffer::getMemBuffer("")
                   : mlir::openInputFile(inputPath, &problem);
  if (!input)
    return fail(problem);
  if (!mlir::isBytecode(*input))
    if (auto excess = braze::limits::findExcess(input->getBuffer()))
      return fail(input->getBufferIdentifier() + ": " + *excess);
  auto output = mlir::openOutputFile(outputPath, &problem);
  if (!output)
    return fail(problem);
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return mlir::failure();
  output->keep();
  return mlir::success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM signalHandlers(argc, argv);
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
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "Braze's pass driver\n", registry);
  return mlir::asMainReturnCode(run(input, output, registry));
}
