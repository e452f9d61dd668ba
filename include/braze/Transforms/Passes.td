//===- Passes.td - Passes that fit a program to a device ---*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

// The options are those of `BackendOptions`.
class DevicePass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let options = [
    Option<"device", "device", "std::string", [{"cpu"}], "The back end">,
    Option<"arch", "arch", "std::string", [{"native"}], "Its architecture">,
    Option<"precision", "precision", "std::string", [{"default"}],
           "strict, default or fast">,
    ListOption<"without", "without", "std::string",
               "Primitives, composites and element types to treat as missing">,
    Option<"tensorCores", "tensor-cores", "bool", "true",
           "Whether matrix instructions may be used">,
  ];
}

def LegalizeForDevicePass : DevicePass<"legalize-for-device"> {
  let summary = "Rewrite what a device lacks into what it has";
}

def VerifyLegalPass : DevicePass<"verify-legal"> {
  let summary = "Report what a device lacks, with the user's line";
  let description = [{
    Runs once the work on weights has been hoisted, since `@prepare` runs on the
    host and may use anything.
  }];
}

def QuantizeWeightsPass : Pass<"quantize-weights", "::mlir::func::FuncOp"> {
  let summary = "Store the weights of products, and tables, in fewer bits";
  let description = [{
    Each such weight becomes a `prim.dequantize` of primitives that round and
    pack it, which are hoisted like any other work on weights.
  }];
  let options = [
    Option<"format", "format", "std::string", [{"int8"}],
           "bfloat16, float16, int8 or int4">,
    Option<"width", "width", "int64_t", "32", "The columns in a panel">,
  ];
}

def SplitPreparationPass : Pass<"split-preparation", "::mlir::ModuleOp"> {
  let summary = "Divide @prepare into steps that each take a few of the weights";
  let description = [{
    The weights of a large model then need never be in memory all at once.
  }];
  let options = [
    Option<"stepBytes", "step-bytes", "int64_t", "int64_t(1) << 26",
           "A step is full once its weights have this many bytes">,
  ];
}

def HoistWeightsPass : Pass<"hoist-weights", "::mlir::ModuleOp"> {
  let summary = "Move what depends only on weights into a @prepare function";
  let dependentDialects = ["::braze::exec::ExecDialect"];
}
