//===- Codes.cpp - Contractions of integers that stand for floats ---------===//

#include "Codes.h"

#include "braze/Codegen/Backend.h"
#include "braze/Codegen/Padding.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

Term Affine::toFloats() const {
  Term x = codes.to(DType::Float32);
  x = zero ? x - zero.to(DType::Float32) : x;
  return scale ? x * scale.to(DType::Float32) : x;
}

bool braze::hasWideGroups(Operation *op) {
  constexpr int64_t leastFeatures = 8, word = 4;
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!convolution || convolution.getGroups() == 1)
    return true;
  ArrayRef<Size> sides = typeOf(convolution.getFilter()).getDims().take_back(2);
  return mod(sides[0], word) == 0 &&
         sides[1].getValue() >=
             leastFeatures * int64_t(convolution.getGroups());
}

int64_t braze::countDepth(Operation *contraction) {
  return product(typeOf(contraction->getOperand(1)).getDims().drop_back())
      .getValue();
}

static bool isNarrow(Operation *contraction) {
  // `narrowAttrName` needs two spare bits, which can cost precision. Only 3x3
  // convolutions of stride 1 repay that, through Winograd's method.
  auto op = dyn_cast<ConvolutionOp>(contraction);
  return op && op.getStrides() == ArrayRef<int64_t>{1, 1} &&
         shapeOf(op.getFilter())[0] == 3 && shapeOf(op.getFilter())[1] == 3 &&
         countDepth(contraction) <= mostNarrowDepth;
}

int64_t braze::findMostWideCode(Operation *contraction) {
  constexpr int64_t mostWide = 4095, mostWeight = 128;
  return std::min(mostWide, INT32_MAX / (isNarrow(contraction) ? 4 : 1) /
                                (mostWeight * countDepth(contraction)));
}

bool braze::suitsIntegers(Operation *op) {
  // A sum of this many products of 8-bit codes fits an int32, even after the
  // zero point is subtracted.
  constexpr int64_t mostDepth = 32768;
  if (!isa<MatmulOp, ConvolutionOp>(op))
    return false;
  TensorType right = typeOf(op->getOperand(1));
  return (isa<ConvolutionOp>(op) || right.getRank() == 2) &&
         isStatic(right.getDims()) && right.getNumElements() != 0 &&
         typeOf(op->getOperand(0)).getNumElements() != 0 &&
         countDepth(op) <= mostDepth && hasWideGroups(op);
}

/// Whether the element at `index` is the same whatever `probe` is.
static bool ignores(Value value, const Index &index, Size probe, int levels) {
  bool isNamed = llvm::any_of(index, [&](Size x) { return x.mentions(probe); });
  Operation *op = value.getDefiningOp();
  if (!isNamed || !op || levels == 0)
    return !isNamed;
  if (op->hasTrait<View>())
    return ignores(op->getOperand(0), mapViewIndex(op, index), probe,
                   levels - 1);
  return op->hasTrait<Elementwise>() &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return ignores(operand, index, probe, levels - 1);
         });
}

bool braze::isConstantAlong(Value value, int64_t axis,
                            std::optional<int64_t> run) {
  constexpr int mostLevels = 16;
  Size extent = shapeOf(value)[axis];
  if (extent == 1)
    return true;
  Index index = makeProbe(value);
  Size probe = index[axis];
  if (run) {
    SizeTable &table = getSizeTable(value.getContext());
    probe = table.getIndex("term", *run);
    index[axis] = table.getIndex("run", ceilDiv(extent, *run)) * *run + probe;
  }
  return ignores(value, index, probe, mostLevels);
}

Term braze::keepAxes(Rewriter &rewriter, Value value, const Axes &axes) {
  Shape shape = shapeOf(value), sizes(shape.size(), 1);
  for (int64_t axis : axes)
    sizes[axis] = shape[axis];
  return rewriter(rewriter.slice(value, Shape(shape.size(), 0), sizes))
      .reshaped(pick(shape, axes));
}

Axes braze::getRowAxes(Operation *contraction) {
  int64_t rank = typeOf(contraction->getOperand(0)).getRank();
  return axisRange(0, isa<MatmulOp>(contraction) ? rank - 1 : 1);
}

/// Broadcasts the left side's scale or zero point, which varies only by row, to
/// the result's shape.
static Term spreadRows(Rewriter &rewriter, Operation *contraction, Value part,
                       const Shape &shape) {
  Axes rows = getRowAxes(contraction);
  std::erase_if(rows,
                [&](int64_t axis) { return isConstantAlong(part, axis); });
  return keepAxes(rewriter, part, rows).spread(shape, rows);
}

/// The same tensor with codes of `dtype`, and an int32 zero.
static Affine recode(Affine x, DType dtype) {
  DType given = dtypeOf(x.codes);
  x.zero = x.zero ? x.zero.to(DType::Int32) : x.zero;
  if (dtype == DType::Int16) {
    Term wide = x.codes.to(dtype);
    return {x.zero ? wide - x.zero.to(dtype) : wide};
  }
  if (dtype == given)
    return x;
  // Flipping the sign bit moves a byte by half of its range.
  Term shift = x.codes.to(DType::Int32).like(isUnsigned(dtype) ? 128 : -128);
  return {(x.codes + x.codes.like(isUnsigned(given) ? 128 : -128)).to(dtype),
          x.zero ? x.zero + shift : shift};
}

Term braze::multiplyCodes(Rewriter &rewriter, Operation *contraction,
                          Affine left, Value right, DType dtype,
                          bool isBounded) {
  left = recode(left, dtype);
  Term weights = rewriter(right).to(DType::Int32), codes = left.codes, sums;
  auto convolution = dyn_cast<ConvolutionOp>(contraction);
  if (convolution && !left.zero) {
    sums = rewriter(rewriter.emit<ConvolutionOp>(
        convolution.getType().withDType(DType::Int32), codes.to(DType::Int32),
        weights, convolution.getStrides(), convolution.getDilations(),
        convolution.getPadding(), convolution.getGroups()));
  } else {
    if (convolution)
      codes = rewriter(padInput(rewriter, convolution, codes,
                                keepAxes(rewriter, left.zero, {}).to(dtype)));
    sums = rewriter(rebuildUnpadded(rewriter, contraction,
                                    codes.to(DType::Int32), weights));
  }
  if (isBounded)
    sums.getDefiningOp()->setAttr(boundedAttrName, rewriter.getUnitAttr());
  if (isNarrow(contraction))
    sums.getDefiningOp()->setAttr(narrowAttrName, rewriter.getUnitAttr());
  if (!left.zero)
    return sums;

  Shape shape = sums.shape();
  Term totals = weights.reduce(BinaryKind::Add,
                               axisRange(0, std::ssize(weights.shape()) - 1));
  return sums - spreadRows(rewriter, contraction, left.zero, shape) *
                    totals.spread(shape, {std::ssize(shape) - 1});
}

Term braze::scaleSums(Rewriter &rewriter, Operation *contraction, Term sums,
                      Value leftScale, Value rightScale) {
  Shape shape = sums.shape();
  Term result = sums.to(DType::Float32), factor;
  if (rightScale)
    factor = keepAxes(rewriter, rightScale, {typeOf(rightScale).getRank() - 1})
                 .to(DType::Float32)
                 .spread(shape, {std::ssize(shape) - 1});
  if (leftScale) {
    Term own =
        spreadRows(rewriter, contraction, leftScale, shape).to(DType::Float32);
    factor = factor ? factor * own : own;
  }
  return factor ? result * factor : result;
}
