//===- Passes.td - Passes from one dialect to the next -----*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def ConvertAtenToPrimPass : Pass<"convert-aten-to-prim", "::mlir::ModuleOp"> {
  let summary = "Evaluate a PyTorch program down to pure primitives";
  let dependentDialects = ["::braze::prim::PrimDialect"];
}

def ConvertPrimToLinalgPass : Pass<"convert-prim-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Rewrite primitives in upstream dialects, on builtin tensors";
  let description = [{
    Takes functions without composites and sorts. A `prim.weight` needs its
    elements in the attribute `prim.value`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
  ];
}

def FormKernelsPass : Pass<"form-kernels", "::mlir::ModuleOp"> {
  let summary = "Fuse primitives into kernels, and merge the equal ones";
  let options = [
    Option<"joinsMaps", "join-maps", "bool", "false",
           "Give maps that read the same tensor one kernel with several outputs">,
  ];
  let dependentDialects = ["::braze::exec::ExecDialect"];
}
