//===- PrimBase.td - The prim dialect and its types --------*- tablegen -*-===//

#ifndef BRAZE_DIALECT_PRIM_IR_PRIMBASE_TD
#define BRAZE_DIALECT_PRIM_IR_PRIMBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Prim_Dialect : Dialect {
  let name = "prim";
  let cppNamespace = "::braze::prim";
  let summary = "A small, strict language of immutable tensors";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasCanonicalizer = 1;
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    SizeTable &getSizeTable() const { return *sizes; }

  private:
    /// Shared, so that a front end can keep sizes after the context has gone.
    std::shared_ptr<SizeTable> sizes = std::make_shared<SizeTable>();
  }];
}

def Prim_Tensor : TypeDef<Prim_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor whose dimensions are expressions over symbols";
  let parameters = (ins ArrayRefParameter<"::braze::Size">:$dims,
                        "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    Shape getShape() const { return getDims().vec(); }
    int64_t getRank() const { return int64_t(getDims().size()); }
    Size getNumElements() const { return product(getDims()); }
    Size getNumBytes() const {
      return getNumElements() * getInfo(getDType()).bytes;
    }
    DType getDType() const;
    TensorType withShape(ArrayRef<Size> shape) const {
      return get(getContext(), shape, getElementType());
    }
    TensorType withDType(DType dtype) const;
  }];
}

def Prim_SizeAttr : AttrDef<Prim_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "size expression";
  let parameters = (ins "::braze::Size":$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::braze::Size";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall =
      "::braze::prim::SizeAttr::get($_builder.getContext(), $0)";
}

def Prim_SizesAttr : AttrDef<Prim_Dialect, "Sizes"> {
  let mnemonic = "sizes";
  let summary = "list of size expressions";
  let parameters = (ins ArrayRefParameter<"::braze::Size">:$values);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::llvm::ArrayRef<::braze::Size>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall =
      "::braze::prim::SizesAttr::get($_builder.getContext(), $0)";
}

def Prim_PartAttr : AttrDef<Prim_Dialect, "Part"> {
  let mnemonic = "part";
  let summary = "long part of a size expression, which prints once, as an alias";
  let parameters = (ins "::braze::Size":$value);
  let hasCustomAssemblyFormat = 1;
}

def Prim_RangeAttr : AttrDef<Prim_Dialect, "Range"> {
  let mnemonic = "range";
  let summary = "bounds of a symbol, and a value that it is likely to have";
  let parameters = (ins OptionalParameter<"std::optional<int64_t>">:$least,
                        OptionalParameter<"std::optional<int64_t>">:$most,
                        OptionalParameter<"std::optional<int64_t>">:$hint);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif // BRAZE_DIALECT_PRIM_IR_PRIMBASE_TD
