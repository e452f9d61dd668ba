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

/// The values that a group's nibbles stand for: `(nibble - zero) * spacing`.
struct Grid {
  Term spacing, zero;
};

/// Packs tensors whose first axis is the columns into the panels of
/// `prim.dequantize`.
class PanelPacker {
public:
  PanelPacker(Rewriter &rewriter, const Shape &matrices, int64_t width)
      : rewriter(rewriter),
        panels(join(Shape(matrices.begin(), matrices.end() - 2),
                    {ceilDiv(matrices.back(), width)})),
        width(width) {}

  /// From `[..., depth, columns]` to `[columns, depth]`, both padded with
  /// zeros.
  Term transpose(Value matrices, Size depth) const;
  /// From `[columns, rest...]` to `[panels..., rest[0], width, rest[1]...]`.
  Value pack(Value x) const;
  // These take codes that have the columns first.
  Value packBytes(Term codes) const;
  Value packNibbles(Term codes) const;

protected:
  Rewriter &rewriter;

private:
  /// The batch's axes, and the panels of each matrix.
  Shape panels;
  int64_t width;
};

/// Rounds weights that are `[columns, groups, terms]`.
class GroupRounder : PanelPacker {
public:
  GroupRounder(const PanelPacker &packer, Term weights)
      : PanelPacker(packer), weights(weights) {}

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
  /// The least-squares grid, given that each weight keeps its nibble.
  Grid refit(const Grid &grid) const;
  /// Splits each group's spacing into a float scale for the column and a uint8
  /// step, rounded up. Sets `scales` and `steps`, and returns their products.
  Term roundSpacing(Term spacing);

  Term weights;
  Term scales, steps;
};
} // namespace

Term braze::clamp(Term x, double least, double most) {
  Term low = x.filledWith(least), high = x.filledWith(most);
  // In this form each bound is one instruction.
  x = (low < x).choose(x, low);
  return (x < high).choose(x, high);
}

Term PanelPacker::transpose(Value matrices, Size depth) const {
  int64_t last = typeOf(matrices).getRank() - 1;
  Shape padded =
      join(withSize(panels, last - 1, panels.back() * width), {depth});
  Value swapped = rewriter.transpose(
      matrices, join(axisRange(0, last - 1), {last, last - 1}));
  return rewriter(rewriter.pad(swapped, Shape(last + 1, 0), padded))
      .reshaped({product(panels) * width, depth});
}

Value PanelPacker::packBytes(Term codes) const {
  Size columns = codes.shape()[0];
  return pack(codes.reshaped(
      {columns, floorDiv(product(codes.shape()), 2 * columns), 2}));
}

Value PanelPacker::packNibbles(Term codes) const {
  Size columns = codes.shape()[0];
  Shape words{columns, floorDiv(product(codes.shape()), 8 * columns), 4};
  Term pairs = codes.to(DType::UInt8).reshaped(withSize(words, 2, 8));
  auto half = [&](int64_t first) {
    return rewriter(rewriter.slice(pairs, {0, 0, first}, words));
  };
  return pack(half(0) + half(4) * 16);
}

Value PanelPacker::pack(Value x) const {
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
  return {packBytes(codes), pack(scales), pack(steps)};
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
  // Keep the old grid if all nibbles are equal, so that there is no fit, or if
  // the new spacing or zero point is out of range.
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
  return {packNibbles(findNibbles({spacing, zeros.to(real) / fractions})),
          pack(scales), pack(steps), pack(zeros)};
}

SmallVector<Value> braze::roundWeights(Rewriter &rewriter, Value matrices,
                                       StringRef format, int64_t width) {
  Shape shape = shapeOf(matrices);
  PanelPacker packer(rewriter, shape, width);
  Size depth = shape[shape.size() - 2];
  if (format.ends_with("float16"))
    return {packer.pack(
        packer.transpose(matrices, depth)
            .to(format == "float16" ? DType::Float16 : DType::BFloat16))};

  int64_t bits = format == "int4" ? 4 : 8,
          terms = DequantizeOp::getGroupTerms(bits);
  Size groups = ceilDiv(depth, terms);
  Term rows = packer.transpose(matrices, groups * terms);
  GroupRounder rounder(
      packer, rows.reshaped({rows.shape()[0], groups, terms}).to(real));
  return bits == 4 ? rounder.toNibbles() : rounder.toBytes();
}

SmallVector<Value> braze::packCodes(Rewriter &rewriter, const Affine &matrix,
                                    int64_t bits, int64_t width) {
  Shape shape = matrix.codes.shape();
  PanelPacker packer(rewriter, shape, width);
  int64_t terms = DequantizeOp::getGroupTerms(bits);
  Size groups = ceilDiv(shape[0], terms);
  Term codes = packer.transpose(matrix.codes, groups * terms);
  auto ofGroups = [&](Term x) {
    return packer.transpose(
        rewriter.slice(x.to(real), {0, 0}, {groups, shape[1]}, {terms, 1}),
        groups);
  };
  Term scales = ofGroups(matrix.scale ? matrix.scale
                                      : matrix.codes.to(real).filledWith(1)),
       first = keepAxes(rewriter, scales, {0});
  if (bits == 8)
    return {packer.packBytes(codes), packer.pack(first),
            packer.pack(scales.filledWith(1).to(DType::UInt8))};
  Term zeros = ofGroups(matrix.zero);
  zeros = zeros * zeros.filledWith(DequantizeOp::zeroFractions);
  return {packer.packNibbles(codes), packer.pack(first.filledWith(1)),
          packer.pack(scales), packer.pack(zeros.roundedTo(DType::UInt8))};
}
