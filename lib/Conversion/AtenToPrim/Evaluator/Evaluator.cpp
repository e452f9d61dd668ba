//===- Evaluator.cpp - Partial evaluation of the aten dialect -------------===//

#include "Evaluator.h"

#include "Builder/Complex.h"
#include "braze/Support/Diagnostics.h"
#include "braze/Support/Limits.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <set>

using namespace braze;
using namespace braze::rules;

prim::TensorType rules::toRealType(Type type) {
  auto tensor = cast<prim::TensorType>(type);
  if (!isComplex(tensor.getDType()))
    return tensor;
  return prim::getTensorType(type.getContext(),
                             join(tensor.getDims().vec(), {2}),
                             getPartType(tensor.getDType()));
}

bool rules::isPoisoned(ArrayRef<Object> objects) {
  bool poisoned = false;
  for (const Object &object : objects)
    object.forEachLeaf(
        [&](const Object &leaf) { poisoned |= leaf.is<Poison>(); });
  return poisoned;
}

static Object fromAttribute(Attribute value) {
  return TypeSwitch<Attribute, Object>(value)
      .Case([](mlir::BoolAttr attr) { return attr.getValue(); })
      .Case([](mlir::IntegerAttr attr) { return attr.getInt(); })
      .Case([](mlir::FloatAttr attr) { return attr.getValueAsDouble(); })
      .Case([](mlir::StringAttr attr) { return attr.str(); })
      .Default(Object());
}

/// The name under which TorchScript's users know the op.
static std::string getName(Operation &op) {
  return TypeSwitch<Operation *, std::string>(&op)
      .Case([](aten::CallOp call) { return call.getQualifiedName(); })
      .Case([](aten::IfOp) { return "prim::If"; })
      .Case([](aten::LoopOp) { return "prim::Loop"; })
      .Case([](aten::RaiseOp) { return "the model"; })
      .Default(op.getName().getStringRef().str());
}

Evaluator::Evaluator(Emitter &emitter, const Resolver &resolver)
    : emitter(emitter), resolver(resolver) {
  Value state = emitter.emit<prim::WeightOp>(
      prim::getTensorType(emitter.getContext(), {}, DType::Int64),
      prim::randomStateName);
  emitter.randomState.emplace(Emitter::wrap(state), Shape());
  roots.try_emplace(state, *emitter.randomState);
}

void Evaluator::attempt(Location loc, StringRef name,
                        function_ref<void()> action) {
  try {
    action();
  } catch (const RuleError &error) {
    Finding finding{loc, name.str(), error.kind, error.what()};
    if (error.kind != RuleError::Kind::Invalid)
      findings.push_back(finding);
    else
      raised = finding;
  }
}

std::vector<Object> Evaluator::runAlone(aten::CallOp op,
                                        const Objects &operands) {
  isAlone = true;
  findings.clear();
  raised.reset();
  excess.reset();
  work = 0;
  Objects results = evaluateCall(op, operands);
  if (excess)
    throw RuleError(excess->kind, excess->reason);
  if (!findings.empty())
    throw RuleError(findings.front().kind, findings.front().reason);
  if (raised)
    throw RuleError(raised->kind, raised->reason);
  return results;
}

void Evaluator::spend(int64_t ops, int64_t items) {
  constexpr int64_t itemsPerOp = 8;
  work += ops * itemsPerOp + items;
  if (work > limits::evaluatedOps * itemsPerOp && !excess)
    excess = {emitter.getLoc(), "the model", RuleError::Kind::Excess,
              fmt::format("with its loops unrolled, it has more than the limit "
                          "of {} operators",
                          limits::evaluatedOps)};
}

Object Evaluator::makeContainer(Container container) {
  Object object = std::make_shared<Container>(std::move(container));
  spend(0, object.countItems());
  return object;
}

void Evaluator::report() const {
  // Any other findings may only be effects of stopping at the limit.
  if (excess)
    return emitProblem(excess->loc, Problem::Kind::Unsupported, excess->op,
                       excess->reason);
  // A loop's body may have been evaluated many times, so drop duplicates.
  std::set<std::tuple<const void *, std::string, std::string>> seen;
  for (const auto &[loc, op, kind, reason] : findings)
    if (seen.emplace(loc.getAsOpaquePointer(), op, reason).second)
      emitProblem(loc,
                  kind == RuleError::Kind::Fixed ? Problem::Kind::Fixed
                                                 : Problem::Kind::Unsupported,
                  op, reason);
  if (raised)
    emitProblem(raised->loc, Problem::Kind::Invalid, raised->op,
                raised->reason);
}

std::vector<Object> Evaluator::lookUp(ValueRange values) {
  Objects found;
  for (Value value : values)
    found.push_back(lookUp(value));
  return found;
}

std::vector<Object> Evaluator::run(Block &block, ArrayRef<Object> arguments) {
  for (auto [argument, object] : llvm::zip(block.getArguments(), arguments))
    objects[argument] = object;
  for (Operation &op : block.without_terminator()) {
    Objects results(op.getNumResults(), Poison());
    emitter.setLoc(op.getLoc());
    spend(1, op.getNumOperands());
    if (!raised && !excess)
      attempt(op.getLoc(), getName(op), [&] { results = evaluate(op); });
    for (auto [result, object] : llvm::zip(op.getResults(), results))
      objects[result] = object;
  }
  return lookUp(block.getTerminator()->getOperands());
}

std::vector<Object> Evaluator::evaluate(Operation &operation) {
  using Kind = Container::Kind;
  return TypeSwitch<Operation *, Objects>(&operation)
      .Case([&](aten::CallOp op) {
        return evaluateCases(op, lookUp(op.getArguments()));
      })
      .Case(
          [&](aten::AttributeOp op) { return Objects{evaluateAttribute(op)}; })
      .Case([&](aten::SizeOp op) { return Objects{op.getValue()}; })
      .Case([&](aten::IfOp op) { return evaluateIf(op); })
      .Case([&](aten::LoopOp op) { return evaluateLoop(op); })
      .Case([&](aten::TensorOp op) { return Objects{evaluateTensor(op)}; })
      .Case([&](aten::ConstantOp op) {
        return Objects{fromAttribute(op.getValue())};
      })
      .Case([&](aten::OpaqueOp op) {
        return Objects{Opaque{op.getDescription().str()}};
      })
      .Case<aten::ListOp, aten::DictOp>([&](auto op) {
        Kind kind = isa<aten::ListOp>(op) ? Kind::List : Kind::Dict;
        return Objects{makeContainer(
            {kind, lookUp(op.getElements()), {}, op.getFrozen()})};
      })
      .Case([&](aten::TupleOp op) {
        Container tuple{Kind::Tuple, lookUp(op.getElements())};
        if (mlir::ArrayAttr fields = op.getFieldsAttr())
          for (StringRef field : fields.getAsValueRange<mlir::StringAttr>())
            tuple.fields.push_back(field.str());
        return Objects{makeContainer(tuple)};
      })
      .Case([&](aten::GuardOp op) {
        if (Object holds = lookUp(op.getCondition()); !holds.is<Poison>())
          emitter.require(prim::Blame::Input,
                          holds.mergeNumbers().toTensor().to(DType::Bool),
                          op.getMessage());
        return Objects();
      })
      .Case([&](aten::RaiseOp op) {
        if (Object message = lookUp(op.getMessage()); !message.is<Poison>())
          invalid("{}", message.str());
        return Objects();
      })
      .Case<prim::WeightOp, prim::ConstantOp, prim::RequireOp>(
          [&](Operation *op) {
            for (Value result : emitter.clone(*op, tensors)->getResults())
              result.setType(toRealType(result.getType()));
            return Objects();
          })
      .Default([](Operation *) -> Objects {
        unsupported("it is not part of the aten stage");
      });
}

Object Evaluator::evaluateAttribute(aten::AttributeOp op) {
  if (!isa<mlir::func::FuncOp>(op->getParentOp()))
    unsupported("it is inside a branch or loop");
  ContainerRef &holder = attributes[op.getPath()];
  if (!holder) {
    Object value = lookUp(op.getInitial());
    holder = std::make_shared<Container>(
        Container{.kind = Container::Kind::Dict,
                  .elements = {op.getKey().str(), value},
                  .className = "module"});
    if (openAttribute && !isPoisoned(value))
      holder->elements[1] = openAttribute(op.getPath(), value);
  }
  return holder;
}

Object Evaluator::evaluateTensor(aten::TensorOp op) {
  if (!isa<mlir::func::FuncOp>(op->getParentOp()))
    unsupported("it is inside a branch or loop");
  Value input = tensors.lookupOrNull(op.getInput());
  if (!input)
    return Poison();
  auto [root, isNew] = roots.try_emplace(input);
  if (isNew) {
    std::optional<Shape> strides;
    if (!op.getStrided())
      strides = contiguousStrides(prim::shapeOf(input));
    TensorRef tensor(Emitter::wrap(input), strides);
    if (op.getFrozen() || input.getDefiningOp<prim::ConstantOp>())
      tensor.protect("a constant, or a weight that shares memory with another");
    tensor.pin(/*isArgument=*/isa<mlir::BlockArgument>(input));
    root->second = isComplex(prim::dtypeOf(op.getInput()))
                       ? Object(ComplexRef::fromPairs(tensor))
                       : tensor;
  }
  return root->second;
}
