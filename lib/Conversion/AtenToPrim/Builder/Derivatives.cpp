//===- Derivatives.cpp - Gradients of what a rule computes ----------------===//

#include "Builder/Derivatives.h"

#include "Builder/Emitter.h"

using namespace braze;
using namespace braze::prim;
using rules::Emitter;
using rules::Tensor;
using rules::Tensors;

namespace {
/// Reverse-mode differentiation of one block, with respect to its arguments.
class Differentiator {
public:
  explicit Differentiator(Block &block);

  /// Gives the arguments' gradients.
  Tensors run(Value result, Tensor gradient);

private:
  /// Adds to the gradient of `value`, which is built only if it is needed.
  void add(Value value, function_ref<Tensor()> build);
  Tensor getSoFar(Value value) const;

  void visit(Operation *op, Tensor gradient);
  void visitUnary(UnaryOp op, Tensor gradient);
  void visitBinary(BinaryOp op, Tensor gradient);

  Emitter &emitter = Emitter::get();
  Block &block;
  /// The floats that depend on an argument, and the ops that make them.
  llvm::DenseSet<Value> active;
  SmallVector<Operation *> ops;
  DenseMap<Value, Value> gradients;
};
} // namespace

static Tensor wrap(Value value) { return Emitter::wrap(value); }

/// Whether `op` rounds to an integer, and so has a gradient of zero.
static bool isRounding(Operation &op) {
  auto unary = dyn_cast<UnaryOp>(op);
  return unary && llvm::is_contained({UnaryKind::Floor, UnaryKind::Ceil,
                                      UnaryKind::Round, UnaryKind::Trunc},
                                     unary.getKind());
}

[[noreturn]] static void refuse(Operation *op) {
  rules::unsupported("it needs the gradient of {}",
                     op->getName().getStringRef().str());
}

Differentiator::Differentiator(Block &block) : block(block) {
  active.insert_range(block.getArguments());
  for (Operation &op : block) {
    if (op.getNumRegions())
      refuse(&op);
    if (op.getNumResults() && isFloat(dtypeOf(op.getResult(0))) &&
        !isRounding(op) && llvm::any_of(op.getOperands(), [&](Value operand) {
          return active.contains(operand);
        })) {
      active.insert(op.getResult(0));
      ops.push_back(&op);
    }
  }
}

Tensor Differentiator::getSoFar(Value value) const {
  Value found = gradients.lookup(value);
  return found ? wrap(found) : rules::full(shapeOf(value), 0, dtypeOf(value));
}

void Differentiator::add(Value value, function_ref<Tensor()> build) {
  if (!active.contains(value))
    return;
  Tensor term = build().to(dtypeOf(value));
  if (gradients.contains(value))
    term = getSoFar(value) + term;
  gradients[value] = Emitter::unwrap(term);
}

void Differentiator::visitUnary(UnaryOp op, Tensor gradient) {
  Tensor x = wrap(op.getInput());
  if (op.getKind() != UnaryKind::Neg && op.getKind() != UnaryKind::Abs)
    refuse(op);
  add(op.getInput(), [&] {
    return op.getKind() == UnaryKind::Neg
               ? -gradient
               : where(x < 0, -gradient, where(x > 0, gradient, 0));
  });
}

void Differentiator::visitBinary(BinaryOp op, Tensor gradient) {
  Tensor lhs = wrap(op.getLhs()), rhs = wrap(op.getRhs());
  BinaryKind kind = op.getKind();
  auto findPart = [&](bool isLeft) {
    switch (kind) {
    case BinaryKind::Add:
      return gradient;
    case BinaryKind::Sub:
      return isLeft ? gradient : -gradient;
    case BinaryKind::Mul:
      return gradient * (isLeft ? rhs : lhs);
    case BinaryKind::Div:
      return isLeft ? gradient / rhs : -gradient * wrap(op) / rhs;
    case BinaryKind::Rem:
      return isLeft ? gradient : -gradient * trunc(lhs / rhs);
    case BinaryKind::Min:
      return where(eq(lhs < rhs, isLeft), gradient, 0);
    case BinaryKind::Max:
      return where(eq(lhs > rhs, isLeft), gradient, 0);
    default:
      refuse(op);
    }
  };
  add(op.getLhs(), [&] { return findPart(true); });
  add(op.getRhs(), [&] { return findPart(false); });
}

void Differentiator::visit(Operation *op, Tensor gradient) {
  Value input = op->getOperand(0);
  Shape shape = shapeOf(input);
  auto pass = [&](Tensor part) { add(input, [&] { return part; }); };
  TypeSwitch<Operation *>(op)
      .Case([&](UnaryOp unary) { visitUnary(unary, gradient); })
      .Case([&](BinaryOp binary) { visitBinary(binary, gradient); })
      .Case([&](SelectOp select) {
        Tensor condition = wrap(input);
        add(select.getOnTrue(), [&] { return where(condition, gradient, 0); });
        add(select.getOnFalse(), [&] { return where(condition, 0, gradient); });
      })
      .Case([&](ConvertOp) { pass(gradient); })
      .Case([&](ReshapeOp) {
        pass(wrap(emitter.reshape(Emitter::unwrap(gradient), shape)));
      })
      .Case([&](TransposeOp transpose) {
        pass(permute(gradient, invertPermutation(transpose.getPermutation())));
      })
      .Case([&](BroadcastOp broadcast) {
        pass(reduce(rules::Combine::Sum, gradient,
                    otherAxes(broadcast.getAxes(), gradient.rank())));
      })
      .Case([&](SliceOp slice) {
        pass(updateSlice(rules::full(shape, 0, gradient.dtype()), gradient,
                         slice.getStarts().vec(), slice.getSteps().vec()));
      })
      .Case([&](ReduceOp sum) {
        if (sum.getKind() != BinaryKind::Add)
          refuse(op);
        pass(wrap(
            emitter.broadcast(Emitter::unwrap(gradient), shape,
                              otherAxes(sum.getAxes(), std::ssize(shape)))));
      })
      .Case([&](GatherOp gather) {
        gradients[input] = Emitter::unwrap(
            scatter(getSoFar(input), Emitter::wrap(gather.getIndices()),
                    gradient, rules::Combine::Sum));
      })
      .Default(refuse);
}

Tensors Differentiator::run(Value result, Tensor gradient) {
  add(result, [&] { return matchShape(gradient, shapeOf(result)); });
  for (Operation *op : llvm::reverse(ops))
    if (gradients.contains(op->getResult(0)))
      visit(op, getSoFar(op->getResult(0)));
  Tensors results;
  for (Value argument : block.getArguments())
    results.push_back(getSoFar(argument));
  return results;
}

Tensors
rules::pullBack(Tensor gradient, const Tensors &inputs,
                const std::function<Tensor(const Tensors &)> &function) {
  // The function is emitted on block arguments, so that its ops cannot fold
  // with the ops that produce its inputs.
  Emitter &emitter = Emitter::get();
  SmallVector<Value> values = llvm::map_to_vector(inputs, Emitter::widen);
  std::unique_ptr<Block> block =
      emitter.makeBlock(ValueRange(values).getTypes());
  Tensors results;
  emitter.within(*block, [&] {
    Value result =
        Emitter::unwrap(function(Emitter::wrap(block->getArguments())));
    results = Differentiator(*block).run(result, gradient);
  });
  for (auto [argument, value] : llvm::zip(block->getArguments(), values))
    argument.replaceAllUsesWith(value);
  for (Operation &op : llvm::make_early_inc_range(*block)) {
    op.remove();
    emitter.insert(&op);
  }
  for (auto [result, input] : llvm::zip(results, inputs))
    result = result.to(input.dtype());
  return results;
}
