//===- ExecOps.td - Kernels, buffers and launches ----------*- tablegen -*-===//

#ifndef BRAZE_DIALECT_EXEC_IR_EXECOPS_TD
#define BRAZE_DIALECT_EXEC_IR_EXECOPS_TD

include "braze/Dialect/Prim/IR/PrimBase.td"
include "braze/Dialect/Prim/IR/PrimEnums.td"
include "braze/Dialect/Prim/IR/PrimInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::braze::exec";
  let summary = "Kernels, buffers and launches";
  let dependentDialects = ["::braze::prim::PrimDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Exec_Buffer : TypeDef<Exec_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "address in a device's memory";
}

class Exec_Op<string mnemonic, list<Trait> traits = []>
    : Op<Exec_Dialect, mnemonic, traits>;

def Exec_KernelOp : Exec_Op<"kernel", [IsolatedFromAbove, Symbol]> {
  let summary = "A fused region of primitives that runs as one launch";
  let description = [{
    Arguments and the result are dense and row-major. The body's only symbols
    are `parameters`. It yields one tensor, or ends in a `prim.assert` and
    yields none. If it ends in `prim.update_slice` or `prim.scatter`, the base
    is its first argument and is updated in place. A *map*, which has only
    elementwise ops and views, may yield several tensors of one shape.

    Generating code sets `tasks`, the number of independent pieces, and `work`,
    a rough count of the cycles that they take together.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Prim_SizesAttr:$parameters,
                       OptionalAttr<Prim_SizeAttr>:$tasks,
                       OptionalAttr<Prim_SizeAttr>:$work);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name $parameters attr-dict-with-keyword $body";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Block &getBlock() { return getBody().front(); }
    ValueRange getOutputs() { return getBlock().getTerminator()->getOperands(); }
    /// The first tensor that the kernel computes; null for a check.
    Value getOutput();
    /// The op that defines the first output, or the assertion of a check. It is
    /// null for a plain copy.
    Operation *getRoot();
    bool isInPlace();
    /// The bytes of scratch memory that the kernel needs, if any.
    std::optional<Size> getScratchBytes();
    /// The number of buffers that a launch passes: the arguments, any scratch
    /// memory, and the outputs that are not in place.
    unsigned getNumBuffers();
  }];
}

//===----------------------------------------------------------------------===//
// On tensors
//===----------------------------------------------------------------------===//

// A launch of a check carries the assertion's blame and message, so that checks
// that differ only in those share a kernel.
class Exec_KernelCallOp<string mnemonic, Type operand>
    : Exec_Op<mnemonic, [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$kernel, Prim_SizesAttr:$sizes,
                       Variadic<operand>:$arguments,
                       OptionalAttr<Prim_Blame>:$blame,
                       OptionalAttr<StrAttr>:$message);
  string syntax = [{
    $kernel $sizes `(` $arguments `)` (`blame` $blame^ $message)? attr-dict
  }];
}

def Exec_DispatchOp : Exec_KernelCallOp<"dispatch", Prim_Tensor> {
  let summary = "Applies a kernel to tensors";
  let results = (outs Variadic<Prim_Tensor>:$outputs);
  let assemblyFormat = syntax # "`:` functional-type($arguments, results)";
}

def Exec_PreparedOp : Exec_Op<"prepared", [Pure]> {
  let summary = "A result of `@prepare`, at an offset in the prepared weights";
  let arguments = (ins I64Attr:$offset);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$offset attr-dict `:` qualified(type($result))";
}

//===----------------------------------------------------------------------===//
// On buffers
//===----------------------------------------------------------------------===//

class Exec_BufferOp<string mnemonic, string syntax, list<Trait> traits = []>
    : Exec_Op<mnemonic, traits> {
  let results = (outs Exec_Buffer:$buffer);
  let assemblyFormat = syntax # " attr-dict";
}

def Exec_AllocOp : Exec_BufferOp<"alloc", "$bytes"> {
  let summary = "A temporary that has no place in the arena yet";
  let arguments = (ins Prim_SizeAttr:$bytes);
}

def Exec_SegmentOp : Exec_BufferOp<"segment", "$index `,` $bytes"> {
  let summary = "Opens a part of the call's arena";
  let description = [{
    Opening it again keeps its address and contents, unless it has to grow.
  }];
  let arguments = (ins I64Attr:$index, Prim_SizeAttr:$bytes);
}

def Exec_WeightsOp : Exec_BufferOp<"weights", "", [Pure]> {
  let summary = "The prepared weights";
}

def Exec_ViewOp : Exec_BufferOp<"view", "$base `+` $offset", [NoMemoryEffect]> {
  let summary = "The address `offset` bytes into a buffer";
  let arguments = (ins Exec_Buffer:$base, Prim_SizeAttr:$offset);
}

def Exec_ResultOp : Exec_BufferOp<"result", "$index `:` $tensor"> {
  let summary = "Allocates one of the call's results, which the caller will own";
  let arguments = (ins I64Attr:$index, TypeAttrOf<Prim_Tensor>:$tensor);
}

def Exec_LaunchOp : Exec_KernelCallOp<"launch", Exec_Buffer> {
  let summary = "Runs a kernel; its outputs, unless in place, are the last buffers";
  let assemblyFormat = syntax;
}

def Exec_CopyOp : Exec_Op<"copy"> {
  let summary = "Copies between buffers that do not overlap";
  let arguments = (ins Exec_Buffer:$source, Exec_Buffer:$target,
                       Prim_SizeAttr:$bytes);
  let assemblyFormat = "$source `to` $target `,` $bytes attr-dict";
}

def Exec_CallOutOp : Exec_Op<"call_out"> {
  let summary = "Waits for the device, and has the owner fill the last buffer";
  let arguments = (ins I64Attr:$key, Variadic<Exec_Buffer>:$buffers,
                       TypedArrayAttrBase<TypeAttrOf<Prim_Tensor>, "tensor types">:$tensors);
  let assemblyFormat = "$key `(` $buffers `)` `:` $tensors attr-dict";
  let hasVerifier = 1;
}

def Exec_CommitOp : Exec_Op<"commit", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Ends the call if a check has failed; arguments may then be overwritten";
  let description = [{
    Nothing after it can fail: only views, copies and launches that check
    nothing may follow.
  }];
  let assemblyFormat = "attr-dict";
}

def Exec_ReadOp : Exec_Op<"read", [Prim_SizeBinder]> {
  let summary = "Waits for the device, and binds a symbol to an i64 in it";
  let arguments = (ins Exec_Buffer:$source, Prim_SizeAttr:$symbol);
  let assemblyFormat = "$source `as` $symbol attr-dict";
  let extraClassDeclaration = [{
    Shape getBoundSymbols() { return {getSymbol()}; }
  }];
}

#endif // BRAZE_DIALECT_EXEC_IR_EXECOPS_TD
