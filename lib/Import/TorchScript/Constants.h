//===- Constants.h - Translates values that are known at import -*- C++ -*-===//

#ifndef BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H
#define BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H

#include "braze/Dialect/Aten/IR/Aten.h"
#include "braze/Import/TorchScript.h"

#include "llvm/ADT/StringSet.h"

namespace braze::torchscript {

/// Turns constants, attributes and arguments into ops at the top of a function.
/// One tensor, wherever it is met, is one value.
class Constants {
public:
  /// `entry` has an argument for each input.
  Constants(Block &entry, ArrayRef<Input> inputs, Weights earlier);

  /// A tensor in `value` becomes a weight, named after `path`.
  Value get(const c10::IValue &value, const std::string &path);

  /// The form in which the rule for `isinstance` takes a type.
  Value getType(const c10::TypePtr &type);

  Weights weights;

private:
  Value getSparse(const at::Tensor &tensor, const std::string &path);
  Value getTensor(const at::Tensor &tensor, const std::string &path);
  Value getLiteral(Attribute literal);
  Value getOpaque(const Twine &description);
  SmallVector<Value> getAll(c10::ArrayRef<c10::IValue> values,
                            const std::string &path);

  OpBuilder builder;
  Location loc;
  DenseMap<const void *, Value> tensors;
  DenseMap<Attribute, Value> literals;
  llvm::StringSet<> names;
  DenseMap<const void *, std::string> namesByTensor;
  /// The first tensor that was met on each storage.
  DenseMap<const void *, aten::TensorOp> storages;
};

/// The names of a named tuple's fields; null for any other type.
mlir::ArrayAttr getFieldNames(mlir::Builder &builder, const c10::TypePtr &type);

} // namespace braze::torchscript

#endif // BRAZE_IMPORT_TORCHSCRIPT_CONSTANTS_H
