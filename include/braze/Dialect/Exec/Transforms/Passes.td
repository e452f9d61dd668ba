//===- Passes.td - Passes over kernels and buffers ---------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def AdvanceWritesPass : Pass<"exec-advance-writes", "::mlir::func::FuncOp"> {
  let summary = "Compute each argument's new value as early as is safe";
  let description = [{
    A training step then updates a weight as soon as it has the gradient, which
    is still in the cache and need not be kept. Checks move up first, since no
    argument is overwritten before the last of them.
  }];
}

def AssignBuffersPass : Pass<"exec-assign-buffers", "::mlir::ModuleOp"> {
  let summary = "Turn dispatches on tensors into launches on buffers";
  let description = [{
    An update is in place where its base dies, and works on a copy otherwise.
    A returned tensor is computed straight into the result's buffer.
  }];
}

def PlanArenaPass : Pass<"exec-plan-arena", "::mlir::func::FuncOp"> {
  let summary = "Give each temporary an offset in the call's arena";
}

def VerifyExecPass : Pass<"exec-verify", "::mlir::func::FuncOp"> {
  let summary = "Check the contract of the exec stage";
  let description = [{
    A function holds no tensor and no temporary that lacks a place, and each
    symbol is bound before it is used.
  }];
}
