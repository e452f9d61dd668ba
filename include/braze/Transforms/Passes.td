//===- Passes.td - Passes that fit a program to a device ---*- tablegen -*-===//

include "mlir/Pass/PassBase.td"

// The options are those of `BackendOptions`.
class DevicePass<string name, list<Option> own = []>
    : Pass<name, "::mlir::func::FuncOp"> {
  let options = !listconcat([
    Option<"device", "device", "std::string", [{"cpu"}], "The back end">,
    Option<"arch", "arch", "std::string", [{"native"}], "Its architecture">,
    Option<"precision", "precision", "std::string", [{"default"}],
           "strict, default or fast">,
    ListOption<"without", "without", "std::string",
               "Primitives, composites and element types to treat as missing">,
    Option<"tensorCores", "tensor-cores", "bool", "true",
           "Whether matrix instructions may be used">,
  ], own);
}

def FormatOption : Option<"format", "format", "std::string", [{"int8"}],
                          "bfloat16, float16, int8 or int4">;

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

def QuantizeWeightsPass : DevicePass<"quantize-weights", [FormatOption]> {
  let summary = "Store the weights of layers in fewer bits";
  let description = [{
    Primitives round and pack each weight, and are hoisted like any other work
    on weights. A layer then reads a `prim.dequantize` of the result, or rounds
    its input too and becomes a contraction of integers.
  }];
}

def KeepQuantizedPass : DevicePass<"keep-quantized"> {
  let summary = "Have layers read the integer weights that a model has brought";
  let description = [{
    A quantized model turns its codes into floats before it multiplies them or
    looks them up. This moves that conversion to the layer's result.
  }];
}

def ObserveLayersPass : DevicePass<"observe-layers", [
    FormatOption,
    Option<"errors", "errors", "bool", "false",
           "Measure what quantizing does to each layer, and not its input">]> {
  let summary = "Return statistics of each layer in place of the results";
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
