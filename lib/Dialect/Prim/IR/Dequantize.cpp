//===- Dequantize.cpp - The op for packed weights, and its expansion ------===//

#include "braze/Dialect/Prim/IR/Builder.h"

using namespace braze;
using namespace braze::prim;

DequantizeOp DequantizeOp::emit(Builder &builder, TensorType type,
                                ValueRange operands) {
  SmallVector<Value> all(operands);
  all.resize(4);
  return builder.emit<DequantizeOp>(type, all[0], all[1], all[2], all[3]);
}

int64_t DequantizeOp::getBits() {
  DType dtype = dtypeOf(getCodes());
  return dtype == DType::UInt8 ? 4 : 8 * getInfo(dtype).bytes;
}

LogicalResult DequantizeOp::verify() {
  Shape shape = shapeOf(*this), codes = shapeOf(getCodes());
  DType dtype = dtypeOf(getCodes());
  size_t rank = shape.size();
  if (!isFloat(dtypeOf(*this)) || rank < 2 || codes.size() <= rank ||
      !isKnownLess(0, codes[rank]) || !codes[rank].isConstant() ||
      !(isFloat(dtype) || dtype == DType::Int8 || dtype == DType::UInt8))
    return emitOpError("needs float matrices, and panels of floats or bytes");

  Size width = codes[rank], depth = shape[rank - 2];
  Shape panels = join(Shape(shape.begin(), shape.end() - 2),
                      {ceilDiv(shape.back(), width)});
  SmallVector<Type> wanted;
  auto want = [&](const Shape &rest, DType own) {
    wanted.push_back(getTensorType(getContext(), join(panels, rest), own));
  };
  if (isFloat(dtype)) {
    want({depth, width}, dtype);
  } else {
    int64_t terms = getGroupTerms(getBits());
    Size groups = ceilDiv(depth, terms);
    want(getBits() == 4 ? Shape{groups * (terms / 8), width, 4}
                        : Shape{groups * (terms / 2), width, 2},
         dtype);
    want({width}, DType::Float32);
    bool hasOwnSteps =
        getBits() == 4 && getSteps() && dtypeOf(getSteps()) == DType::Float32;
    want({groups, width}, hasOwnSteps ? DType::Float32 : DType::UInt8);
    if (getBits() == 4)
      want({groups, width}, DType::UInt8);
  }
  if (!llvm::equal(getOperandTypes(), wanted) ||
      (!isFloat(dtype) && !(getScales() && getSteps())))
    return emitOpError("needs the operand types ") << wanted;
  return success();
}

Value DequantizeOp::expand(Builder &builder) {
  Shape shape = shapeOf(*this), codes = shapeOf(getCodes());
  int64_t rank = std::ssize(shape);
  Size batches = product(ArrayRef(shape).drop_back(2)),
       panels = codes[rank - 2], width = codes[rank];
  // The axes between the batch and the panels together make the depth.
  Shape space{batches, codes[rank - 1], panels, width};
  auto spread = [&](Value x, const Axes &axes) {
    return builder.broadcast(builder.reshape(x, pick(space, axes)), space,
                             axes);
  };
  auto toFloats = [&](Value x) { return builder.convert(x, DType::Float32); };

  Value x;
  if (!getScales()) {
    x = spread(getCodes(), {0, 2, 1, 3});
  } else {
    Size groups = shapeOf(getSteps())[rank - 1];
    space = {
        batches,       groups,       floorDiv(codes[rank - 1], max(groups, 1)),
        8 / getBits(), codes.back(), panels,
        width};
    x = spread(getCodes(), {0, 5, 1, 2, 6, 4});
    auto ofGroups = [&](Value y) { return toFloats(spread(y, {0, 5, 1, 6})); };
    if (getZeros()) {
      auto combine = [&](BinaryKind kind, Value y, double number) {
        Value scalar = isFloat(dtypeOf(y))
                           ? builder.floatConstant(number, dtypeOf(y))
                           : builder.intConstant(int64_t(number), dtypeOf(y));
        return builder.binary(kind, y, builder.broadcast(scalar, space, {}));
      };
      Value shift =
          combine(BinaryKind::Mul,
                  builder.convert(builder.iota(space, 3), DType::UInt8), 4);
      x = toFloats(combine(BinaryKind::And,
                           builder.binary(BinaryKind::Shr, x, shift), 15));
      x = builder.binary(
          BinaryKind::Sub, x,
          combine(BinaryKind::Mul, ofGroups(getZeros()), 1.0 / zeroFractions));
    }
    x = builder.binary(BinaryKind::Mul, toFloats(x), ofGroups(getSteps()));
    x = builder.binary(BinaryKind::Mul, x, spread(getScales(), {0, 5, 6}));
  }
  Shape padded = withSize(shape, rank - 1, panels * width);
  padded[rank - 2] = product(ArrayRef(space).drop_front().drop_back(2));
  return builder.slice(
      builder.reshape(builder.convert(x, dtypeOf(*this)), padded),
      Shape(rank, 0), shape);
}
