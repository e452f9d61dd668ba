//===- GridSampling.cpp - Reading an image at real coordinates ------------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
// The values are PyTorch's.
enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

/// An element's position along one axis, and its interpolation weight.
struct Tap {
  Tensor position, weight;
};

/// Maps grid coordinates to taps. Halves are rounded at each step, so the steps
/// follow PyTorch's kernels, which differ between 2-D and 3-D.
struct Sampling {
  Tensor locate(Tensor coordinate, Size size) const;
  Tensor reflect(Tensor position, Size size) const;
  /// Clamps or reflects a position into the image, unless the padding is zeros.
  Tensor confine(Tensor position, Size size) const;
  std::vector<Tap> findTaps(Tensor coordinate, Size size) const;

  Filter filter;
  Outside outside;
  bool alignsCorners, isVolume;
};
} // namespace

Tensor Sampling::locate(Tensor coordinate, Size size) const {
  Tensor span = Tensor(size - int(alignsCorners)).to(coordinate.dtype());
  Tensor position = (coordinate + 1) * (span / 2);
  return alignsCorners ? position : position - 0.5;
}

Tensor Sampling::reflect(Tensor position, Size size) const {
  double edge = alignsCorners ? 0 : -0.5;
  Tensor span = Tensor(size - int(alignsCorners)).to(position.dtype());
  Tensor distance = abs(position - edge);
  if (isVolume) {
    Tensor rest = distance % span;
    return where(eq(floor(distance / span) % 2, 0), rest, span - rest) + edge;
  }
  Tensor period = span * 2;
  distance = distance - trunc(distance / period) * period;
  return minimum(distance, period - distance) + edge;
}

Tensor Sampling::confine(Tensor position, Size size) const {
  if (outside == Outside::Zeros)
    return position;
  if (outside == Outside::Reflection)
    position = reflect(position, size);
  // A NaN goes to 0.
  return minimum(where(position > 0, position, 0), size - 1);
}

std::vector<Tap> Sampling::findTaps(Tensor coordinate, Size size) const {
  Tensor position = locate(coordinate, size);
  if (filter != Filter::Cubic)
    position = confine(position, size);
  if (filter == Filter::Nearest)
    return {{round(position), 1}};

  Tensor left = floor(position), fraction = position - left;
  if (filter == Filter::Linear) {
    Tensor right = toComputeType(left) + 1;
    Tensor rest = isVolume ? right.to(left.dtype()) - position : 1 - fraction;
    return {{left, rest}, {right, fraction}};
  }
  std::vector<Tap> taps;
  for (int offset : {-1, 0, 1, 2})
    taps.push_back({confine(left + offset, size),
                    where(eq(fraction, fraction),
                          cubicWeight(fraction - offset, -0.75), fraction)});
  return taps;
}

static Tensor sampleGrid(Tensor image, Tensor grid, int64_t filter,
                         int64_t outside, bool alignsCorners) {
  expectFloat(image);
  expectSameType(image, grid);
  int64_t rank = image.rank() - 2;
  expect((rank == 2 || rank == 3) && grid.rank() == image.rank(),
         "expected an image and a grid of rank 4 or 5");
  expect(filter >= 0 && filter <= 2 && outside >= 0 && outside <= 2,
         "unknown interpolation or padding");
  Sampling sampling{Filter(filter), Outside(outside), alignsCorners, rank == 3};
  bool isCubic = sampling.filter == Filter::Cubic;
  // Only PyTorch's cubic 3-D kernel computes halves in float32.
  if (isCubic && sampling.isVolume && isHalf(image.dtype()))
    return sampleGrid(toComputeType(image), toComputeType(grid), filter,
                      outside, alignsCorners)
        .to(image.dtype());

  StepwiseRounding rounding;
  grid = matchSize(matchSize(grid, 0, image.size(0)), -1, rank);
  Shape points = pick(grid.shape(), axisRange(1, rank + 1));
  Shape shape = join({image.size(0), image.size(1)}, points);
  std::vector<std::vector<Tap>> taps;
  for (int64_t i = 0; i < rank; ++i) {
    // A grid lists the last axis first.
    Tensor coordinate =
        reshape(slice(grid, -1, rank - 1 - i, 1), withSize(shape, 1, 1));
    taps.push_back(sampling.findTaps(coordinate, image.size(i + 2)));
  }

  // Adds the elements under the remaining axes' taps to `total`. A cubic filter
  // weighs the sum along each axis; the others weigh each element once.
  auto blend = [&](auto &self, Tensor total, const Tensors &indices,
                   const Tensors &weights, Tensor isInside) -> Tensor {
    int64_t axis = std::ssize(indices);
    if (axis == image.rank()) {
      Tensor share = 1;
      for (Tensor weight : weights)
        share = share * weight;
      return total + where(isInside, gather(image, indices), 0) * share;
    }
    for (auto [place, weight] : taps[axis - 2]) {
      Tensor position = toComputeType(place);
      Tensor fits = (position >= 0) & (position < image.size(axis));
      Tensors next = join(indices, {where(fits, position, 0).to(DType::Int64)});
      total = isCubic
                  ? total + weight * self(self, 0, next, {}, isInside & fits)
                  : self(self, total, next, join({weight}, weights),
                         isInside & fits);
    }
    return total;
  };
  return blend(blend, 0, {iota(shape, 0), iota(shape, 1)}, {}, true);
}

static std::tuple<Tensor, Tensor>
sampleGridBack(Tensor gradient, Tensor image, Tensor grid, int64_t filter,
               int64_t outside, bool alignsCorners, Ignored /*isWanted*/) {
  Tensors both = pullBack(gradient, {image, grid}, [&](const Tensors &x) {
    return sampleGrid(x[0], x[1], filter, outside, alignsCorners);
  });
  return {both[0], both[1]};
}

void rules::addGridSamplingRules(RuleSet &rules) {
  rules.add("grid_sampler_2d_backward", sampleGridBack);
  rules.add("grid_sampler_3d_backward", sampleGridBack);
  for (const char *name :
       {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"})
    rules.add(name, sampleGrid);
}
