//===- SizeConditions.cpp - Conditions on dynamic sizes -------------------===//

#include "braze/Support/SizeConditions.h"
#include "braze/Support/SizeTable.h"

#include "braze/Support/LLVM.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <set>

using namespace braze;
using Names = std::vector<std::string>;

namespace {
class SizeEvaluator {
public:
  explicit SizeEvaluator(const Bindings &values) : values(values) {}

  std::optional<int64_t> evaluate(Size size);

private:
  std::optional<int64_t> evaluateAtom(const Size::Atom &atom);
  std::optional<int64_t> evaluateOperation(const Size::Atom &atom);

  const Bindings &values;
  std::map<const Size::Atom *, std::optional<int64_t>> named;
};
} // namespace

std::optional<int64_t> SizeEvaluator::evaluateAtom(const Size::Atom &atom) {
  if (atom.isUnknown()) {
    auto found = values.find(atom.name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  }
  if (!atom.isNamed)
    return evaluateOperation(atom);
  if (!named.contains(&atom))
    named[&atom] = evaluateOperation(atom);
  return named[&atom];
}

std::optional<int64_t>
SizeEvaluator::evaluateOperation(const Size::Atom &atom) {
  using Kind = Size::Atom::Kind;
  std::optional<int64_t> lhs = evaluate(atom.lhs), rhs = evaluate(atom.rhs);
  if (!lhs || !rhs)
    return std::nullopt;
  if (atom.kind == Kind::Min || atom.kind == Kind::Max)
    return atom.kind == Kind::Min ? std::min(*lhs, *rhs) : std::max(*lhs, *rhs);
  int64_t divisor = std::max<int64_t>(*rhs, 1);
  return atom.kind == Kind::Mod ? llvm::mod(*lhs, divisor)
                                : llvm::divideFloorSigned(*lhs, divisor);
}

std::optional<int64_t> braze::evaluate(Size size, const Bindings &values) {
  return SizeEvaluator(values).evaluate(size);
}

std::optional<int64_t> SizeEvaluator::evaluate(Size size) {
  int64_t sum = size.getConstantTerm();
  for (const Size::Term &term : size.getTerms()) {
    int64_t product = term.coefficient;
    for (const Size::Atom *factor : term.factors) {
      std::optional<int64_t> value = evaluateAtom(*factor);
      if (!value || llvm::MulOverflow(product, *value, product))
        return std::nullopt;
    }
    if (llvm::AddOverflow(sum, product, sum))
      return std::nullopt;
  }
  return sum;
}

/// Writes `gap <relation> 0` with no negative term on either side.
static std::string describeRelation(Size gap, StringRef relation,
                                    StringRef mirrored) {
  Size left = std::max<int64_t>(gap.getConstantTerm(), 0);
  for (const Size::Term &term : gap.getTerms())
    if (term.coefficient > 0)
      left = left + Size::of(term);
  Size right = left - gap;
  if (left.isConstant())
    return llvm::join_items(" ", right.str(), mirrored, left.str());
  return llvm::join_items(" ", left.str(), relation, right.str());
}

std::string braze::describeCondition(Size nonNegative) {
  using Kind = Size::Atom::Kind;
  const Size::Atom *atom = nonNegative.getAtom();
  if (atom && atom->kind == Kind::Min && atom->lhs == -atom->rhs &&
      !isKnownAtMost(0, atom->lhs) && !isKnownAtMost(0, atom->rhs))
    return describeRelation(atom->lhs, "==", "==");
  for (Size distance : {nonNegative + 1, -(nonNegative + 1)}) {
    atom = distance.getAtom();
    Kind kind = distance == nonNegative + 1 ? Kind::Max : Kind::Min;
    if (atom && atom->kind == kind && atom->lhs == -atom->rhs)
      return describeRelation(atom->lhs, "!=", "!=");
  }
  // A lower bound on a minimum must hold for both operands, and one on a
  // maximum for either.
  for (const Size::Term &term : nonNegative.getTerms()) {
    const Size::Atom *extreme = term.factors.front();
    if (term.factors.size() > 1 || extreme->isNamed ||
        (extreme->kind != Kind::Min && extreme->kind != Kind::Max))
      continue;
    bool needsBoth = (extreme->kind == Kind::Min) == (term.coefficient > 0);
    SmallVector<std::string> parts;
    for (Size operand : {extreme->lhs, extreme->rhs}) {
      Size part = nonNegative - Size::of(term) + operand * term.coefficient;
      if (needsBoth ? part.isKnownNonNegative() : isKnownLess(part, 0))
        continue;
      std::string text = describeCondition(part);
      bool bindsLoosely = needsBoth && StringRef(text).contains(" or ");
      parts.push_back(bindsLoosely ? "(" + text + ")" : text);
    }
    return llvm::join(parts, needsBoth ? " and " : " or ");
  }
  return describeRelation(nonNegative, ">=", "<=");
}

static Names listSymbols(Size size) {
  std::set<std::string> names;
  size.forEachUnknown(
      [&](const Size::Atom *atom) { names.insert(atom->name); });
  return {names.begin(), names.end()};
}

/// Adds the magnitude of each constant in `size`. A condition tends to change
/// its answer near one of them.
static void addConstants(Size size, std::set<int64_t> &constants,
                         int namesLeft = 2) {
  constexpr int64_t largest = int64_t(1) << 40;
  constants.insert(
      std::abs(std::clamp(size.getConstantTerm(), -largest, largest)));
  for (const Size::Term &term : size.getTerms()) {
    for (const Size::Atom *factor : term.factors) {
      if (int left = namesLeft - int(factor->isNamed); left >= 0) {
        addConstants(factor->lhs, constants, left);
        addConstants(factor->rhs, constants, left);
      }
    }
  }
}

/// The conditions that fail are usually the last, so those are tried first.
static bool holdAll(const Shape &conditions, const Bindings &values) {
  return llvm::all_of(llvm::reverse(conditions), [&](Size condition) {
    return evaluate(condition, values).value_or(-1) >= 0;
  });
}

std::optional<Bindings> braze::findSolution(const Shape &conditions,
                                            const Bindings &start) {
  constexpr int64_t mostSwept = 2048, mostInPairs = 16;
  std::set<int64_t> constants;
  std::set<std::string> culprits;
  for (Size condition : conditions) {
    if (!holdAll({condition}, start)) {
      addConstants(condition, constants);
      for (const std::string &name : listSymbols(condition))
        culprits.insert(name);
    }
  }
  if (culprits.empty())
    return holdAll(conditions, start) ? std::optional(start) : std::nullopt;

  Axes candidates = axisRange(1, mostSwept);
  for (int64_t constant : constants)
    if (constant >= mostSwept - 1)
      llvm::append_values(candidates, constant - 1, constant, constant + 1);

  Bindings values;
  // Gives all of `names` each of `choices` in turn.
  auto sweep = [&](const Names &names, const Axes &choices) {
    return llvm::any_of(choices, [&](int64_t choice) {
      for (const std::string &name : names)
        values[name] = choice;
      return holdAll(conditions, values);
    });
  };
  for (const Axes &choices : {candidates, Axes{0}}) {
    Axes few = axisRange(choices.front(), mostInPairs);
    for (const std::string &name : culprits)
      if (values = start; sweep({name}, choices))
        return values;
    if (values = start; sweep({culprits.begin(), culprits.end()}, choices))
      return values;
    for (const std::string &name : culprits) {
      for (const std::string &other : llvm::make_first_range(start)) {
        for (int64_t choice : few) {
          values = start;
          values[other] = choice;
          if (other != name && sweep({name}, few))
            return values;
        }
      }
    }
  }
  return std::nullopt;
}

static Shape substitute(Shape sizes, const std::string &name, Size value) {
  for (Size &size : sizes)
    size = size.substitute([&](const Size::Atom *atom) {
      return atom->name == name ? std::optional(value) : std::nullopt;
    });
  return sizes;
}

/// Proves that `conditions` cannot all hold. Each of `symbols` is taken at
/// every value below `cases`, and then as `cases` or more.
static bool areContradictory(SizeTable &table, const Shape &conditions,
                             ArrayRef<std::string> symbols, int64_t cases) {
  if (llvm::any_of(conditions, [](Size x) { return isKnownLess(x, 0); }))
    return true;
  if (symbols.empty())
    return false;
  const std::string &name = symbols.front();
  auto failsAt = [&](Size value) {
    return areContradictory(table, substitute(conditions, name, value),
                            symbols.drop_front(), cases);
  };
  return failsAt(table.getSymbol(name) + cases) &&
         llvm::all_of(axisRange(0, cases), failsAt);
}

bool braze::isImplied(Size condition, const Shape &facts) {
  constexpr size_t mostSymbols = 3;
  constexpr int64_t fewCases = 3, mostCases = 1024;
  if (condition.isKnownNonNegative() ||
      llvm::any_of(facts, [&](Size x) { return isKnownAtMost(x, condition); }))
    return true;

  if (condition.isConstant())
    return false;

  // Splitting into cases holds only for symbols that are never negative.
  bool isSigned = false;
  condition.forEachUnknown([&](const Size::Atom *atom) {
    isSigned |= atom->kind != Size::Atom::Kind::Symbol;
  });
  Names symbols = listSymbols(condition);
  if (isSigned || symbols.size() > mostSymbols)
    return false;
  Shape conditions{-condition - 1};
  for (Size fact : facts)
    if (std::ranges::includes(symbols, listSymbols(fact)))
      conditions.push_back(fact);
  SizeTable &table = *condition.getTable();
  if (areContradictory(table, conditions, symbols, fewCases))
    return true;

  std::set<int64_t> constants;
  for (Size each : conditions)
    addConstants(each, constants);
  return symbols.size() == 1 &&
         areContradictory(table, conditions, symbols,
                          std::min(4 * *constants.rbegin() + 2, mostCases));
}
