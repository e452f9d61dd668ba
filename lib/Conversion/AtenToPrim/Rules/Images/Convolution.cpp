//===- Convolution.cpp - Convolutions of any rank -------------------------===//

#include "Rules/Families.h"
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

  Window toWindow(const Shape &counts) const {
    return {{}, strides, dilations, before, counts};
  }

  int64_t rank;
  Axes strides, dilations;
  /// The distance from the first tap to the last.
  Axes reach;
  Axes before, after;
};
} // namespace

static Tensor addBias(Tensor y, OptionalTensor bias) {
  if (!bias)
    return y;
  expectSameType(y, *bias);
  return y + broadcastAt(matchShape(*bias, {y.size(1)}), y.shape(), 1);
}

/// Convolves by im2col, for a filter with dynamic channels or features. That
/// arises in a second derivative, where the batch takes their role.
static Tensor convolvePatches(Tensor x, Tensor filter, const Geometry &geometry,
                              const Shape &counts) {
  requireAtMost(1, min(filter.size(0), filter.size(1)),
                "a filter cannot be empty");
  x = matchSize(x, 1, filter.size(1));
  Shape each = pick(filter.shape(), axisRange(1, x.rank())),
        patches = join(join({x.size(0)}, each), counts), padded = x.shape(),
        starts(x.rank(), 0);
  Tensors indices{iota(patches, 0), iota(patches, 1)};
  for (int64_t i = 0; i < geometry.rank; ++i) {
    starts[i + 2] = geometry.before[i];
    padded[i + 2] = padded[i + 2] + geometry.before[i] + geometry.after[i];
    indices.push_back(iota(patches, i + 2) * geometry.dilations[i] +
                      iota(patches, x.rank() + i) * geometry.strides[i]);
  }
  Tensor right = reshape(
      gather(updateSlice(full(padded, 0, x.dtype()), x, starts), indices),
      {x.size(0), product(each), product(counts)});
  return reshape(
      matmul(reshape(filter, {filter.size(0), product(each)}), right),
      join({x.size(0), filter.size(0)}, counts));
}

static Tensor convolution(Tensor x, Tensor filter, OptionalTensor bias,
                          const Geometry &geometry, int64_t groups) {
  Window window = geometry.toWindow({});
  for (int64_t i = 0; i < geometry.rank; ++i) {
    requireAtMost(1, x.size(i + 2), "a spatial dimension cannot be empty");
    Size padded = x.size(i + 2) + geometry.before[i] + geometry.after[i];
    Size needed = geometry.reach[i] + 1;
    requireAtMost(needed, padded,
                  "a kernel of size {} does not fit a padded input of size {}",
                  {needed, padded});
    window.counts.push_back(floorDiv(padded - needed, geometry.strides[i]) + 1);
  }
  return addBias(groups == 1 && !isStatic(filter.shape())
                     ? convolvePatches(x, filter, geometry, window.counts)
                     : convolve(x, filter, window, groups),
                 bias);
}

Tensor rules::withBatch(Tensor x, int64_t rank,
                        const std::function<Tensor(Tensor)> &apply) {
  if (x.rank() == rank)
    return apply(x);
  expect(x.rank() == rank - 1, "expected a rank of {} or {}, got shape {}",
         rank - 1, rank, toString(x.shape()));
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
  return withBatch(x, filter.rank(), [&](Tensor batch) {
    if (!isTransposed)
      return convolution(batch, filter, bias, geometry, groups);
    Axes extra = perAxis(outputPadding, geometry.rank, 0);
    Shape sizes;
    for (int64_t i = 0; i < geometry.rank; ++i) {
      expect(extra[i] < std::max(geometry.strides[i], geometry.dilations[i]),
             "output padding must be less than the stride or the dilation");
      sizes.push_back((batch.size(i + 2) - 1) * geometry.strides[i] +
                      geometry.reach[i] + 1 + extra[i] -
                      2 * geometry.before[i]);
      requireAtMost(1, min(sizes[i], batch.size(i + 2)),
                    "a spatial dimension cannot be empty");
    }
    return addBias(
        convolveTransposed(batch, filter, geometry.toWindow(sizes), groups),
        bias);
  });
}

/// The product of the patches of `x` with the gradient of the result. Both have
/// their channels last, and `x` is padded.
static Tensor multiplyPatches(Tensor gradient, Tensor x, const Shape &filter,
                              const Geometry &geometry, int64_t groups) {
  Shape taps = pick(filter, axisRange(2, x.rank())),
        pixels = pick(gradient.shape(), axisRange(0, x.rank() - 1)),
        patches = join(join(pixels, taps), {x.size(-1)});
  Tensors indices{iota(patches, 0)};
  for (int64_t i = 0; i < geometry.rank; ++i)
    indices.push_back(iota(patches, i + 1) * geometry.strides[i] +
                      iota(patches, geometry.rank + i + 1) *
                          geometry.dilations[i]);
  indices.push_back(iota(patches, -1));

  Size depth = product(pixels), weights = product(taps) * filter[1];
  Tensor right = permute(
      reshape(gather(x, indices), {depth, product(taps), groups, filter[1]}),
      {2, 0, 1, 3});
  Tensor left =
      permute(reshape(gradient, {depth, groups, floorDiv(filter[0], groups)}),
              {1, 2, 0});
  Tensor sums = reshape(matmul(left, reshape(right, {groups, depth, weights})),
                        {filter[0], product(taps), filter[1]});
  return reshape(transpose(sums, 1, 2), {1, filter[0], weights});
}

/// The gradient of the filter that convolves `x`.
static Tensor filterGradient(Tensor x, Tensor gradient, const Shape &filter,
                             const Geometry &geometry, int64_t groups) {
  Axes channelsLast = join(join({0}, axisRange(2, x.rank())), {1}), taps;
  expectSameType(x, gradient);
  x = permute(matchSize(x, 1, filter[1] * groups), channelsLast);
  gradient = permute(matchSize(matchSize(gradient, 0, x.size(0)), 1, filter[0]),
                     channelsLast);
  Shape padded = x.shape(), starts(x.rank(), 0);
  for (int64_t i = 0; i < geometry.rank; ++i) {
    taps.push_back(getStatic(filter[i + 2]));
    starts[i + 1] = geometry.before[i];
    padded[i + 1] = max(padded[i + 1] + geometry.before[i],
                        (gradient.size(i + 1) - 1) * geometry.strides[i] +
                            geometry.reach[i] + 1);
  }
  Tensors operands{gradient,
                   updateSlice(full(padded, 0, x.dtype()), x, starts)};
  auto multiply = [&](const Tensors &in) {
    return multiplyPatches(in[0], in[1], filter, geometry, groups);
  };
  // Halves get no composite, since a back end's kernel would not round their
  // operands.
  if (!isFloat(x.dtype()) || isHalf(x.dtype()))
    return reshape(multiply(operands), filter);
  return reshape(composite("filter_gradient", operands, multiply,
                           {{"taps", taps},
                            {"strides", geometry.strides},
                            {"dilations", geometry.dilations}}),
                 filter);
}

static std::tuple<Object, Object, Object>
gradients(Tensor gradient, Tensor x, Tensor filter, Ignored /*biasSizes*/,
          const Axes &strides, const Axes &padding, const Axes &dilations,
          bool isTransposed, Ignored /*outputPadding*/, int64_t groups,
          const std::vector<bool> &isWanted) {
  expect(isWanted.size() == 3 && x.rank() == filter.rank() &&
             gradient.rank() == x.rank() && groups > 0,
         "expected three flags, and tensors of one rank");
  Geometry geometry(filter, strides, dilations);
  geometry.before = geometry.after = perAxis(padding, geometry.rank, 0);
  Object ofInput, ofFilter, ofBias;
  Shape sizes = pick(x.shape(), axisRange(2, x.rank()));
  if (isWanted[0])
    ofInput = isTransposed
                  ? convolve(gradient, filter, geometry.toWindow(sizes), groups)
                  : convolveTransposed(gradient, filter,
                                       geometry.toWindow(sizes), groups);
  if (isWanted[1])
    ofFilter =
        isTransposed
            ? filterGradient(gradient, x, filter.shape(), geometry, groups)
            : filterGradient(x, gradient, filter.shape(), geometry, groups);
  if (isWanted[2])
    ofBias = sum(gradient, otherAxes({{1}}, x.rank()));
  return {ofInput, ofFilter, ofBias};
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
  return withBatch(x, filter.rank(), [&](Tensor batch) {
    return convolution(batch, filter, bias, geometry, groups);
  });
}

void rules::addConvolutionRules(RuleSet &rules) {
  rules.add("convolution", general);
  rules.add("convolution_backward", gradients);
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
