//===- Evaluator.h - Partial evaluation of the aten dialect -----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_EVALUATOR_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_EVALUATOR_H

#include "Join.h"
#include "braze/Conversion/Resolver.h"
#include "braze/Dialect/Aten/IR/Aten.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

namespace braze::rules {

class RuleSet;

/// Partially evaluates aten ops in one forward pass. It executes what is known
/// at compile time, and emits primitives for the rest.
class Evaluator {
public:
  Evaluator(Emitter &emitter, const Resolver &resolver);

  /// Returns the operands of the block's terminator. An op that fails is
  /// reported, and gives poison, so that one run finds every missing op.
  std::vector<Object> run(Block &block, ArrayRef<Object> arguments);

  /// Runs a call that is in no block. A failure is thrown as a `RuleError`, and
  /// leaves later calls free to run.
  std::vector<Object> runAlone(aten::CallOp op,
                               const std::vector<Object> &operands);

  /// Runs `action`, and reports a `RuleError` against `name` at `loc`.
  void attempt(Location loc, StringRef name, function_ref<void()> action);

  /// Maps a tensor-typed value of the aten function to its value in the new
  /// body.
  void bind(Value source, Value target) { tensors.map(source, target); }
  bool hasFailed() const { return !findings.empty() || raised || excess; }
  /// Emits a diagnostic for each thing that went wrong.
  void report() const;

  /// The arguments and weights that the program met, each with its tensor.
  const llvm::MapVector<Value, Object> &getRoots() const { return roots; }

  /// Maps an attribute's imported value to its value at the start of a call. If
  /// this is not set, the imported value is used.
  std::function<Object(StringRef path, const Object &imported)> openAttribute;
  /// The object that holds each attribute, by its path.
  const llvm::MapVector<StringRef, ContainerRef> &getAttributes() const {
    return attributes;
  }

private:
  using Objects = std::vector<Object>;
  using Request = std::tuple<Resolver::Means, std::string, std::string>;

  struct Finding {
    Location loc;
    std::string op;
    RuleError::Kind kind;
    std::string reason;
  };

  /// The result of speculatively evaluating a region.
  struct Outcome {
    bool isPoisoned() const;

    std::unique_ptr<Block> block;
    Path path;
    std::optional<Finding> raised;
  };

  /// Counts work towards `limits::evaluatedOps`. Making or visiting many items
  /// of a container counts as an op.
  void spend(int64_t ops, int64_t items);
  Object makeContainer(Container container);
  Objects evaluate(Operation &op);
  Object evaluateTensor(aten::TensorOp op);
  Object evaluateAttribute(aten::AttributeOp op);
  Objects lookUp(ValueRange values);
  Object lookUp(Value value) { return objects.lookup(value).narrow(); }

  // In Cases.cpp.
  /// As `evaluateCall`, for operands that may hold choices and packed lists.
  Objects evaluateCases(aten::CallOp op, Objects operands);
  Objects splitCases(aten::CallOp op, const Objects &operands,
                     const Choice &choice);
  /// Evaluates each option of `choice` and returns the results as choices, with
  /// no branch. Gives nothing unless every case only computes scalars.
  std::optional<Objects> answerForEach(const Choice &choice, size_t resultCount,
                                       function_ref<Objects()> runCase);

  // In Calls.cpp.
  Objects evaluateCall(aten::CallOp op, const Objects &operands);
  Objects evaluateOnQuantized(aten::CallOp op, const Objects &operands,
                              bool hasRule);
  Objects applyRule(const RuleSet &rules, aten::CallOp op,
                    const Objects &operands);
  /// Runs the resolver's answer. If there is none, it may say why in `reason`.
  std::optional<Objects> resolve(Resolver::Means means, aten::CallOp op,
                                 const Objects &operands, std::string &reason);

  // In ControlFlow.cpp.
  Objects evaluateIf(aten::IfOp op);
  /// Runs the side that `condition` selects, or both if it is not known yet.
  Objects branch(Size condition, size_t resultCount,
                 function_ref<Objects(bool isThen)> runSide);
  Objects emitIf(Size condition, std::array<Outcome, 2> &sides, Join &join);
  /// Inlines a speculated region at the insertion point, and applies its
  /// effects.
  Objects adopt(Outcome &outcome);
  /// The results of control flow that has failed. The containers that it would
  /// have changed are poisoned too.
  static Objects poison(size_t resultCount, ArrayRef<Outcome> outcomes);
  Objects evaluateLoop(aten::LoopOp op);
  /// Emits the loop from iteration `first` as a `prim.loop`. `state` is the
  /// condition and then the carried values. If `isNeeded` is false, the caller
  /// can unroll another iteration should this fail.
  Objects emitLoop(aten::LoopOp op, int64_t first, Size limit,
                   const Objects &state, bool isNeeded);
  Outcome speculate(mlir::TypeRange types,
                    function_ref<Objects(ValueRange)> body);
  /// Emits a check that fails the call with the error `raise` if `spared` is
  /// negative.
  void raiseUnless(Size spared, const Finding &raise);

  Emitter &emitter;
  const Resolver &resolver;
  /// The requests whose answers are being run.
  std::vector<Request> resolving;
  /// The resolver's answers, which stay alive because their values are keys of
  /// `objects`.
  std::vector<mlir::OwningOpRef<ModuleOp>> answers;
  DenseMap<Value, Object> objects;
  mlir::IRMapping tensors;
  llvm::MapVector<Value, Object> roots;
  llvm::MapVector<StringRef, ContainerRef> attributes;
  /// How many choices the current call has been split on.
  int splitDepth = 0;
  /// Whether the enclosing loop can fall back to unrolling if its body fails.
  bool canUnroll = false;
  /// Whether `runAlone` is in use, whose caller cannot take packed lists.
  bool isAlone = false;
  std::vector<Finding> findings;
  /// Set once this path is sure to raise, after which nothing on it runs.
  std::optional<Finding> raised;
  /// The work done so far, counted in items; see `spend`.
  int64_t work = 0;
  /// Set once the work is past its limit, after which nothing runs on any path.
  std::optional<Finding> excess;
};

/// Turns a complex tensor type into a real one with a last axis of size 2. Any
/// other type is unchanged.
prim::TensorType toRealType(Type type);
bool isPoisoned(ArrayRef<Object> objects);
/// Whether the call only stores or fetches the elements of a container that is
/// its first operand, whatever they are.
bool onlyMovesElements(aten::CallOp op, ArrayRef<Object> operands);
/// Whether any poison among the operands would reach the call's rule.
bool isPoisonedFor(aten::CallOp op, ArrayRef<Object> operands);
/// Turns a packed list back into an ordinary one. Refuses a list whose length
/// is dynamic or too great.
void unpackList(const Object &list);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_EVALUATOR_H
