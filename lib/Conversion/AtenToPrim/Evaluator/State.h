//===- State.h - Turns weights that are written into state ------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_STATE_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_STATE_H

#include "braze/Dialect/Prim/IR/Prim.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace braze {

/// A weight that any function writes is state in all of them: a trailing
/// argument, whose new value is a trailing result.
class StateLowering {
public:
  /// Adds state that is not one of the model's weights. Functions read it
  /// through a `prim.weight` of this name. `initial` is as for
  /// `prim::initialAttrName`.
  void declare(mlir::StringAttr name, Type type, Attribute initial);
  /// Renames declared state after the weight that gives its initial value.
  void takeInitialsName(mlir::StringAttr name);
  bool isWritten(mlir::StringAttr weight) const { return state.count(weight); }
  /// Notes that a result is the new value of an argument or a `prim.weight`.
  void addWrite(mlir::func::FuncOp function, unsigned result, Value target);
  void apply(ModuleOp module);

private:
  struct Write {
    mlir::func::FuncOp function;
    unsigned result;
    mlir::StringAttr weight;
  };

  struct Piece {
    Type type;
    Attribute name, initial;
  };

  /// The pieces of state, keyed by the name of their `prim.weight`.
  llvm::MapVector<mlir::StringAttr, Piece> state;
  SmallVector<Write> writes;
};

} // namespace braze

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_STATE_H
