//===- Calls.cpp - Evaluating calls, by rules or by the resolver ----------===//

#include "Builder/RuleSet.h"
#include "Evaluator.h"
#include "Rules/Complex/ComplexRules.h"
#include "Rules/Quantized/Quantized.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace braze;
using namespace braze::rules;
using Means = Resolver::Means;
using Objects = std::vector<Object>;
namespace json = llvm::json;

std::vector<std::string> braze::listRules() { return RuleSet::get().list(); }

/// C++ leaves the evaluation order of `a * b + c * d` unspecified, and with it
/// the order of the emitted ops. This sorts the ops from `first` on by their
/// operands alone.
static void orderOps(Block &block, Block::iterator first) {
  SmallVector<Operation *> ops(
      llvm::make_pointer_range(llvm::make_range(first, block.end())));
  llvm::SmallPtrSet<Operation *, 16> waiting(llvm::from_range, ops);
  auto place = [&](auto &self, Operation *op) -> void {
    if (!waiting.erase(op))
      return;
    for (mlir::Region &region : op->getRegions())
      orderOps(region.front(), region.front().begin());
    op->walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        self(self, operand.getDefiningOp());
    });
    op->moveBefore(&block, block.end());
  };
  for (Operation *op : ops)
    if (op->use_empty() || !mlir::isMemoryEffectFree(op))
      place(place, op);
}

static void emitInOrder(Emitter &emitter, function_ref<void()> emit) {
  Block *block = emitter.getInsertionBlock();
  Operation *last = block->empty() ? nullptr : &block->back();
  emit();
  orderOps(*block, last ? std::next(last->getIterator()) : block->begin());
}

static ArrayRef<int64_t> getWrites(aten::CallOp op) {
  return op.getWrites().value_or(ArrayRef<int64_t>());
}

static void expectModelled(const Object &object) {
  if (object.is<Opaque>())
    unsupported("it uses {}", object.str());
}

static json::Value describe(Size size) {
  return size.isConstant() ? json::Value(size.getValue()) : size.str();
}

/// Describes `object` for the resolver, as far as it is known at compile time.
/// Its run-time values are appended to `unknowns`.
static json::Value describe(const Object &object, Objects &unknowns) {
  auto describeTensor = [&](const Shape &sizes, DType dtype) {
    unknowns.push_back(object);
    json::Array shape;
    for (Size extent : sizes)
      shape.push_back(describe(extent));
    return json::Object{{"tensor", StringRef(getInfo(dtype).name)},
                        {"shape", std::move(shape)}};
  };
  if (const auto *tensor = object.get<TensorRef>())
    return describeTensor(tensor->shape(), tensor->dtype());
  if (Parameter<ComplexRef>::accepts(object)) {
    ComplexRef tensor = Parameter<ComplexRef>::from(object);
    return describeTensor(tensor.real.shape(), tensor.dtype());
  }
  if (const auto *container = object.get<ContainerRef>()) {
    json::Array elements;
    for (const Object &element : (*container)->elements)
      elements.push_back(describe(element, unknowns));
    if (object.getSequence())
      return elements;
    return json::Object{{"class", (*container)->className},
                        {"items", std::move(elements)}};
  }
  if (const auto *flag = object.get<bool>())
    return *flag;
  if (const auto *text = object.get<std::string>())
    return json::fixUTF8(*text);
  // JSON has no NaN, and does not tell 1.0 from 1.
  if (object.is<double>())
    return json::Object{{"float", object.str()}};
  const auto *size = object.get<Size>();
  if (size && size->isConstant())
    return size->getValue();
  expectModelled(object);
  if (!object.isNumber())
    return nullptr;

  unknowns.push_back(object);
  if (size)
    return json::Object{
        {size->isKnownNonNegative() ? "size" : "integer", size->str()}};
  return json::Object{
      {"number", StringRef(getInfo(object.get<Scalar>()->dtype()).name)}};
}

/// Counts the items of a string or container that a rule has just made. A
/// container that is also held elsewhere counts as 0.
static int64_t countFreshItems(const Object &result) {
  const auto *container = result.get<ContainerRef>();
  return container && container->use_count() > 1 ? 0 : result.countOwnItems();
}

Objects Evaluator::applyRule(const RuleSet &rules, aten::CallOp op,
                             const Objects &operands) {
  Object result;
  bool isShallow = &rules == &RuleSet::get() && onlyMovesElements(op, operands);
  emitInOrder(emitter, [&] {
    result = isShallow ? rules.callOnContainer(op.getCallee(), operands)
                       : rules.call(op.getCallee(), operands, getWrites(op));
  });
  // Counting the stored value also refuses a container that now holds itself.
  if (isShallow && operands.size() > 1)
    spend(0, operands.back().countItems());
  spend(0, countFreshItems(result));
  if (isAlone)
    unpackList(result);

  bool unpacks = op.getBaseName().ends_with("Unpack");
  if (op.getNumResults() <= 1 && !unpacks)
    return {result};
  const Objects *results = result.getSequence();
  expect(results && results->size() == op.getNumResults(),
         "expected {} values, got {}", op.getNumResults(), result.str());
  return *results;
}

std::optional<Objects> Evaluator::resolve(Means means, aten::CallOp op,
                                          const Objects &operands,
                                          std::string &reason) {
  constexpr int64_t mostRecursion = 3;
  if (!resolver.resolve || llvm::count_if(resolving, [&](const Request &outer) {
                             return std::get<1>(outer) == op.getCallee();
                           }) > mostRecursion)
    return std::nullopt;
  Objects arguments;
  Request request{
      means, op.getCallee().str(),
      llvm::formatv("{0}", describe(Object::list(operands), arguments))};
  // Many of PyTorch's decompositions call the op that they decompose, which
  // would recurse without end.
  if (llvm::is_contained(resolving, request))
    return std::nullopt;
  Resolver::Answer answer = std::apply(resolver.resolve, request);
  if (answer.function.empty()) {
    reason = answer.reason;
    return std::nullopt;
  }

  auto &module = answers.emplace_back(
      mlir::parseSourceString<ModuleOp>(answer.function, op.getContext()));
  if (!module)
    unsupported("what stands in for it does not parse");
  module->walk([&](Operation *inner) { inner->setLoc(op.getLoc()); });
  resolving.push_back(request);
  llvm::scope_exit leave([&] { resolving.pop_back(); });

  size_t earlierFindings = findings.size();
  auto function = *module->getOps<mlir::func::FuncOp>().begin();
  Object result = run(function.front(), arguments).front();
  if (raised)
    raised->op = op.getQualifiedName();
  if (findings.size() == earlierFindings ||
      findings[earlierFindings].kind == RuleError::Kind::Fixed) {
    Objects results = result.getSequence() ? *result.getSequence() : Objects();
    results.resize(op.getNumResults(), Poison());
    return results;
  }

  // The user never called the ops inside the decomposition, so the error is
  // reported against the outer op.
  constexpr std::string_view needs = "its decomposition needs";
  Finding inner = findings[earlierFindings];
  findings.erase(findings.begin() + int64_t(earlierFindings), findings.end());
  if (means == Means::Fallback || inner.op == op.getQualifiedName() ||
      inner.reason.starts_with(needs))
    reason = inner.reason;
  else
    reason = fmt::format("{} {} ({})", needs, inner.op, inner.reason);
  return std::nullopt;
}

/// The resolver knows nothing of quantized tensors.
Objects Evaluator::evaluateOnQuantized(aten::CallOp op, const Objects &operands,
                                       bool hasRule) {
  std::optional<Object> result;
  if (isQuantized(operands.front()) && op.getNumResults() == 1)
    emitInOrder(emitter,
                [&] { result = callOnQuantized(op.getCallee(), operands); });
  if (result)
    return {*result};
  if (!hasRule)
    unsupported("it has no rule for quantized tensors");
  return applyRule(RuleSet::get(), op, operands);
}

Objects Evaluator::evaluateCall(aten::CallOp op, const Objects &operands) {
  constexpr StringRef noRule = "it has no rule";
  bool isOnComplex =
      involvesComplex(op.getCallee(), operands) &&
      RuleSet::getForComplex().knows(op.getCallee(), getWrites(op));
  const RuleSet &rules =
      isOnComplex ? RuleSet::getForComplex() : RuleSet::get();
  bool hasRule = rules.knows(op.getCallee(), getWrites(op));
  bool isOverridden = llvm::is_contained(resolver.overrides, op.getCallee()) ||
                      llvm::is_contained(resolver.overrides, op.getBaseName());
  if (isPoisonedFor(op, operands)) {
    if (!hasRule && !(resolver.knows && resolver.knows(op.getCallee().str())))
      unsupported("{}", noRule.str());
    return Objects(op.getNumResults(), Poison());
  }
  for (const Object &operand : operands)
    expectModelled(operand);

  std::string reason;
  if (isOverridden) {
    if (auto results = resolve(Means::Override, op, operands, reason))
      return *results;
    if (!reason.empty())
      unsupported("{}", reason);
  }
  if (llvm::any_of(operands, isQuantized))
    return evaluateOnQuantized(op, operands, hasRule);
  std::string refusal;
  try {
    emitInOrder(emitter,
                [&] { rules.check(op.getCallee(), operands, getWrites(op)); });
    if (hasRule)
      return applyRule(rules, op, operands);
  } catch (const RuleError &error) {
    // PyTorch has nothing that stands in for an operator of a container.
    if (error.kind != RuleError::Kind::Unsupported ||
        onlyMovesElements(op, operands))
      throw;
    refusal = error.what();
  }
  for (Means means : {Means::Decomposition, Means::Fallback}) {
    if (auto results = resolve(means, op, operands, reason))
      return *results;
    if (!reason.empty() && (refusal.empty() || means == Means::Fallback))
      refusal = reason;
  }
  unsupported("{}", refusal.empty() ? noRule.str() : refusal);
}
