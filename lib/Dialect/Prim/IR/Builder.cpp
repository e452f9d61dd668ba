//===- Builder.cpp - Creates primitives in simplest form ------------------===//

#include "braze/Dialect/Prim/IR/Builder.h"

#include "llvm/ADT/ScopeExit.h"

using namespace braze;
using namespace braze::prim;
using Equivalence = mlir::OperationEquivalence;

static Axes stepsOrOnes(ArrayRef<int64_t> steps, size_t rank) {
  return steps.empty() ? Axes(rank, 1) : steps.vec();
}

void prim::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (mlir::isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (mlir::Region &region : op.getRegions())
      eraseDeadOps(region.front());
  }
}

Operation *Builder::insertUnique(Operation *op) {
  Block *target = getInsertionBlock();
  size_t hash = llvm::hash_combine(
      target, Equivalence::computeHash(op, Equivalence::directHashValue,
                                       Equivalence::ignoreHashValue,
                                       Equivalence::IgnoreLocations));
  for (auto &[key, twin] : llvm::make_range(emitted.equal_range(hash))) {
    if (twin->getBlock() == target &&
        Equivalence::isEquivalentTo(twin, op, Equivalence::IgnoreLocations)) {
      op->erase();
      return twin;
    }
  }
  emitted.emplace(hash, op);
  return insert(op);
}

Value Builder::insertSimplest(Operation *op) {
  Value simpler;
  if (SmallVector<mlir::OpFoldResult, 1> folded; succeeded(op->fold(folded))) {
    auto element = dyn_cast<Attribute>(folded.front());
    simpler = element ? constant(element, dtypeOf(op->getResult(0)))
                      : cast<Value>(folded.front());
  } else if (auto simplifiable = dyn_cast<Simplifiable>(op)) {
    simpler = simplifiable.simplify(*this);
  }
  if (!simpler)
    return insertUnique(op)->getResult(0);
  op->erase();
  return simpler;
}

Value Builder::constant(Attribute element, DType dtype) {
  return emit<ConstantOp>(getTensorType(getContext(), {}, dtype),
                          cast<mlir::TypedAttr>(element));
}

Value Builder::floatConstant(double value, DType dtype) {
  return constant(getFloatElement(getContext(), value, dtype), dtype);
}

Value Builder::intConstant(Size value, DType dtype) {
  if (std::optional<int64_t> number = value.getConstant())
    return constant(getIntegerElement(getContext(), *number, dtype), dtype);
  return convert(
      emit<FromSizeOp>(getTensorType(getContext(), {}, DType::Int64), value),
      dtype);
}

Value Builder::identity(BinaryKind kind, DType dtype) {
  return constant(getIdentity(getContext(), kind, dtype), dtype);
}

Value Builder::zeros(ArrayRef<Size> shape, DType dtype) {
  return broadcast(intConstant(0, dtype), shape, {});
}

Value Builder::iota(ArrayRef<Size> shape, int64_t axis) {
  return broadcast(
      emit<IotaOp>(getTensorType(getContext(), shape[axis], DType::Int64)),
      shape, axis);
}

Value Builder::convert(Value input, DType dtype) {
  return emitSimplest<ConvertOp>(typeOf(input).withDType(dtype), input);
}

Value Builder::bitcast(Value input, DType dtype) {
  return emitSimplest<BitcastOp>(typeOf(input).withDType(dtype), input);
}

Value Builder::unary(UnaryKind kind, Value input) {
  return emitSimplest<UnaryOp>(input.getType(), kind, input);
}

Value Builder::binary(BinaryKind kind, Value lhs, Value rhs, bool isFused) {
  return emitSimplest<BinaryOp>(lhs.getType(), kind, lhs, rhs, isFused);
}

Value Builder::compare(Predicate predicate, Value lhs, Value rhs) {
  return emitSimplest<CompareOp>(typeOf(lhs).withDType(DType::Bool), predicate,
                                 lhs, rhs);
}

Value Builder::select(Value condition, Value onTrue, Value onFalse) {
  return emitSimplest<SelectOp>(onTrue.getType(), condition, onTrue, onFalse);
}

Value Builder::elementwise(Operation *like, ValueRange x) {
  return TypeSwitch<Operation *, Value>(like)
      .Case([&](ConvertOp op) { return convert(x[0], dtypeOf(op)); })
      .Case([&](BitcastOp op) { return bitcast(x[0], dtypeOf(op)); })
      .Case([&](UnaryOp op) { return unary(op.getKind(), x[0]); })
      .Case([&](BinaryOp op) {
        return binary(op.getKind(), x[0], x[1], op.getFused());
      })
      .Case(
          [&](CompareOp op) { return compare(op.getPredicate(), x[0], x[1]); })
      .Case([&](SelectOp) { return select(x[0], x[1], x[2]); });
}

std::optional<Builder::Narrowed> Builder::narrow(ValueRange operands) {
  Shape shape = shapeOf(operands[0]);
  Narrowed result;
  for (Value operand : operands) {
    auto op = operand.getDefiningOp<BroadcastOp>();
    if (!op && product(shape) != 1)
      return std::nullopt;
    if (op)
      llvm::append_range(result.axes, op.getAxes());
  }
  llvm::sort(result.axes);
  result.axes.erase(llvm::unique(result.axes), result.axes.end());
  if (result.axes.size() == shape.size())
    return std::nullopt;

  Shape narrowShape = pick(shape, result.axes);
  Axes renamed(shape.size(), 0);
  for (auto [position, axis] : llvm::enumerate(result.axes))
    renamed[axis] = int64_t(position);
  for (Value operand : operands) {
    auto op = operand.getDefiningOp<BroadcastOp>();
    result.operands.push_back(
        op ? broadcast(op.getInput(), narrowShape, pick(renamed, op.getAxes()))
           : reshape(operand, narrowShape));
  }
  return result;
}

Value Builder::broadcast(Value input, ArrayRef<Size> shape,
                         ArrayRef<int64_t> axes) {
  Axes kept = nonUnitAxes(shapeOf(input));
  Axes targets = pick(axes, kept);
  if (targets == nonUnitAxes(shape))
    return reshape(input, shape);
  return emitSimplest<BroadcastOp>(typeOf(input).withShape(shape),
                                   reshape(input, pick(shapeOf(input), kept)),
                                   targets);
}

Value Builder::reshape(Value input, ArrayRef<Size> shape) {
  return emitSimplest<ReshapeOp>(typeOf(input).withShape(shape), input);
}

Value Builder::transpose(Value input, ArrayRef<int64_t> permutation) {
  return emitSimplest<TransposeOp>(
      typeOf(input).withShape(pick(shapeOf(input), permutation)), input,
      permutation);
}

Value Builder::slice(Value input, ArrayRef<Size> starts, ArrayRef<Size> sizes,
                     ArrayRef<int64_t> steps) {
  return emitSimplest<SliceOp>(typeOf(input).withShape(sizes), input, starts,
                               stepsOrOnes(steps, sizes.size()));
}

Value Builder::updateSlice(Value base, Value update, ArrayRef<Size> starts,
                           ArrayRef<int64_t> steps) {
  return emitSimplest<UpdateSliceOp>(base.getType(), base, update, starts,
                                     stepsOrOnes(steps, starts.size()));
}

Value Builder::pad(Value input, ArrayRef<Size> starts, ArrayRef<Size> shape) {
  return updateSlice(zeros(shape, dtypeOf(input)), input, starts);
}

Value Builder::concat(ValueRange inputs, int64_t axis) {
  return emitSimplest<ConcatOp>(ConcatOp::inferType(inputs, axis), inputs,
                                axis);
}

Value Builder::reduce(BinaryKind kind, Value input, ArrayRef<int64_t> axes) {
  return emitSimplest<ReduceOp>(ReduceOp::inferType(input, axes), kind, input,
                                axes);
}

Value Builder::matmul(Value lhs, Value rhs) {
  return emit<MatmulOp>(MatmulOp::inferType(lhs, rhs), lhs, rhs);
}

Value Builder::gather(Value source, ValueRange indices) {
  return emit<GatherOp>(typeOf(source).withShape(shapeOf(indices[0])), source,
                        indices);
}

Value Builder::gatherAlong(Value source, int64_t axis, Value positions) {
  SmallVector<Value> indices;
  for (int64_t i = 0; i < typeOf(source).getRank(); ++i)
    indices.push_back(i == axis ? positions : iota(shapeOf(positions), i));
  return gather(source, indices);
}

Value Builder::scatter(std::optional<BinaryKind> kind, Value base,
                       Value updates, ValueRange indices) {
  return emit<ScatterOp>(
      base.getType(), kind ? BinaryKindAttr::get(getContext(), *kind) : nullptr,
      base, updates, indices);
}

Value Builder::sort(Value keys, int64_t axis, bool isDescending) {
  return emit<SortOp>(typeOf(keys).withDType(DType::Int64), keys, axis,
                      isDescending);
}

AttentionOp Builder::attention(Value query, Value key, Value value, Value scale,
                               Hiding hiding) {
  return AttentionOp::create(*this, loc, AttentionOp::inferType(query, value),
                             query, key, value, scale, Value(), Value(), hiding,
                             /*safe=*/false, SizeAttr(), SizeAttr(), SizeAttr(),
                             mlir::FloatAttr(), mlir::FloatAttr());
}

void Builder::assertAll(Blame blame, Value condition, StringRef message,
                        ValueRange details) {
  Shape shape = shapeOf(condition);
  if (matchSize(condition) == 1 || product(shape) == 0)
    return;
  SmallVector<Value> operands{condition};
  llvm::append_range(operands, details);
  if (std::optional<Narrowed> narrowed = narrow(operands)) {
    // A repeated element needs only one check, unless it is repeated 0 times.
    Size repeats =
        product(pick(shape, otherAxes(narrowed->axes, std::ssize(shape))));
    if (isKnownLess(0, repeats))
      operands = narrowed->operands;
  }
  // If the condition is false, an earlier check of it has already failed the
  // call.
  Block *block = getInsertionBlock();
  if (getInsertionPoint() == block->end() &&
      llvm::any_of(operands.front().getUsers(), [&](Operation *user) {
        return isa<AssertOp>(user) && user->getBlock() == block;
      }))
    return;
  emit<AssertOp>(blame, operands.front(), message,
                 ArrayRef(operands).drop_front());
}

std::unique_ptr<Block> Builder::makeBlock(mlir::TypeRange types) const {
  auto block = std::make_unique<Block>();
  for (Type type : types)
    block->addArgument(type, loc);
  return block;
}

void Builder::within(Block &block, function_ref<void()> build) {
  InsertionGuard guard(*this);
  setInsertionPointToEnd(&block);
  llvm::scope_exit restore(
      [&, outer = std::exchange(emitted, {}), outerLoc = loc]() mutable {
        emitted = std::move(outer);
        loc = outerLoc;
      });
  build();
}

CompositeOp Builder::composite(StringRef name, ValueRange inputs,
                               function_ref<Value(ValueRange)> body) {
  std::unique_ptr<Block> block = makeBlock(inputs.getTypes());
  within(*block,
         [&] { YieldOp::create(*this, loc, body(block->getArguments())); });
  auto op = CompositeOp::create(*this, loc, block->back().getOperandTypes()[0],
                                name, inputs, FusionAttr(), SizeAttr());
  op.getBody().push_back(block.release());
  return op;
}

Value Builder::branch(Size condition, function_ref<Value(bool)> build) {
  std::array sides{makeBlock({}), makeBlock({})};
  for (int i : {0, 1})
    within(*sides[i], [&] { YieldOp::create(*this, loc, build(i == 0)); });
  auto op = IfOp::create(*this, loc, sides[0]->back().getOperandTypes()[0],
                         condition, Shape());
  op.getThenRegion().push_back(sides[0].release());
  op.getElseRegion().push_back(sides[1].release());
  return op.getResult(0);
}
