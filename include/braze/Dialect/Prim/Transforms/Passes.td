//===- Passes.td - Passes over primitives ------------------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

def SinkTransposesPass : Pass<"prim-sink-transposes", "::mlir::func::FuncOp"> {
  let summary = "Choose layouts by moving transposes past their users";
  let description = [{
    Every buffer is row-major, so a tensor's layout is the order of its axes.
    Moving each transpose forward until it meets its inverse leaves a network of
    convolutions channels-last from end to end.
  }];
}

def FormAttentionPass : Pass<"prim-form-attention", "::mlir::func::FuncOp"> {
  let summary = "Make `prim.attention` of attention that a model has spelled out";
  let description = [{
    It takes a product with the softmax of a scaled, capped, biased or masked
    product. In every attention op, it then turns the part of the mask that
    compares positions into a band, and shares heads that the model repeats.
  }];
}

def NarrowSlicesPass : Pass<"prim-narrow-slices", "::mlir::func::FuncOp"> {
  let summary = "Compute only the slice of a tensor that is used";
  let description = [{
    A model that ends in `x[:, -1]` then runs its last layers on one position.
  }];
}

def UpdateRowsPass : Pass<"prim-update-rows", "::mlir::func::FuncOp"> {
  let summary = "Add a few scattered rows to a table without a pass over all of it";
  let description = [{
    An embedding's gradient is a scatter into zeros. Where it is only added to
    an input in place, as in plain SGD, the other rows are left alone.
  }];
}

def SplitReductionsPass : Pass<"prim-split-reductions", "::mlir::func::FuncOp"> {
  let summary = "Reduce in two steps, where that gives more tasks or longer vectors";
}

def MergeProjectionsPass : Pass<"prim-merge-projections", "::mlir::func::FuncOp"> {
  let summary = "Make one product of those that share their left side";
  let description = [{
    Attention's queries, keys and values are the usual case. The joined weights
    are prepared once, and the users read slices of the result.
  }];
}

def ReserveAppendsPass : Pass<"prim-reserve-appends", "::mlir::func::FuncOp"> {
  let summary = "Give spare room to a tensor that a loop appends to";
  let description = [{
    A loop that concatenates onto a tensor which it carries would copy all of it
    in each iteration. The loop becomes two: the inner one writes in place while
    there is room, and the outer one doubles the room. An append under a branch
    is first moved after it.
  }];
}

def ExpandCompositesPass : Pass<"prim-expand-composites", "::mlir::func::FuncOp"> {
  let summary = "Replace every composite by its body, even those that were kept";
}

def VerifyPrimPass : Pass<"prim-verify", "::mlir::func::FuncOp"> {
  let summary = "Check the contract of the prim stage";
  let description = [{
    A function holds only primitives, and each symbol is bound once, before it
    is used.
  }];
}
