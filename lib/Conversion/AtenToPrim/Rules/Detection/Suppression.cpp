//===- Suppression.cpp - torchvision's non-maximum suppression ------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

/// Takes the boxes as 5 rows (left, top, right, bottom and area), the end of
/// each box's group, and the threshold. Gives 1 for each box that overlaps no
/// earlier kept box by more than the threshold, and then one undefined element.
///
/// Each iteration decides at least one more box, and a few usually decide all.
static Tensor suppress(const Tensors &in) {
  Size count = in[0].size(1);
  Shape pairs{count, count};
  auto side = [&](int64_t row, int64_t axis) {
    return broadcastAt(reshape(slice(in[0], 0, row, 1), {count}), pairs, axis);
  };
  // If a coordinate is NaN, the earlier box's is used, as with `std::max` and
  // `std::min`.
  auto share = [&](int64_t low) {
    Tensor start =
               where(side(low, 1) < side(low, 0), side(low, 0), side(low, 1)),
           end = where(side(low + 2, 0) < side(low + 2, 1), side(low + 2, 0),
                       side(low + 2, 1));
    return where(end - start > 0, end - start, 0);
  };
  auto settle = [&](Size, const Tensors &state) {
    Tensor both = share(0) * share(1),
           ratio = both / (side(4, 1) + side(4, 0) - both);
    Tensor hides = (ratio > in[2]) & state[0] &
                   (iota(pairs, 1) < iota(pairs, 0)) & (iota(pairs, 0) < in[1]);
    Tensor isKept = ~reduce(Combine::Max, hides, {1});
    return Tensors{isKept, ne(isKept, state[0])};
  };
  Tensor isKept =
      repeatWhile(count, {full({count}, true, DType::Bool)}, settle)[0];
  return padTo(isKept.to(DType::Int32), 0, count + 1);
}

/// The greatest number of this type that is at most `threshold`.
static Tensor roundDown(Tensor threshold, DType dtype) {
  Tensor wide = threshold.to(DType::Float64), near = wide.to(dtype);
  Tensor below =
      callRule("nextafter", {near, full({}, -HUGE_VAL, dtype)}).toTensor();
  return where(near.to(DType::Float64) > wide, below, near);
}

/// Boxes of different `groups` do not affect each other.
static Tensor keepBest(Tensor boxes, Tensor scores, Scalar threshold,
                       std::optional<Tensor> groups) {
  expect(boxes.rank() == 2 && scores.rank() == 1,
         "expected a matrix of boxes and a vector of scores");
  Size count = boxes.size(0);
  boxes = matchSize(boxes, 1, 4);
  scores = matchSize(scores, 0, count);
  expectFloat(boxes);
  expectSameType(boxes, scores);
  expect(!isHalf(boxes.dtype()), "it is not defined for halves");
  if (count == 0)
    return full({0}, 0, DType::Int64);

  Tensor byScore = argsort(scores, 0, true), places = iota({count}),
         ends = full({count}, count, DType::Int64);
  if (groups) {
    Tensor own = gather(*groups, {byScore});
    places = argsort(own, 0);
    own = gather(own, {places});
    // A group ends where the first later one starts.
    Tensor next = minimum(iota({count}) + 1, count - 1),
           bound = where(ne(own, gather(own, {next})), next, count);
    ends = flip(scan(Combine::Min, flip(bound, {0}), 0), {0});
  }
  Tensor order = groups ? gather(byScore, {places}) : byScore;
  Tensors sides;
  for (int64_t i = 0; i < 4; ++i)
    sides.push_back(gather(boxes, {order, i}));
  sides.push_back((sides[2] - sides[0]) * (sides[3] - sides[1]));
  Tensor flags = composite(
      "suppress", {stack(sides, 0), ends, roundDown(threshold, boxes.dtype())},
      suppress);
  flags = slice(flags, 0, 0, count);
  if (groups)
    flags = scatter(full({count}, 0, DType::Int32), {places}, flags);
  return gather(byScore, findTrue(flags));
}

/// For few boxes, torchvision separates the groups by shifting their
/// coordinates. That rounds the coordinates, so this does the same.
static Tensor keepBestOfGroups(Tensor boxes, Tensor scores, Tensor groups,
                               Scalar threshold) {
  constexpr int64_t mostMoved = 1000;
  expect(boxes.rank() == 2, "expected a matrix of boxes");
  groups = matchShape(groups, {boxes.size(0)});
  Tensor areFew = Tensor(boxes.size(0)) <= mostMoved,
         shifts = groups.to(boxes.dtype()) *
                  (reduce(Combine::Max, boxes, {0, 1}) + 1);
  return keepBest(where(areFew, boxes + unsqueeze(shifts, 1), boxes), scores,
                  threshold, where(areFew, false, groups));
}

void rules::addSuppressionRules(RuleSet &rules) {
  rules.add("torchvision::nms",
            [](Tensor boxes, Tensor scores, Scalar threshold) {
              return keepBest(boxes, scores, threshold, {});
            });
  rules.add("braze::batched_nms", keepBestOfGroups);
}
