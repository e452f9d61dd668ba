//===- CallEvaluator.cpp - Evaluates calls one at a time ------------------===//

#include "braze/Conversion/CallEvaluator.h"

#include "Builder/Complex.h"
#include "Evaluator/Evaluator.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace braze;
using namespace braze::rules;
using Result = CallEvaluator::Result;
using Outcome = CallEvaluator::Outcome;

namespace {
/// Thrown when a rule makes a size assumption that the caller has not accepted.
struct Assumption : std::exception {
  explicit Assumption(Shape sizes) : sizes(std::move(sizes)) {}
  Shape sizes;
};
} // namespace

class CallEvaluator::Impl {
public:
  Impl(Resolver resolver, DType defaultDType);

  Object toObject(const Operand &operand) const;
  Result describe(const Object &object);
  /// Notes the checks and fallbacks that have been emitted since the last use.
  void describeNewOps(Outcome &outcome);

  MLIRContext context{MLIRContext::Threading::DISABLED};
  /// Holds the primitives, which serve only to give values their types.
  Block body;
  Emitter emitter{&context};
  Resolver resolver;
  std::unique_ptr<Evaluator> evaluator;
  std::vector<Shape> accepted;

private:
  std::vector<Object> objects;
  Operation *lastSeen = nullptr;
};

CallEvaluator::Impl::Impl(Resolver given, DType defaultDType)
    : resolver(std::move(given)) {
  context.loadDialect<aten::AtenDialect, mlir::func::FuncDialect>();
  emitter.startBody(&body);
  emitter.defaultDType = defaultDType;
  emitter.reportsFixedSizes = false;
  emitter.onAssumption = [this](Size size, std::optional<Size> target) {
    Shape sizes = target ? Shape{size, *target} : Shape{size};
    if (!llvm::is_contained(accepted, sizes))
      throw Assumption(sizes);
  };
  Emitter::Scope scope(emitter);
  evaluator = std::make_unique<Evaluator>(emitter, resolver);
}

Object CallEvaluator::Impl::toObject(const Operand &operand) const {
  return std::visit(
      llvm::makeVisitor([](std::monostate) { return Object(); },
                        [&](Handle handle) { return objects.at(handle.index); },
                        [&](const std::vector<Operand> &list) {
                          std::vector<Object> elements;
                          elements.reserve(list.size());
                          for (const Operand &element : list)
                            elements.push_back(toObject(element));
                          return Object::list(std::move(elements));
                        },
                        [](const auto &constant) { return Object(constant); }),
      operand.value);
}

static void describeNumber(const Object &object, Result &result) {
  Tensor number = object.toTensor();
  if (number.dtype() == DType::Bool) {
    result.kind = Result::Kind::Boolean;
    result.size = prim::matchCondition(Emitter::unwrap(number));
  } else if (isFloat(number.dtype())) {
    result.kind = Result::Kind::Real;
    result.real = number.asDouble();
  } else {
    result.kind = Result::Kind::Integer;
    result.size = number.asSize();
  }
}

Result CallEvaluator::Impl::describe(const Object &object) {
  Result result{.handle = {objects.size()},
                .table = prim::getSizeTable(&context).shared_from_this()};
  objects.push_back(object);
  const auto *container = object.get<ContainerRef>();
  if (const auto *tensor = object.get<TensorRef>()) {
    result.kind = Result::Kind::Tensor;
    result.dtype = tensor->dtype();
    result.shape = tensor->shape();
    result.strides = tensor->peekStrides();
    result.identity = uintptr_t(tensor->getIdentity());
    result.storage = uintptr_t(&tensor->getCell());
  } else if (Parameter<ComplexRef>::accepts(object)) {
    ComplexRef parts = Parameter<ComplexRef>::from(object);
    result.kind = Result::Kind::Tensor;
    result.dtype = parts.dtype();
    result.shape = parts.real.shape();
    result.strides = parts.peekStrides();
    result.identity = uintptr_t(parts.real.getIdentity());
    result.storage = uintptr_t(&parts.real.getCell());
  } else if (container && (*container)->isTensor()) {
    result.kind = Result::Kind::Parts;
    result.shape = Parameter<Shape>::from((*container)->elements[1]);
    result.identity = result.storage = uintptr_t(container->get());
  } else if (const std::vector<Object> *elements = object.getSequence()) {
    result.kind = Result::Kind::Sequence;
    for (const Object &element : *elements)
      result.elements.push_back(describe(element));
  } else if (object.isNumber()) {
    describeNumber(object, result);
  } else if (object.is<None>()) {
    result.kind = Result::Kind::None;
  }
  return result;
}

void CallEvaluator::Impl::describeNewOps(Outcome &outcome) {
  auto first = lastSeen ? std::next(lastSeen->getIterator()) : body.begin();
  for (Operation &op : llvm::make_range(first, body.end())) {
    if (auto check = dyn_cast<prim::RequireOp>(op))
      outcome.sizes.push_back(check.getNonNegative());
    outcome.fallsBack |= isa<prim::CallOutOp>(op);
    lastSeen = &op;
  }
}

CallEvaluator::CallEvaluator(Resolver resolver, DType defaultDType)
    : impl(std::make_unique<Impl>(std::move(resolver), defaultDType)) {}

CallEvaluator::~CallEvaluator() = default;

SizeTable &CallEvaluator::getSizeTable() const {
  return impl->emitter.getSizeTable();
}

Size CallEvaluator::parseSize(const std::string &text) {
  mlir::ScopedDiagnosticHandler silence(
      &impl->context, [](mlir::Diagnostic &) { return success(); });
  auto parsed = llvm::dyn_cast_if_present<prim::SizeAttr>(
      mlir::parseAttribute("#prim.size<" + text + ">", &impl->context));
  if (!parsed)
    throw std::invalid_argument("'" + text + "' is no size");
  parsed.getValue().forEachUnknown([&](const Size::Atom *atom) {
    impl->emitter.addArgumentSymbol(atom->name);
  });
  return parsed.getValue();
}

Result CallEvaluator::addTensor(const Shape &shape, DType dtype, Role role) {
  Emitter::Scope scope(impl->emitter);
  Value value = impl->body.addArgument(
      toRealType(prim::getTensorType(&impl->context, shape, dtype)),
      impl->emitter.getUnknownLoc());
  std::optional<Shape> strides;
  if (role != Role::StridedWeight)
    strides = contiguousStrides(prim::shapeOf(value));
  TensorRef tensor(Emitter::wrap(value), strides);
  if (role != Role::Operand)
    tensor.pin(/*isArgument=*/role == Role::Argument);
  return impl->describe(isComplex(dtype) ? Object(ComplexRef::fromPairs(tensor))
                                         : tensor);
}

void CallEvaluator::accept(const Shape &sizes) {
  impl->accepted.push_back(sizes);
}

Outcome CallEvaluator::call(const std::string &callee,
                            const std::vector<Operand> &operands,
                            const std::vector<int64_t> &writes,
                            unsigned resultCount) {
  Emitter::Scope scope(impl->emitter);
  Object given = impl->toObject({operands});
  std::vector<std::pair<const Cell *, uint64_t>> cells;
  given.forEachLeaf([&](const Object &leaf) {
    if (const auto *tensor = leaf.get<TensorRef>())
      cells.emplace_back(&tensor->getCell(), tensor->getCell().writeCount);
  });

  const Cell &randomState = getRandomState().getCell();
  uint64_t draws = randomState.writeCount;

  OpBuilder detached(&impl->context);
  mlir::OwningOpRef<aten::CallOp> op = aten::CallOp::create(
      detached, detached.getUnknownLoc(),
      SmallVector<Type>(resultCount, aten::ValueType::get(&impl->context)),
      callee, ValueRange(), detached.getDenseI64ArrayAttr(writes));
  Outcome outcome{.table = getSizeTable().shared_from_this()};
  try {
    for (const Object &result :
         impl->evaluator->runAlone(*op, *given.getSequence()))
      outcome.results.push_back(impl->describe(result));
  } catch (const Assumption &assumption) {
    return {.kind = Outcome::Kind::Assumption,
            .sizes = assumption.sizes,
            .table = outcome.table};
  } catch (const RuleError &error) {
    impl->describeNewOps(outcome);
    return {error.kind == RuleError::Kind::Invalid ? Outcome::Kind::Invalid
                                                   : Outcome::Kind::Unsupported,
            error.what()};
  }
  impl->describeNewOps(outcome);
  outcome.drawsRandomNumbers = randomState.writeCount != draws;
  for (auto [cell, writeCount] : cells)
    if (cell->writeCount != writeCount)
      outcome.written.push_back(uintptr_t(cell));
  return outcome;
}
