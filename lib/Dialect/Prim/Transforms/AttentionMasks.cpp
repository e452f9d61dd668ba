//===- AttentionMasks.cpp - Finds the structure in a mask -----------------===//

#include "AttentionMasks.h"

#include <cmath>

using namespace braze;
using namespace braze::prim;

namespace {
/// A step function: `inside` where `condition` is not negative, and `outside`
/// elsewhere.
struct Step {
  Size condition;
  double inside, outside;
};

class BandFinder {
public:
  BandFinder(Builder &builder, AttentionOp op, Value scores)
      : builder(builder), op(op), probe(makeProbe(scores, "score")) {}

  /// Whether the element is `visible` inside some band and `hidden` outside it,
  /// in which case the op now has that band.
  bool take(Value value, const Index &index, double visible, double hidden);
  /// The mask, with true in the place of each term that the band has taken.
  Value strip(Value mask, const Index &index);

  const Index &getProbe() const { return probe; }

private:
  std::optional<Step> matchStep(Value value, const Index &index);
  bool narrowBand(Size condition);

  Builder &builder;
  AttentionOp op;
  Index probe;
  /// Bounds the search, which may visit an op along many paths.
  int budget = 256;
};
} // namespace

static std::optional<double> matchNumber(Value value) {
  if (std::optional<Size> size = matchSize(value); size && size->isConstant())
    return double(size->getValue());
  return matchFloat(value);
}

static bool isSimple(ArrayRef<Size> index) {
  return llvm::all_of(index, [](Size x) { return x.countDivisions() < 8; });
}

/// Whether the size is small enough that sums of a few cannot overflow. A model
/// may write the greatest integer for an unlimited window.
static bool isModest(Size size) {
  constexpr int64_t mostConstant = int64_t(1) << 40, mostFactor = 1 << 16;
  bool isOnLengths = true;
  size.forEachUnknown([&](const Size::Atom *atom) {
    isOnLengths &= atom->kind != Size::Atom::Kind::Integer;
  });
  auto isWithin = [](int64_t x, int64_t most) {
    return -most <= x && x <= most;
  };
  return isOnLengths && isWithin(size.getConstantTerm(), mostConstant) &&
         llvm::all_of(size.getTerms(), [&](const Size::Term &term) {
           return isWithin(term.coefficient, mostFactor);
         });
}

std::optional<Step> BandFinder::matchStep(Value value, const Index &index) {
  Operation *source = value.getDefiningOp();
  if (!source || --budget < 0 || !isSimple(index))
    return std::nullopt;
  if (source->hasTrait<View>())
    return matchStep(source->getOperand(0), mapViewIndex(source, index));
  if (!source->hasTrait<Elementwise>())
    return std::nullopt;
  auto compare = dyn_cast<CompareOp>(source);
  if (compare && compare.getPredicate() >= Predicate::Lt) {
    std::optional<Size> lhs = matchElement(compare.getLhs(), index),
                        rhs = matchElement(compare.getRhs(), index);
    if (!lhs || !rhs || !isModest(*lhs) || !isModest(*rhs))
      return std::nullopt;
    return Step{*rhs - *lhs - int(compare.getPredicate() == Predicate::Lt), 1,
                0};
  }

  // The op's other operands are numbers, so it maps a step to a step.
  std::optional<Step> step = matchStep(source->getOperand(0), index);
  SmallVector<double> numbers;
  for (Value operand : source->getOperands().drop_front()) {
    std::optional<double> number = matchNumber(operand);
    if (!number)
      return std::nullopt;
    numbers.push_back(*number);
  }
  if (!step)
    return std::nullopt;
  for (double *x : {&step->inside, &step->outside}) {
    bool isExact =
        *x == 0 || *x == 1 || (std::isinf(*x) && isFloat(dtypeOf(value)));
    auto unary = dyn_cast<UnaryOp>(source);
    if (compare)
      *x = (*x == numbers[0]) == (compare.getPredicate() == Predicate::Eq);
    else if (isa<SelectOp>(source))
      *x = numbers[*x == 0];
    else if (unary && dtypeOf(value) == DType::Bool)
      *x = 1 - *x;
    else if (isa<ConvertOp>(source) && dtypeOf(value) == DType::Bool)
      *x = *x != 0;
    else if (!isa<ConvertOp>(source) || !isExact)
      return std::nullopt;
  }
  return step;
}

bool BandFinder::narrowBand(Size condition) {
  Size query = probe[2], key = probe[3];
  if (Size length = condition + key + 1; !length.hasIndex())
    op.setKeyLength(min(length, op.getKeyLength().value_or(length)));
  else if (Size ahead = condition + key - query; !ahead.hasIndex())
    op.setAhead(min(ahead, op.getAhead().value_or(ahead)));
  else if (Size behind = condition + query - key; !behind.hasIndex())
    op.setBehind(min(behind, op.getBehind().value_or(behind)));
  else
    return false;
  return true;
}

bool BandFinder::take(Value value, const Index &index, double visible,
                      double hidden) {
  std::optional<Step> step = matchStep(value, index);
  if (step && step->inside == hidden)
    step = {-step->condition - 1, step->outside, step->inside};
  return step && step->inside == visible && step->outside == hidden &&
         narrowBand(step->condition);
}

Value BandFinder::strip(Value mask, const Index &index) {
  if (take(mask, index, 1, 0))
    return builder.broadcast(builder.intConstant(1, DType::Bool), shapeOf(mask),
                             {});
  Operation *source = mask.getDefiningOp();
  if (!source || budget < 0 || !isSimple(index))
    return mask;
  if (source->hasTrait<View>()) {
    Value input = source->getOperand(0),
          stripped = strip(input, mapViewIndex(source, index));
    if (stripped == input)
      return mask;
    Operation *view = builder.clone(*source);
    view->setOperand(0, stripped);
    return view->getResult(0);
  }
  auto binary = dyn_cast<BinaryOp>(source);
  auto select = dyn_cast<SelectOp>(source);
  if (!(binary && binary.getKind() == BinaryKind::And) &&
      !(select && matchSize(select.getOnFalse()) == 0))
    return mask;
  Value lhs = strip(source->getOperand(0), index),
        rhs = strip(source->getOperand(1), index);
  return lhs == source->getOperand(0) && rhs == source->getOperand(1)
             ? mask
             : builder.binary(BinaryKind::And, lhs, rhs);
}

void prim::extractBand(Builder &builder, AttentionOp op) {
  // An op with no mask or band hides nothing yet, so its `hiding` may change.
  bool mayAdd =
      op.getHiding() == Hiding::Add || (!op.getMask() && !op.hasBand());
  if (Value bias = op.getBias(); bias && mayAdd) {
    BandFinder finder(builder, op, bias);
    if (finder.take(bias, finder.getProbe(), 0, -HUGE_VAL)) {
      op.getBiasMutable().clear();
      op.setHiding(Hiding::Add);
    }
  }
  if (Value mask = op.getMask(); mask && !op.getFiller()) {
    BandFinder finder(builder, op, mask);
    mask = finder.strip(mask, finder.getProbe());
    if (matchSize(mask) == 1)
      op.getMaskMutable().clear();
    else
      op.getMaskMutable().assign(mask);
  }
}
