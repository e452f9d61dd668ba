//===- Importer.cpp - Translates TorchScript graphs -----------------------===//

#include "Constants.h"
#include "SourceFrames.h"
#include "braze/Support/SizeTable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/ScopeExit.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/ir.h>

using namespace braze;
using namespace braze::torchscript;
namespace jit = torch::jit;

namespace {
/// What a graph's value stands for. Modules exist only here: their attributes
/// are read, and their methods inlined, during the import.
struct Operand {
  Value value;
  c10::intrusive_ptr<c10::ivalue::Object> module;
  std::string path;
};
using Operands = SmallVector<Operand>;

/// One call of a function.
struct Activation {
  explicit Activation(SourceSite caller) : caller(std::move(caller)) {}

  SourceSite caller;
  DenseMap<const jit::Value *, Operand> operands;
};

class Importer {
public:
  Importer(const Request &request, mlir::func::FuncOp function)
      : request(request), function(function), builder(function.getContext()),
        modules(request.wrapped.empty() && !request.arguments.empty()
                    ? request.arguments[0]
                    : c10::IValue()),
        constants(function.front(), request.inputs, request.weights, modules) {
    builder.setInsertionPointToEnd(&function.front());
  }

  Imported run();

private:
  Operand wrap(const c10::IValue &value, const std::string &path);
  Operand getAttribute(const Operand &owner, const std::string &name);
  SmallVector<Value> unwrap(ArrayRef<Operand> operands);
  SourceSite getSite(const jit::Node &node, const Activation &activation) const;

  Operands inlineCall(jit::Function &callee, ArrayRef<Operand> arguments,
                      SourceSite caller);
  std::optional<Operands> inlineMethod(jit::Node &node, const std::string &name,
                                       const Operands &arguments,
                                       const Activation &activation);
  Operands importBlock(jit::Block &block, ArrayRef<Operand> arguments,
                       Activation &activation);
  void importRegion(jit::Block &block, mlir::Region &region,
                    Activation &activation);
  /// Handles constants, calls to inline and other nodes that need no op of
  /// their own. Returns none if the node is left to `translate`.
  std::optional<Operands> resolve(jit::Node &node, const Operands &inputs,
                                  const Activation &activation);
  Operation *translate(jit::Node &node, const Operands &operands,
                       Activation &activation);
  Value extractGuards(Value result);

  const Request &request;
  mlir::func::FuncOp function;
  OpBuilder builder;
  ModuleTree modules;
  Constants constants;
  /// The functions whose calls are being inlined.
  SmallVector<const jit::Function *> callees;
};
} // namespace

static Operands toOperands(ValueRange values) {
  return llvm::map_to_vector(values,
                             [](Value value) { return Operand{value}; });
}

Operand Importer::wrap(const c10::IValue &value, const std::string &path) {
  if (value.isModule())
    return {{}, value.toObject(), path};
  return {constants.get(value, path)};
}

Operand Importer::getAttribute(const Operand &owner, const std::string &name) {
  bool isWrapper = name == request.wrapped &&
                   owner.module == request.arguments[0].toObject();
  std::string path = owner.path.empty() ? name : owner.path + "." + name;
  return wrap(owner.module->getAttr(name), isWrapper ? "" : path);
}

SmallVector<Value> Importer::unwrap(ArrayRef<Operand> operands) {
  return llvm::map_to_vector(operands, [&](const Operand &operand) {
    TORCH_CHECK(operand.module || operand.value,
                "a function is used as a value");
    return operand.module ? constants.get(operand.module, {}) : operand.value;
  });
}

SourceSite Importer::getSite(const jit::Node &node,
                             const Activation &activation) const {
  SourceFrames frames(node.sourceRange(), request.wrapperFile);
  return {frames.isWhole ? frames.stack
                         : join(frames.stack, activation.caller.stack),
          activation.caller.module};
}

Operands Importer::inlineCall(jit::Function &callee,
                              ArrayRef<Operand> arguments, SourceSite caller) {
  TORCH_CHECK(!llvm::is_contained(callees, &callee), "the function ",
              callee.name(), " calls itself");
  callees.push_back(&callee);
  llvm::scope_exit leave([&] { callees.pop_back(); });
  callee.ensure_defined();
  Activation activation{std::move(caller)};
  return importBlock(*jit::toGraphFunction(callee).graph()->block(), arguments,
                     activation);
}

std::optional<Operands> Importer::inlineMethod(jit::Node &node,
                                               const std::string &name,
                                               const Operands &arguments,
                                               const Activation &activation) {
  const Operand &owner = arguments[0];
  c10::ClassTypePtr type = owner.module
                               ? owner.module->type()
                               : node.input(0)->type()->cast<c10::ClassType>();
  jit::Function *method = type ? type->findMethod(name) : nullptr;
  if (!method || !method->isGraphFunction())
    return std::nullopt;
  SourceSite site = getSite(node, activation);
  return inlineCall(*method, arguments,
                    {site.stack, owner.module ? owner.path : site.module});
}

/// Refuses a node whose operands, results and blocks do not suit its kind. Only
/// a graph that was written by hand has one.
static void expectWellFormed(const jit::Node &node) {
  size_t inputs = node.inputs().size(), outputs = node.outputs().size();
  c10::ArrayRef<const jit::Block *> blocks = node.blocks();
  auto has = [&](size_t wantedInputs, size_t wantedOutputs) {
    return inputs == wantedInputs && outputs == wantedOutputs && blocks.empty();
  };
  auto haveArity = [&](size_t count, size_t arguments, size_t results) {
    return blocks.size() == count &&
           llvm::all_of(blocks, [&](const jit::Block *block) {
             return block->inputs().size() == arguments &&
                    block->outputs().size() == results;
           });
  };
  bool isWellFormed = [&] {
    switch (node.kind()) {
    case c10::prim::If:
      return inputs == 1 && haveArity(2, 0, outputs);
    case c10::prim::Loop:
      return inputs == outputs + 2 && haveArity(1, outputs + 1, outputs + 1);
    case c10::prim::Constant:
    case c10::prim::CreateObject:
      return has(0, 1);
    case c10::prim::GetAttr:
    case c10::prim::isinstance:
    case c10::prim::Enter:
    case c10::prim::Exit:
      return has(1, 1);
    case c10::prim::SetAttr:
      return has(2, 0);
    case c10::prim::RaiseException:
      return has(1, 0) || has(2, 0);
    case c10::prim::TupleUnpack:
      return has(1, outputs);
    case c10::prim::ListConstruct:
    case c10::prim::TupleConstruct:
      return has(inputs, 1);
    case c10::prim::DictConstruct:
      return has(inputs / 2 * 2, 1);
    case c10::prim::CallFunction:
      return inputs > 0 && node.input(0)->type()->cast<c10::FunctionType>();
    case c10::prim::CallMethod:
      return inputs > 0;
    default:
      return true;
    }
  }();
  TORCH_CHECK(isWellFormed, "a ", node.kind().toQualString(), " cannot have ",
              inputs, " operands, ", outputs, " results and ", blocks.size(),
              " blocks such as these");
}

Operands Importer::importBlock(jit::Block &block, ArrayRef<Operand> arguments,
                               Activation &activation) {
  auto define = [&](c10::ArrayRef<jit::Value *> values, ArrayRef<Operand> as) {
    for (auto [value, operand] : llvm::zip(values, as))
      activation.operands[value] = operand;
  };
  auto lookUp = [&](c10::ArrayRef<jit::Value *> values) {
    Operands operands;
    for (const jit::Value *value : values) {
      auto found = activation.operands.find(value);
      TORCH_CHECK(found != activation.operands.end(), "%", value->debugName(),
                  " is used where it has no value");
      operands.push_back(found->second);
    }
    return operands;
  };

  define(block.inputs(), arguments);
  for (jit::Node *node : block.nodes()) {
    expectWellFormed(*node);
    Operands inputs = lookUp(node->inputs());
    if (std::optional<Operands> outputs = resolve(*node, inputs, activation))
      define(node->outputs(), *outputs);
    else
      define(node->outputs(),
             toOperands(translate(*node, inputs, activation)->getResults()));
  }
  return lookUp(block.outputs());
}

void Importer::importRegion(jit::Block &block, mlir::Region &region,
                            Activation &activation) {
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&region);
  for (size_t i = 0; i < block.inputs().size(); ++i)
    body->addArgument(builder.getType<aten::ValueType>(), region.getLoc());
  SmallVector<Value> results =
      unwrap(importBlock(block, toOperands(body->getArguments()), activation));
  aten::YieldOp::create(builder, region.getLoc(), results);
}

std::optional<Operands> Importer::resolve(jit::Node &node,
                                          const Operands &inputs,
                                          const Activation &activation) {
  switch (node.kind()) {
  case c10::prim::Constant:
    if (node.output()->type()->cast<c10::FunctionType>())
      return Operands{{}};
    if (std::optional<c10::IValue> value = jit::toIValue(node.output()))
      return Operands{wrap(*value, {})};
    break;
  case c10::prim::GetAttr:
    if (inputs[0].module &&
        !modules.mayChange(*inputs[0].module, node.s(c10::attr::name)))
      return Operands{getAttribute(inputs[0], node.s(c10::attr::name))};
    break;
  case c10::prim::CallFunction: {
    jit::Function *callee =
        node.input(0)->type()->expectRef<c10::FunctionType>().function();
    return inlineCall(*callee, ArrayRef(inputs).drop_front(),
                      getSite(node, activation));
  }
  case c10::prim::CallMethod:
    return inlineMethod(node, node.s(c10::attr::name), inputs, activation);
  case c10::prim::fork: {
    Activation task(getSite(node, activation));
    return importBlock(*node.g(c10::attr::Subgraph)->block(), inputs, task);
  }
  case c10::prim::Enter:
    return inlineMethod(node, "__enter__", inputs, activation);
  case c10::prim::Exit: {
    Operand none = wrap({}, {});
    return inlineMethod(node, "__exit__", {inputs[0], none, none, none},
                        activation);
  }
  case c10::prim::TupleUnpack:
    // Traced submodules pass guards up in tuples.
    if (auto tuple = unwrap(inputs)[0].getDefiningOp<aten::TupleOp>();
        tuple && tuple.getElements().size() == node.outputs().size())
      return toOperands(tuple.getElements());
    break;
  default:
    break;
  }
  return std::nullopt;
}

/// The overload, and the operands that it writes.
static std::pair<std::string, Axes> describeCall(const jit::Node &node) {
  std::string name = node.kind().is_aten() ? node.kind().toUnqualString()
                                           : node.kind().toQualString();
  Axes writes;
  if (const c10::FunctionSchema *schema = node.maybeSchema()) {
    if (!schema->overload_name().empty())
      name += "." + schema->overload_name();
    for (auto [index, argument] : llvm::enumerate(schema->arguments()))
      if (argument.alias_info() && argument.alias_info()->isWrite() &&
          index < node.inputs().size())
        writes.push_back(int64_t(index));
  }
  return {name, writes};
}

Operation *Importer::translate(jit::Node &node, const Operands &operands,
                               Activation &activation) {
  Location loc = getSite(node, activation).toLocation(builder.getContext());
  SmallVector<Type> types(node.outputs().size(),
                          builder.getType<aten::ValueType>());
  auto call = [&](StringRef callee, ValueRange arguments) {
    return aten::CallOp::create(builder, loc, types, callee, arguments,
                                nullptr);
  };
  auto attributeName = [&] {
    return constants.get(node.s(c10::attr::name), {});
  };
  SmallVector<Value> inputs;
  if (node.kind() == c10::prim::GetAttr || node.kind() == c10::prim::SetAttr) {
    const std::string &name = node.s(c10::attr::name);
    if (operands[0].module && modules.mayChange(*operands[0].module, name))
      inputs.push_back(constants.getHolder(*operands[0].module, name));
  }
  llvm::append_range(inputs,
                     unwrap(ArrayRef(operands).drop_front(inputs.size())));
  Operation *op = nullptr;
  switch (node.kind()) {
  case c10::prim::CreateObject:
    return call("prim::CreateObject", constants.getType(node.output()->type()));
  case c10::prim::GetAttr:
    return call("prim::GetAttr", {inputs[0], attributeName()});
  case c10::prim::SetAttr:
    return call("prim::SetAttr", {inputs[0], attributeName(), inputs[1]});
  case c10::prim::unchecked_cast:
    // A cast that excludes None becomes an unwrap, which lets the evaluator
    // drop the case in which the value is None.
    return call(
        node.outputs().size() == 1 &&
                !c10::NoneType::get()->isSubtypeOf(*node.output()->type())
            ? "prim::unchecked_unwrap_optional"
            : "prim::unchecked_cast",
        inputs);
  case c10::prim::isinstance: {
    SmallVector<Value> options{constants.get("Union", {})};
    for (const c10::TypePtr &type : node.tys(c10::attr::types))
      options.push_back(constants.getType(type));
    return call("prim::isinstance",
                {inputs[0], aten::TupleOp::create(builder, loc, options,
                                                  mlir::ArrayAttr())});
  }

  case c10::prim::ListConstruct:
    return aten::ListOp::create(builder, loc, inputs, /*frozen=*/false);
  case c10::prim::TupleConstruct:
    return aten::TupleOp::create(builder, loc, inputs,
                                 getFieldNames(builder, node.output()->type()));
  case c10::prim::DictConstruct:
    return aten::DictOp::create(builder, loc, inputs, /*frozen=*/false);
  case c10::prim::RaiseException:
    return aten::RaiseOp::create(builder, loc, inputs[0]);
  case c10::prim::If:
    op = aten::IfOp::create(builder, loc, types, inputs[0]);
    break;
  case c10::prim::Loop:
    op = aten::LoopOp::create(builder, loc, types, inputs[0], inputs[1],
                              ArrayRef(inputs).drop_front(2));
    break;
  default: {
    auto [callee, writes] = describeCall(node);
    return aten::CallOp::create(
        builder, loc, types, callee, inputs,
        writes.empty() ? nullptr : builder.getDenseI64ArrayAttr(writes));
  }
  }
  for (auto [block, region] : llvm::zip(node.blocks(), op->getRegions()))
    importRegion(*block, region, activation);
  return op;
}

/// Turns the guards at the end of the result into `aten.guard` ops. Each goes
/// where its condition is computed, so that it fails before any op that relies
/// on the traced value.
Value Importer::extractGuards(Value result) {
  if (request.guards.empty())
    return result;
  auto tuple = result.getDefiningOp<aten::TupleOp>();
  TORCH_CHECK(tuple && tuple.getElements().size() >= request.guards.size(),
              "the trace has lost its guards");
  ValueRange elements = tuple.getElements();
  for (auto [condition, message] :
       llvm::zip(elements.take_back(request.guards.size()), request.guards)) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(condition);
    aten::GuardOp::create(builder, condition.getLoc(), condition, message);
  }
  return aten::TupleOp::create(builder, tuple.getLoc(),
                               elements.drop_back(request.guards.size()),
                               mlir::ArrayAttr());
}

Imported Importer::run() {
  Operands arguments;
  for (auto [argument, parameter] : llvm::zip(
           request.arguments, request.function->getSchema().arguments())) {
    // A default value is shared by all calls, so the function never owns it.
    const std::optional<c10::IValue> &preset = parameter.default_value();
    bool isOwned = request.ownsArguments && !argument.isModule() &&
                   !(preset && preset->isSameIdentity(argument));
    arguments.push_back(isOwned ? Operand{constants.getOwned(argument)}
                                : wrap(argument, {}));
  }
  for (const Input &input : request.inputs) {
    if (!input.numberArgument)
      continue;
    Value tensor = constants.get(input.marker, {});
    arguments[*input.numberArgument] = {
        aten::CallOp::create(builder, tensor.getLoc(), tensor.getType(), "item",
                             tensor, nullptr)
            .getResult(0)};
  }
  Value result = extractGuards(
      unwrap(inlineCall(*request.function, arguments, {})).front());
  mlir::func::ReturnOp::create(builder, result.getLoc(), result);

  mlir::ScopedDiagnosticHandler quiet(
      builder.getContext(), [](mlir::Diagnostic &) { return success(); });
  TORCH_CHECK(succeeded(mlir::verify(function)),
              "the graph uses a value outside the block that defines it");

  Imported imported{{}, std::move(constants.weights)};
  llvm::raw_string_ostream stream(imported.program);
  function->getParentOp()->print(stream,
                                 mlir::OpPrintingFlags().enableDebugInfo());
  return imported;
}

Imported torchscript::import(const Request &request) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<aten::AtenDialect, mlir::func::FuncDialect>();
  OpBuilder builder(&context);
  Location loc = builder.getUnknownLoc();
  mlir::OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  builder.setInsertionPointToEnd(module->getBody());

  SmallVector<Type> types;
  SmallVector<mlir::DictionaryAttr> names;
  for (const Input &input : request.inputs) {
    Shape shape;
    for (const Dimension &size : input.shape)
      shape.push_back(
          size.index() == 0
              ? Size(std::get<0>(size))
              : prim::getSizeTable(&context).getSymbol(std::get<1>(size)));
    types.push_back(input.isUntyped
                        ? Type(builder.getType<aten::ValueType>())
                        : prim::getTensorType(&context, shape, input.dtype));
    names.push_back(builder.getDictionaryAttr(builder.getNamedAttr(
        prim::nameAttrName, builder.getStringAttr(input.name))));
  }
  auto function = mlir::func::FuncOp::create(
      builder, loc, request.name,
      builder.getFunctionType(types, builder.getType<aten::ValueType>()));
  function.setAllArgAttrs(names);
  if (c10::ScalarType type = c10::get_default_dtype_as_scalartype();
      type != c10::kFloat)
    function->setAttr(aten::defaultDTypeAttrName,
                      builder.getStringAttr(getInfo(DType(type)).name));
  function.addEntryBlock();
  return Importer(request, function).run();
}
