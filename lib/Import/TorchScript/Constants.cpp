//===- Constants.cpp - Translates values that are known at import ---------===//

#include "Constants.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>
#include <ATen/core/enum_type.h>
#include <ATen/core/function.h>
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

Constants::Constants(Block &entry, ArrayRef<Input> inputs, Weights earlier,
                     const ModuleTree &modules)
    : weights(std::move(earlier)), modules(modules),
      builder(entry.getParentOp()->getContext()), loc(builder.getUnknownLoc()) {
  // This placeholder op separates the constants, which are built before it,
  // from the program.
  builder.setInsertionPointToEnd(&entry);
  builder.setInsertionPoint(getLiteral(builder.getUnitAttr()).getDefiningOp());
  for (auto [input, argument] : llvm::zip(inputs, entry.getArguments()))
    tensors[input.marker.unsafeGetTensorImpl()] =
        input.isUntyped ? Value(argument)
                        : aten::TensorOp::create(builder, loc, argument);
  for (const auto &[name, tensor] : weights) {
    names.insert(name);
    namesByTensor[tensor.unsafeGetTensorImpl()] = name;
  }
  literals.clear();
}

Value Constants::getLiteral(Attribute literal) {
  Value &value = literals[literal];
  if (!value)
    value = aten::ConstantOp::create(builder, loc, literal);
  return value;
}

Value Constants::call(StringRef callee, ValueRange operands) {
  return aten::CallOp::create(builder, loc, builder.getType<aten::ValueType>(),
                              callee, operands, nullptr)
      .getResult(0);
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

Value Constants::getSparse(const at::Tensor &tensor, const std::string &path) {
  auto part = [&](const char *name, const at::Tensor &dense) {
    return getTensor(dense, path.empty() ? path : path + "." + name);
  };
  bool isCoo = tensor.layout() == at::kSparse;
  SmallVector<Value> operands;
  if (isCoo)
    operands = {part("indices", tensor._indices()),
                part("values", tensor._values())};
  else
    operands = {part("starts", tensor.crow_indices()),
                part("columns", tensor.col_indices()),
                part("values", tensor.values())};
  operands.push_back(get(tensor.sizes(), {}));
  return tensors[tensor.unsafeGetTensorImpl()] =
             call(isCoo ? "sparse_coo_tensor" : "sparse_csr_tensor", operands);
}

Value Constants::getQuantized(const at::Tensor &tensor,
                              const std::string &path) {
  auto part = [&](const char *name, const at::Tensor &plain) {
    return getTensor(plain, path.empty() ? path : path + "." + name);
  };
  c10::ScalarType type = tensor.scalar_type();
  bool hasNibbles =
      type == c10::kQUInt4x2 && tensor.dim() == 2 && tensor.size(1) % 2 == 0;
  if (type != c10::kQInt8 && type != c10::kQUInt8 && type != c10::kQInt32 &&
      !hasNibbles)
    return getOpaque(Twine("a tensor of type ") + c10::toString(type));
  at::Tensor bytes = tensor.int_repr().contiguous();
  Value codes = hasNibbles
                    ? call("braze::unpack_nibbles",
                           part("codes", bytes.view({tensor.size(0), -1})))
                    : part("codes", bytes);
  if (tensor.qscheme() == c10::kPerTensorAffine)
    return call(
        "_make_per_tensor_quantized_tensor",
        {codes, get(tensor.q_scale(), {}), get(tensor.q_zero_point(), {})});
  return call("_make_per_channel_quantized_tensor",
              {codes, part("scales", tensor.q_per_channel_scales()),
               part("zeros", tensor.q_per_channel_zero_points()),
               get(tensor.q_per_channel_axis(), {})});
}

Value Constants::getPacked(const c10::IValue &object, const std::string &path) {
  c10::ClassTypePtr type = object.toObjectRef().type();
  std::string name = type->annotation_str();
  if (!StringRef(name).contains(".classes.quantized.") &&
      !name.ends_with(".classes.rnn.CellParamsBase"))
    return {};
  if (Value known = packs.lookup(&object.toObjectRef()))
    return known;
  auto ask = [&](const char *method) {
    return type->getMethod(method)({object});
  };
  c10::IValue state;
  if (type->findMethod("stride")) {
    // In the order of the operands of `aten::convolution`.
    c10::IValue both = ask("unpack");
    state = c10::ivalue::Tuple::create(
        {both.toTupleRef().elements()[0], both.toTupleRef().elements()[1],
         ask("stride"), ask("padding"), ask("dilation"), ask("transpose"),
         ask("output_padding"), ask("groups")});
  } else {
    state = ask("__getstate__");
  }
  // Keep the state alive, since `tensors` and `packs` are keyed by address.
  unpacked.push_back(state);
  Value tuple = get(state, path);
  return packs[&object.toObjectRef()] = tuple;
}

Value Constants::getTensor(const at::Tensor &tensor, const std::string &path) {
  if (!tensor.defined())
    return getLiteral(builder.getUnitAttr());
  if (Value known = tensors.lookup(tensor.unsafeGetTensorImpl()))
    return known;
  if (tensor.is_quantized())
    return getQuantized(tensor, path);
  std::optional<DType> dtype = dtypeFromCode(int64_t(tensor.scalar_type()));
  if (!dtype)
    return getOpaque(Twine("a tensor of type ") +
                     c10::toString(tensor.scalar_type()));
  if (tensor.layout() == at::kSparse || tensor.layout() == at::kSparseCsr)
    return getSparse(tensor, path);
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_meta())
    return getOpaque(
        "a nested or meta tensor, or a sparse one that is neither COO nor CSR");
  // A trace stores a Python number that is a tensor's operand as a "wrapped
  // number" tensor.
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return get(tensor.item(), path);

  Shape shape(tensor.sizes().begin(), tensor.sizes().end());
  auto type = prim::getTensorType(builder.getContext(), shape, *dtype);
  Value source;
  if (path.empty() && shape.empty() &&
      (dtype == DType::Int64 || dtype == DType::Float64)) {
    // Saving a trace turns wrapped numbers into plain tensors. Sizes may depend
    // on them, so they become constants and not weights.
    source = prim::ConstantOp::create(
        builder, loc, type,
        isFloat(*dtype)
            ? mlir::TypedAttr(builder.getF64FloatAttr(tensor.item().toDouble()))
            : builder.getI64IntegerAttr(tensor.item().toLong()));
  } else {
    std::string &name = namesByTensor[tensor.unsafeGetTensorImpl()];
    if (name.empty()) {
      name = path;
      while (name.empty() || name[0] == '.' || !names.insert(name).second)
        name.insert(0, "constant" + std::to_string(weights.size()));
      weights.emplace_back(name, tensor);
    }
    source = prim::WeightOp::create(builder, loc, type, name);
  }
  auto op =
      aten::TensorOp::create(builder, loc, source, !tensor.is_contiguous(),
                             /*frozen=*/path.empty() || path[0] == '.');
  auto [first, isFirst] =
      storages.try_emplace(tensor.storage().unsafeGetStorageImpl(), op);
  if (!isFirst) {
    first->second.setFrozen(true);
    op.setFrozen(true);
  }
  return tensors[tensor.unsafeGetTensorImpl()] = op;
}

Value Constants::getObject(const c10::TypePtr &type, ValueRange items,
                           bool isFrozen) {
  Value name = getType(type);
  Value list = aten::ListOp::create(builder, loc, items, isFrozen);
  return call("prim::CreateObject", {name, list});
}

Value Constants::getOwned(const c10::IValue &value) {
  llvm::SaveAndRestore owned(isOwned, true);
  return get(value, {});
}

Value Constants::getHolder(const c10::ivalue::Object &module,
                           const std::string &name) {
  std::string path = modules.getPath(module, name);
  if (Value known = holders.lookup(path))
    return known;
  Value initial = get(module.getAttr(name), path);
  return holders[path] = aten::AttributeOp::create(builder, loc, path, initial);
}

Value Constants::getType(const c10::TypePtr &type) {
  auto generic = [&](StringRef name) -> Value {
    SmallVector<Value> parts{getLiteral(builder.getStringAttr(name))};
    for (const c10::TypePtr &inner : type->containedTypes())
      parts.push_back(getType(inner));
    if (type->kind() == c10::TypeKind::OptionalType)
      parts.push_back(getType(c10::NoneType::get()));
    return aten::TupleOp::create(builder, loc, parts, mlir::ArrayAttr());
  };
  switch (type->kind()) {
  case c10::TypeKind::ListType:
    return generic("List");
  case c10::TypeKind::DictType:
    return generic("Dict");
  case c10::TypeKind::TupleType:
    return generic("Tuple");
  case c10::TypeKind::OptionalType:
  case c10::TypeKind::UnionType:
    return generic("Union");
  case c10::TypeKind::AnyListType:
    return getType(c10::ListType::create(c10::AnyType::get()));
  case c10::TypeKind::EnumType:
    return getLiteral(
        builder.getStringAttr("member of " + type->annotation_str()));
  case c10::TypeKind::AnyTupleType:
    return getLiteral(builder.getStringAttr("tuple"));
  default:
    return getLiteral(builder.getStringAttr(type->annotation_str()));
  }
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
  if (value.isComplexDouble())
    return call("Complex", getAll({value.toComplexDouble().real(),
                                   value.toComplexDouble().imag()},
                                  {}));
  if (value.isString())
    return getLiteral(builder.getStringAttr(value.toStringRef()));
  if (value.isDevice())
    return getLiteral(builder.getStringAttr(value.toDevice().str()));
  bool isFrozen = !isOwned && !modules.owns(value);
  if (value.isList())
    return aten::ListOp::create(builder, loc, getAll(value.toListRef(), path),
                                isFrozen);
  if (value.isTuple())
    return aten::TupleOp::create(builder, loc,
                                 getAll(value.toTupleRef().elements(), path),
                                 getFieldNames(builder, value.type()));
  if (value.isGenericDict()) {
    std::vector<c10::IValue> items;
    for (const auto &item : value.toGenericDict())
      items.insert(items.end(), {item.key(), item.value()});
    return aten::DictOp::create(builder, loc, getAll(items, path), isFrozen);
  }
  if (value.isEnum()) {
    c10::intrusive_ptr<c10::ivalue::EnumHolder> member = value.toEnumHolder();
    return getObject(
        value.type(),
        getAll({"name", member->name(), "value", member->value()}, path),
        /*isFrozen=*/true);
  }
  if (value.isObject() && !value.isModule() && !value.isCustomClass()) {
    const c10::ivalue::Object &object = value.toObjectRef();
    SmallVector<Value> items;
    for (size_t slot = 0; slot < object.slots().size(); ++slot) {
      const std::string &name = object.type()->getAttributeName(slot);
      items.push_back(getLiteral(builder.getStringAttr(name)));
      items.push_back(
          get(object.getSlot(slot), llvm::join_items(".", path, name)));
    }
    return getObject(value.type(), items, isFrozen);
  }
  if (Value packed = value.isCustomClass() ? getPacked(value, path) : Value())
    return packed;
  return getOpaque("a value of type " + value.type()->annotation_str());
}
