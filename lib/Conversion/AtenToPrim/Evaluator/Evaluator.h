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

/// Runs aten ops forward, once. What is known at compile time simply happens;
/// the rest leaves primitives behind, through the emitter.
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

  /// Gives a tensor-typed value of the aten function its counterpart.
  void bind(Value source, Value target) { tensors.map(source, target); }
  bool hasFailed() const { return !findings.empty() || raised || excess; }
  /// Emits a diagnostic for each thing that went wrong.
  void report() const;

  /// The arguments and weights that the program met, each with its tensor.
  const llvm::MapVector<Value, Object> &getRoots() const { return roots; }

  /// Gives the value with which an attribute starts a call, from the one that
  /// was imported. If it is not set, the two are the same.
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

  /// What evaluating a region that may not run has left behind.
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
  /// The results as choices, if each case gives only what the host can compute.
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
  /// Runs the side that `condition` selects, which may take both.
  Objects branch(Size condition, size_t resultCount,
                 function_ref<Objects(bool isThen)> runSide);
  Objects emitIf(Size condition, std::array<Outcome, 2> &sides, Join &join);
  /// Makes what was speculated happen here.
  Objects adopt(Outcome &outcome);
  /// The results of control flow that has failed. The containers that it would
  /// have changed are poisoned too.
  static Objects poison(size_t resultCount, ArrayRef<Outcome> outcomes);
  Objects evaluateLoop(aten::LoopOp op);
  /// Runs the loop from iteration `first` as a `prim.loop`. `state` is the
  /// condition and then the carried values. Unless this `isNeeded`, the caller
  /// could unroll another iteration instead.
  Objects emitLoop(aten::LoopOp op, int64_t first, Size limit,
                   const Objects &state, bool isNeeded);
  Outcome speculate(mlir::TypeRange types,
                    function_ref<Objects(ValueRange)> body);
  /// Fails the call as `raise` says, unless `spared` is not negative.
  void raiseUnless(Size spared, const Finding &raise);

  Emitter &emitter;
  const Resolver &resolver;
  /// The requests whose answers are being run.
  std::vector<Request> resolving;
  /// Kept, since `objects` is keyed by their values.
  std::vector<mlir::OwningOpRef<ModuleOp>> answers;
  DenseMap<Value, Object> objects;
  mlir::IRMapping tensors;
  llvm::MapVector<Value, Object> roots;
  llvm::MapVector<StringRef, ContainerRef> attributes;
  /// How many choices the current call has been split on.
  int splitDepth = 0;
  /// Whether a loop around the current op is unrolled if its body fails.
  bool canUnroll = false;
  /// Whether results go to a caller that can take no packed list.
  bool isAlone = false;
  std::vector<Finding> findings;
  /// Set once this path is sure to raise, after which nothing on it runs.
  std::optional<Finding> raised;
  /// Counted in items; see `spend`.
  int64_t work = 0;
  /// Set once the work is past its limit, after which nothing runs on any path.
  std::optional<Finding> excess;
};

/// The type itself, or for a complex tensor that of its pairs.
prim::TensorType toRealType(Type type);
bool isPoisoned(ArrayRef<Object> objects);
/// Whether the call only stores or fetches the elements of a container that is
/// its first operand, whatever they are.
bool onlyMovesElements(aten::CallOp op, ArrayRef<Object> operands);
/// Whether any poison among the operands would reach the call's rule.
bool isPoisonedFor(aten::CallOp op, ArrayRef<Object> operands);
/// Gives a packed list its elements back, if their number is known.
void unpackList(const Object &list);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_EVALUATOR_H
