//===- Rounding.cpp - Rounds and packs one weight -------------------------===//
//
// The work is done with the depth last, which is how PyTorch stores most
// weights, so that no transposed copy is made. Each column has a float scale,
// so a NaN among its weights spoils it whatever the codes are.
//
//===----------------------------------------------------------------------===//

#include "Rounding.h"

#include <cmath>

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

namespace {
constexpr double mostStep = 255, mostByte = 127, mostNibble = 15;
constexpr DType real = DType::Float32;

/// The values that a group's nibbles stand for: `(nibble - zero) * spacing`.
struct Grid {
  Term spacing, zero;
};

/// Rounds weights that are `[columns, groups, terms]`.
class GroupRounder {
public:
  GroupRounder(Rewriter &rewriter, Term weights, Shape panels, int64_t width)
      : rewriter(rewriter), weights(weights), panels(std::move(panels)),
        width(width) {}

  SmallVector<Value> toBytes();
  SmallVector<Value> toNibbles();

private:
  Term spread(Term ofGroups) const {
    return ofGroups.spread(weights.shape(), {0, 1});
  }
  Term average(Term x) const {
    Term sum = x.reduce(BinaryKind::Add, {2});
    return sum * sum.filledWith(1 / double(x.shape().back().getValue()));
  }
  Term findNibbles(const Grid &grid) const;
  /// The grid that fits best, if each weight keeps its nibble.
  Grid refit(const Grid &grid) const;
  /// Sets `scales` and `steps`, and gives their products, which are at least
  /// `spacing`.
  Term roundSpacing(Term spacing);
  /// From `[columns, rest...]` to `[panels..., rest[0], width, rest[1]...]`.
  Value pack(Value x) const;

  Rewriter &rewriter;
  Term weights;
  /// The batch's axes, and the panels of each matrix.
  Shape panels;
  int64_t width;
  Term scales, steps;
};
} // namespace

/// A NaN, as from a group of zeros, becomes `least`.
static Term clamp(Term x, double least, double most) {
  Term low = x.filledWith(least), high = x.filledWith(most);
  return (low < x).choose((x < high).choose(x, high), low);
}

Value GroupRounder::pack(Value x) const {
  Shape shape = shapeOf(x), rest(shape.begin() + 1, shape.end());
  Value cut = rewriter.reshape(x, join(join(panels, {width}), rest));
  Axes order = axisRange(0, typeOf(cut).getRank());
  if (!rest.empty())
    std::swap(order[panels.size()], order[panels.size() + 1]);
  return rewriter.transpose(cut, order);
}

Term GroupRounder::roundSpacing(Term spacing) {
  Term widest = spacing.reduce(BinaryKind::Max, {1});
  scales = widest * widest.filledWith(1 / mostStep);
  Term unit = scales.spread(spacing.shape(), {0});
  steps = clamp(spacing / unit + spacing.filledWith(0.5), 1, mostStep)
              .roundedTo(DType::UInt8);
  return steps.to(real) * unit;
}

SmallVector<Value> GroupRounder::toBytes() {
  Term top = weights.apply(UnaryKind::Abs).reduce(BinaryKind::Max, {2});
  Term spacing = roundSpacing(top * top.filledWith(1 / mostByte));
  Term codes = clamp(weights / spread(spacing), -mostByte, mostByte)
                   .roundedTo(DType::Int8);
  Shape shape = weights.shape();
  return {pack(codes.reshaped({shape[0], floorDiv(shape[1] * shape[2], 2), 2})),
          pack(scales), pack(steps)};
}

Term GroupRounder::findNibbles(const Grid &grid) const {
  return clamp(weights / spread(grid.spacing) + spread(grid.zero), 0,
               mostNibble)
      .roundedTo(DType::Int32);
}

Grid GroupRounder::refit(const Grid &grid) const {
  Term nibbles = findNibbles(grid).to(DType::UInt8).to(real),
       meanNibble = average(nibbles), mean = average(weights);
  Term variance = average(nibbles * nibbles) - meanNibble * meanNibble,
       spacing = (average(nibbles * weights) - meanNibble * mean) / variance,
       zero = meanNibble - mean / spacing;
  // Equal nibbles have no line through them, and a stored zero has its limits.
  Term fits =
      (variance.filledWith(0) < variance) & (spacing.filledWith(0) < spacing) &
      (spacing < spacing.filledWith(HUGE_VAL)) & (zero.filledWith(0) <= zero) &
      (zero <= zero.filledWith(mostNibble));
  return {fits.choose(spacing, grid.spacing), fits.choose(zero, grid.zero)};
}

SmallVector<Value> GroupRounder::toNibbles() {
  constexpr int refits = 2;
  auto findEnd = [&](BinaryKind kind) {
    Term end = weights.reduce(kind, {2});
    return end.combine(kind, end.filledWith(0));
  };
  Term low = findEnd(BinaryKind::Min), range = findEnd(BinaryKind::Max) - low;
  Grid grid{range * range.filledWith(1 / mostNibble)};
  grid.zero = low.apply(UnaryKind::Neg) / grid.spacing;
  for (int i = 0; i < refits; ++i)
    grid = refit(grid);

  // The middle of the grid stays where it is while its spacing is rounded.
  Term middle = grid.zero.filledWith(mostNibble / 2),
       fractions = middle.filledWith(DequantizeOp::zeroFractions),
       spacing = roundSpacing(grid.spacing);
  Term zeros =
      clamp((middle + (grid.zero - middle) * (grid.spacing / spacing)) *
                fractions,
            0, UINT8_MAX)
          .roundedTo(DType::UInt8);
  Shape shape = weights.shape(),
        words{shape[0], floorDiv(shape[1] * shape[2], 8), 4};
  Term pairs = findNibbles({spacing, zeros.to(real) / fractions})
                   .to(DType::UInt8)
                   .reshaped(withSize(words, 2, 8));
  auto half = [&](int64_t first) {
    return rewriter(rewriter.slice(pairs, {0, 0, first}, words));
  };
  return {pack(half(0) + half(4) * 16), pack(scales), pack(steps), pack(zeros)};
}

SmallVector<Value> braze::roundWeights(Rewriter &rewriter, Value matrices,
                                       StringRef format, int64_t width) {
  Shape shape = shapeOf(matrices), batch(shape.begin(), shape.end() - 2);
  int64_t rank = std::ssize(shape);
  Shape panels = join(batch, {ceilDiv(shape.back(), width)});
  auto swapLast = [&](Value x) {
    int64_t last = typeOf(x).getRank() - 1;
    return rewriter.transpose(x,
                              join(axisRange(0, last - 1), {last, last - 1}));
  };
  auto pad = [&](Size depth) {
    return rewriter(rewriter.pad(swapLast(matrices), Shape(rank, 0),
                                 join(batch, {panels.back() * width, depth})));
  };
  Size depth = shape[rank - 2];
  if (format.ends_with("float16"))
    return {
        swapLast(pad(depth)
                     .to(format == "float16" ? DType::Float16 : DType::BFloat16)
                     .reshaped(join(panels, {width, depth})))};

  int64_t bits = format == "int4" ? 4 : 8,
          terms = DequantizeOp::getGroupTerms(bits);
  Size groups = ceilDiv(depth, terms);
  GroupRounder rounder(rewriter,
                       pad(groups * terms)
                           .reshaped({product(panels) * width, groups, terms})
                           .to(real),
                       panels, width);
  return bits == 4 ? rounder.toNibbles() : rounder.toBytes();
}
