//===- GridSampling.cpp - Reading an image at real coordinates ------------===//

#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
// The values are PyTorch's.
enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

struct Sampling {
  /// Brings a coordinate inside, unless there are zeros outside.
  Tensor confine(Tensor position, Size size) const;

  Filter filter;
  Outside outside;
  bool alignsCorners;
};

/// An element along one axis, and its share.
struct Tap {
  Tensor position, weight;
};
} // namespace

Tensor Sampling::confine(Tensor position, Size size) const {
  if (outside == Outside::Zeros)
    return position;
  if (outside == Outside::Reflection) {
    double edge = alignsCorners ? 0 : -0.5;
    Tensor period =
        Tensor(2 * (size - int(alignsCorners))).to(position.dtype());
    Tensor distance = abs(position - edge);
    distance = distance - trunc(distance / period) * period;
    position = minimum(distance, period - distance) + edge;
  }
  // A NaN goes to 0.
  return minimum(where(position > 0, position, 0), size - 1);
}

static std::vector<Tap> findTaps(Tensor coordinate, Size size,
                                 const Sampling &sampling) {
  Tensor extent = Tensor(size).to(coordinate.dtype());
  Tensor position = sampling.alignsCorners
                        ? (coordinate + 1) * ((extent - 1) / 2)
                        : (coordinate + 1) * (extent / 2) - 0.5;
  if (sampling.filter != Filter::Cubic)
    position = sampling.confine(position, size);
  if (sampling.filter == Filter::Nearest)
    return {{round(position), 1}};

  Tensor left = floor(position), fraction = position - left;
  if (sampling.filter == Filter::Linear)
    return {{left, 1 - fraction}, {left + 1, fraction}};
  std::vector<Tap> taps;
  for (int offset : {-1, 0, 1, 2})
    taps.push_back({sampling.confine(left + offset, size),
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
  grid = toComputeType(matchSize(matchSize(grid, 0, image.size(0)), -1, rank));
  Shape points = pick(grid.shape(), axisRange(1, rank + 1));
  Shape shape = join({image.size(0), image.size(1)}, points);

  std::vector<std::vector<Tap>> taps;
  for (int64_t i = 0; i < rank; ++i) {
    // A grid lists the last axis first.
    Tensor coordinate =
        reshape(slice(grid, -1, rank - 1 - i, 1), withSize(shape, 1, 1));
    taps.push_back(findTaps(coordinate, image.size(i + 2),
                            {Filter(filter), Outside(outside), alignsCorners}));
  }
  auto blend = [&](auto &self, const Tensors &indices,
                   Tensor isInside) -> Tensor {
    int64_t axis = std::ssize(indices);
    if (axis == image.rank())
      return where(isInside, toComputeType(gather(image, indices)), 0);
    Tensor total = 0;
    for (auto [position, weight] : taps[axis - 2]) {
      Tensor fits = (position >= 0) & (position < image.size(axis));
      total = total +
              weight * self(self,
                            join(indices,
                                 {where(fits, position, 0).to(DType::Int64)}),
                            isInside & fits);
    }
    return total;
  };
  return blend(blend, {iota(shape, 0), iota(shape, 1)}, true).to(image.dtype());
}

void rules::addGridSamplingRules(RuleSet &rules) {
  for (const char *name :
       {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"})
    rules.add(name, sampleGrid);
}
