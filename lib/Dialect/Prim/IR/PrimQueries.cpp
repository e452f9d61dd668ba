//===- PrimQueries.cpp - What is known about a value at compile time ------===//

#include "braze/Dialect/Prim/IR/Prim.h"

#include "llvm/ADT/SetVector.h"

using namespace braze;
using namespace braze::prim;

mlir::TypedAttr prim::getFloatElement(MLIRContext *context, double value,
                                      DType dtype) {
  // PyTorch rounds to a half by way of float32.
  return mlir::FloatAttr::get(getElementType(context, dtype),
                              isHalf(dtype) ? float(value) : value);
}

mlir::TypedAttr prim::getIntegerElement(MLIRContext *context, int64_t value,
                                        DType dtype) {
  if (isFloat(dtype))
    return getFloatElement(
        context, dtype == DType::Float32 ? float(value) : double(value), dtype);
  Type type = getElementType(context, dtype);
  llvm::APInt bits(64, dtype == DType::Bool ? value != 0 : value);
  return mlir::IntegerAttr::get(type, bits.trunc(type.getIntOrFloatBitWidth()));
}

std::optional<int64_t> prim::matchInteger(Attribute element) {
  auto integer = llvm::dyn_cast_if_present<mlir::IntegerAttr>(element);
  if (!integer)
    return std::nullopt;
  Type type = integer.getType();
  return type.isUnsignedInteger() || type.isInteger(1)
             ? int64_t(integer.getValue().getZExtValue())
             : integer.getValue().getSExtValue();
}

mlir::TypedAttr prim::getIdentity(MLIRContext *context, BinaryKind kind,
                                  DType dtype) {
  bool isExtreme = kind == BinaryKind::Min || kind == BinaryKind::Max;
  if (isFloat(dtype)) {
    double extreme = kind == BinaryKind::Min ? HUGE_VAL : -HUGE_VAL;
    return getFloatElement(
        context, isExtreme ? extreme : double(kind == BinaryKind::Mul), dtype);
  }
  int64_t value = kind == BinaryKind::And ? -1 : kind == BinaryKind::Mul;
  if (isExtreme)
    value = kind == BinaryKind::Min ? getHighest(dtype) : getLowest(dtype);
  return getIntegerElement(context, value, dtype);
}

Index prim::mapViewIndex(Operation *view, ArrayRef<Size> index) {
  return TypeSwitch<Operation *, Index>(view)
      .Case([&](BroadcastOp op) { return pick(index, op.getAxes()); })
      .Case([&](TransposeOp op) {
        return pick(index, invertPermutation(op.getPermutation()));
      })
      .Case([&](ReshapeOp op) {
        return reshapeIndex(index, op.getType().getDims(),
                            typeOf(op.getInput()).getDims());
      })
      .Case([&](SliceOp op) {
        Index mapped;
        for (auto [i, start, step] :
             llvm::zip(index, op.getStarts(), op.getSteps()))
          mapped.push_back(start + i * step);
        return mapped;
      });
}

Operation *prim::findSource(Value value) {
  Operation *op = value.getDefiningOp();
  while (op && op->hasTrait<View>())
    op = op->getOperand(0).getDefiningOp();
  return op;
}

std::optional<Size> prim::matchSize(Value value) {
  Operation *source = findSource(value);
  if (auto size = llvm::dyn_cast_if_present<FromSizeOp>(source))
    return size.getValue();
  if (auto iota = llvm::dyn_cast_if_present<IotaOp>(source))
    if (iota.getType().getNumElements() == 1)
      return 0;
  auto constant = llvm::dyn_cast_if_present<ConstantOp>(source);
  return matchInteger(constant ? constant.getValue() : nullptr);
}

std::optional<double> prim::matchFloat(Value value) {
  auto constant = llvm::dyn_cast_if_present<ConstantOp>(findSource(value));
  if (!constant || !isFloat(dtypeOf(value)))
    return std::nullopt;
  return cast<mlir::FloatAttr>(constant.getValue()).getValueAsDouble();
}

/// Implements `matchCondition` for a comparison.
static std::optional<Size> matchComparison(CompareOp op) {
  Predicate predicate = op.getPredicate();
  std::optional<Size> lhs = matchSize(op.getLhs()),
                      rhs = matchSize(op.getRhs());
  // A trace compares booleans as integers.
  if (auto widened = op.getLhs().getDefiningOp<ConvertOp>();
      widened && rhs == 0 && predicate <= Predicate::Ne) {
    std::optional<Size> inner = matchCondition(widened.getInput());
    return inner && predicate == Predicate::Eq ? -*inner - 1 : inner;
  }
  if (!lhs || !rhs)
    return std::nullopt;
  Size gap = *rhs - *lhs;
  switch (predicate) {
  case Predicate::Eq:
    return min(gap, -gap);
  case Predicate::Ne:
    return max(gap, -gap) - 1;
  default:
    return gap - int(predicate == Predicate::Lt);
  }
}

std::optional<Size> prim::matchCondition(Value value) {
  if (typeOf(value).getRank() != 0 || dtypeOf(value) != DType::Bool)
    return std::nullopt;
  if (std::optional<Size> known = matchSize(value))
    return *known - 1;
  if (auto compare = value.getDefiningOp<CompareOp>())
    return matchComparison(compare);
  if (auto convert = value.getDefiningOp<ConvertOp>())
    if (std::optional<Size> size = matchSize(convert.getInput()))
      return max(*size, -*size) - 1;
  if (auto negation = value.getDefiningOp<UnaryOp>())
    if (std::optional<Size> inner = matchCondition(negation.getInput()))
      return -*inner - 1;
  auto logic = value.getDefiningOp<BinaryOp>();
  if (!logic || logic.getKind() == BinaryKind::Xor)
    return std::nullopt;
  std::optional<Size> lhs = matchCondition(logic.getLhs());
  std::optional<Size> rhs = lhs ? matchCondition(logic.getRhs()) : std::nullopt;
  if (!rhs)
    return std::nullopt;
  return logic.getKind() == BinaryKind::And ? min(*lhs, *rhs) : max(*lhs, *rhs);
}

Index prim::makeProbe(Value value, StringRef prefix) {
  SizeTable &table = getSizeTable(value.getContext());
  Index probe;
  for (auto [axis, size] : llvm::enumerate(shapeOf(value)))
    probe.push_back(
        size == 1 ? 0 : table.getIndex((prefix + Twine(axis)).str(), size));
  return probe;
}

static std::optional<Size> matchElement(Value value, ArrayRef<Size> index,
                                        int &budget) {
  Operation *op = value.getDefiningOp();
  if (!op || dtypeOf(value) != DType::Int64 || --budget < 0)
    return std::nullopt;
  if (isa<IotaOp>(op))
    return index.front();
  if (op->hasTrait<View>())
    return matchElement(op->getOperand(0), mapViewIndex(op, index), budget);
  auto binary = dyn_cast<BinaryOp>(op);
  if (!binary || binary.getKind() > BinaryKind::Mul)
    return matchSize(value);
  std::optional<Size> lhs = matchElement(binary.getLhs(), index, budget),
                      rhs = matchElement(binary.getRhs(), index, budget);
  if (!lhs || !rhs)
    return std::nullopt;
  if (binary.getKind() == BinaryKind::Mul)
    return *lhs * *rhs;
  return binary.getKind() == BinaryKind::Add ? *lhs + *rhs : *lhs - *rhs;
}

std::optional<Size> prim::matchElement(Value value, ArrayRef<Size> index) {
  int budget = 40;
  return ::matchElement(value, index, budget);
}

bool prim::isContiguousAlong(Value value, int64_t axis) {
  Shape shape = shapeOf(value);
  auto locate = [&](int64_t position) {
    Index index = withSize(Index(shape.size(), 0), axis, position);
    Value source = value;
    for (Operation *op = nullptr;
         (op = source.getDefiningOp()) && op->hasTrait<View>();
         source = op->getOperand(0))
      index = mapViewIndex(op, index);
    return linearize(index, shapeOf(source));
  };
  return shape[axis] != 1 && locate(1) == locate(0) + 1;
}

bool prim::dependsOnWeightsAlone(Value value) {
  constexpr size_t mostOps = 256;
  llvm::SmallSetVector<Value, 16> found;
  found.insert(value);
  for (size_t i = 0; i < found.size(); ++i) {
    Operation *op = found[i].getDefiningOp();
    if (i == mostOps || !op || isa<FromSizeOp, DequantizeOp>(op) ||
        op->hasTrait<RunsOnHost>() || !isStatic(shapeOf(found[i])))
      return false;
    found.insert_range(op->getOperands());
  }
  return true;
}

SliceOp prim::matchFirstInOrder(SortOp op) {
  auto slice = op->hasOneUse() ? dyn_cast<SliceOp>(*op->user_begin()) : nullptr;
  auto axis = int64_t(op.getAxis());
  bool takesFirst =
      slice && slice->getBlock() == op->getBlock() &&
      withSize(shapeOf(slice), axis, shapeOf(op)[axis]) == shapeOf(op) &&
      slice.getStarts().vec() == Shape(op.getType().getRank(), 0) &&
      slice.getSteps().vec() == Axes(op.getType().getRank(), 1);
  return takesFirst ? slice : nullptr;
}

bool prim::reducesRows(ReduceOp op) {
  Axes spread = nonUnitAxes(shapeOf(op.getInput()));
  Axes kept = spread;
  std::erase_if(kept, [&](int64_t axis) {
    return llvm::is_contained(op.getAxes(), axis);
  });
  return std::ranges::equal(kept, ArrayRef(spread).take_front(kept.size()));
}

bool prim::isAffineView(Operation *view) {
  for (Size coordinate : mapViewIndex(view, makeProbe(view->getResult(0))))
    for (const Size::Term &term : coordinate.getTerms())
      if (!llvm::all_of(term.factors, std::mem_fn(&Size::Atom::isUnknown)))
        return false;
  return true;
}

std::optional<int64_t> prim::matchIotaAxis(Value value) {
  if (!isa_and_present<IotaOp>(findSource(value)))
    return std::nullopt;
  Index probe = makeProbe(value);
  Index index = probe;
  // Each view that divides may double the size of the index.
  int divisionsLeft = 3;
  for (Operation *op = value.getDefiningOp(); !isa<IotaOp>(op);
       op = op->getOperand(0).getDefiningOp()) {
    if (!isAffineView(op) && divisionsLeft-- == 0)
      return std::nullopt;
    index = mapViewIndex(op, index);
  }
  auto found = llvm::find(probe, index.front());
  if (found == probe.end() || *found == 0)
    return std::nullopt;
  return found - probe.begin();
}
