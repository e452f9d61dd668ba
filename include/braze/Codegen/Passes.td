//===- Passes.td - Passes that all back ends share ---------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def LegalizeForDevicePass : Pass<"legalize-for-device", "::mlir::func::FuncOp"> {
  let summary = "Expand the composites that a device has no kernels for";
  let options = [
    Option<"device", "device", "std::string", [{"cpu"}], "The back end">,
    Option<"arch", "arch", "std::string", [{"native"}], "Its architecture">,
  ];
}

def GenerateHostCodePass : Pass<"generate-host-code", "::mlir::ModuleOp"> {
  let summary = "Turn each function into native code that drives the device";
  let description = [{
    Runs once kernels have been generated. The functions move into a module
    `@host`, and the `exec.kernel` ops are erased.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect",
  ];
}
