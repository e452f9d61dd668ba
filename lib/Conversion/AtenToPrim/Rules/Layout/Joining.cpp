//===- Joining.cpp - Joining, repeating, flipping and rolling -------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

Tensor rules::stack(const Tensors &parts, int64_t axis) {
  Tensors rows;
  for (Tensor part : parts)
    rows.push_back(unsqueeze(part, axis));
  return concat(rows, axis);
}

Tensor rules::flip(Tensor x, const Axes &axes) {
  for (int64_t axis : x.rank() ? axes : Axes())
    x = slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
  return x;
}

static Tensor cat(const Tensors &parts, int64_t axis) {
  // An empty vector joins a tensor of any rank, and still counts for the dtype.
  Tensors kept;
  for (Tensor part : parts)
    if (part.shape() != Shape{0})
      kept.push_back(part.to(resultType(parts)));
  return kept.empty() ? concat(parts, 0) : concat(kept, axis);
}

static Tensor tile(Tensor x, const Shape &counts) {
  expect(std::ssize(counts) >= x.rank(),
         "expected a count for each of {} dimensions", x.rank());
  Shape sizes = join(Shape(counts.size() - x.rank(), 1), x.shape());
  Shape spaced, repeated, merged;
  for (size_t i = 0; i < counts.size(); ++i) {
    spaced = join(spaced, {1, sizes[i]});
    repeated = join(repeated, {counts[i], sizes[i]});
    merged.push_back(counts[i] * sizes[i]);
  }
  return reshape(broadcastTo(reshape(x, spaced), repeated), merged);
}

/// Repeats each index `i` `counts[i]` times.
static Tensor repeatPositions(Tensor counts, std::optional<Size> total) {
  expect(counts.rank() == 1 &&
             (counts.dtype() == DType::Int64 || counts.dtype() == DType::Int32),
         "expected a vector of int64 or int32 repeats");
  Tensor wide = counts.to(DType::Int64);
  // The bound keeps their sum from wrapping.
  requireAll((wide >= 0) & (wide <= INT32_MAX),
             "an element cannot be repeated {} times", {wide});
  Size count = readCount(sum(wide, {0}));
  if (total)
    requireEqual(count, *total, "the repeats sum to {}, and output_size is {}");
  return findSegments(scan(Combine::Sum, wide, 0) - wide,
                      total.value_or(count));
}

static Tensor repeatInterleave(Tensor x, Tensor counts,
                               std::optional<int64_t> givenAxis,
                               std::optional<Size> total) {
  if (!givenAxis)
    x = reshape(x, {x.numel()});
  Size size = x.size(givenAxis.value_or(0));
  int64_t axis = wrapAxis(givenAxis.value_or(0), x.rank());
  if (counts.numel() != 1)
    return gather(
        x, indicesAlong(x.shape(), axis,
                        repeatPositions(matchShape(counts, {size}), total)));
  Size each = readInteger(counts);
  Tensor split = unsqueeze(x, axis + 1);
  x = reshape(broadcastTo(split, withSize(split.shape(), axis + 1, each)),
              withSize(x.shape(), axis, size * each));
  return total ? matchSize(x, axis, *total) : x;
}

static Tensor roll(Tensor x, const Shape &shifts, const Axes &axes) {
  if (axes.empty() && shifts.size() == 1)
    return reshape(roll(reshape(x, {x.numel()}), shifts, {0}), x.shape());
  expect(!shifts.empty() && shifts.size() == axes.size(),
         "expected a shift for each dimension");
  for (size_t i = 0; i < axes.size() && x.numel() != 0; ++i) {
    Size size = x.size(axes[i]);
    Size moved = min(mod(shifts[i], size), size), kept = size - moved;
    int64_t axis = wrapAxis(axes[i], x.rank());
    x = concat({slice(x, axis, kept, moved), slice(x, axis, 0, kept)}, axis);
  }
  return x;
}

void rules::addJoiningRules(RuleSet &rules) {
  rules.add("cat", cat);
  rules.alias("concat", "cat");
  rules.alias("concatenate", "cat");
  rules.add("stack", stack);
  rules.add("repeat", tile);
  rules.add("repeat_interleave.Tensor",
            [](Tensor counts, std::optional<Size> total) {
              return repeatPositions(counts, total).to(counts.dtype());
            });
  rules.add("repeat_interleave", repeatInterleave);
  rules.add("flip", flip);
  rules.add("roll", roll);
}
