//===- Passes.td - Passes of the CPU back end --------------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

class CPU_Pass<string name, string anchor> : Pass<name, anchor> {
  let options = [
    Option<"arch", "arch", "std::string", [{"native"}], "The architecture">,
  ];
}

def PackOperandsPass : CPU_Pass<"cpu-pack-operands", "::mlir::func::FuncOp"> {
  let summary = "Lay out the right side of each contraction in register panels";
}

def GenerateKernelsPass : CPU_Pass<"cpu-generate-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate a module of vectorised loops for each kernel";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect",
  ];
}
