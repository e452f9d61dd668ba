//===- Attributes.h - Module attributes that calls change -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_ATTRIBUTES_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_ATTRIBUTES_H

#include "Evaluator.h"
#include "State.h"

#include "llvm/ADT/StringSet.h"

#include <map>
#include <set>

namespace braze::rules {

/// Arguments and weights, each with its new value.
using Writes = SmallVector<std::pair<Value, Value>>;

/// Tracks the attributes of a model's modules, across all of its functions. An
/// attribute that no call changes is a constant, and one that every call
/// assigns before reading is a local variable. Any other is carried from call
/// to call like a loop-carried variable, and its varying parts become state.
class Attributes {
public:
  /// The attributes as one evaluation of one function sees them.
  class Call {
  public:
    explicit Call(Attributes &all) : all(all) {}

    /// The attribute's value as the call starts.
    Object open(StringRef path, const Object &imported);
    /// Widens each attribute's `Crossing` to cover its value at the end of the
    /// call, and returns whether any of them changed.
    bool widen(Evaluator &evaluator);
    /// Whether `widen` has found any changed attribute, even one that no later
    /// call reads.
    bool changesAny() const { return hasChange; }
    /// Declares the state, and appends the new values of its pieces.
    void close(Evaluator &evaluator, StateLowering &state, Writes &writes);

  private:
    struct Opened {
      Object imported;
      /// What `imported` held as the call started.
      std::vector<Object> parts;
      /// A `prim.weight` for each piece of state, and the tensors over them.
      SmallVector<Value> pieces;
      std::vector<TensorRef> tensors;
    };

    void noteSharing(StringRef path, const Evaluator &evaluator);

    Attributes &all;
    bool hasChange = false;
    std::map<std::string, Opened, std::less<>> opened;
  };

  /// `names` makes symbols that no function's arguments have.
  Attributes(ModuleOp module, Emitter &names);

  /// Refuses what would need two pieces of state to share memory.
  LogicalResult finish(ModuleOp module, StateLowering &state) const;

private:
  /// An attribute that some call changes.
  struct Carried {
    Crossing crossing;
    /// Whether a call may write in place to a tensor that the attribute held
    /// when the call started.
    bool isWritten = false;
    /// Whether a call may leave the attribute holding a tensor that is also
    /// held elsewhere.
    bool isShared = false;
    /// The attributes whose tensors a call may move into this one.
    std::set<std::string> donors;
    /// The weights in its initial value, and those that a call may assign to
    /// it.
    llvm::SetVector<mlir::StringAttr> initials, borrowed;
    /// The name of its only piece of state, if the attribute is always a
    /// tensor.
    mlir::StringAttr tensor;
  };

  Boundary boundary;
  /// Where to report each attribute's errors: an assignment, or else a read.
  llvm::StringMap<mlir::LocationAttr> sites;
  /// The attributes that a call may read before it assigns them.
  llvm::StringSet<> lasting;
  std::map<std::string, Carried, std::less<>> carried;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_ATTRIBUTES_H
