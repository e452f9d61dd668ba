//===- Constants.h - Translates values that are known at import -*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H
#define BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H

#include "ModuleTree.h"
#include "braze/Dialect/Aten/IR/Aten.h"
#include "braze/Import/TorchScript.h"

#include "llvm/ADT/StringSet.h"

namespace braze::torchscript {

/// Turns constants, attributes and arguments into ops at the top of a function.
/// Every occurrence of a tensor gives the same value.
class Constants {
public:
  /// `entry` has an argument for each input.
  Constants(Block &entry, ArrayRef<Input> inputs, Weights earlier,
            const ModuleTree &modules);

  /// A tensor in `value` becomes a weight, named after `path`.
  Value get(const c10::IValue &value, const std::string &path);

  /// As `get`, for a value whose containers nothing else refers to.
  Value getOwned(const c10::IValue &value);

  /// The object that holds an attribute whose value calls may change.
  Value getHolder(const c10::ivalue::Object &module, const std::string &name);

  /// The form in which the rule for `isinstance` takes a type.
  Value getType(const c10::TypePtr &type);

  Weights weights;

private:
  Value getSparse(const at::Tensor &tensor, const std::string &path);
  Value getQuantized(const at::Tensor &tensor, const std::string &path);
  /// A quantized layer's packed parameters, as a tuple; null for other objects.
  Value getPacked(const c10::IValue &object, const std::string &path);
  Value call(StringRef callee, ValueRange operands);
  Value getTensor(const at::Tensor &tensor, const std::string &path);
  /// Names and values alternate in `items`.
  Value getObject(const c10::TypePtr &type, ValueRange items, bool isFrozen);
  Value getLiteral(Attribute literal);
  Value getOpaque(const Twine &description);
  SmallVector<Value> getAll(c10::ArrayRef<c10::IValue> values,
                            const std::string &path);

  const ModuleTree &modules;
  bool isOwned = false;
  OpBuilder builder;
  Location loc;
  DenseMap<const void *, Value> tensors;
  DenseMap<const void *, Value> packs;
  std::vector<c10::IValue> unpacked;
  DenseMap<Attribute, Value> literals;
  llvm::StringMap<Value> holders;
  llvm::StringSet<> names;
  DenseMap<const void *, std::string> namesByTensor;
  /// The first tensor that was met on each storage.
  DenseMap<const void *, aten::TensorOp> storages;
};

/// The names of a named tuple's fields; null for any other type.
mlir::ArrayAttr getFieldNames(mlir::Builder &builder, const c10::TypePtr &type);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H
