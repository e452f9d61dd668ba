//===- Evaluator.h - Partial evaluation of the aten dialect -----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_H

#include "Builder/Emitter.h"
#include "Builder/Object.h"
#include "braze/Dialect/Aten/IR/Aten.h"

#include "mlir/IR/IRMapping.h"

namespace braze::rules {

/// Runs aten ops forward, once. What is known at compile time simply happens;
/// the rest leaves primitives behind, through the emitter.
class Evaluator {
public:
  explicit Evaluator(Emitter &emitter) : emitter(emitter) {}

  /// Returns the operands of the block's terminator. An op that fails is
  /// reported, and gives poison, so that one run finds every missing op.
  std::vector<Object> run(Block &block, ArrayRef<Object> arguments);

  /// Runs `action`, and reports a `RuleError` against `name` at `loc`.
  void attempt(Location loc, StringRef name, function_ref<void()> action);

  /// Gives a tensor-typed value of the aten function its counterpart.
  void bind(Value source, Value target) { tensors.map(source, target); }
  bool hasFailed() const { return anyFailed; }

private:
  using Objects = std::vector<Object>;

  Objects evaluate(Operation &op);
  Objects evaluateCall(aten::CallOp op);
  Objects evaluateIf(aten::IfOp op);
  Objects evaluateLoop(aten::LoopOp op);
  Object evaluateTensor(aten::TensorOp op);
  Objects lookUp(ValueRange values);
  Object lookUp(Value value) { return objects.lookup(value); }

  Emitter &emitter;
  DenseMap<Value, Object> objects;
  mlir::IRMapping tensors;
  bool anyFailed = false;
  /// Set once the program is sure to raise, after which nothing runs.
  bool raised = false;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_H
