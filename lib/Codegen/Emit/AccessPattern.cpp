//===- AccessPattern.cpp - How a fused value walks through memory ---------===//

#include "braze/Codegen/AccessPattern.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

AccessPattern::AccessPattern(Value value)
    : table(getSizeTable(value.getContext())), shape(shapeOf(value)),
      probe(makeProbe(value, "axis")), isReduced(shape.size(), false) {
  visit(value, probe);
}

AccessPattern::AccessPattern(const OutputPart &part, Value output)
    : AccessPattern(part.value) {
  for (Value sibling : part.siblings)
    visit(sibling, probe);
  add(linearize(part.locate(probe), shapeOf(output)), product(shape));
}

Index AccessPattern::makeIndex(ArrayRef<Size> extents) {
  Index index;
  for (Size extent : extents)
    index.push_back(
        extent == 1
            ? 0
            : table.getIndex("inner" + std::to_string(indexCount++), extent));
  return index;
}

void AccessPattern::add(Size offset, Size count) {
  Access access{{}, count, offset};
  for (Size index : probe) {
    std::optional<Size> stride = 0;
    for (Size::Term term : offset.getTerms()) {
      if (!Size::of(term).mentions(index))
        continue;
      bool isLinear = std::erase(term.factors, index.getAtom()) == 1 &&
                      !Size::of(term).mentions(index);
      stride = isLinear && stride ? std::optional(*stride + Size::of(term))
                                  : std::nullopt;
    }
    access.strides.push_back(stride);
    access.origin = access.origin - stride.value_or(0) * index;
  }
  accesses.push_back(access);
}

void AccessPattern::visit(Value value, Index index) {
  // A chain of views may double the divisions at each step.
  constexpr int mostDivisions = 16;
  Operation *op = value.getDefiningOp();
  for (; op && op->hasTrait<View>(); op = value.getDefiningOp()) {
    index = mapViewIndex(op, index);
    value = op->getOperand(0);
    for (auto [position, extent] : llvm::zip(index, shapeOf(value))) {
      if (position.countDivisions() > mostDivisions) {
        position = makeIndex(extent).front();
        isOpaque = true;
      }
    }
  }
  if (llvm::is_contained(visited[value], index))
    return;
  visited[value].push_back(index);

  if (!op)
    return add(linearize(index, shapeOf(value)),
               typeOf(value).getNumElements());
  if (isa<IotaOp>(op))
    return add(index.front(), 0);
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    for (size_t axis = 0; axis < probe.size(); ++axis)
      for (Size position : index)
        isReduced[axis] = isReduced[axis] || position.mentions(probe[axis]);
    Shape input = shapeOf(reduce.getInput());
    Axes axes = reduce.getAxes().vec();
    return visit(reduce.getInput(),
                 pick(join(index, makeIndex(pick(input, axes))),
                      invertPermutation(
                          join(otherAxes(axes, std::ssize(input)), axes))));
  }
  if (auto gather = dyn_cast<GatherOp>(op)) {
    Index source = makeIndex(shapeOf(gather.getSource()));
    for (auto [position, indices] : llvm::zip(source, gather.getIndices())) {
      if (std::optional<int64_t> axis = matchIotaAxis(indices))
        position = index[*axis];
      else
        visit(indices, index);
    }
    return visit(gather.getSource(), source);
  }
  if (op->hasTrait<Elementwise>())
    for (Value operand : op->getOperands())
      visit(operand, index);
  else if (!isGenerated(op))
    isOpaque = true;
}

Size AccessPattern::getMisalignment(int64_t axis, int64_t elements) const {
  const Access &access = accesses.front();
  if (isOpaque || access.strides[axis] != 1 ||
      llvm::is_contained(access.strides, std::nullopt))
    return 1;
  Size all = mod(access.origin, elements);
  for (auto [i, stride] : llvm::enumerate(access.strides))
    if (int64_t(i) != axis)
      all = all + mod(stride.value_or(0), elements);
  return all;
}

bool AccessPattern::isConstantAlong(int64_t axis) const {
  return !isOpaque && llvm::all_of(accesses, [&](const Access &access) {
    return access.strides[axis] == 0;
  });
}

Axes AccessPattern::getReducedAxes() const {
  Axes axes = nonUnitAxes(shape);
  std::erase_if(axes,
                [&](int64_t axis) { return !isOpaque && !isReduced[axis]; });
  return axes;
}

std::vector<Axes> AccessPattern::groupAxes(const Axes &axes) const {
  auto continues = [&](int64_t outer, int64_t inner) {
    return !isOpaque && llvm::all_of(accesses, [&](const Access &access) {
      std::optional<Size> stride = access.strides[inner];
      return stride && access.strides[outer] == *stride * shape[inner];
    });
  };
  std::vector<Axes> groups;
  for (int64_t axis : axes) {
    if (shape[axis] == 1)
      continue;
    if (groups.empty() || !continues(groups.back().back(), axis))
      groups.emplace_back();
    groups.back().push_back(axis);
  }
  return groups;
}

Shape AccessPattern::mergeAxes(const Axes &axes) const {
  Shape merged;
  for (const Axes &group : groupAxes(axes))
    merged.push_back(product(pick(shape, group)));
  return merged.empty() ? Shape{1} : merged;
}
