//===- ElementReductions.cpp - Elements that take a loop ------------------===//

#include "braze/Codegen/ElementEmitter.h"

#include "braze/Codegen/AccessPattern.h"
#include "braze/Codegen/LongSums.h"

#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Val ElementEmitter::reduceLanes(BinaryKind kind, Val x, unsigned count) {
  unsigned width = x.getLanes(), half = width / 2;
  if (width <= count)
    return x;
  Val folded = reduceLanes(
      kind, combine(kind, x.lanes(0, half), x.lanes(half, half)), count);
  return width % 2 ? combine(kind, folded, x.lane(width - 1)) : folded;
}

Val ElementEmitter::reduceGroups(const Reduction &reduction, Size count,
                                 Val total, function_ref<Val(Val, Size)> step) {
  constexpr int64_t stepsInPart = 32;
  unsigned width = lanes * reduction.ways;
  Val start =
      identity(reduction.kind, reduction.partType.value_or(reduction.dtype))
          .splat(width);
  auto addPart = [&](Val sum, Size first, Size end) {
    Vals part = nest.loop(first, end, count, start, [&](Size i, const Vals &x) {
      return Vals{step(x[0], i * width + nest.lane(width))};
    });
    return combine(
        reduction.kind, sum,
        reduceLanes(reduction.kind, part[0], lanes).to(reduction.dtype));
  };
  if (!reduction.partType)
    return addPart(total, 0, count);
  return nest.loop(
      ceilDiv(count, stepsInPart), total, [&](Size i, const Vals &sum) {
        Size first = i * stepsInPart;
        return Vals{addPart(sum[0], first, min(first + stepsInPart, count))};
      })[0];
}

Val ElementEmitter::reduce(const Reduction &reduction,
                           function_ref<Val(Val, const Index &)> step) {
  // Windows up to 5x5 are unrolled whole, and larger ones by the row.
  constexpr int64_t mostUnrolledInAll = 25, mostUnrolledInRow = 7;
  const Shape &extents = reduction.extents;
  Axes axes = nonUnitAxes(extents);
  bool isShort = isKnownAtMost(product(extents), mostUnrolledInAll);
  bool vectorizes = reduction.mayVectorize && reduction.lanes == 1 &&
                    lanes > 1 && !axes.empty() &&
                    !isKnownLess(extents[axes.back()], 4);

  // The first total accumulates whole vectors, and the second the remainder.
  Val start = identity(reduction.kind, reduction.dtype);
  Vals totals{start.splat(vectorizes ? lanes : reduction.lanes)};
  if (vectorizes)
    totals.push_back(start);

  Index index(extents.size(), 0);
  auto stepInLanes = [&](Size i, Vals carried) {
    index[axes.back()] = i;
    unsigned width = nest.countLanes(i);
    if (width == lanes)
      carried[0] = step(carried[0], index).splat(lanes);
    else
      carried[1] =
          combine(reduction.kind, carried[1],
                  reduceLanes(reduction.kind, step(start, index).splat(width)));
    return carried;
  };
  auto reduceRow = [&](Size extent, Vals carried) {
    int64_t width = int64_t(lanes) * reduction.ways;
    if (reduction.ways == 1 || isKnownLess(extent, 2 * width))
      return nest.vectorLoop(extent, lanes, carried, stepInLanes);
    Size groups = floorDiv(extent, width);
    carried[0] =
        reduceGroups(reduction, groups, carried[0], [&](Val total, Size i) {
          return step(total, withSize(index, axes.back(), i));
        });
    return nest.vectorLoop(mod(extent, width), lanes, carried,
                           [&](Size i, const Vals &values) {
                             return stepInLanes(groups * width + i, values);
                           });
  };
  auto descend = [&](auto &self, size_t level, const Vals &carried) -> Vals {
    if (level == axes.size())
      return {step(carried[0], index)};
    Size extent = extents[axes[level]];
    bool isLast = level + 1 == axes.size();
    if (isLast && vectorizes)
      return reduceRow(extent, carried);
    return nest.loop(
        extent, carried,
        [&](Size i, const Vals &inner) {
          index[axes[level]] = i;
          return self(self, level + 1, inner);
        },
        isLast || isShort ? mostUnrolledInRow : 1);
  };
  totals = descend(descend, 0, totals);
  if (!vectorizes)
    return totals[0];
  return combine(reduction.kind, reduceLanes(reduction.kind, totals[0]),
                 totals[1]);
}

Val ElementEmitter::reduceAccurately(
    Reduction reduction, bool isLong, const Team *members,
    function_ref<Val(Val, const Index &)> step) {
  DType dtype = reduction.dtype;
  bool isCompensated = isLong && !builder.getTraits().hasFloat64;
  if (isLong && !isCompensated)
    reduction.partType = std::exchange(reduction.dtype, DType::Float64);
  if (!members && !isCompensated)
    return reduce(reduction, step).to(dtype);

  Val start = identity(reduction.kind, reduction.dtype).splat(reduction.lanes);
  Vals own = nest.stridedLoop(
      members ? members->member : 0, members ? members->size : 1,
      product(reduction.extents), Vals(isCompensated ? 2 : 1, start),
      [&](Size i, Vals sums) {
        sums.back() = step(sums.back(), delinearize(i, reduction.extents));
        if (isCompensated)
          carryOver(sums[1], sums[0]);
        return sums;
      });
  return (members ? members->share(reduction.kind, own[0]) : own[0]).to(dtype);
}

/// Whether `value` is computed from rows that are picked out of a large table.
static bool gathersFromAfar(Value value, int depth = 0) {
  constexpr int64_t leastBytes = 1 << 20, mostDepth = 4;
  Operation *op = value.getDefiningOp();
  if (auto gather = llvm::dyn_cast_if_present<GatherOp>(op))
    return guess(op, typeOf(gather.getSource()).getNumBytes()) >= leastBytes &&
           matchIotaAxis(gather.getIndices().back()) ==
               gather.getType().getRank() - 1;
  return op && depth < mostDepth &&
         (op->hasTrait<Elementwise>() || op->hasTrait<View>()) &&
         llvm::any_of(
             op->getOperands(),
             [&](Value operand) {
               return gathersFromAfar(operand, depth + 1);
             });
}

Val ElementEmitter::computeReduce(ReduceOp op, ArrayRef<Size> index) {
  Shape shape = shapeOf(op.getInput());
  Axes axes = op.getAxes().vec(), spread = nonUnitAxes(shape);
  Axes order =
      invertPermutation(join(otherAxes(axes, std::ssize(shape)), axes));
  Reduction reduction{
      op.getKind(), dtypeOf(op), AccessPattern(op.getInput()).mergeAxes(axes),
      nest.countLanes(index),
      !spread.empty() && llvm::is_contained(axes, spread.back())};
  // An expensive step keeps the processor busy with fewer accumulators.
  reduction.ways = builder.getTraits().independentSums;
  if (llvm::any_of(llvm::make_pointer_range(kernel.getOps()), isElementary))
    reduction.ways = std::min(reduction.ways, 2U);

  // A long float32 sum would lose more digits than PyTorch's cascade summation.
  constexpr int64_t mostNarrowSteps = 128;
  int64_t accumulators = reduction.mayVectorize ? std::max(lanes, 8U) : 1;
  if (team)
    accumulators = team->size;
  bool isLong = op.getKind() == BinaryKind::Add && isFloat(reduction.dtype) &&
                !isKnownAtMost(product(reduction.extents),
                               mostNarrowSteps * accumulators);

  // Each step of an embedding bag would miss the cache, so it prefetches the
  // same step of the next bag.
  Index ahead;
  Shape result = shapeOf(op);
  if (Axes kept = nonUnitAxes(result); reduction.lanes > 1 && kept.size() > 1 &&
                                       gathersFromAfar(op.getInput())) {
    for (Size position : index)
      ahead.push_back(nest.inLane(position, 0));
    int64_t bags = kept[kept.size() - 2];
    ahead[bags] =
        nest.bindClamped(nest.evaluate(ahead[bags] + 1), result[bags]);
  }

  auto step = [&](Val sum, const Index &merged) {
    Index inner = reshapeIndex(merged, reduction.extents, pick(shape, axes));
    if (!ahead.empty())
      prefetch(op.getInput(), pick(join(ahead, inner), order),
               /*isGathered=*/true);
    Index source = pick(join(index.vec(), inner), order);
    llvm::SaveAndRestore keeps(isKeeping, isKeeping || op == keeper);
    Val next = element(op.getInput(), source);
    if (op == keeper)
      storeOutput(parts.front().locate(source), next);
    return combine(op.getKind(), sum, next.to(sum.getDType()));
  };
  return reduceAccurately(reduction, isLong, team ? &*team : nullptr, step);
}

Val ElementEmitter::paddedElement(Value value, Index index, Val outside) {
  Val isInside;
  for (auto [position, extent] : llvm::zip(index, shapeOf(value))) {
    if (position.isKnownNonNegative() && isKnownLess(position, extent))
      continue;
    Val wanted = nest.evaluate(position);
    position = nest.bindClamped(wanted, extent);
    Val found = nest.evaluate(position);
    isInside = nest.at(std::max(nest.depthOf({wanted, found}),
                                isInside ? nest.depthOf(isInside) : 0),
                       [&] {
                         return isInside ? isInside & eq(wanted, found)
                                         : eq(wanted, found);
                       });
  }
  Val inside = element(value, index);
  if (!isInside)
    return inside;
  if (inside.getLanes() == 1 || inside.getDType() != DType::Float32 ||
      !mlir::matchPattern(outside.get(), mlir::m_PosZeroFloat()))
    return select(isInside, inside, outside);
  // A select of vectors on a scalar condition would become a branch, so this
  // uses a bit mask.
  Val mask = nest.at(nest.depthOf(isInside), [&] {
    return (-isInside.to(DType::Int32)).splat(inside.getLanes());
  });
  return (inside.bitcast(DType::Int32) & mask).bitcast(DType::Float32);
}

Val ElementEmitter::computeWindow(ReduceWindowOp op, ArrayRef<Size> index) {
  Shape window(op.getWindow().begin(), op.getWindow().end());
  Val outside = identity(op.getKind(), dtypeOf(op));
  return reduce({op.getKind(), dtypeOf(op), window, nest.countLanes(index)},
                [&](Val total, Index tap) {
                  for (size_t i = 0; i < tap.size(); ++i)
                    tap[i] = index[i] * op.getStrides()[i] +
                             tap[i] * op.getDilations()[i] - op.getPadding()[i];
                  return combine(op.getKind(), total,
                                 paddedElement(op.getInput(), tap, outside));
                });
}

Shape codegen::getDepthShape(Operation *contraction) {
  ArrayRef<Size> right =
      typeOf(contraction->getOperand(1)).getDims().drop_back();
  return isa<MatmulOp>(contraction) ? right.take_back() : right;
}

Val ElementEmitter::leftFactor(Operation *contraction, ArrayRef<Size> index,
                               const Index &k) {
  auto op = dyn_cast<ConvolutionOp>(contraction);
  if (!op)
    return element(contraction->getOperand(0),
                   join(index.drop_back().vec(), k));
  ArrayRef<Size> filter = typeOf(op.getFilter()).getDims();
  Size group = op.getGroups() == 1
                   ? 0
                   : floorDiv(index.back(),
                              floorDiv(filter.back(), int64_t(op.getGroups())));
  Index source{index.front()};
  for (size_t i = 0; i + 1 < k.size(); ++i)
    source.push_back(index[i + 1] * op.getStrides()[i] +
                     k[i] * op.getDilations()[i] - op.getPadding()[i]);
  source.push_back(group * filter[filter.size() - 2] + k.back());
  return paddedElement(op.getInput(), source,
                       builder.number(0, dtypeOf(op.getInput())));
}

Val ElementEmitter::rightFactor(Operation *contraction, ArrayRef<Size> index,
                                const Index &k) {
  Value right = contraction->getOperand(1);
  if (isa<ConvolutionOp>(contraction))
    return element(right, join(k, {index.back()}));
  int64_t rank = typeOf(right).getRank();
  return element(right, withSize(index.take_back(rank), rank - 2, k[0]));
}

Val ElementEmitter::computeContraction(Operation *op, ArrayRef<Size> index) {
  DType dtype = dtypeOf(op->getResult(0));
  Shape depth = getDepthShape(op);
  return reduceAccurately(
      {BinaryKind::Add, dtype, depth, nest.countLanes(index)},
      isLongContraction(dtype, product(depth)), /*members=*/nullptr,
      [&](Val sum, const Index &k) {
        Val left = leftFactor(op, index, k).to(sum.getDType());
        return multiplyAdd(left, rightFactor(op, index, k).to(sum.getDType()),
                           sum);
      });
}
