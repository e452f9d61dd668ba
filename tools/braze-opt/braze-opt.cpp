//===- braze-opt.cpp - Runs Braze's passes on MLIR text -------------------===//

#include "braze/Compiler/Pipelines.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  braze::registerCompiler(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Braze's pass driver\n", registry));
}
