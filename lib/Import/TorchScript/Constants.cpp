//===- Constants.cpp - Translates values that are known at import ---------===//

#include "Constants.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

using namespace braze;
using namespace braze::torchscript;

mlir::ArrayAttr torchscript::getFieldNames(mlir::Builder &builder,
                                           const c10::TypePtr &type) {
  auto tuple = type->cast<c10::TupleType>();
  if (!tuple || !tuple->schema())
    return {};
  SmallVector<StringRef> fields;
  for (const c10::Argument &field : tuple->schema()->arguments())
    fields.push_back(field.name());
  return builder.getStrArrayAttr(fields);
}

Constants::Constants(Block &entry, ArrayRef<Input> inputs)
    : builder(entry.getParentOp()->getContext()), loc(builder.getUnknownLoc()) {
  // Everything is built before this op, and the program after it.
  builder.setInsertionPointToEnd(&entry);
  builder.setInsertionPoint(getLiteral(builder.getUnitAttr()).getDefiningOp());
  for (auto [input, argument] : llvm::zip(inputs, entry.getArguments()))
    tensors[input.marker.unsafeGetTensorImpl()] =
        aten::TensorOp::create(builder, loc, argument);
  literals.clear();
}

Value Constants::getLiteral(Attribute literal) {
  Value &value = literals[literal];
  if (!value)
    value = aten::ConstantOp::create(builder, loc, literal);
  return value;
}

Value Constants::getOpaque(const Twine &description) {
  return aten::OpaqueOp::create(builder, loc, description.str());
}

SmallVector<Value> Constants::getAll(c10::ArrayRef<c10::IValue> values,
                                     const std::string &path) {
  SmallVector<Value> results;
  for (const c10::IValue &value : values)
    results.push_back(get(value, path + "." + std::to_string(results.size())));
  return results;
}

Value Constants::getTensor(const at::Tensor &tensor, const std::string &path) {
  if (!tensor.defined())
    return getLiteral(builder.getUnitAttr());
  if (Value known = tensors.lookup(tensor.unsafeGetTensorImpl()))
    return known;
  std::optional<DType> dtype = dtypeFromCode(int64_t(tensor.scalar_type()));
  if (!dtype)
    return getOpaque(Twine("a tensor of type ") +
                     c10::toString(tensor.scalar_type()));
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_meta())
    return getOpaque("a sparse, nested or meta tensor");
  // A trace holds the Python numbers that met a tensor in this form.
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return get(tensor.item(), path);

  Shape shape(tensor.sizes().begin(), tensor.sizes().end());
  auto type = prim::getTensorType(builder.getContext(), shape, *dtype);
  Value source;
  if (path.empty() && shape.empty() &&
      (dtype == DType::Int64 || dtype == DType::Float64)) {
    // Saving a trace turns those numbers into plain tensors, which sizes may
    // depend on.
    source = prim::ConstantOp::create(
        builder, loc, type,
        isFloat(*dtype)
            ? mlir::TypedAttr(builder.getF64FloatAttr(tensor.item().toDouble()))
            : builder.getI64IntegerAttr(tensor.item().toLong()));
  } else {
    std::string name = path;
    while (name.empty() || name[0] == '.' || !names.insert(name).second)
      name.insert(0, "constant" + std::to_string(weights.size()));
    weights.emplace_back(name, tensor);
    source = prim::WeightOp::create(builder, loc, type, name);
  }
  return tensors[tensor.unsafeGetTensorImpl()] = aten::TensorOp::create(
             builder, loc, source, !tensor.is_contiguous());
}

Value Constants::get(const c10::IValue &value, const std::string &path) {
  if (value.isTensor())
    return getTensor(value.toTensor(), path);
  if (value.isNone())
    return getLiteral(builder.getUnitAttr());
  if (value.isBool())
    return getLiteral(builder.getBoolAttr(value.toBool()));
  if (value.isInt())
    return getLiteral(builder.getI64IntegerAttr(value.toInt()));
  if (value.isDouble())
    return getLiteral(builder.getF64FloatAttr(value.toDouble()));
  if (value.isString())
    return getLiteral(builder.getStringAttr(value.toStringRef()));
  if (value.isDevice())
    return getLiteral(builder.getStringAttr(value.toDevice().str()));
  if (value.isList())
    return aten::ListOp::create(builder, loc, getAll(value.toListRef(), path),
                                /*frozen=*/true);
  if (value.isTuple())
    return aten::TupleOp::create(builder, loc,
                                 getAll(value.toTupleRef().elements(), path),
                                 getFieldNames(builder, value.type()));
  if (value.isGenericDict()) {
    std::vector<c10::IValue> items;
    for (const auto &item : value.toGenericDict())
      items.insert(items.end(), {item.key(), item.value()});
    return aten::DictOp::create(builder, loc, getAll(items, path),
                                /*frozen=*/true);
  }
  return getOpaque("a value of type " + value.type()->annotation_str());
}
