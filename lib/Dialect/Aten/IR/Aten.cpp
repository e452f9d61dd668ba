//===- Aten.cpp - The aten dialect ----------------------------------------===//

#include "braze/Dialect/Aten/IR/Aten.h"

#include "mlir/IR/DialectImplementation.h"

using namespace braze;
using namespace braze::aten;

/// All results have the same type, so only their number is written, as `-> 2`,
/// and only where it is not 1.
static mlir::ParseResult parseResultCount(mlir::OpAsmParser &parser,
                                          llvm::SmallVectorImpl<Type> &types) {
  uint16_t count = 1;
  if (succeeded(parser.parseOptionalArrow()) && parser.parseInteger(count))
    return failure();
  types.assign(count, ValueType::get(parser.getContext()));
  return success();
}

static void printResultCount(mlir::OpAsmPrinter &printer, Operation *,
                             mlir::TypeRange types) {
  if (types.size() != 1)
    printer << " -> " << types.size();
}

#include "braze/Dialect/Aten/IR/AtenDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Aten/IR/AtenTypes.cpp.inc"
#define GET_OP_CLASSES
#include "braze/Dialect/Aten/IR/AtenOps.cpp.inc"

void AtenDialect::initialize() {
  addTypes<ValueType>();
  addOperations<
#define GET_OP_LIST
#include "braze/Dialect/Aten/IR/AtenOps.cpp.inc"
      >();
}

std::string CallOp::getQualifiedName() {
  StringRef name = getBaseName();
  return name.contains("::") ? name.str() : ("aten::" + name).str();
}

LogicalResult CallOp::verify() {
  for (int64_t index : getWrites().value_or(ArrayRef<int64_t>()))
    if (size_t(index) >= getArguments().size())
      return emitOpError("writes operand ") << index << ", which it lacks";
  return success();
}

LogicalResult ConstantOp::verify() {
  Attribute value = getValue();
  if (isa<mlir::UnitAttr, mlir::BoolAttr, mlir::StringAttr>(value))
    return success();
  if (isa<mlir::IntegerAttr, mlir::FloatAttr>(value)) {
    Type type = cast<mlir::TypedAttr>(value).getType();
    if (type.isSignlessInteger(64) || type.isF64())
      return success();
  }
  return emitOpError("needs unit, a bool, an i64, an f64 or a string");
}

LogicalResult TensorOp::verify() {
  if (!isa<prim::TensorType>(getInput().getType()))
    return emitOpError("needs a !prim.tensor");
  return success();
}

LogicalResult TupleOp::verify() {
  if (mlir::ArrayAttr fields = getFieldsAttr();
      fields && fields.size() != getElements().size())
    return emitOpError("needs a field for each element");
  return success();
}

LogicalResult DictOp::verify() {
  if (getElements().size() % 2)
    return emitOpError("needs a value for each key");
  return success();
}

static bool yields(mlir::Region &region, size_t count) {
  auto yield = dyn_cast<YieldOp>(region.front().back());
  return yield && yield.getNumOperands() == count;
}

LogicalResult IfOp::verifyRegions() {
  if (!yields(getThenRegion(), getNumResults()) ||
      !yields(getElseRegion(), getNumResults()))
    return emitOpError("needs each branch to yield its results");
  return success();
}

LogicalResult LoopOp::verifyRegions() {
  size_t carried = getInits().size();
  if (getNumResults() != carried ||
      getBody().getNumArguments() != carried + 1 ||
      !yields(getBody(), carried + 1))
    return emitOpError("needs a body that takes a counter and yields a "
                       "condition, each before the carried values");
  return success();
}
