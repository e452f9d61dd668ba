//===- PrimDialect.cpp - The prim dialect, its types and attributes -------===//

#include "braze/Dialect/Prim/IR/Builder.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/PatternMatch.h"

using namespace braze;
using namespace braze::prim;
using mlir::AsmParser;
using mlir::ParseResult;

static ParseResult parseSizeExpr(AsmParser &parser, Size &result);

/// Parses the parenthesised operands of `function`.
static ParseResult parseCall(AsmParser &parser, StringRef function,
                             Size &result) {
  if (function == "int") {
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    result = getSizeTable(parser.getContext()).getInteger(name);
    return parser.parseRParen();
  }
  auto *apply = llvm::StringSwitch<Size (*)(Size, Size)>(function)
                    .Case("floordiv", floorDiv)
                    .Case("mod", mod)
                    .Case("min", min)
                    .Case("max", max)
                    .Default(nullptr);
  if (!apply)
    return parser.emitError(parser.getCurrentLocation())
           << "unknown size function '" << function << "'";
  Size lhs, rhs;
  if (parseSizeExpr(parser, lhs) || parser.parseComma() ||
      parseSizeExpr(parser, rhs))
    return failure();
  result = apply(lhs, rhs);
  return parser.parseRParen();
}

static ParseResult parseFactor(AsmParser &parser, Size &result) {
  if (succeeded(parser.parseOptionalLParen()))
    return failure(parseSizeExpr(parser, result) || parser.parseRParen());
  StringRef name;
  if (succeeded(parser.parseOptionalKeyword(&name))) {
    if (succeeded(parser.parseOptionalLParen()))
      return parseCall(parser, name, result);
    result = getSizeTable(parser.getContext()).getSymbol(name);
    return success();
  }
  uint64_t value = 0;
  if (mlir::OptionalParseResult number = parser.parseOptionalInteger(value);
      number.has_value()) {
    result = int64_t(value);
    return *number;
  }
  PartAttr part;
  if (parser.parseAttribute(part))
    return failure();
  result = part.getValue();
  return success();
}

static ParseResult parseSizeExpr(AsmParser &parser, Size &result) {
  result = 0;
  bool negative = succeeded(parser.parseOptionalMinus());
  do {
    Size term = negative ? -1 : 1;
    do {
      Size factor;
      if (parseFactor(parser, factor))
        return failure();
      term = term * factor;
    } while (succeeded(parser.parseOptionalStar()));
    result = result + term;
    negative = succeeded(parser.parseOptionalMinus());
  } while (negative || succeeded(parser.parseOptionalPlus()));
  return success();
}

static ParseResult parseSizeList(AsmParser &parser, SmallVector<Size> &sizes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parseSizeExpr(parser, sizes.emplace_back());
  });
}

namespace {
/// Writes a named atom as an attribute, which MLIR prints once, as an alias.
struct SizeWriter {
  void operator()(std::string_view text) const { printer << text; }
  void operator()(const Size::Atom *named) const {
    printer.printAttribute(PartAttr::get(context, Size::of(named)));
  }

  mlir::AsmPrinter &printer;
  MLIRContext *context;
};

struct PartAliases : mlir::OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute,
                       llvm::raw_ostream &name) const override {
    if (!isa<PartAttr>(attribute))
      return AliasResult::NoAlias;
    name << "size";
    return AliasResult::OverridableAlias;
  }
};
} // namespace

static void printSizeExpr(mlir::AsmPrinter &printer, Size size,
                          MLIRContext *context) {
  SizeWriter writer{printer, context};
  size.print(writer, writer);
}

static void printSizeList(mlir::AsmPrinter &printer, ArrayRef<Size> sizes,
                          MLIRContext *context) {
  printer << '[';
  llvm::interleaveComma(sizes, printer, [&](Size size) {
    printSizeExpr(printer, size, context);
  });
  printer << ']';
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  Size value;
  if (parser.parseLess() || parseSizeExpr(parser, value) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), value);
}

void SizeAttr::print(mlir::AsmPrinter &printer) const {
  printer << '<';
  printSizeExpr(printer, getValue(), getContext());
  printer << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SmallVector<Size> values;
  if (parser.parseLess() || parseSizeList(parser, values) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), values);
}

void SizesAttr::print(mlir::AsmPrinter &printer) const {
  printer << '<';
  printSizeList(printer, getValues(), getContext());
  printer << '>';
}

Attribute PartAttr::parse(AsmParser &parser, Type type) {
  auto size = llvm::cast_if_present<SizeAttr>(SizeAttr::parse(parser, type));
  return size ? get(parser.getContext(), size.getValue()) : nullptr;
}

void PartAttr::print(mlir::AsmPrinter &printer) const {
  const Size::Atom *atom = getValue().getAtom();
  if (!atom || !atom->isNamed)
    return SizeAttr::get(getContext(), getValue()).print(printer);
  SizeWriter writer{printer, getContext()};
  printer << '<';
  atom->printOperation(writer, writer);
  printer << '>';
}

Type TensorType::parse(AsmParser &parser) {
  llvm::SMLoc place = parser.getCurrentLocation();
  SmallVector<Size> dims;
  Type element;
  if (parser.parseLess() || parseSizeList(parser, dims) ||
      parser.parseComma() || parser.parseType(element) || parser.parseGreater())
    return {};
  return parser.getChecked<TensorType>(place, parser.getContext(), dims,
                                       element);
}

void TensorType::print(mlir::AsmPrinter &printer) const {
  printer << '<';
  printSizeList(printer, getDims(), getContext());
  printer << ", " << getElementType() << '>';
}

#include "braze/Dialect/Prim/IR/PrimDialect.cpp.inc"
#include "braze/Dialect/Prim/IR/PrimEnums.cpp.inc"
#include "braze/Dialect/Prim/IR/PrimInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "braze/Dialect/Prim/IR/PrimAttributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Prim/IR/PrimTypes.cpp.inc"

void PrimDialect::initialize() {
  addInterfaces<PartAliases>();
  addAttributes<SizeAttr, SizesAttr, PartAttr, RangeAttr>();
  addTypes<TensorType>();
  addOperations<
#define GET_OP_LIST
#include "braze/Dialect/Prim/IR/PrimOps.cpp.inc"
      >();
}

Operation *PrimDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  auto tensor = dyn_cast<TensorType>(type);
  auto element = dyn_cast<mlir::TypedAttr>(value);
  if (!tensor || !element || tensor.getRank() != 0 ||
      tensor.getElementType() != element.getType())
    return nullptr;
  return ConstantOp::create(builder, loc, type, element);
}

namespace {
struct UseSimplerForm : mlir::OpInterfaceRewritePattern<Simplifiable> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult
  matchAndRewrite(Simplifiable op,
                  mlir::PatternRewriter &rewriter) const override {
    Builder builder(rewriter, op);
    Value simpler = op.simplify(builder);
    if (!simpler)
      return failure();
    rewriter.replaceOp(op, simpler);
    return success();
  }
};
} // namespace

void PrimDialect::getCanonicalizationPatterns(
    mlir::RewritePatternSet &patterns) const {
  patterns.add<UseSimplerForm>(getContext());
}

SizeTable &prim::getSizeTable(MLIRContext *context) {
  return context->getOrLoadDialect<PrimDialect>()->getSizeTable();
}

static std::optional<DType> findDType(Type type) {
  if (type.isSignlessInteger(1))
    return DType::Bool;
  if (type.isF16() || type.isBF16())
    return type.isF16() ? DType::Float16 : DType::BFloat16;
  if (type.isF32() || type.isF64())
    return type.isF32() ? DType::Float32 : DType::Float64;
  if (auto complex = dyn_cast<mlir::ComplexType>(type);
      complex &&
      (complex.getElementType().isF32() || complex.getElementType().isF64()))
    return complex.getElementType().isF32() ? DType::Complex64
                                            : DType::Complex128;
  auto integer = dyn_cast<mlir::IntegerType>(type);
  if (!integer || integer.isSigned() || integer.getWidth() % 8)
    return std::nullopt;
  return dtypeFromKind(integer.isUnsigned() ? 'u' : 'i',
                       integer.getWidth() / 8);
}

Type prim::getElementType(MLIRContext *context, DType dtype) {
  mlir::Builder builder(context);
  switch (dtype) {
  case DType::Bool:
    return builder.getI1Type();
  case DType::UInt8:
    return builder.getIntegerType(8, /*isSigned=*/false);
  case DType::Float16:
    return builder.getF16Type();
  case DType::BFloat16:
    return builder.getBF16Type();
  case DType::Float32:
    return builder.getF32Type();
  case DType::Float64:
    return builder.getF64Type();
  case DType::Complex64:
  case DType::Complex128:
    return mlir::ComplexType::get(getElementType(context, getPartType(dtype)));
  default:
    return builder.getIntegerType(8 * getInfo(dtype).bytes);
  }
}

TensorType prim::getTensorType(MLIRContext *context, ArrayRef<Size> shape,
                               DType dtype) {
  return TensorType::get(context, shape, prim::getElementType(context, dtype));
}

DType TensorType::getDType() const {
  return findDType(getElementType()).value_or(DType::Bool);
}

TensorType TensorType::withDType(DType dtype) const {
  return getTensorType(getContext(), getDims(), dtype);
}

LogicalResult
TensorType::verify(function_ref<mlir::InFlightDiagnostic()> emitError,
                   ArrayRef<Size> dims, Type elementType) {
  if (!findDType(elementType))
    return emitError() << "unsupported element type " << elementType;
  for (Size size : dims)
    if (size.isConstant() && size.getValue() < 0)
      return emitError() << "negative dimension " << size.str();
  return success();
}
