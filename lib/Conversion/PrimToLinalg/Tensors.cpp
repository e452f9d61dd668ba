//===- Tensors.cpp - Primitives in linalg and tensor ----------------------===//

#include "Tensors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace braze;
using namespace braze::prim;
using namespace braze::upstream;
namespace arith = mlir::arith;
namespace linalg = mlir::linalg;
namespace tensor = mlir::tensor;

static Shape toShape(ArrayRef<int64_t> sizes) {
  return {sizes.begin(), sizes.end()};
}

mlir::RankedTensorType TensorBuilder::getTensorType(TensorType type) {
  auto sizes = llvm::map_to_vector(type.getDims(), [](Size size) {
    return size.getConstant().value_or(mlir::ShapedType::kDynamic);
  });
  return mlir::RankedTensorType::get(sizes, getScalarType(type.getDType()));
}

Value TensorBuilder::evaluateAtom(const Size::Atom *atom) {
  using Kind = Size::Atom::Kind;
  if (atom->isUnknown())
    return symbols.at(atom);
  Value lhs = evaluate(atom->lhs), rhs = evaluate(atom->rhs);
  if (atom->kind == Kind::Min)
    return make<arith::MinSIOp>(lhs, rhs);
  if (atom->kind == Kind::Max)
    return make<arith::MaxSIOp>(lhs, rhs);
  rhs = createOrFold<arith::MaxSIOp>(rhs, evaluate(1));
  Value quotient = make<arith::FloorDivSIOp>(lhs, rhs);
  return atom->kind == Kind::FloorDiv
             ? quotient
             : make<arith::SubIOp>(lhs, make<arith::MulIOp>(quotient, rhs));
}

Value TensorBuilder::evaluate(Size size) {
  Value total = make<arith::ConstantIndexOp>(size.getConstantTerm());
  for (const Size::Term &term : size.getTerms()) {
    Value value = make<arith::ConstantIndexOp>(term.coefficient);
    for (const Size::Atom *factor : term.factors)
      value = createOrFold<arith::MulIOp>(evaluateAtom(factor), value);
    total = createOrFold<arith::AddIOp>(value, total);
  }
  return total;
}

SmallVector<mlir::OpFoldResult> TensorBuilder::fold(ArrayRef<Size> sizes) {
  return llvm::map_to_vector(sizes, [&](Size size) -> mlir::OpFoldResult {
    if (size.isConstant())
      return getIndexAttr(size.getValue());
    return evaluate(size);
  });
}

TensorBuilder::Exprs TensorBuilder::counters(const Axes &loops) {
  return llvm::map_to_vector(loops,
                             [&](int64_t i) { return getAffineDimExpr(i); });
}

void TensorBuilder::within(mlir::Region &region, mlir::TypeRange types,
                           function_ref<void(ValueRange)> build) {
  InsertionGuard guard(*this);
  build(createBlock(&region, {}, types,
                    SmallVector<Location>(types.size(), getLoc()))
            ->getArguments());
}

Value TensorBuilder::castTo(Value value, TensorType type) {
  if (value.getType() == getTensorType(type))
    return value;
  return make<tensor::CastOp>(getTensorType(type), value);
}

Value TensorBuilder::makeEmpty(TensorType type) {
  return make<tensor::EmptyOp>(fold(type.getDims()),
                               getScalarType(type.getDType()));
}

Value TensorBuilder::fill(TensorType type, Value element) {
  return make<linalg::FillOp>(element, makeEmpty(type)).getResult(0);
}

Value TensorBuilder::reshape(Value value, TensorType from, const Shape &shape) {
  auto asOne = [](int64_t rank) {
    return SmallVector<mlir::ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(rank))};
  };
  SmallVector<mlir::ReassociationIndices> none;
  if (from.getRank() > 1)
    value = make<tensor::CollapseShapeOp>(value, asOne(from.getRank()));
  else if (from.getRank() == 0)
    value = make<tensor::ExpandShapeOp>(getTensorType(from.withShape({1})),
                                        value, none, fold({1}));
  if (shape.empty())
    return make<tensor::CollapseShapeOp>(castTo(value, from.withShape({1})),
                                         none);
  // `tensor.expand_shape` needs its operand and its result to be both static or
  // both dynamic.
  auto target = getTensorType(from.withShape(shape));
  auto flat =
      target.clone(target.hasStaticShape() ? target.getNumElements()
                                           : mlir::ShapedType::kDynamic);
  value = createOrFold<tensor::CastOp>(flat, value);
  if (shape.size() == 1)
    return value;
  return make<tensor::ExpandShapeOp>(target, value, asOne(std::ssize(shape)),
                                     fold(shape));
}

Value TensorBuilder::pad(Value input, ArrayRef<int64_t> padding,
                         const Shape &shape, Value outside) {
  if (shapeOf(input) == shape &&
      llvm::all_of(padding, [](int64_t p) { return p == 0; }))
    return tensors.lookup(input);
  Shape skipped, starts, kept, ones(shape.size(), 1);
  for (auto [before, own, size] : llvm::zip(padding, shapeOf(input), shape)) {
    skipped.push_back(min(max(-before, 0), own));
    starts.push_back(min(max(before, 0), size));
    kept.push_back(min(own - skipped.back(), size - starts.back()));
  }
  Value part = make<tensor::ExtractSliceOp>(
      tensors.lookup(input), fold(skipped), fold(kept), fold(ones));
  return make<tensor::InsertSliceOp>(
      part, fill(typeOf(input).withShape(shape), outside), fold(starts),
      fold(kept), fold(ones));
}

Value TensorBuilder::generate(ArrayRef<Operand> inputs, const Operand &output,
                              int64_t loops, Element element) {
  SmallVector<Value> values;
  SmallVector<mlir::AffineMap> maps;
  SmallVector<Type> types;
  for (const Operand &operand :
       llvm::concat<const Operand>(inputs, ArrayRef(output))) {
    values.push_back(operand.tensor);
    maps.push_back(mlir::AffineMap::get(loops, 0, operand.index, getContext()));
    types.push_back(
        cast<mlir::ShapedType>(operand.tensor.getType()).getElementType());
  }
  auto kinds = llvm::map_to_vector(llvm::seq(loops), [&](int64_t loop) {
    return maps.back().isFunctionOfDim(loop)
               ? mlir::utils::IteratorType::parallel
               : mlir::utils::IteratorType::reduction;
  });
  auto op = make<linalg::GenericOp>(output.tensor.getType(),
                                    ValueRange(values).drop_back(),
                                    output.tensor, maps, kinds);
  within(op.getRegion(), types,
         [&](ValueRange x) { make<linalg::YieldOp>(element(x)); });
  return op.getResult(0);
}

Value TensorBuilder::map(TensorType type, ValueRange inputs, Element element) {
  Exprs index = counters(axisRange(0, type.getRank()));
  auto operands = llvm::map_to_vector(inputs, [&](Value input) {
    return Operand{tensors.lookup(input), index};
  });
  return generate(operands, {makeEmpty(type), index}, type.getRank(),
                  [&](ValueRange x) { return element(x.drop_back()); });
}

Value TensorBuilder::forEachIndex(
    const Shape &shape, Value start,
    function_ref<Value(ValueRange, Value)> update) {
  auto ends =
      llvm::map_to_vector(shape, [&](Size size) { return evaluate(size); });
  SmallVector<Value> zeros(shape.size(), evaluate(0)),
      ones(shape.size(), evaluate(1));
  return mlir::scf::buildLoopNest(
             *this, getLoc(), zeros, ends, ones, start,
             [&](OpBuilder &, Location, ValueRange index, ValueRange carried) {
               return mlir::scf::ValueVector{update(index, carried[0])};
             })
      .results[0];
}

SmallVector<Value> TensorBuilder::clampIndex(ValueRange index,
                                             const Shape &shape) {
  SmallVector<Value> clamped;
  for (auto [position, extent] : llvm::zip(index, shape))
    clamped.push_back(
        make<arith::MinUIOp>(make<arith::IndexCastOp>(getIndexType(), position),
                             evaluate(extent - 1)));
  return clamped;
}

Value TensorBuilder::convertWeight(WeightOp op) {
  auto bytes = op->getAttrOfType<mlir::StringAttr>(valueAttrName);
  if (!bytes || int64_t(bytes.size()) != op.getType().getNumBytes().getValue())
    return {};
  mlir::RankedTensorType type = getTensorType(op.getType());
  if (dtypeOf(op) == DType::Bool)
    return make<arith::ConstantOp>(mlir::DenseElementsAttr::get(
        type, SmallVector<bool>(bytes.begin(), bytes.end())));
  return make<arith::ConstantOp>(mlir::DenseElementsAttr::getFromRawBuffer(
      type, {bytes.data(), bytes.size()}));
}

Value TensorBuilder::convertSlice(SliceOp op) {
  Value input = tensors.lookup(op.getInput());
  if (llvm::all_of(op.getSteps(), [](int64_t step) { return step > 0; }))
    return make<tensor::ExtractSliceOp>(input, fold(op.getStarts()),
                                        fold(shapeOf(op)),
                                        fold(toShape(op.getSteps())));
  return map(op.getType(), {}, [&](ValueRange) -> Value {
    SmallVector<Value> index;
    for (auto [axis, start, step] :
         llvm::enumerate(op.getStarts(), op.getSteps()))
      index.push_back(make<arith::AddIOp>(
          evaluate(start),
          make<arith::MulIOp>(make<linalg::IndexOp>(axis), evaluate(step))));
    return make<tensor::ExtractOp>(input, index);
  });
}

Value TensorBuilder::convertUpdate(UpdateSliceOp op) {
  if (llvm::any_of(op.getSteps(), [](int64_t step) { return step <= 0; }))
    return {};
  return make<tensor::InsertSliceOp>(
      tensors.lookup(op.getUpdate()), tensors.lookup(op.getBase()),
      fold(op.getStarts()), fold(shapeOf(op.getUpdate())),
      fold(toShape(op.getSteps())));
}

Value TensorBuilder::convertConcat(ConcatOp op) {
  Value result = makeEmpty(op.getType());
  Shape starts(op.getType().getRank(), 0), ones(starts.size(), 1);
  for (Value part : op.getInputs()) {
    result =
        make<tensor::InsertSliceOp>(tensors.lookup(part), result, fold(starts),
                                    fold(shapeOf(part)), fold(ones));
    starts[op.getAxis()] = starts[op.getAxis()] + shapeOf(part)[op.getAxis()];
  }
  return result;
}

Value TensorBuilder::convertScatter(ScatterOp op) {
  return forEachIndex(
      shapeOf(op.getUpdates()), tensors.lookup(op.getBase()),
      [&](ValueRange index, Value base) -> Value {
        auto read = [&](Value from) -> Value {
          return make<tensor::ExtractOp>(tensors.lookup(from), index);
        };
        SmallVector<Value> target =
            clampIndex(llvm::map_to_vector(op.getIndices(), read), shapeOf(op));
        Value element = read(op.getUpdates());
        if (std::optional<BinaryKind> kind = op.getKind())
          element = combine(*kind, make<tensor::ExtractOp>(base, target),
                            element, dtypeOf(op));
        return make<tensor::InsertOp>(element, base, target);
      });
}

Value TensorBuilder::convertScan(ScanOp op) {
  auto axis = int64_t(op.getAxis());
  Shape later = withSize(shapeOf(op), axis, shapeOf(op)[axis] - 1);
  return forEachIndex(
      later, tensors.lookup(op.getInput()),
      [&](ValueRange index, Value totals) -> Value {
        SmallVector<Value> next(index);
        next[axis] = make<arith::AddIOp>(index[axis], evaluate(1));
        Value before = make<tensor::ExtractOp>(totals, index),
              own = make<tensor::ExtractOp>(totals, next);
        return make<tensor::InsertOp>(
            combine(op.getKind(), before, own, dtypeOf(op)), totals, next);
      });
}

Value TensorBuilder::convertReduce(Value input, BinaryKind kind,
                                   ArrayRef<int64_t> axes) {
  int64_t rank = typeOf(input).getRank();
  Value start =
      fill(ReduceOp::inferType(input, axes), identity(kind, dtypeOf(input)));
  return generate(
      Operand{tensors.lookup(input), counters(axisRange(0, rank))},
      {start, counters(otherAxes(axes, rank))}, rank,
      [&](ValueRange x) { return combine(kind, x[1], x[0], dtypeOf(input)); });
}

Value TensorBuilder::holdsEverywhere(Value condition) {
  Value all = convertReduce(condition, BinaryKind::And,
                            axisRange(0, typeOf(condition).getRank()));
  return make<tensor::ExtractOp>(all, ValueRange());
}

Value TensorBuilder::convertWindow(ReduceWindowOp op) {
  int64_t rank = op.getType().getRank();
  Exprs index = counters(axisRange(0, rank)),
        taps = counters(axisRange(rank, 2 * rank)), source;
  Shape reach;
  for (int64_t i = 0; i < rank; ++i) {
    int64_t stride = op.getStrides()[i], dilation = op.getDilations()[i];
    source.push_back(index[i] * stride + taps[i] * dilation);
    reach.push_back(max((shapeOf(op)[i] - 1) * stride +
                            (op.getWindow()[i] - 1) * dilation + 1,
                        0));
  }
  Value outside = identity(op.getKind(), dtypeOf(op));
  // As in linalg's own pooling, an empty tensor gives the taps their extents.
  return generate(
      {{pad(op.getInput(), op.getPadding(), reach, outside), source},
       {makeEmpty(op.getType().withShape(toShape(op.getWindow()))), taps}},
      {fill(op.getType(), outside), index}, 2 * rank, [&](ValueRange x) {
        return combine(op.getKind(), x[2], x[0], dtypeOf(op));
      });
}

/// Returns `x[2] + x[0] * x[1]`. The factors have type `dtype`, and the sum has
/// its compute type.
Value TensorBuilder::addProduct(ValueRange x, DType dtype) {
  DType wide = getComputeType(dtype);
  Value lhs = convert(x[0], dtype, wide), rhs = convert(x[1], dtype, wide);
  return combine(BinaryKind::Add, x[2],
                 combine(BinaryKind::Mul, lhs, rhs, wide), wide);
}

Value TensorBuilder::convertMatmul(MatmulOp op) {
  int64_t rank = op.getType().getRank(), depth = rank;
  Axes batch = axisRange(0, typeOf(op.getRhs()).getRank() - 2);
  return generate(
      {{tensors.lookup(op.getLhs()),
        counters(join(axisRange(0, rank - 1), {depth}))},
       {tensors.lookup(op.getRhs()), counters(join(batch, {depth, rank - 1}))}},
      {fill(op.getType(), identity(BinaryKind::Add, dtypeOf(op))),
       counters(axisRange(0, rank))},
      rank + 1,
      [&](ValueRange x) { return addProduct(x, dtypeOf(op.getLhs())); });
}

/// The loops are the batch, the pixels, the groups, a group's features, the
/// taps and a group's channels.
Value TensorBuilder::convertConvolution(ConvolutionOp op) {
  auto groups = int64_t(op.getGroups()), rank = std::ssize(op.getPadding());
  int64_t group = rank + 1, feature = rank + 2, tap = rank + 3,
          channel = tap + rank;
  Shape filter = shapeOf(op.getFilter()), reach = shapeOf(op.getInput());
  Exprs source = counters({0});
  for (int64_t i = 0; i < rank; ++i) {
    int64_t stride = op.getStrides()[i], dilation = op.getDilations()[i];
    source.push_back(getAffineDimExpr(i + 1) * stride +
                     getAffineDimExpr(tap + i) * dilation);
    reach[i + 1] = max(
        (shapeOf(op)[i + 1] - 1) * stride + (filter[i] - 1) * dilation + 1, 0);
  }
  source.append(counters({group, channel}));
  auto split = [&](const Shape &shape) {
    return join(withSize(shape, rank + 1, groups),
                {floorDiv(shape.back(), groups)});
  };

  TensorType input = typeOf(op.getInput()),
             result = op.getType().withShape(split(shapeOf(op)));
  Value padded = pad(op.getInput(), join(join({0}, op.getPadding().vec()), {0}),
                     reach, identity(BinaryKind::Add, input.getDType()));
  Value sums = generate(
      {{reshape(padded, input.withShape(reach), split(reach)), source},
       {reshape(tensors.lookup(op.getFilter()), typeOf(op.getFilter()),
                split(filter)),
        counters(join(axisRange(tap, channel + 1), {group, feature}))}},
      {fill(result, identity(BinaryKind::Add, dtypeOf(op))),
       counters(axisRange(0, tap))},
      channel + 1,
      [&](ValueRange x) { return addProduct(x, input.getDType()); });
  return reshape(sums, result, shapeOf(op));
}

Value TensorBuilder::convertOp(Operation *operation) {
  TensorType type = typeOf(operation->getResult(0));
  if (type.getNumElements() == 0)
    return makeEmpty(type);
  if (operation->hasTrait<Elementwise>())
    return map(type, operation->getOperands(),
               [&](ValueRange x) { return apply(operation, x); });
  auto toInteger = [&](Value index) -> Value {
    return make<arith::IndexCastOp>(getI64Type(), index);
  };
  auto copy = [&](Value input, const Axes &axes) {
    return generate(Operand{tensors.lookup(input), counters(axes)},
                    {makeEmpty(type), counters(axisRange(0, type.getRank()))},
                    type.getRank(), [](ValueRange x) { return x[0]; });
  };
  Value result =
      TypeSwitch<Operation *, Value>(operation)
          .Case([&](ConstantOp op) {
            return fill(type, constant(op.getValue(), type.getDType()));
          })
          .Case([&](FromSizeOp op) {
            return fill(type, toInteger(evaluate(op.getValue())));
          })
          .Case([&](IotaOp) {
            return map(type, {}, [&](ValueRange) {
              return toInteger(make<linalg::IndexOp>(0));
            });
          })
          .Case([&](WeightOp op) { return convertWeight(op); })
          .Case(
              [&](BroadcastOp op) { return copy(op.getInput(), op.getAxes()); })
          .Case([&](TransposeOp op) {
            return copy(op.getInput(), invertPermutation(op.getPermutation()));
          })
          .Case([&](ReshapeOp op) {
            return reshape(tensors.lookup(op.getInput()), typeOf(op.getInput()),
                           type.getShape());
          })
          .Case([&](SliceOp op) { return convertSlice(op); })
          .Case([&](UpdateSliceOp op) { return convertUpdate(op); })
          .Case([&](ConcatOp op) { return convertConcat(op); })
          .Case([&](GatherOp op) {
            return map(type, op.getIndices(), [&](ValueRange index) -> Value {
              return make<tensor::ExtractOp>(
                  tensors.lookup(op.getSource()),
                  clampIndex(index, shapeOf(op.getSource())));
            });
          })
          .Case([&](ScatterOp op) { return convertScatter(op); })
          .Case([&](ScanOp op) { return convertScan(op); })
          .Case([&](ReduceOp op) {
            return convertReduce(op.getInput(), op.getKind(), op.getAxes());
          })
          .Case([&](ReduceWindowOp op) { return convertWindow(op); })
          .Case([&](MatmulOp op) { return convertMatmul(op); })
          .Case([&](ConvolutionOp op) { return convertConvolution(op); })
          .Default(Value());
  return result ? castTo(result, type) : result;
}
