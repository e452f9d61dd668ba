//===- ElementEmitter.cpp - Single elements of fused tensors --------------===//

#include "braze/Codegen/ElementEmitter.h"

#include "OutputParts.h"
#include "braze/Codegen/VectorMath.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

static unsigned chooseLanes(exec::KernelOp kernel, int64_t vectorBytes) {
  int64_t floatBytes = 0, integerBytes = 4;
  kernel.walk([&](Operation *op) {
    for (Value operand : op->getOperands()) {
      int64_t &widest = isFloat(dtypeOf(operand)) ? floatBytes : integerBytes;
      widest =
          std::max(widest, getInfo(getComputeType(dtypeOf(operand))).bytes);
    }
  });
  return std::max<int64_t>(
      vectorBytes / (floatBytes ? floatBytes : integerBytes), 1);
}

ElementEmitter::ElementEmitter(exec::KernelOp kernel, KernelFrame &frame)
    : kernel(kernel), frame(frame), nest(frame.getNest()),
      builder(nest.getBuilder()),
      lanes(chooseLanes(kernel, frame.getVectorBytes())),
      ranges(getSizeRanges(kernel)), parts(listParts(kernel)) {}

bool codegen::isElementary(Operation *op) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return binary.getKind() == BinaryKind::Pow ||
           binary.getKind() == BinaryKind::Rem;
  auto unary = dyn_cast<UnaryOp>(op);
  return unary && unary.getKind() >= UnaryKind::Sqrt;
}

/// The terms in each element of the op's result.
static Size countTerms(Operation *operation) {
  return TypeSwitch<Operation *, Size>(operation)
      .Case([](ReduceOp op) {
        return product(pick(shapeOf(op.getInput()), op.getAxes()));
      })
      .Case([](ReduceWindowOp op) {
        return product(Shape(op.getWindow().begin(), op.getWindow().end()));
      })
      .Case<MatmulOp, ConvolutionOp>(
          [](auto op) { return product(getDepthShape(op)); })
      .Default([](Operation *op) {
        return op->hasTrait<Elementwise>() || isa<GatherOp>(op);
      });
}

/// The number of vector instructions that the op takes, times their lanes.
static Size countSteps(Operation *op) {
  constexpr int64_t elementaryCost = 12, randomAccessCost = 4, sortCost = 400;
  if (op->getNumOperands() == 0 || isa<CompositeOp, AttentionOp>(op))
    return 0;
  Size count =
      typeOf(op->getNumResults() ? op->getResult(0) : op->getOperand(0))
          .getNumElements();
  auto countOf = [](Value value) { return typeOf(value).getNumElements(); };
  if (isElementary(op))
    return count * elementaryCost;
  return TypeSwitch<Operation *, Size>(op)
      .Case([&](SortOp) { return count * sortCost; })
      .Case<ReduceOp, ReduceWindowOp, MatmulOp, ConvolutionOp>(
          [&](auto) { return count * countTerms(op); })
      .Case<GatherOp, TransposeOp>(
          [&](auto) { return count * randomAccessCost; })
      .Case<UpdateSliceOp, ScatterOp>(
          [&](auto) { return countOf(op->getOperand(1)) * 2; })
      .Case([&](YieldOp) {
        return cast<exec::KernelOp>(op->getParentOp()).isInPlace()
                   ? 0
                   : count * 2 * int64_t(op->getNumOperands());
      })
      .Default([&](Operation *) { return op->hasTrait<View>() ? 0 : count; });
}

Size ElementEmitter::estimateWork() const {
  Size steps = 0;
  for (Operation &op : exec::KernelOp(kernel).getBlock())
    steps = steps + countSteps(&op);
  return floorDiv(steps, lanes);
}

/// Counts the ops that unpack a quantized weight. A matmul repeats them for
/// each term by design, so `verify-work` must allow for them.
static int countUnpacking(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !(op->hasTrait<Elementwise>() || op->hasTrait<View>()))
    return 0;
  int count = op->hasTrait<Elementwise>();
  for (Value operand : op->getOperands())
    count += countUnpacking(operand);
  return count;
}

void ElementEmitter::recordSteps() {
  constexpr double most = 0x1p60;
  double apart = 0;
  kernel.walk([&](Operation *op) {
    if (op->getNumResults())
      apart +=
          LoopNest::countTypically(typeOf(op->getResult(0)).getNumElements()) *
          LoopNest::countTypically(countTerms(op)) *
          (isa<MatmulOp>(op) ? 1 + countUnpacking(op->getOperand(1)) : 1);
  });
  kernel->setAttr(exec::stepsAttrName, builder.getDenseI64ArrayAttr(
                                           {int64_t(std::min(steps, most)),
                                            int64_t(std::min(apart, most))}));
}

Value ElementEmitter::resolve(Value value, Index &index) {
  while (value != provided.first && value != supplied.first) {
    Operation *op = value.getDefiningOp();
    if (!op) {
      auto argument = cast<mlir::BlockArgument>(value);
      auto composite =
          dyn_cast<CompositeOp>(argument.getOwner()->getParentOp());
      if (!composite)
        break;
      value = composite.getInputs()[argument.getArgNumber()];
    } else if (auto composite = dyn_cast<CompositeOp>(op)) {
      value = composite.getBody().front().getTerminator()->getOperand(0);
    } else if (op->hasTrait<View>()) {
      index = mapViewIndex(op, index);
      value = op->getOperand(0);
      if (isa<ReshapeOp>(op))
        for (auto [position, extent] : llvm::zip(index, shapeOf(value)))
          position = nest.abbreviate(position, extent);
    } else {
      break;
    }
  }
  return value;
}

Val ElementEmitter::element(Value viewed, ArrayRef<Size> viewedIndex) {
  Index index = viewedIndex;
  Value value = resolve(viewed, index);
  if (value == provided.first)
    return provided.second;
  if (value == supplied.first)
    return supplied.second(index);
  if (keeper && value == keeper.getInput() && !isKeeping) {
    element(keeper,
            pick(index, otherAxes(keeper.getAxes(), std::ssize(index))));
    return loadOutput(parts.front().locate(index));
  }
  auto argument = dyn_cast<mlir::BlockArgument>(value);
  if (!argument)
    return nest.memoize(value.getAsOpaquePointer(), index,
                        [&] { return compute(value.getDefiningOp(), index); });

  Size offset = linearize(index, shapeOf(value));
  return nest.memoize(value.getAsOpaquePointer(), offset, [&] {
    return nest.at(nest.depthOf(index), [&] {
      return nest.load(frame.getBuffer(argument.getArgNumber()), dtypeOf(value),
                       offset);
    });
  });
}

Size ElementEmitter::indexElement(Value viewed, ArrayRef<Size> viewedIndex,
                                  Size extent) {
  Index index = viewedIndex;
  if (resolve(viewed, index).getDefiningOp<IotaOp>())
    return index.front();
  // An index that is known here makes a flip or a shift a plain load.
  if (std::optional<Size> known = matchElement(viewed, viewedIndex);
      known && isKnownAtMost(0, *known) && isKnownLess(*known, extent))
    return *known;
  return nest.bindClamped(element(viewed, viewedIndex), extent);
}

Value ElementEmitter::addressOf(Value viewed, ArrayRef<Size> viewedIndex) {
  Index index = viewedIndex;
  auto argument = cast<mlir::BlockArgument>(resolve(viewed, index));
  return nest.address(frame.getBuffer(argument.getArgNumber()),
                      dtypeOf(argument), linearize(index, shapeOf(argument)));
}

void ElementEmitter::prefetch(Value root, Index rootIndex, bool isGathered) {
  llvm::DenseSet<Value> seen;
  auto visit = [&](auto &self, Value viewed, Index index,
                   bool isWanted) -> void {
    Value value = resolve(viewed, index);
    if (!seen.insert(value).second)
      return;
    Operation *op = value.getDefiningOp();
    auto gather = llvm::dyn_cast_if_present<GatherOp>(op);
    if (!op && isWanted) {
      builder.prefetch(addressOf(value, index));
    } else if (gather && isGathered) {
      self(self, gather.getSource(), getSourceIndex(gather, index), true);
    } else if (gather || (op && op->hasTrait<Elementwise>())) {
      for (Value operand : op->getOperands().drop_front(gather ? 1 : 0))
        self(self, operand, index, isWanted);
    }
  };
  visit(visit, root, std::move(rootIndex), !isGathered);
}

Index ElementEmitter::getSourceIndex(GatherOp op, ArrayRef<Size> index) {
  Index source;
  for (auto [indices, extent] :
       llvm::zip(op.getIndices(), shapeOf(op.getSource())))
    source.push_back(indexElement(indices, index, extent));
  return source;
}

bool ElementEmitter::isContiguousAlong(Value value, int64_t axis) {
  Index origin(typeOf(value).getRank(), 0);
  return isa<mlir::BlockArgument>(resolve(value, origin)) &&
         prim::isContiguousAlong(value, axis);
}

void ElementEmitter::finishAnchor(Value anchor, ArrayRef<Size> index,
                                  Val computed) {
  // Only reshapes change the index between the anchor and the stored value, so
  // an element has the same row-major position in both.
  const OutputPart &part = parts.front();
  Index place = reshapeIndex(index, shapeOf(anchor), shapeOf(part.value));
  provided = {anchor, computed};
  storeOutput(part.locate(place), element(part.value, place));
}

bool ElementEmitter::hasShortEpilogue() const {
  constexpr int mostOps = 6;
  int count = 0;
  for (Operation &op : exec::KernelOp(kernel).getBlock()) {
    auto unary = dyn_cast<UnaryOp>(op);
    if ((unary && unary.getKind() > UnaryKind::Abs) || isElementary(&op) ||
        isa<GatherOp, TransposeOp>(op))
      return false;
    count += op.hasTrait<Elementwise>();
  }
  return count <= mostOps;
}

void ElementEmitter::checkElement(AssertOp op, ArrayRef<Size> index) {
  nest.when(~element(op.getCondition(), index), [&] {
    Vals details(2, nest.evaluate(0));
    for (auto [detail, tensor] : llvm::zip(details, op.getDetails()))
      detail = element(tensor, index);
    frame.fail(details[0], details[1]);
  });
}

static unsigned getOutputBuffer(exec::KernelOp kernel) {
  return kernel.isInPlace()
             ? 0
             : kernel.getNumBuffers() - kernel.getOutputs().size();
}

Val ElementEmitter::loadOutput(ArrayRef<Size> index) {
  Value output = kernel.getOutput();
  return nest.load(frame.getBuffer(getOutputBuffer(kernel)), dtypeOf(output),
                   linearize(index, shapeOf(output)));
}

void ElementEmitter::storeOutput(ArrayRef<Size> index, Val element) {
  nest.store(frame.getBuffer(getOutputBuffer(kernel)),
             linearize(index, shapeOf(kernel.getOutput())), element);
}

void ElementEmitter::storePart(const OutputPart &part, const Index &index) {
  // Nothing is stored before all is read, since an output may be an argument.
  Val first = element(part.value, index);
  Vals others;
  for (Value sibling : part.siblings)
    others.push_back(element(sibling, index));
  storeOutput(part.locate(index), first);
  unsigned buffer = getOutputBuffer(kernel);
  for (Val other : others)
    nest.store(frame.getBuffer(++buffer), linearize(index, shapeOf(part.value)),
               other);
}

Val ElementEmitter::emitAt(Operation *op, unsigned depth,
                           function_ref<Val()> build) {
  return nest.at(op == keeper ? std::max(depth, keeperDepth) : depth, [&] {
    Val result = build();
    steps += nest.countRuns() * result.getLanes() *
             LoopNest::countTypically(countTerms(op));
    return result;
  });
}

Val ElementEmitter::computeFusedSum(BinaryOp op, ArrayRef<Size> index) {
  if (op.getKind() != BinaryKind::Add)
    return {};
  auto product = op.getLhs().getDefiningOp<BinaryOp>();
  if (op.getFused() && product && product.getKind() == BinaryKind::Mul) {
    Vals x{element(product.getLhs(), index), element(product.getRhs(), index),
           element(op.getRhs(), index)};
    return emitAt(op, nest.depthOf(x),
                  [&] { return multiplyAdd(x[0], x[1], x[2]); });
  }
  auto power = op.getRhs().getDefiningOp<UnaryOp>();
  if (!power || power.getKind() != UnaryKind::Exp || !power->hasOneUse() ||
      matchFloat(op.getLhs()) != 1.0)
    return {};
  Val x = element(power.getInput(), index);
  return emitAt(op, nest.depthOf(x), [&] { return onePlusExp(x); });
}

Val ElementEmitter::compute(Operation *operation, ArrayRef<Size> index) {
  if (auto sum = dyn_cast<BinaryOp>(operation))
    if (Val fused = computeFusedSum(sum, index))
      return fused;
  if (operation->hasTrait<Elementwise>()) {
    Vals operands;
    for (Value operand : operation->getOperands())
      operands.push_back(element(operand, index));
    return emitAt(operation, nest.depthOf(operands),
                  [&] { return computeElementwise(operation, operands); });
  }
  return emitAt(operation, nest.depthOf(index), [&]() -> Val {
    return TypeSwitch<Operation *, Val>(operation)
        .Case([&](ConstantOp op) {
          return builder.constant(op.getValue(), dtypeOf(op));
        })
        .Case([&](IotaOp) { return nest.evaluate(index.front()); })
        .Case([&](FromSizeOp op) { return nest.evaluate(op.getValue()); })
        .Case([&](GatherOp op) {
          return element(op.getSource(), getSourceIndex(op, index));
        })
        .Case([&](ReduceOp op) { return computeReduce(op, index); })
        .Case([&](ReduceWindowOp op) { return computeWindow(op, index); })
        .Case<MatmulOp, ConvolutionOp>(
            [&](auto op) { return computeContraction(op, index); });
  });
}
