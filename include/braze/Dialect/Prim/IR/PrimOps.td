//===- PrimOps.td - The primitives -------------------------*- tablegen -*-===//

#ifndef BRAZE_DIALECT_PRIM_IR_PRIMOPS_TD
#define BRAZE_DIALECT_PRIM_IR_PRIMOPS_TD

include "braze/Dialect/Prim/IR/PrimBase.td"
include "braze/Dialect/Prim/IR/PrimEnums.td"
include "braze/Dialect/Prim/IR/PrimInterfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/LoopLikeInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Prim_Op<string mnemonic, list<Trait> traits = []>
    : Op<Prim_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

class Prim_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::braze::prim";
}
def Prim_Elementwise : Prim_Trait<"Elementwise">;
def Prim_View : Prim_Trait<"View">;
def Prim_RunsOnHost : Prim_Trait<"RunsOnHost">;
def Prim_SpeculatableIfSafe : Prim_Trait<"SpeculatableIfSafe">;

// A function of its operands with one result. `syntax` comes before the types.
class Prim_PureOp<string mnemonic, string syntax, list<Trait> traits = []>
    : Prim_Op<mnemonic, traits # [NoMemoryEffect, ConditionallySpeculatable,
                                  Prim_SpeculatableIfSafe]> {
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat =
      syntax # " attr-dict `:` functional-type(operands, results)";
}

// A pure op whose syntax shows only the result's type, since that implies the
// operands' types.
class Prim_TersePureOp<string mnemonic, string syntax, list<Trait> traits = []>
    : Prim_PureOp<mnemonic, syntax, traits> {
  let assemblyFormat = syntax # " attr-dict `:` qualified(type($result))";
}

defvar Prim_Simplifies = DeclareOpInterfaceMethods<Prim_Simplifiable>;

class Prim_IsMaskOf<string mask, string value>
    : TypesMatchWith<mask # " is boolean and has the shape of " # value, value,
                     mask, [{::llvm::cast<::braze::prim::TensorType>($_self)
                                 .withDType(::braze::DType::Bool)}]>;

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

let hasFolder = 1 in
def Prim_ConstantOp
    : Prim_TersePureOp<"constant", "`(` $value `)`", [ConstantLike]> {
  let summary = "A number, as a tensor of rank 0";
  let arguments = (ins TypedAttrInterface:$value);
}

def Prim_WeightOp : Prim_TersePureOp<"weight", "$name"> {
  let summary = "A frozen weight, whose bytes are kept outside the IR";
  let arguments = (ins StrAttr:$name);
}

def Prim_IotaOp : Prim_TersePureOp<"iota", ""> {
  let summary = "The i64 vector 0, 1, 2, ...";
}

let hasFolder = 1 in
def Prim_FromSizeOp : Prim_TersePureOp<"from_size", "$value"> {
  let summary = "A size, as an i64 tensor of rank 0";
  let arguments = (ins Prim_SizeAttr:$value);
}

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

let hasFolder = 1 in {

def Prim_ConvertOp
    : Prim_PureOp<"convert", "$input", [Prim_Elementwise, Prim_Simplifies]> {
  let summary = "Changes the element type, as `Tensor.to` does";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_BitcastOp
    : Prim_PureOp<"bitcast", "$input", [Prim_Elementwise, Prim_Simplifies]> {
  let summary = "The same bits, as another number type of the same width";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_UnaryOp : Prim_TersePureOp<"unary", "$kind $input",
    [Prim_Elementwise, Prim_Simplifies,
     AllTypesMatch<["input", "result"]>]> {
  let summary = "A function of one element";
  let description = [{
    `not` takes integers and booleans, `neg` and `abs` any number, and the rest
    floats. `round` breaks ties to even.
  }];
  let arguments = (ins Prim_UnaryKind:$kind, Prim_Tensor:$input);
}

def Prim_BinaryOp : Prim_TersePureOp<"binary", "$kind $lhs `,` $rhs",
    [Prim_Elementwise, Prim_Simplifies,
     AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "A function of two elements";
  let description = [{
    Integers wrap. `div` and `rem` truncate and never trap: an integer divisor
    of 0 acts as 1. `min` and `max` pass NaN on. Booleans take only `and`,
    `or` and `xor`. A shift by a negative count, or by the width or more, moves
    every bit out; `shr` keeps the sign. An `add` that is `fused` may round once
    for itself and a `mul` on its left.
  }];
  let arguments = (ins Prim_BinaryKind:$kind, Prim_Tensor:$lhs,
                       Prim_Tensor:$rhs, UnitAttr:$fused);
}

def Prim_CompareOp : Prim_PureOp<"compare", "",
    [Prim_Elementwise, Prim_Simplifies,
     AllTypesMatch<["lhs", "rhs"]>,
     Prim_IsMaskOf<"result", "lhs">]> {
  let summary = "Compares elements; only `ne` holds for NaN";
  let arguments = (ins Prim_Predicate:$predicate, Prim_Tensor:$lhs,
                       Prim_Tensor:$rhs);
  let assemblyFormat =
      "$predicate $lhs `,` $rhs attr-dict `:` qualified(type($lhs))";
  let hasVerifier = 0;
}

def Prim_SelectOp
    : Prim_TersePureOp<"select", "$condition `,` $onTrue `,` $onFalse",
    [Prim_Elementwise, Prim_Simplifies,
     AllTypesMatch<["onTrue", "onFalse", "result"]>,
     Prim_IsMaskOf<"condition", "result">]> {
  let summary = "Chooses between elements";
  let arguments = (ins Prim_Tensor:$condition, Prim_Tensor:$onTrue,
                       Prim_Tensor:$onFalse);
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

def Prim_BroadcastOp
    : Prim_PureOp<"broadcast", "$input `axes` $axes",
                  [Prim_View, Prim_Simplifies]> {
  let summary = "Repeats the input along new axes";
  let description = [{
    Axis `i` of the input becomes axis `axes[i]` of the result, with the same
    size. A size of 1 is not stretched: reshape it away first.
  }];
  let arguments = (ins Prim_Tensor:$input, DenseI64ArrayAttr:$axes);
}

def Prim_ReshapeOp
    : Prim_PureOp<"reshape", "$input", [Prim_View, Prim_Simplifies]> {
  let summary = "The same elements in row-major order, in another shape";
  let arguments = (ins Prim_Tensor:$input);
}

def Prim_TransposeOp
    : Prim_PureOp<"transpose", "$input $permutation",
                  [Prim_View, Prim_Simplifies]> {
  let summary = "Axis `i` of the result is axis `permutation[i]` of the input";
  let arguments = (ins Prim_Tensor:$input, DenseI64ArrayAttr:$permutation);
}

def Prim_SliceOp : Prim_PureOp<"slice",
    "$input `starts` $starts `steps` $steps", [Prim_View, Prim_Simplifies]> {
  let summary = "Element `i` is `input[starts + i * steps]`";
  let description = [{
    The result's type gives the sizes. A negative step reverses. Every element
    must lie inside the input.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_SizesAttr:$starts,
                       DenseI64ArrayAttr:$steps);
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

def Prim_UpdateSliceOp : Prim_PureOp<"update_slice",
    "$base `,` $update `starts` $starts `steps` $steps",
    [AllTypesMatch<["base", "result"]>]> {
  let summary = "`base`, with `update` in the place of a slice";
  let description = [{
    If it `fills`, the slice of `base` is undefined, so the update may be
    written there even while others read `base`.
  }];
  let arguments = (ins Prim_Tensor:$base, Prim_Tensor:$update,
                       Prim_SizesAttr:$starts, DenseI64ArrayAttr:$steps,
                       UnitAttr:$fills);
}

def Prim_ConcatOp
    : Prim_PureOp<"concat", "$inputs `axis` $axis", [Prim_Simplifies]> {
  let summary = "Joins tensors along an axis";
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, I64Attr:$axis);
  let extraClassDeclaration = [{
    static TensorType inferType(ValueRange inputs, int64_t axis);
  }];
}

} // hasFolder

def Prim_PadOp
    : Prim_PureOp<"pad", "$input (`with` $filler^)? `starts` $starts"> {
  let summary = "`input` at `starts` in a larger tensor";
  let description = [{
    The other elements are the scalar `filler`, or undefined if there is none.
    Only a back end's own pass makes this op, so no other back end meets it.
  }];
  let arguments = (ins Prim_Tensor:$input, Optional<Prim_Tensor>:$filler,
                       Prim_SizesAttr:$starts);
}

def Prim_GatherOp : Prim_PureOp<"gather", "$source `[` $indices `]`"> {
  let summary = "Element `i` is `source[indices[0][i], indices[1][i], ...]`";
  let description = [{
    There is one i64 index tensor for each axis of the source, with the shape of
    the result. An axis that is merely carried along is indexed by a broadcast
    iota, which costs nothing and must fit. Any other index that is out of range
    reads some element of the source; a `prim.assert` beforehand makes it an
    error.
  }];
  let arguments = (ins Prim_Tensor:$source, Variadic<Prim_Tensor>:$indices);
}

def Prim_ScatterOp : Prim_PureOp<"scatter",
    "(`by` $kind^)? $base `[` $indices `]` `,` $updates",
    [AllTypesMatch<["base", "result"]>]> {
  let summary = "Combines each update into the element that its indices name";
  let description = [{
    Indices are as for `prim.gather`, with the shape of the updates. Updates
    that collide apply in row-major order. With no `kind`, they replace.
  }];
  let arguments = (ins OptionalAttr<Prim_BinaryKind>:$kind, Prim_Tensor:$base,
                       Prim_Tensor:$updates, Variadic<Prim_Tensor>:$indices);
}

//===----------------------------------------------------------------------===//
// Reductions and contractions
//===----------------------------------------------------------------------===//

def Prim_ReduceOp
    : Prim_PureOp<"reduce", "$kind $input `axes` $axes", [Prim_Simplifies]> {
  let summary = "Combines elements along ascending axes, which it removes";
  let arguments = (ins Prim_BinaryKind:$kind, Prim_Tensor:$input,
                       DenseI64ArrayAttr:$axes);
  let extraClassDeclaration = [{
    static TensorType inferType(Value input, ArrayRef<int64_t> axes);
  }];
}

def Prim_ReduceWindowOp : Prim_PureOp<"reduce_window", [{
    $kind $input `window` $window `strides` $strides `dilations` $dilations
    `padding` $padding }]> {
  let summary = "Combines the elements under a sliding window";
  let description = [{
    Along every axis, tap `k` of output `i` is input
    `i * stride + k * dilation - padding`. Taps outside the input are skipped.
    The result's type gives the number of windows.
  }];
  let arguments = (ins Prim_BinaryKind:$kind, Prim_Tensor:$input,
                       DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$padding);
}

def Prim_ScanOp : Prim_TersePureOp<"scan", "$kind $input `axis` $axis",
    [AllTypesMatch<["input", "result"]>]> {
  let summary = "An inclusive running reduction";
  let description = [{ Floats may accumulate with more digits than they have. }];
  let arguments = (ins Prim_BinaryKind:$kind, Prim_Tensor:$input,
                       I64Attr:$axis);
}

def Prim_SortOp : Prim_PureOp<"sort", "$keys `axis` $axis"> {
  let summary = "The i64 positions that put each line along an axis in order";
  let description = [{
    The sort is stable, and NaN counts as the greatest key.
  }];
  let arguments = (ins Prim_Tensor:$keys, I64Attr:$axis, UnitAttr:$descending);
}

def Prim_MatmulOp : Prim_PureOp<"matmul", "$lhs `,` $rhs"> {
  let summary = "Multiplies `[..., m, k]` by `[..., k, n]`";
  let description = [{
    The batch axes are equal, or `rhs` has none and serves every batch. The
    result of 16-bit floats is f32.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs);
  let extraClassDeclaration = [{
    static TensorType inferType(Value lhs, Value rhs);
  }];
}

def Prim_ConvolutionOp : Prim_PureOp<"convolution", [{
    $input `,` $filter `strides` $strides `dilations` $dilations
    `padding` $padding `groups` $groups }]> {
  let summary = "Cross-correlation with channels last";
  let description = [{
    The input is `[batch, spatial..., channels]` and the filter
    `[taps..., channels / groups, features]`. Taps are placed as in
    `prim.reduce_window`, and read zero outside the input. The result of 16-bit
    floats is f32.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$padding, I64Attr:$groups);
}

def Prim_DequantizeOp : Prim_PureOp<"dequantize", [{
    $codes (`scales` $scales^)? (`steps` $steps^)? (`zeros` $zeros^)? }],
    [AttrSizedOperandSegments]> {
  let summary = "The matrices `[..., depth, columns]` that packed weights stand for";
  let description = [{
    The columns are cut into panels of `width`, and the depth of integer codes
    into groups. The last panel and the last group are filled up.

    | `codes` | Shape after `[..., panels]` | Group | An element is |
    |---|---|---|---|
    | floats | `[depth, width]` | | the code |
    | i8 | `[depth / 2, width, 2]` | 64 | `scale * step * code` |
    | ui8 | `[depth / 8, width, 4]` | 32 | `scale * step * (nibble - zero / 16)` |

    Byte `i` of the four has term `i` in its low nibble, and term `4 + i` in its
    high one. The f32 `scales` are `[..., panels, width]`, and the ui8 `steps`
    and `zeros` are `[..., panels, groups, width]`. Nibbles that a model has
    brought keep their own scales, as f32 `steps`.

    The result is never stored. Like a view, each kernel computes what it reads.
  }];
  let arguments = (ins Prim_Tensor:$codes, Optional<Prim_Tensor>:$scales,
                       Optional<Prim_Tensor>:$steps, Optional<Prim_Tensor>:$zeros);
  let extraClassDeclaration = [{
    /// `zeros` are fixed-point numbers, with this many units to one code.
    static constexpr int64_t zeroFractions = 16;
    /// The group size: how many terms share a step, for codes of 4 or 8 bits.
    static int64_t getGroupTerms(int64_t bits) { return bits == 4 ? 32 : 64; }
    /// `operands` are the codes, scales, steps and zeros. Trailing ones that
    /// the format lacks are left out.
    static DequantizeOp emit(Builder &builder, TensorType type, ValueRange operands);
    /// The bits of a code.
    int64_t getBits();
    /// Builds the result from views and elementwise ops.
    Value expand(Builder &builder);
  }];
}

def Prim_AttentionOp : Prim_PureOp<"attention", [{
    $query `,` $key `,` $value `scale` $scale (`bias` $bias^)? (`mask` $mask^)?
    `hiding` $hiding }], [AttrSizedOperandSegments]> {
  let summary = "Mixes the values by the softmax of each query's scores";
  let description = [{
    The query is `[batch, heads, queries, width]`, the key `[batch, key heads,
    keys, width]`, and the value likewise with a width of its own. Neighbouring
    heads share a key head. The result is `[batch, queries, heads, value
    width]`. It, the scalar `scale` and the `bias` are f32 for 16-bit floats.
    The key and the value of an f32 query may both be 16-bit floats.

    A score is the product of a query and a key, times `scale`. With a
    `soft_cap` of `c`, it becomes `c * tanh(score / c)`. Then `bias` is added,
    which like `mask` is `[batch, heads, queries, keys]`.

    Key `k` is hidden from query `q` where `mask` is false, and outside the
    *band*: where `k > q + ahead`, `k < q - behind` or `k >= key_length`. So
    causal attention has an `ahead`, and a sliding window a `behind` too.

    | `hiding` | A hidden key's score | A NaN in a hidden key or value |
    |---|---|---|
    | `skip` | is -inf; there is no `mask` | has no effect |
    | `select` | is `filler`, or else -inf | shows if it is in the value |
    | `add` | has -inf added | shows |

    If the op is `safe`, a query whose scores are all -inf gives zeros.
    Legalization expands the op unless the back end keeps it.
  }];
  let arguments = (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value,
                       Prim_Tensor:$scale, Optional<Prim_Tensor>:$bias,
                       Optional<Prim_Tensor>:$mask, Prim_Hiding:$hiding,
                       UnitAttr:$safe, OptionalAttr<Prim_SizeAttr>:$ahead,
                       OptionalAttr<Prim_SizeAttr>:$behind,
                       OptionalAttr<Prim_SizeAttr>:$key_length,
                       OptionalAttr<F64Attr>:$soft_cap,
                       OptionalAttr<F64Attr>:$filler);
  let extraClassDeclaration = [{
    static TensorType inferType(Value query, Value value);
    /// Builds the result from other primitives.
    Value expand(Builder &builder);
    /// The score that `select` gives a hidden key.
    double getHiddenScore();
    bool hasBand() { return getAhead() || getBehind() || getKeyLength(); }
    /// The key head that a query head reads.
    Size getKeyHead(Size head);
    /// The half-open range of keys that the query at `position` may see. Its
    /// start may be past its end, and its end may be negative.
    std::pair<Size, Size> getBand(Size position);
    /// Whether it computes in f32, on heads of a fixed width up to `mostWidth`.
    bool hasFixedWidths(int64_t mostWidth);
  }];
}

//===----------------------------------------------------------------------===//
// Checks and the host. Each op writes, so no pass drops or reorders one.
//===----------------------------------------------------------------------===//

defvar Prim_Writes = MemoryEffects<[MemWrite]>;

def Prim_AssertOp : Prim_Op<"assert", [Prim_Writes]> {
  let summary = "Fails the call unless every element is true";
  let description = [{
    Up to two i64 `details` have the shape of the condition. Their values at a
    failing element fill the `{}` in the message.
  }];
  let arguments = (ins Prim_Blame:$blame, Prim_Tensor:$condition,
                       StrAttr:$message, Variadic<Prim_Tensor>:$details);
  let assemblyFormat = [{
    $blame $condition `,` $message (`(` $details^ `)`)? attr-dict `:`
    type(operands)
  }];
}

def Prim_RequireOp : Prim_Op<"require", [Prim_RunsOnHost, Prim_Writes]> {
  let summary = "Fails the call if a size is negative";
  let arguments = (ins Prim_Blame:$blame, Prim_SizeAttr:$nonNegative,
                       StrAttr:$message, Prim_SizesAttr:$details);
  let assemblyFormat = "$blame $nonNegative `,` $message $details attr-dict";
}

def Prim_ToSizeOp : Prim_Op<"to_size", [Prim_RunsOnHost, Prim_Writes,
    DeclareOpInterfaceMethods<Prim_SizeBinder>]> {
  let summary = "Binds a symbol to the value of an i64 tensor of rank 0";
  let arguments = (ins Prim_Tensor:$input, Prim_SizeAttr:$symbol);
  let assemblyFormat =
      "$input `as` $symbol attr-dict `:` qualified(type($input))";
}

def Prim_CallOutOp : Prim_Op<"call_out",
    [Prim_RunsOnHost, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Has the model's owner compute a tensor on the host";
  let description = [{
    `key` tells the owner what is wanted. `name` is the operator that this
    stands for, or empty for a call that only fetches a result of the last.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$key, Variadic<Prim_Tensor>:$inputs);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = [{
    $name $key `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)
  }];
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

def Prim_CompositeOp : Prim_PureOp<"composite", "", [IsolatedFromAbove]> {
  let summary = "A named function that carries its own expansion";
  let description = [{
    Legalization inlines the body unless the back end keeps the op, which sets
    `fusion`. With `rows`, the body is one fused loop nest over rows. With
    `anchor`, a generator of the back end's computes the result, from a first
    operand that may be a view and others that are dense. With `contiguous`,
    that view must also keep the last axis where it is. With `strided`, all may
    be views. With `once`, each element is asked for at most once, so the
    operands may be computed on the way. The generator may use `scratch` bytes
    of the arena while it runs.
  }];
  let arguments = (ins StrAttr:$name, Variadic<Prim_Tensor>:$inputs,
                       OptionalAttr<Prim_Fusion>:$fusion,
                       OptionalAttr<Prim_SizeAttr>:$scratch);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $name `(` $inputs `)` (`fusion` $fusion^)? attr-dict `:`
    functional-type($inputs, $result) $body
  }];
  let extraClassDeclaration = [{
    /// Replaces the op by its body, and erases it.
    void expand();
    /// Whether a back end's generator computes the op. The body is then only a
    /// specification, and no code is made from it.
    bool hasGenerator() { return getFusion().value_or(Fusion::Rows) != Fusion::Rows; }
  }];
}

// Control flow carries sizes as well as tensors. Each of `symbols` is bound to
// the size that a yield gives for it, and stays bound after the op. A yielded
// tensor has the result's type, with the yielded sizes substituted for the
// symbols.

class Prim_ControlFlowOp<string mnemonic, list<Trait> traits>
    : Prim_Op<mnemonic, traits # [Prim_RunsOnHost, RecursiveMemoryEffects,
                                  DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let hasCanonicalizer = 1;
}

def Prim_IfOp : Prim_ControlFlowOp<"if", [NoRegionArguments,
    DeclareOpInterfaceMethods<Prim_SizeBinder>,
    DeclareOpInterfaceMethods<RegionBranchOpInterface,
        ["areTypesCompatible", "getRegionInvocationBounds"]>]> {
  let summary = "Runs its first region if a size is positive, else its second";
  let arguments = (ins Prim_SizeAttr:$condition, Prim_SizesAttr:$symbols);
  let results = (outs Variadic<Prim_Tensor>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition `binds` $symbols (`:` type($results)^)? $thenRegion `else`
    $elseRegion attr-dict
  }];
}

// The loop interface wants a carried value to keep one type, and here its sizes
// may change. So only the region-branch interface shows what is carried, and the
// operands avoid the name `inits`, which the loop interface would take up.
def Prim_LoopOp : Prim_ControlFlowOp<"loop", [
    DeclareOpInterfaceMethods<Prim_SizeBinder, ["bindsInRegions"]>,
    DeclareOpInterfaceMethods<LoopLikeOpInterface>,
    DeclareOpInterfaceMethods<RegionBranchOpInterface,
        ["areTypesCompatible", "getEntrySuccessorOperands"]>]> {
  let summary = "Runs its body while a size is positive";
  let description = [{
    The symbols start as `starts`, and the condition may name them. The body
    takes the carried tensors, and yields their next values.
  }];
  let arguments = (ins Prim_SizeAttr:$condition, Prim_SizesAttr:$symbols,
                       Prim_SizesAttr:$starts, Variadic<Prim_Tensor>:$initials);
  let results = (outs Variadic<Prim_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $condition `binds` $symbols `=` $starts `(` $initials `)` attr-dict `:`
    functional-type($initials, $results) $body
  }];
}

def Prim_YieldOp : Prim_Op<"yield", [Pure, ReturnLike, Terminator]> {
  let summary = "Ends a region, and gives its tensors and sizes";
  let arguments = (ins Variadic<Prim_Tensor>:$values,
                       OptionalAttr<Prim_SizesAttr>:$sizes);
  let assemblyFormat = [{
    (`sizes` $sizes^)? attr-dict ($values^ `:` type($values))?
  }];
  let builders = [
    OpBuilder<(ins "ValueRange":$values, CArg<"ArrayRef<Size>", "{}">:$sizes), [{
      build($_builder, $_state, values,
            sizes.empty() ? nullptr
                          : SizesAttr::get($_builder.getContext(), sizes));
    }]>];
  let extraClassDeclaration = [{
    Shape getSizesOrNone() { return getSizes().value_or(ArrayRef<Size>()); }
  }];
  let hasVerifier = 0;
}

#endif // BRAZE_DIALECT_PRIM_IR_PRIMOPS_TD
