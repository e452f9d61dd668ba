//===- Deformable.cpp - torchvision's deformable convolution --------------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
/// A deformable convolution, as the matrix product of the filter with the image
/// samples that each output pixel takes.
class Deformation {
public:
  /// `numbers` are the strides, the padding, the dilations, the groups of the
  /// filter and of the offsets, and whether there is a mask.
  Deformation(Tensor x, Tensor filter, const Rest &numbers);

  /// Samples the image at the offsets, giving `[groups, pixels, depth]`.
  Tensor sample(Tensor x, Tensor offsets, Tensor mask) const;
  /// Rearranges the filter to `[groups, depth, features]`.
  Tensor toMatrices(Tensor filter) const;
  /// Rearranges `[groups, pixels, features]` into the output images.
  Tensor toImages(Tensor products) const;

private:
  bool hasMask;
  Axes strides, padding, dilations;
  int64_t groups, offsetGroups;
  Shape input, taps, result;
};
} // namespace

Deformation::Deformation(Tensor x, Tensor filter, const Rest &numbers)
    : input(x.shape()), taps(filter.shape()) {
  expect(x.rank() == 4 && filter.rank() == 4 && numbers.operands.size() == 9,
         "expected a batch of images, and a filter of rank 4");
  expectFloat(x);
  expectSameType(x, filter);
  Axes all = Parameter<Axes>::from(
      Object::list({numbers.operands.begin(), numbers.operands.end() - 1}));
  strides = pick(all, {{0, 1}});
  padding = pick(all, {{2, 3}});
  dilations = pick(all, {{4, 5}});
  groups = all[6];
  offsetGroups = all[7];
  hasMask = Parameter<bool>::from(numbers.operands.back());
  expect(std::min({all[0], all[1], all[2] + 1, all[3] + 1, all[4], all[5],
                   groups, offsetGroups}) > 0,
         "expected positive strides, dilations and groups");
  requireEqual(input[1], taps[1] * groups, "the input has {} channels, not {}");
  expect(mod(taps[0], groups) == 0 && mod(taps[1] * groups, offsetGroups) == 0,
         "the groups must divide the channels and the features");
  input[1] = taps[1] * groups;
  result = {input[0], taps[0]};
  for (int i : {0, 1})
    result.push_back(floorDiv(input[2 + i] + 2 * padding[i] -
                                  (taps[2 + i] - 1) * dilations[i] - 1,
                              strides[i]) +
                     1);
  requireAtMost(1, min(result[2], result[3]), "the result would be empty");
}

Tensor Deformation::sample(Tensor x, Tensor offsets, Tensor mask) const {
  // The axes are the image, the output's row and column, the filter's row and
  // column, and the offset group.
  Shape shape{input[0], result[2], result[3], taps[2], taps[3], offsetGroups};
  auto arrange = [&](Tensor given, int64_t count, int64_t which) {
    expectSameType(x, given);
    given =
        matchShape(given, {input[0], product(pick(shape, {{3, 4, 5}})) * count,
                           result[2], result[3]});
    given = reshape(given, {input[0], offsetGroups, taps[2], taps[3], count,
                            result[2], result[3]});
    return reshape(permute(slice(toComputeType(given), 4, which, 1),
                           {0, 5, 6, 2, 3, 1, 4}),
                   shape);
  };
  Size share = floorDiv(input[1], offsetGroups);
  Shape terms = join(shape, {share});
  Tensor pixels = reshape(permute(matchShape(x, input), {0, 2, 3, 1}),
                          {input[0], input[2], input[3], offsetGroups, share});
  // Gives the nearest pixel on one side along an axis, its bilinear weight, and
  // whether it lies inside the image.
  auto findNeighbour = [&](int axis, int side) {
    Tensor place = arrange(offsets, 2, axis) +
                   (iota(shape, 1 + axis) * strides[axis] - padding[axis] +
                    iota(shape, 3 + axis) * dilations[axis]);
    Tensor low = floor(place), pixel = low + side,
           isInside = (pixel >= 0) & (pixel < input[2 + axis]);
    return std::tuple{
        unsqueeze(where(isInside, pixel, 0).to(DType::Int64), -1),
        where(isInside, side ? place - low : 1 - (place - low), 0), isInside};
  };
  Tensor total = 0.0;
  for (int corner = 0; corner < 4; ++corner) {
    auto [row, rowWeight, hasRow] = findNeighbour(0, corner / 2);
    auto [column, columnWeight, hasColumn] = findNeighbour(1, corner % 2);
    Tensor value = gather(
        pixels, {iota(terms, 0), row, column, iota(terms, 5), iota(terms, 6)});
    total = total + where(unsqueeze(hasRow & hasColumn, -1), value, 0) *
                        unsqueeze(rowWeight * columnWeight, -1);
  }
  if (hasMask)
    total = total * unsqueeze(arrange(mask, 1, 0), -1);
  Size count = product(pick(shape, {{0, 1, 2}})), window = taps[2] * taps[3];
  return reshape(
      permute(reshape(total.to(x.dtype()), {count, window, groups, taps[1]}),
              {2, 0, 1, 3}),
      {groups, count, window * taps[1]});
}

Tensor Deformation::toMatrices(Tensor filter) const {
  Size features = floorDiv(taps[0], groups), window = taps[2] * taps[3];
  return reshape(permute(reshape(filter, {groups, features, taps[1], window}),
                         {0, 3, 2, 1}),
                 {groups, window * taps[1], features});
}

Tensor Deformation::toImages(Tensor products) const {
  return permute(
      reshape(transpose(products, 0, 1), pick(result, {{0, 2, 3, 1}})),
      {0, 3, 1, 2});
}

static Tensor convolveDeformed(Tensor x, Tensor filter, Tensor offsets,
                               Tensor mask, Tensor bias, const Rest &numbers) {
  Deformation how(x, filter, numbers);
  Tensor y = how.toImages(
      matmul(how.sample(x, offsets, mask), how.toMatrices(filter)));
  return y + broadcastAt(matchShape(bias, {filter.size(0)}), y.shape(), 1);
}

static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
differentiate(Tensor gradient, Tensor x, Tensor filter, Tensor offsets,
              Tensor mask, Ignored /*bias*/, const Rest &numbers) {
  Deformation how(x, filter, numbers);
  Tensor samples = how.sample(x, offsets, mask),
         matrices = how.toMatrices(filter);
  Tensor products =
      full({samples.size(0), samples.size(1), matrices.size(2)}, 0, x.dtype());
  Tensor ofProducts = pullBack(gradient, {products}, [&](const Tensors &in) {
    return how.toImages(in[0]);
  })[0];
  Tensor ofFilter =
      pullBack(matmul(transpose(samples, 1, 2), ofProducts), {filter},
               [&](const Tensors &in) { return how.toMatrices(in[0]); })[0];
  Tensors others = pullBack(
      matmul(ofProducts, transpose(matrices, 1, 2)), {x, offsets, mask},
      [&](const Tensors &in) { return how.sample(in[0], in[1], in[2]); });
  return {others[0], ofFilter, others[1], others[2], sum(gradient, {0, 2, 3})};
}

void rules::addDeformableRules(RuleSet &rules) {
  rules.add("torchvision::deform_conv2d", convolveDeformed);
  rules.add("torchvision::_deform_conv2d_backward", differentiate);
}
