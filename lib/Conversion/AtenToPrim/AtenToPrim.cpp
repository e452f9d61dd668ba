//===- AtenToPrim.cpp - Converts whole functions from aten to prim --------===//

#include "Builder/Complex.h"
#include "Builder/Text.h"
#include "Evaluator/Attributes.h"
#include "braze/Conversion/Passes.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <deque>

namespace braze {
#define GEN_PASS_DEF_CONVERTATENTOPRIMPASS
#include "braze/Conversion/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::rules;
using mlir::func::FuncOp;
namespace json = llvm::json;

/// The value of a tensor or a number. A complex tensor gets a last axis that
/// holds its two parts.
static Value readWhole(const Object &object) {
  return Emitter::unwrap(
      Parameter<ComplexRef>::accepts(object)
          ? Parameter<ComplexRef>::from(object).getPairs().read()
          : object.toTensor());
}

/// Appends the tensors in `object` to `results`, and returns the structure that
/// holds them, in the form that docs/file-format.md gives. `place` says where
/// in the result it lies.
static json::Value flatten(const Object &given, std::vector<Object> &results,
                           const std::string &place = "") {
  Object object = given.narrow().mergeNumbers();
  if (object.is<Choice>())
    unsupported(
        "depending on data or on a dynamic size, the model returns {}{}",
        object.describe(), place);
  if (const PackedList *list = object.getPacked();
      list && !list->getLength().isConstant())
    unsupported("the model returns {}; stack or concatenate it", object.str());
  unpackList(object);
  if (object.is<None>())
    return json::Object{{"constant", nullptr}};
  if (const auto *text = object.get<std::string>())
    return json::Object{{"constant", json::fixUTF8(expectExact(*text))}};
  if (Parameter<Tensor>::accepts(object) ||
      Parameter<ComplexRef>::accepts(object)) {
    results.push_back(object);
    return object.isNumber() ? "number" : "tensor";
  }
  const auto *reference = object.get<ContainerRef>();
  if (!reference || (*reference)->isTensor() || isComplex(object) ||
      (*reference)->className.starts_with("member of "))
    unsupported("the model returns {}", object.str());

  const Container &container = **reference;
  container.expectCurrent();
  json::Array children, keys;
  bool isDict = container.kind == Container::Kind::Dict;
  for (auto [position, element] : llvm::enumerate(container.elements)) {
    if (!isDict)
      children.push_back(flatten(element, results, place));
    else if (position % 2)
      children.push_back(
          flatten(element, results,
                  " as '" + container.elements[position - 1].str() + "'"));
    else if (element.is<Size>())
      keys.push_back(getStatic(*element.get<Size>()));
    else if (element.is<std::string>())
      keys.push_back(std::string(expectExact(element.str())));
    else
      unsupported("the model returns a dict whose key is {}", element.str());
  }
  if (isDict)
    return json::Object{{"dict", std::move(children)},
                        {"keys", std::move(keys)}};
  if (container.kind == Container::Kind::List)
    return json::Object{{"list", std::move(children)}};
  json::Object tuple{{"tuple", std::move(children)}};
  if (!container.fields.empty())
    tuple["keys"] = json::Array(container.fields);
  return tuple;
}

static bool isConverted(FuncOp function) {
  return llvm::all_of(function.getResultTypes(),
                      llvm::IsaPred<prim::TensorType>);
}

static std::optional<DType> getDefaultDType(FuncOp function) {
  Attribute given = function->getAttr(aten::defaultDTypeAttrName);
  if (!given)
    return DType::Float32;
  auto name = dyn_cast<mlir::StringAttr>(given);
  std::optional<DType> dtype = dtypeFromName(name ? name.getValue() : "");
  return dtype && isFloat(*dtype) ? dtype : std::nullopt;
}

/// Refuses a function that is neither of the aten stage nor of the prim stage.
static LogicalResult verifySignature(FuncOp function) {
  if (function.isExternal() || !function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(),
                    llvm::IsaPred<prim::TensorType>))
    return function.emitError("needs one block whose arguments are tensors of "
                              "known types");
  if (!isConverted(function) && function.getNumResults() != 1)
    return function.emitError("must return one !aten.value");
  if (!getDefaultDType(function))
    return function.emitError("needs a float's name as its default dtype");
  return success();
}

static void addArgumentSymbols(Emitter &emitter, FuncOp function) {
  for (mlir::BlockArgument argument : function.getArguments())
    for (Size size : prim::shapeOf(argument))
      size.forEachUnknown([&](const Size::Atom *atom) {
        emitter.addArgumentSymbol(atom->name);
      });
}

namespace {
/// One evaluation of a function, which may become its new body.
class Draft {
public:
  Draft(FuncOp function, const Resolver &resolver, Attributes &attributes);

  /// Whether this evaluation found new values for some module attribute, so
  /// that all functions must be evaluated again.
  bool hasWidened() const { return widened; }
  LogicalResult finish(StateLowering &state);

private:
  FuncOp function;
  Location loc;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  Emitter emitter;
  std::optional<Evaluator> evaluator;
  Attributes::Call call;
  Object result;
  bool widened = false;
};
} // namespace

Draft::Draft(FuncOp function, const Resolver &resolver, Attributes &attributes)
    : function(function), loc(function.front().getTerminator()->getLoc()),
      emitter(function.getContext()), call(attributes) {
  Emitter::Scope scope(emitter);
  emitter.startBody(body.get());
  emitter.defaultDType = getDefaultDType(function).value_or(DType::Float32);
  addArgumentSymbols(emitter, function);
  Evaluator &own = evaluator.emplace(emitter, resolver);
  own.openAttribute = [&](StringRef path, const Object &imported) {
    return call.open(path, imported);
  };
  for (mlir::BlockArgument argument : function.getArguments())
    own.bind(argument, body->addArgument(toRealType(argument.getType()),
                                         argument.getLoc()));
  result = own.run(function.front(), {}).front();
  if (!own.hasFailed())
    widened = call.widen(own);
}

LogicalResult Draft::finish(StateLowering &state) {
  assert(evaluator);
  Emitter::Scope scope(emitter);
  std::vector<Object> leaves;
  SmallVector<Value> results;
  json::Value structure = nullptr;
  Writes writes;
  if (!evaluator->hasFailed())
    evaluator->attempt(loc, "prim::Return", [&] {
      // Counting refuses a container that has grown past a limit since it was
      // put into another.
      result.countItems();
      structure = flatten(result, leaves);
      results = llvm::map_to_vector(leaves, readWhole);
      for (const auto &[root, tensor] : evaluator->getRoots())
        if (Value now = readWhole(tensor); now != root)
          writes.emplace_back(root, now);
    });
  if (!evaluator->hasFailed())
    call.close(*evaluator, state, writes);
  evaluator->report();
  if (evaluator->hasFailed())
    return failure();

  size_t firstWrite = results.size();
  llvm::append_range(results, llvm::make_second_range(writes));
  mlir::func::ReturnOp::create(emitter, loc, results);
  for (mlir::BlockArgument argument : function.getArguments())
    if (isComplex(prim::dtypeOf(argument)))
      function.setArgAttr(argument.getArgNumber(), complexAttrName,
                          emitter.getUnitAttr());
  function.eraseBody();
  function.getBody().push_back(body.release());
  function.setType(emitter.getFunctionType(function.front().getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  for (auto [i, leaf] : llvm::enumerate(leaves))
    if (isComplex(leaf))
      function.setResultAttr(i, complexAttrName, emitter.getUnitAttr());
  function->removeAttr(aten::defaultDTypeAttrName);
  function->setAttr(prim::resultStructureAttrName,
                    emitter.getStringAttr(llvm::formatv("{0}", structure)));
  for (auto [i, write] : llvm::enumerate(writes))
    state.addWrite(function, firstWrite + i, write.first);
  prim::eraseDeadOps(function.front());
  if (emitter.needsContiguousArguments)
    function->setAttr(prim::contiguousAttrName, emitter.getUnitAttr());
  if (call.changesAny())
    function->setAttr(prim::changesAttributesAttrName, emitter.getUnitAttr());
  return success();
}

namespace {
struct ConvertAtenToPrimPass
    : braze::impl::ConvertAtenToPrimPassBase<ConvertAtenToPrimPass> {
  void runOnOperation() override {
    Emitter names(&getContext());
    SmallVector<FuncOp> functions;
    for (auto function : getOperation().getOps<FuncOp>()) {
      if (failed(verifySignature(function))) {
        signalPassFailure();
        continue;
      }
      addArgumentSymbols(names, function);
      if (!isConverted(function))
        functions.push_back(function);
    }

    // Calls may come in any order, so all functions are evaluated again until
    // none gives an attribute a new kind of value. The earlier drafts stay
    // alive, because `attributes` refers to their values.
    Attributes attributes(getOperation(), names);
    std::deque<Draft> drafts;
    for (bool isChanging = true; isChanging;) {
      isChanging = false;
      for (FuncOp function : functions)
        isChanging |=
            drafts.emplace_back(function, resolver, attributes).hasWidened();
    }

    StateLowering state;
    for (Draft &draft :
         llvm::drop_begin(drafts, drafts.size() - functions.size()))
      if (failed(draft.finish(state)))
        signalPassFailure();
    if (failed(attributes.finish(getOperation(), state)))
      signalPassFailure();
    state.apply(getOperation());
  }

  Resolver resolver;
};
} // namespace

std::unique_ptr<mlir::Pass>
braze::createConvertAtenToPrimPass(Resolver resolver) {
  auto pass = std::make_unique<ConvertAtenToPrimPass>();
  pass->resolver = std::move(resolver);
  return pass;
}
