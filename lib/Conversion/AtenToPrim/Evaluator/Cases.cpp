//===- Cases.cpp - Calls that are given choices or packed lists -----------===//

#include "Builder/RuleSet.h"
#include "Evaluator.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace braze;
using namespace braze::rules;
using Objects = std::vector<Object>;

namespace {
/// How much of its operands a call looks at. The rest it only passes on.
struct Reach {
  size_t operandCount = SIZE_MAX;
  /// Whether it looks at what containers hold.
  bool isDeep = true;
};
} // namespace

static Reach getReach(aten::CallOp op) {
  if (op.getCallee() == "add_.t")
    return {SIZE_MAX, false};
  return llvm::StringSwitch<Reach>(op.getBaseName())
      .Case("prim::unchecked_cast", {0, false})
      .Case("append", {1, false})
      .Cases({"prim::SetAttr", "_set_item", "insert"}, {2, false})
      .Cases({"prim::GetAttr",
              "__getitem__",
              "prim::TupleIndex",
              "prim::TupleUnpack",
              "prim::ListUnpack",
              "len",
              "pop",
              "select",
              "Delete",
              "setdefault",
              "dict",
              "wait",
              "get",
              "keys",
              "values",
              "items",
              "update",
              "reverse",
              "list",
              "copy",
              "extend",
              "clear",
              "__is__",
              "__isnot__",
              "_unwrap_optional",
              "prim::unchecked_unwrap_optional"},
             {SIZE_MAX, false})
      .Default({});
}

bool rules::onlyMovesElements(aten::CallOp op, ArrayRef<Object> operands) {
  const auto *container =
      operands.empty() ? nullptr : operands[0].get<ContainerRef>();
  return container && !(*container)->isTensor() && !(*container)->packed &&
         !getReach(op).isDeep && RuleSet::get().knows(op.getCallee(), {});
}

bool rules::isPoisonedFor(aten::CallOp op, ArrayRef<Object> operands) {
  if (!onlyMovesElements(op, operands))
    return isPoisoned(operands);
  // A container whose contents are unknown holds one poison and nothing else. A
  // dict's rules also read its keys.
  const Container &container = **operands[0].get<ContainerRef>();
  bool isDict = container.kind == Container::Kind::Dict;
  return isPoisoned(operands.drop_front()) ||
         llvm::any_of(
             ArrayRef<Object>(container.elements)
                 .take_front(isDict ? SIZE_MAX : 1),
             [](const Object &element) { return element.is<Poison>(); });
}

/// Whether the call never looks at a list's elements, so that a packed list can
/// stay packed.
static bool ignoresElements(aten::CallOp op) {
  return llvm::is_contained({"__is__", "__isnot__", "_unwrap_optional",
                             "prim::unchecked_unwrap_optional"},
                            op.getBaseName());
}

/// Visits `object`, and with `isDeep` all that it holds.
static void walk(const Object &object, bool isDeep,
                 function_ref<void(const Object &)> visit) {
  visit(object);
  if (const auto *container = object.get<ContainerRef>(); container && isDeep)
    for (const Object &element : (*container)->elements)
      walk(element, isDeep, visit);
}

/// As `Object::narrow`, at any depth. A container that holds a choice is
/// copied.
static Object narrowAll(const Object &object) {
  Object narrowed = object.narrow();
  const auto *container = narrowed.get<ContainerRef>();
  bool holdsChoice = false;
  narrowed.forEachLeaf(
      [&](const Object &leaf) { holdsChoice |= leaf.is<Choice>(); });
  if (!container || !holdsChoice)
    return narrowed;
  auto copy = std::make_shared<Container>(**container);
  copy->frozen = true;
  for (Object &element : copy->elements)
    element = narrowAll(element);
  return copy;
}

static Objects takeApart(const PackedList &list, int64_t count) {
  requireEqual(list.getLength(), count,
               "a list has {} elements, and is unpacked into {}");
  Objects elements;
  for (int64_t i = 0; i < count; ++i)
    elements.push_back(list.getElement(i));
  return elements;
}

/// Returns a packed copy of `list` if the index is known only at run time, and
/// otherwise `list`. Outside control flow a list of numbers is not packed, so
/// the index must then be a constant.
static Object packToIndex(const Object &list, const Object &index) {
  const auto *container = list.get<ContainerRef>();
  if (!container || (*container)->kind != Container::Kind::List ||
      !index.isNumber() || index.toTensor().asDouble())
    return list;
  std::optional<PackedList::Form> form = PackedList::Form::ofList(list);
  if (!form || (form->holdsNumbers && !Speculation::isActive()))
    return list;
  return PackedList::from(list, *form).toObject();
}

void rules::unpackList(const Object &list) {
  constexpr int64_t mostElements = 4096;
  const PackedList *packed = list.getPacked();
  if (!packed)
    return;
  std::optional<int64_t> length = packed->getLength().getConstant();
  if (!length || *length > mostElements)
    unsupported("it needs the length of a list, which depends on data or on a "
                "dynamic size");
  Objects elements = takeApart(*packed, *length);
  const ContainerRef &container = *list.get<ContainerRef>();
  Speculation::touch(container);
  container->elements = std::move(elements);
  container->packed.reset();
}

Objects Evaluator::evaluateCases(aten::CallOp op, Objects operands) {
  if (isPoisonedFor(op, operands))
    return evaluateCall(op, operands);
  Reach reach = getReach(op);
  llvm::MutableArrayRef<Object> seen =
      llvm::MutableArrayRef(operands).take_front(reach.operandCount);
  std::optional<Choice> choice;
  for (Object &operand : seen) {
    operand = reach.isDeep ? narrowAll(operand) : operand.narrow();
    walk(operand, reach.isDeep, [&](const Object &part) {
      spend(0, part.is<std::string>() ? 1 + part.countOwnItems() : 1);
      if (const auto *container = part.get<ContainerRef>())
        (*container)->expectCurrent();
      if (!choice && part.is<Choice>())
        choice = *part.get<Choice>();
    });
  }
  if (choice)
    return splitCases(op, operands, *choice);

  if (op.getBaseName() == "prim::ListUnpack" && operands.size() == 1 &&
      operands[0].getPacked())
    return takeApart(*operands[0].getPacked(), op.getNumResults());
  if (!canUnroll && op.getBaseName() == "__getitem__" && operands.size() == 2)
    operands[0] = packToIndex(operands[0], operands[1]);

  const RuleSet &forPacked = RuleSet::getForPackedLists();
  if (llvm::any_of(seen, [](const Object &x) { return x.getPacked(); }) &&
      forPacked.knows(op.getCallee(), {}))
    return applyRule(forPacked, op, operands);
  if (!ignoresElements(op))
    for (const Object &operand : seen)
      walk(operand, reach.isDeep, unpackList);
  return evaluateCall(op, operands);
}

/// Whether a case only computed scalars, with no side effects, so that it is
/// cheap and safe to run on every path.
static bool isAnswerAlone(Block &block, const Path &path) {
  bool holdsTensor = false;
  for (const Object &variable : path.variables)
    walk(variable, /*isDeep=*/true, [&](const Object &part) {
      holdsTensor |=
          part.is<TensorRef>() || part.is<Choice>() || part.getPacked();
    });
  return !holdsTensor && path.effects.cells.empty() &&
         path.effects.containers.empty() &&
         llvm::all_of(block, [](Operation &op) {
           return mlir::isMemoryEffectFree(&op) && op.getNumRegions() == 0 &&
                  llvm::all_of(op.getOperands(), [](Value operand) {
                    return prim::shapeOf(operand).empty();
                  });
         });
}

std::optional<Objects>
Evaluator::answerForEach(const Choice &choice, size_t resultCount,
                         function_ref<Objects()> runCase) {
  Axes live = choice.listLive();
  size_t earlierFindings = findings.size();
  std::vector<Outcome> cases;
  for (int64_t option : live) {
    Outcome &outcome = cases.emplace_back(speculate({}, [&](ValueRange) {
      for (int64_t other : live)
        if (other != option)
          emitter.exclusions.emplace_back(choice.tag, other);
      return runCase();
    }));
    if (findings.size() != earlierFindings)
      return poison(resultCount, cases);
    if (outcome.raised || !isAnswerAlone(*outcome.block, outcome.path))
      return std::nullopt;
    outcome.path.effects.exclusions.clear();
  }

  std::vector<Choice> answers(
      resultCount, {choice.tag, Objects(choice.options.size(), Undefined())});
  for (auto [option, outcome] : llvm::zip(live, cases))
    for (auto [answer, value] : llvm::zip(answers, adopt(outcome)))
      answer.options[option] = value;
  Objects results;
  for (const Choice &answer : answers) {
    const Object &first = answer.options[live[0]];
    bool isUnanimous = llvm::all_of(live, [&](int64_t option) {
      return answer.options[option].isIdentical(first);
    });
    results.push_back(isUnanimous ? first : answer);
  }
  return results;
}

Objects Evaluator::splitCases(aten::CallOp op, const Objects &operands,
                              const Choice &choice) {
  constexpr int mostSplits = 8;
  llvm::SaveAndRestore depth(splitDepth, splitDepth + 1);
  if (splitDepth > mostSplits)
    unsupported("too many of its operands are of a kind that depends on data "
                "or on a dynamic size, such as {}",
                Object(choice).describe());
  auto runCase = [&] {
    Objects results(op.getNumResults(), Poison());
    attempt(op.getLoc(), op.getQualifiedName(),
            [&] { results = evaluateCases(op, operands); });
    return results;
  };
  // Keeping one result per option lets a later branch on that result learn
  // which options lead to each side.
  if (auto answers = answerForEach(choice, op.getNumResults(), runCase))
    return *answers;

  Axes live = choice.listLive();
  return branch(choice.isChosen(live[0]), op.getNumResults(), [&](bool isThen) {
    for (int64_t option : live)
      if ((option == live[0]) != isThen)
        emitter.exclusions.emplace_back(choice.tag, option);
    return runCase();
  });
}
