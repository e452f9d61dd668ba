//===- LayerRounder.cpp - Computes a float layer in fewer bits ------------===//
//
// With calibration, each channel of the input is divided by a factor and its
// weights are multiplied by that. This *smoothing* shares the range of outlying
// channels between the two sides, each of which then loses less to rounding.
//
//===----------------------------------------------------------------------===//

#include "LayerRounder.h"

#include "Rounding.h"

#include <cfloat>
#include <cmath>

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

namespace {
constexpr double mostWeight = 127;
/// Keeps the inverse of a scale finite.
constexpr double leastRange = 1e-30;

/// The rows of a layer's statistics.
enum class Statistic : uint8_t { Least, Greatest, Mean };

/// How floats become codes: `x * factor + zero`, clamped to the codes' range.
struct Rounding {
  Term apply(Rewriter &rewriter, Term x, Term factor) const;
  /// Like `apply`, with a vector of factors along the last axis. It rounds
  /// before any max pool or concatenation that produces `x`.
  Term applyEarly(Rewriter &rewriter, Term x, Term factors) const;

  DType dtype;
  double least, most;
  /// A float scalar, or null.
  Term zero;
};
} // namespace

static Term atLeast(Term x, Term least) {
  return x.combine(BinaryKind::Max, least.spread(x.shape(), {}));
}

static Term atLeast(Term x, double least) {
  return x.combine(BinaryKind::Max, x.filledWith(least));
}

static Term alongLast(Term vector, const Shape &shape) {
  return vector.spread(shape, {std::ssize(shape) - 1});
}

static Term multiplyAdd(Rewriter &rewriter, Term x, Term factor, Term offset) {
  return rewriter(
      rewriter.binary(BinaryKind::Add, x * factor, offset, /*isFused=*/true));
}

Term Rounding::apply(Rewriter &rewriter, Term x, Term factor) const {
  x = zero ? multiplyAdd(rewriter, x.to(real), factor,
                         zero.spread(x.shape(), {}))
           : x.to(real) * factor;
  return clamp(x, least, most).roundedTo(dtype);
}

/// Rounding is monotonic, so it can come before a max pool or a concatenation,
/// which then moves codes instead of floats.
Term Rounding::applyEarly(Rewriter &rewriter, Term x, Term factors) const {
  Shape shape = x.shape();
  Operation *op = x.getDefiningOp();
  auto recurse = [&](Value part, Term own) {
    return part.hasOneUse()
               ? applyEarly(rewriter, rewriter(part), own)
               : apply(rewriter, rewriter(part), alongLast(own, shapeOf(part)));
  };
  if (auto pool = llvm::dyn_cast_if_present<ReduceWindowOp>(op);
      pool && pool.getKind() == BinaryKind::Max &&
      pool.getWindow().back() == 1 && pool.getPadding().back() == 0 &&
      shapeOf(pool.getInput()).back() == shape.back() &&
      pool.getStrides().back() == 1)
    return rewriter(rewriter.emit<ReduceWindowOp>(
        pool.getType().withDType(dtype), pool.getKind(),
        recurse(pool.getInput(), factors), pool.getWindow(), pool.getStrides(),
        pool.getDilations(), pool.getPadding()));
  auto concat = llvm::dyn_cast_if_present<ConcatOp>(op);
  if (!concat || concat.getAxis() + 1 != shape.size())
    return apply(rewriter, x, alongLast(factors, shape));
  SmallVector<Value> parts;
  Size start = 0;
  for (Value part : concat.getInputs()) {
    Size count = shapeOf(part).back();
    parts.push_back(
        recurse(part, rewriter(rewriter.slice(factors, start, count))));
    start = start + count;
  }
  return rewriter(rewriter.concat(parts, int64_t(concat.getAxis())));
}

/// The layer's weights as `[taps, channels, groups, features]`.
static Term getGroupedWeights(Rewriter &rewriter, const Layer &layer) {
  auto convolution = dyn_cast<ConvolutionOp>(layer.op);
  Size groups = convolution ? int64_t(convolution.getGroups()) : 1;
  ArrayRef<Size> shape = typeOf(layer.getWeights()).getDims();
  return rewriter(layer.getWeights())
      .to(real)
      .reshaped({product(shape.drop_back(2)), shape[shape.size() - 2], groups,
                 floorDiv(shape.back(), groups)});
}

/// Broadcasts a vector over the input's channels to the shape that
/// `getGroupedWeights` gives.
static Term alongChannels(Term vector, const Shape &grouped) {
  return vector.reshaped({grouped[2], grouped[1]}).spread(grouped, {2, 1});
}

static Term getStatistic(Rewriter &rewriter, const Layer &layer,
                         Statistic which) {
  Size channels = shapeOf(layer.op->getOperand(0)).back();
  Value all = rewriter.emit<WeightOp>(
      getTensorType(rewriter.getContext(), {3, channels}, real),
      layer.statistics);
  return rewriter(rewriter.slice(all, {int64_t(which), 0}, {1, channels}))
      .reshaped({channels});
}

/// The smoothing factor of each input channel: the square root of the input's
/// range over the weights' range.
static Term findFactors(Rewriter &rewriter, const Layer &layer) {
  // A channel that was faint in calibration may not always be, so each range is
  // raised to at least this share of the largest.
  constexpr double leastShare = 1.0 / 32;
  auto flatten = [&](Term x) {
    Term top = x.reduce(BinaryKind::Max, {0});
    return atLeast(atLeast(x, top * top.filledWith(leastShare)), leastRange);
  };
  Term weights = getGroupedWeights(rewriter, layer).apply(UnaryKind::Abs);
  Term ofColumns = atLeast(weights.reduce(BinaryKind::Max, {0, 1}), leastRange);
  Term shares = (weights / ofColumns.spread(weights.shape(), {2, 3}))
                    .reduce(BinaryKind::Max, {0, 3});
  Term ranges =
      getStatistic(rewriter, layer, Statistic::Least)
          .apply(UnaryKind::Neg)
          .combine(BinaryKind::Max,
                   getStatistic(rewriter, layer, Statistic::Greatest));
  shares =
      rewriter(rewriter.transpose(shares, {1, 0})).reshaped(ranges.shape());
  return flatten(ranges).apply(UnaryKind::Sqrt) /
         flatten(shares).apply(UnaryKind::Sqrt);
}

/// The quantization step of each column's weights, as `[groups, features]`.
static Term findSteps(Rewriter &rewriter, const Layer &layer, Term weights) {
  if (!layer.isBounded) {
    Term tops = weights.apply(UnaryKind::Abs).reduce(BinaryKind::Max, {0, 1});
    return tops * tops.filledWith(1 / mostWeight);
  }
  // Four products with inputs of up to 255 fit an int16 if the weights' codes
  // sum to at most 128. Rounding adds up to a half to each code.
  constexpr double mostSum = 128 - 4 * 0.5;
  Shape shape = weights.shape();
  Size runs = ceilDiv(shape[1], 8);
  Term terms =
      rewriter(rewriter.pad(weights, Shape(4, 0), withSize(shape, 1, runs * 8)))
          .reshaped({shape[0] * runs, 2, 2, 2, shape[2], shape[3]});
  // At worst, the weights of one sign meet inputs of 255 and the others meet 0.
  // `sums` is twice the greater of the two signs' totals.
  Term sums = terms.apply(UnaryKind::Abs).reduce(BinaryKind::Add, {1, 3}) +
              terms.reduce(BinaryKind::Add, {1, 3}).apply(UnaryKind::Abs);
  Term tops = sums.reduce(BinaryKind::Max, {0, 1});
  return tops * tops.filledWith(0.5 / mostSum);
}

static int64_t findMostCode(const Layer &layer) {
  return layer.codes == DType::Int16 ? findMostWideCode(layer.op) : INT8_MAX;
}

/// Rounds the input, with a scale for each row or image from its greatest
/// magnitude. An infinity or a NaN makes that scale non-finite, and so still
/// reaches the results that depend on it.
static Affine measure(Rewriter &rewriter, const Layer &layer, Term factors) {
  Term x = rewriter(layer.op->getOperand(0)).to(real),
       magnitudes = x.apply(UnaryKind::Abs), inverses;
  Shape shape = x.shape();
  if (factors) {
    inverses = alongLast(factors.filledWith(1) / factors, shape);
    magnitudes = magnitudes * inverses;
  }
  Axes rows = getRowAxes(layer.op);
  auto most = double(findMostCode(layer));
  Term top = atLeast(
      magnitudes.reduce(BinaryKind::Max, otherAxes(rows, std::ssize(shape))),
      leastRange);
  Term factor = (top.filledWith(most) / top).spread(shape, rows);
  Rounding rounding{layer.codes == DType::Int16 ? DType::Int16 : DType::Int8,
                    -most, most};
  return {rounding.apply(rewriter, x, inverses ? factor * inverses : factor),
          {},
          (top * top.filledWith(1 / most)).spread(shape, rows)};
}

/// Rounds the input with one scale and one zero point, which cover the
/// calibrated ranges of all the smoothed channels.
static Affine calibrate(Rewriter &rewriter, const Layer &layer, Term factors,
                        bool isEarly) {
  // Wide codes can spare some of their bits for inputs outside the range.
  constexpr double headroom = 4;
  Term x = rewriter(layer.op->getOperand(0));
  auto findEnd = [&](Term ends) {
    return atLeast((ends / factors).reduce(BinaryKind::Max, {0}), leastRange);
  };
  Term below = findEnd(getStatistic(rewriter, layer, Statistic::Least)
                           .apply(UnaryKind::Neg)),
       above = findEnd(getStatistic(rewriter, layer, Statistic::Greatest)),
       scale;
  auto most = double(findMostCode(layer));
  Rounding rounding{layer.codes, -most, most};
  if (layer.codes == DType::Int16) {
    scale = below.combine(BinaryKind::Max, above) *
            above.filledWith(headroom / most);
  } else {
    rounding.most = double(getHighest(layer.codes));
    rounding.least = rounding.most - UINT8_MAX;
    scale = (below + above) * above.filledWith(1.0 / UINT8_MAX);
    rounding.zero = (below / scale + scale.filledWith(rounding.least))
                        .roundedTo(DType::Int32)
                        .to(real);
  }
  Term inverses =
      factors.filledWith(1) / (factors * scale.spread(factors.shape(), {}));
  return {isEarly ? rounding.applyEarly(rewriter, x, inverses)
                  : rounding.apply(rewriter, x, alongLast(inverses, x.shape())),
          rounding.zero ? rounding.zero.spread(x.shape(), {}) : Term(),
          scale.spread(x.shape(), {})};
}

LayerRounder::LayerRounder(MLIRContext *context, ArrayRef<Layer> layers,
                           int64_t panelColumns)
    : rewriter(context), panelColumns(panelColumns) {
  for (const Layer &layer : layers)
    if (layer.method == Layer::Method::CalibratedCodes)
      calibrated.insert(layer.op);
}

static bool isResidualSum(Operation *op) {
  auto sum = dyn_cast<BinaryOp>(op);
  return sum && sum.getKind() == BinaryKind::Add;
}

bool LayerRounder::isReplaceable(const Layer &layer) const {
  return llvm::all_of(layer.op->getOperand(0).getUsers(), [&](Operation *user) {
    return calibrated.contains(user) ||
           (isResidualSum(user) && user->getBlock() == layer.op->getBlock() &&
            layer.op->isBeforeInBlock(user));
  });
}

LayerRounder::Input LayerRounder::roundInput(const Layer &layer) {
  if (layer.method == Layer::Method::MeasuredCodes) {
    Term factors =
        layer.statistics.empty() ? Term() : findFactors(rewriter, layer);
    return {measure(rewriter, layer, factors), factors};
  }
  Value x = layer.op->getOperand(0);
  Input &input = shared[{x, findMostCode(layer)}];
  if (!input.factors) {
    bool replaces = isReplaceable(layer);
    input.factors = findFactors(rewriter, layer);
    input.rounded = calibrate(rewriter, layer, input.factors, replaces);
    if (replaces) {
      auto [codes, zero, scale] = input.rounded;
      scale = scale * alongLast(input.factors, shapeOf(x));
      Term floats = zero ? multiplyAdd(rewriter, codes.to(real), scale,
                                       (zero * scale).apply(UnaryKind::Neg))
                         : codes.to(real) * scale;
      restored.emplace_back(x, floats.to(dtypeOf(x)));
    }
  }
  return input;
}

/// A weight with several users is packed for each. Hoisting merges those.
Value LayerRounder::readPanels(const Layer &layer) {
  auto gather = dyn_cast<GatherOp>(layer.op);
  // An embedding table is packed transposed, as a matmul with tied weights
  // would pack it, so that the two share one copy.
  Value matrices = layer.getWeights();
  if (gather)
    matrices = rewriter.transpose(matrices, {1, 0});
  else if (isa<ConvolutionOp>(layer.op))
    matrices = rewriter.reshape(
        matrices, {countDepth(layer.op), shapeOf(matrices).back()});
  Value packed = DequantizeOp::emit(
      rewriter, typeOf(matrices),
      roundWeights(rewriter, matrices, layer.format, panelColumns));
  if (gather)
    return rewriter.gather(packed,
                           {gather.getIndices()[1], gather.getIndices()[0]});
  packed = rewriter.reshape(packed, shapeOf(layer.getWeights()));
  Operation *copy = rewriter.clone(*layer.op);
  copy->setOperand(1, packed);
  return copy->getResult(0);
}

Value LayerRounder::Product::finish(Rewriter &at, DType dtype) const {
  Shape shape = shapeOf(sums);
  return multiplyAdd(at, at(sums), alongLast(at(factors), shape),
                     alongLast(at(offsets), shape))
      .to(dtype);
}

LayerRounder::Product LayerRounder::multiply(const Layer &layer) {
  auto [input, factors] = roundInput(layer);
  Term weights = getGroupedWeights(rewriter, layer);
  Shape grouped = weights.shape(), shape = shapeOf(layer.getWeights());
  if (factors)
    weights = weights * alongChannels(factors, grouped);
  // A subnormal step is too imprecise to keep the codes within their bounds.
  Term steps = findSteps(rewriter, layer, weights);
  steps =
      steps.equals(steps.filledWith(0)).choose(steps, atLeast(steps, FLT_MIN));
  if (layer.method == Layer::Method::CalibratedCodes)
    rewriter.assertAll(Blame::Input, steps < steps.filledWith(HUGE_VAL),
                       "a calibrated layer needs finite weights");
  Term scale = steps.spread(grouped, {2, 3});
  Term codes =
      clamp(weights / scale, -mostWeight, mostWeight).roundedTo(DType::Int8);
  Term sums = multiplyCodes(rewriter, layer.op, input, codes.reshaped(shape),
                            layer.codes, layer.isBounded);
  Term ofColumns = steps.reshaped({shape.back()}),
       shifts = ofColumns.filledWith(0);
  if (layer.method == Layer::Method::CalibratedCodes)
    ofColumns = ofColumns *
                keepAxes(rewriter, input.scale, {}).spread({shape.back()}, {});
  else
    sums = scaleSums(rewriter, layer.op, sums, input.scale, {});
  if (factors) {
    // Rounding the weights shifts each column by this much on average.
    Term means = getStatistic(rewriter, layer, Statistic::Mean) / factors;
    shifts =
        ((weights - codes.to(real) * scale) * alongChannels(means, grouped))
            .reduce(BinaryKind::Add, {0, 1})
            .reshaped({shape.back()});
  }
  return {sums.to(real), ofColumns, shifts};
}

Value LayerRounder::round(const Layer &layer) {
  Value result = layer.op->getResult(0);
  if (layer.method == Layer::Method::Floats)
    return result;
  rewriter.moveBefore(layer.op);
  return layer.method == Layer::Method::Panels
             ? readPanels(layer)
             : multiply(layer).finish(rewriter, dtypeOf(result));
}

/// The only user of `value`, if that multiplies by a frozen number for each
/// column or adds one, as a bias or a batch norm does.
static BinaryOp matchColumnStep(Value value) {
  auto op =
      value.hasOneUse() ? dyn_cast<BinaryOp>(*value.user_begin()) : nullptr;
  auto spread = op ? op.getRhs().getDefiningOp<BroadcastOp>() : nullptr;
  bool isStep =
      spread && dtypeOf(value) == real &&
      (op.getKind() == BinaryKind::Add || op.getKind() == BinaryKind::Mul) &&
      spread.getAxes() == ArrayRef(typeOf(value).getRank() - 1) &&
      dependsOnWeightsAlone(spread.getInput());
  return isStep && op->getBlock() == value.getParentBlock() ? op : nullptr;
}

void LayerRounder::replace(const Layer &layer) {
  Value result = layer.op->getResult(0);
  if (layer.method == Layer::Method::Floats)
    return;
  if (layer.method == Layer::Method::Panels)
    return result.replaceAllUsesWith(round(layer));
  rewriter.moveBefore(layer.op);
  Product product = multiply(layer);
  // Fold the per-column multiplications and additions that follow into one
  // multiply-add. The epilogue's cost matters when the depth is small.
  Rewriter later(layer.op->getContext());
  later.moveBefore(layer.op);
  while (BinaryOp step = matchColumnStep(result)) {
    later.setInsertionPoint(step);
    Value vector = step.getRhs().getDefiningOp<BroadcastOp>().getInput();
    if (step.getKind() == BinaryKind::Mul)
      product.factors = later.binary(BinaryKind::Mul, product.factors, vector);
    product.offsets = later.binary(step.getKind(), product.offsets, vector);
    result = step;
  }
  result.replaceAllUsesWith(product.finish(later, dtypeOf(result)));
}

void LayerRounder::shareCodes() {
  for (auto [floats, replacement] : restored)
    floats.replaceUsesWithIf(replacement, [&](mlir::OpOperand &use) {
      return isResidualSum(use.getOwner()) &&
             replacement.getDefiningOp()->isBeforeInBlock(use.getOwner());
    });
}
