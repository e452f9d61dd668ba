//===- Passes.td - Passes of the CPU back end --------------*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

class CPU_Pass<string name, string anchor> : Pass<name, anchor> {
  let options = [
    Option<"arch", "arch", "std::string", [{"native"}], "The architecture">,
  ];
}

def MultiplyPanelsPass : CPU_Pass<"cpu-multiply-panels", "::mlir::func::FuncOp"> {
  let summary = "Multiply by quantized weights and by groups of weights as they are packed";
}

def SplitKeysPass : CPU_Pass<"cpu-split-keys", "::mlir::func::FuncOp"> {
  let summary = "Divide the keys of a few queries among more tasks";
}

def UseWinogradPass : CPU_Pass<"cpu-use-winograd", "::mlir::func::FuncOp"> {
  let summary = "Rewrite 3x3 convolutions as batched products, where that pays";
}

def GroupScattersPass : Pass<"cpu-group-scatters", "::mlir::func::FuncOp"> {
  let summary = "Sort the updates of wide scatters by target, and reduce each group";
}

def SplitDepthPass : Pass<"cpu-split-depth", "::mlir::func::FuncOp"> {
  let summary = "Rewrite a deep product with a small result as a sum of shallow ones";
}

def FuseContractionsPass : CPU_Pass<"cpu-fuse-contractions", "::mlir::func::FuncOp"> {
  let summary = "Join a product with the depthwise convolution or the gates that it feeds";
}

def PackOperandsPass : CPU_Pass<"cpu-pack-operands", "::mlir::func::FuncOp"> {
  let summary = "Choose a generator for each contraction, and lay out its operands";
}

def ChooseAlgorithmsPass : Pass<"cpu-choose-algorithms", "::mlir::func::FuncOp"> {
  let summary = "Sort or select by radix, and reserve scratch memory";
}

def PlaceResultsPass : Pass<"cpu-place-results", "::mlir::func::FuncOp"> {
  let summary = "Have kernels write straight into concatenations and padded tensors";
}

def GenerateKernelsPass : CPU_Pass<"cpu-generate-kernels", "::mlir::ModuleOp"> {
  let summary = "Generate a module of vectorised loops for each kernel";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect",
  ];
}
