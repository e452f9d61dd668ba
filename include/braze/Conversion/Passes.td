//===- Passes.td - Passes from one dialect to the next -----*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def ConvertAtenToPrimPass : Pass<"convert-aten-to-prim", "::mlir::ModuleOp"> {
  let summary = "Evaluate a PyTorch program down to pure primitives";
  let dependentDialects = ["::braze::prim::PrimDialect"];
}

def HoistWeightsPass : Pass<"hoist-weights", "::mlir::ModuleOp"> {
  let summary = "Move what depends only on weights into a @prepare function";
  let dependentDialects = ["::braze::exec::ExecDialect"];
}

def FormKernelsPass : Pass<"form-kernels", "::mlir::ModuleOp"> {
  let summary = "Fuse primitives into kernels, and merge the equal ones";
  let dependentDialects = ["::braze::exec::ExecDialect"];
}
