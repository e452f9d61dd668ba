//===- Convolution.cpp - Convolutions of any rank -------------------------===//

#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

using OptionalTensor = std::optional<Tensor>;

Axes rules::perAxis(const Axes &values, int64_t count, int64_t least) {
  expect(values.size() == 1 || std::ssize(values) == count,
         "expected 1 or {} values for the spatial dimensions, got {}", count,
         values.size());
  for (int64_t value : values)
    expect(value >= least && value <= INT32_MAX,
           "a window size, stride, dilation or padding cannot be {}", value);
  return values.size() == 1 ? Axes(count, values[0]) : values;
}

namespace {
struct Geometry {
  Geometry(Tensor filter, const Axes &givenStrides, const Axes &givenDilations)
      : rank(filter.rank() - 2) {
    expect(rank > 0, "expected a weight of rank 3 or more");
    strides = perAxis(givenStrides, rank, 1);
    dilations = perAxis(givenDilations, rank, 1);
    for (int64_t i = 0; i < rank; ++i) {
      int64_t taps = getStatic(filter.size(i + 2));
      expect(taps > 0, "a kernel cannot be empty");
      reach.push_back((taps - 1) * dilations[i]);
    }
  }

  int64_t rank;
  Axes strides, dilations;
  /// The distance from the first tap to the last.
  Axes reach;
  Axes before, after;
};
} // namespace

static Tensor convolution(Tensor x, Tensor filter, OptionalTensor bias,
                          const Geometry &geometry, int64_t groups) {
  Window window{{}, geometry.strides, geometry.dilations, geometry.before};
  for (int64_t i = 0; i < geometry.rank; ++i) {
    requireAtMost(1, x.size(i + 2), "a spatial dimension cannot be empty");
    Size padded = x.size(i + 2) + geometry.before[i] + geometry.after[i];
    Size needed = geometry.reach[i] + 1;
    requireAtMost(needed, padded,
                  "a kernel of size {} does not fit a padded input of size {}",
                  {needed, padded});
    window.counts.push_back(floorDiv(padded - needed, geometry.strides[i]) + 1);
  }
  Tensor y = convolve(x, filter, window, groups);
  if (!bias)
    return y;
  expectSameType(y, *bias);
  return y + broadcastAt(matchShape(*bias, {y.size(1)}), y.shape(), 1);
}

/// A plain convolution of the input, spread out by the strides, with the filter
/// mirrored and its channels exchanged.
static Tensor transposed(Tensor x, Tensor filter, OptionalTensor bias,
                         Geometry geometry, const Axes &extra, int64_t groups) {
  expect(groups > 0 && getStatic(filter.size(0)) % groups == 0,
         "{} channels do not divide into {} groups", filter.size(0).str(),
         groups);
  Axes spatial = axisRange(2, x.rank());
  Shape spread = x.shape();
  for (int64_t i = 0; i < geometry.rank; ++i) {
    expect(extra[i] < std::max(geometry.strides[i], geometry.dilations[i]),
           "output padding must be less than the stride or the dilation");
    spread[i + 2] = (spread[i + 2] - 1) * geometry.strides[i] + 1;
    geometry.before[i] = geometry.reach[i] - geometry.before[i];
    geometry.after[i] = geometry.before[i] + extra[i];
  }
  x = updateSlice(full(spread, 0, x.dtype()), x, Shape(x.rank(), 0),
                  join({1, 1}, geometry.strides));
  geometry.strides = Axes(geometry.rank, 1);

  Shape taps = pick(filter.shape(), spatial);
  Size channels = floorDiv(filter.size(0), groups), features = filter.size(1);
  filter =
      reshape(flip(filter, spatial), join({groups, channels, features}, taps));
  filter = reshape(transpose(filter, 1, 2),
                   join({features * groups, channels}, taps));
  return convolution(x, filter, bias, geometry, groups);
}

/// Runs `apply` on a batch, making one of a single sample if need be.
static Tensor batched(Tensor x, Tensor filter,
                      const std::function<Tensor(Tensor)> &apply) {
  if (x.rank() == filter.rank())
    return apply(x);
  expect(x.rank() == filter.rank() - 1,
         "an input of shape {} does not fit a weight of shape {}",
         toString(x.shape()), toString(filter.shape()));
  Tensor y = apply(unsqueeze(x, 0));
  return reshape(y, pick(y.shape(), axisRange(1, y.rank())));
}

static Tensor general(Tensor x, Tensor filter, OptionalTensor bias,
                      const Axes &strides, const Axes &padding,
                      const Axes &dilations, bool isTransposed,
                      const Axes &outputPadding, int64_t groups,
                      const Rest & /*cudnnSettings*/ = {}) {
  Geometry geometry(filter, strides, dilations);
  geometry.before = geometry.after = perAxis(padding, geometry.rank, 0);
  return batched(x, filter, [&](Tensor batch) {
    if (!isTransposed)
      return convolution(batch, filter, bias, geometry, groups);
    return transposed(batch, filter, bias, geometry,
                      perAxis(outputPadding, geometry.rank, 0), groups);
  });
}

static Tensor withNamedPadding(Tensor x, Tensor filter, OptionalTensor bias,
                               const Axes &strides, const std::string &padding,
                               const Axes &dilations, int64_t groups) {
  Geometry geometry(filter, strides, dilations);
  bool isSame = padding == "same";
  expect(isSame ? geometry.strides == Axes(geometry.rank, 1)
                : padding == "valid",
         "expected padding 'valid', or 'same' with a stride of 1");
  for (int64_t reach : geometry.reach) {
    geometry.before.push_back(isSame ? reach / 2 : 0);
    geometry.after.push_back(isSame ? reach - reach / 2 : 0);
  }
  return batched(x, filter, [&](Tensor batch) {
    return convolution(batch, filter, bias, geometry, groups);
  });
}

void rules::addConvolutionRules(RuleSet &rules) {
  rules.add("convolution", general);
  rules.add("_convolution", general);
  rules.add("_convolution_mode", withNamedPadding);
  for (int rank : {1, 2, 3}) {
    std::string name = fmt::format("conv{}d", rank);
    rules.add(name, withNamedPadding);
    rules.add(name, [](Tensor x, Tensor filter, OptionalTensor bias,
                       const Axes &strides, const Axes &padding,
                       const Axes &dilations, int64_t groups) {
      return general(x, filter, bias, strides, padding, dilations, false, {},
                     groups);
    });
    rules.add(fmt::format("conv_transpose{}d", rank),
              [](Tensor x, Tensor filter, OptionalTensor bias,
                 const Axes &strides, const Axes &padding,
                 const Axes &outputPadding, int64_t groups,
                 const Axes &dilations) {
                return general(x, filter, bias, strides, padding, dilations,
                               true, outputPadding, groups);
              });
  }
}
