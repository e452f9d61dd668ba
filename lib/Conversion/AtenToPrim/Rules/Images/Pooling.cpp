//===- Pooling.cpp - Max, average and adaptive pooling --------------------===//

#include "Rules/Families.h"
#include "Windows.h"

using namespace braze;
using namespace braze::rules;

/// The first of the `rank` axes that are pooled.
static int64_t firstSpatialAxis(Tensor x, int64_t rank) {
  expect(x.rank() == rank + 1 || x.rank() == rank + 2,
         "expected a rank of {} or {}, got shape {}", rank + 1, rank + 2,
         toString(x.shape()));
  return x.rank() - rank;
}

static Window makeWindow(Tensor x, int64_t rank, const Axes &sizes,
                         const Axes &strides, const Axes &padding,
                         const Axes &dilations, bool roundsUp) {
  Window window{perAxis(sizes, rank, 1),
                perAxis(strides.empty() ? sizes : strides, rank, 1),
                perAxis(dilations, rank, 1), perAxis(padding, rank, 0)};
  int64_t first = firstSpatialAxis(x, rank);
  requireAtMost(1, x.size(first - 1), "only the batch can be empty");
  for (int64_t i = 0; i < rank; ++i) {
    Size size = x.size(first + i);
    requireAtMost(1, size, "a spatial dimension cannot be empty");
    int64_t stride = window.strides[i], pad = window.padding[i];
    int64_t span = (window.sizes[i] - 1) * window.dilations[i] + 1;
    if (span > INT32_MAX)
      unsupported("its window spans {} elements", span);
    expect(pad <= span / 2, "padding cannot exceed half the kernel's size");
    Size slack = size + 2 * pad - span;
    // Rounding up adds no window that would start in the trailing padding.
    Size count =
        roundsUp ? min(ceilDiv(slack, stride) + 1, ceilDiv(size + pad, stride))
                 : floorDiv(slack, stride) + 1;
    requireAtMost(1, count,
                  "a window of size {} does not fit an input of size {}",
                  {span, size});
    window.counts.push_back(count);
  }
  return window;
}

/// Integers truncate, as in PyTorch.
static Tensor divide(Tensor total, Tensor count) {
  expect(isFloat(total.dtype()) || total.dtype() == DType::Int64,
         "it is not defined for {}", getInfo(total.dtype()).name);
  return total / count.toUnrounded(total.dtype());
}

static Tensor findDivisors(Tensor x, const Window &window, bool countsPadding,
                           std::optional<int64_t> divisor) {
  expect(divisor != 0, "the divisor cannot be zero");
  Tensor count = divisor.value_or(1);
  int64_t rank = std::ssize(window.sizes);
  for (int64_t i = 0; i < rank && !divisor; ++i) {
    int64_t margin = countsPadding ? window.padding[i] : 0;
    Tensor start =
        iota(window.counts, i) * window.strides[i] - window.padding[i];
    count =
        count * (minimum(start + window.sizes[i], x.size(i - rank) + margin) -
                 maximum(start, -margin));
  }
  return count;
}

static Taps makeAdaptive(Tensor x, int64_t rank, Shape counts) {
  expectFloat(x);
  if (counts.size() == 1)
    counts.resize(rank, counts[0]);
  expect(std::ssize(counts) == rank, "expected {} output sizes", rank);
  requireShape(counts);
  for (int64_t axis = firstSpatialAxis(x, rank); axis < x.rank(); ++axis)
    requireAtMost(1, x.size(axis), "a spatial dimension cannot be empty");
  return Taps::adaptive(x.shape(), counts);
}

static Tensor adaptiveAveragePool(Tensor x, int64_t rank, const Shape &counts) {
  Taps taps = makeAdaptive(x, rank, counts);
  Shape output = taps.getOutputShape();
  Axes spatial = axisRange(x.rank() - rank, x.rank());
  if (product(pick(output, spatial)) == 1)
    return mean(x, spatial, true);

  // Windows that tile the input evenly need only a reshape and a mean.
  Shape tiled = pick(output, axisRange(0, spatial[0]));
  Axes within;
  for (int64_t axis : spatial) {
    if (output[axis] == 0 || mod(x.size(axis), output[axis]) != 0)
      return divide(sum(taps.read(x, 0), taps.getTapAxes()), taps.countTaps());
    tiled = join(tiled, {output[axis], floorDiv(x.size(axis), output[axis])});
    within.push_back(std::ssize(tiled) - 1);
  }
  return mean(reshape(x, tiled), within);
}

/// The maximum of `values` along `axes`, and its position: the first at which
/// `counts` is true, or that of the last NaN.
static std::tuple<Tensor, Tensor> findMaxima(Tensor values, Tensor counts,
                                             Tensor positions, const Axes &axes,
                                             std::optional<Tensor> known = {}) {
  Tensor maxima = known ? *known : reduce(Combine::Max, values, axes);
  Tensor isHit = counts & eq(values, broadcastAt(maxima, values.shape(), 0));
  Tensor best = reduce(
      Combine::Min,
      where(ne(values, values), ~positions, where(isHit, positions, INT64_MAX)),
      axes);
  return {maxima, where(best < 0, ~best, best)};
}

static std::tuple<Tensor, Tensor> findMaxima(Tensor x, const Taps &taps,
                                             std::optional<Tensor> known = {}) {
  return findMaxima(taps.read(x, identityOf(Combine::Max, x.dtype())),
                    taps.getMask(), taps.getPositions(), taps.getTapAxes(),
                    known);
}

/// Finds the positions of the maxima for a small window, by one comparison per
/// tap. This is all elementwise, and so follows the layout of `x`.
static Tensor compareTaps(Tensor x, const Window &window) {
  int64_t rank = std::ssize(window.sizes), first = x.rank() - rank;
  Shape padded = x.shape(), starts(first, 0);
  Size area = 1;
  // The row-major positions of each window's corner, and of its first tap that
  // lies inside the input.
  Tensor corner = 0, inside = 0;
  for (int64_t i = 0; i < rank; ++i) {
    int64_t dilation = window.dilations[i], pad = window.padding[i];
    Size size = x.size(first + i);
    padded[first + i] =
        max(size + pad, (window.counts[i] - 1) * window.strides[i] +
                            (window.sizes[i] - 1) * dilation + 1);
    starts.push_back(pad);
    area = area * padded[first + i];
    Tensor start = iota(window.counts, i) * window.strides[i] - pad;
    corner = corner * size + start;
    inside = inside * size + start +
             (maximum(-start, 0) + (dilation - 1)) / dilation * dilation;
  }
  Tensor best = identityOf(Combine::Max, x.dtype());
  Tensor image = padded == x.shape()
                     ? x
                     : updateSlice(full(padded, best, x.dtype()), x, starts);
  DType dtype = isKnownAtMost(area, INT32_MAX) ? DType::Int32 : DType::Int64;
  // The best tap's offset from the corner, or -1 if none exceeds the identity.
  Tensor found = full({}, -1, dtype);
  Shape sizes(window.sizes.begin(), window.sizes.end());
  for (int64_t tap = 0; tap < product(sizes).getValue(); ++tap) {
    Tensor value = image;
    Size offset = 0;
    for (int64_t i = 0; i < rank; ++i) {
      Size start = delinearize(tap, sizes)[i] * window.dilations[i];
      value =
          slice(value, first + i, start, window.counts[i], window.strides[i]);
      offset = offset * x.size(first + i) + start;
    }
    Tensor isBetter = (value > best) | ne(value, value);
    best = where(isBetter, value, best);
    found = where(isBetter, full({}, offset, dtype), found);
  }
  return where(found < 0, inside, corner + found.to(DType::Int64));
}

static std::tuple<Tensor, Tensor> findMaxima(Tensor x, const Window &window) {
  constexpr int64_t mostCompared = 16;
  Tensor maxima = reduceWindow(Combine::Max, x, window);
  if (isKnownAtMost(product(Shape(window.sizes.begin(), window.sizes.end())),
                    mostCompared))
    return {maxima, compareTaps(x, window)};
  return findMaxima(x, Taps::sliding(x.shape(), window), maxima);
}

/// Puts `values` at their row-major `positions` in the trailing axes of
/// `shape`.
static Tensor place(Tensor values, Tensor positions, const Shape &shape,
                    int64_t rank, std::optional<Combine> combine) {
  int64_t first = firstSpatialAxis(values, rank);
  Size planes = product(pick(values.shape(), axisRange(0, first)));
  Size area = product(pick(shape, axisRange(first, first + rank)));
  Shape flat{planes,
             product(pick(values.shape(), axisRange(first, first + rank)))};
  positions =
      reshape(checkIndex(matchShape(positions, values.shape()), area), flat);
  return reshape(scatter(full({planes, area}, 0, values.dtype()),
                         indicesLike(positions, 1), reshape(values, flat),
                         combine),
                 shape);
}

/// Each plane has windows of its own, which `samples` shift.
static std::tuple<Tensor, Tensor> fractionalMaxPool(Tensor x, int64_t rank,
                                                    const Axes &givenSizes,
                                                    const Shape &counts,
                                                    Tensor samples) {
  expectFloat(x);
  expect(std::ssize(counts) == rank && samples.rank() == 3,
         "expected {} output sizes, and samples of rank 3", rank);
  Axes sizes = perAxis(givenSizes, rank, 1);
  int64_t first = firstSpatialAxis(x, rank);
  Shape planes = pick(x.shape(), axisRange(0, first)),
        output = join(planes, counts);
  Size batch = first == 2 ? x.size(0) : 1;
  requireAtMost(batch, samples.size(0), "a batch of {} has samples for {}",
                {batch, samples.size(0)});
  requireAll((samples >= 0) & (samples <= 1),
             "the samples must lie between 0 and 1");
  samples = reshape(slice(samples, 0, 0, batch), join(planes, {rank}));
  Shape shape = join(output, {sizes.begin(), sizes.end()});
  Tensors indices;
  Tensor position = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    int64_t i = axis - first;
    if (i < 0) {
      indices.push_back(iota(shape, axis));
      continue;
    }
    Size slack = x.size(axis) - sizes[i];
    requireAtMost(counts[i] - 1, slack, "{} windows do not fit", {counts[i]});
    // In two dimensions, the samples come last axis first.
    Tensor shift = broadcastAt(
        reshape(slice(samples, -1, rank == 2 ? 1 - i : i, 1), planes), shape,
        0);
    Tensor stride = Tensor(slack).to(x.dtype()) / (counts[i] - 1),
           number = iota(shape, axis);
    Tensor start = ((number + shift) * stride).to(DType::Int64) -
                   (shift * stride).to(DType::Int64);
    indices.push_back(where(number < counts[i] - 1, start, slack) +
                      iota(shape, axis + rank));
    position = position * x.size(axis) + indices.back();
  }
  return findMaxima(gather(x, indices), true, position,
                    axisRange(x.rank(), x.rank() + rank));
}

static void addMaxPooling(RuleSet &rules, int64_t rank) {
  auto named = [=](const char *pattern) {
    return fmt::format(fmt::runtime(pattern), rank);
  };
  rules.add(named("max_pool{}d"),
            [=](Tensor x, const Axes &sizes, const Axes &strides,
                const Axes &padding, const Axes &dilations, bool roundsUp) {
              return reduceWindow(Combine::Max, x,
                                  makeWindow(x, rank, sizes, strides, padding,
                                             dilations, roundsUp));
            });
  rules.add(named("max_pool{}d_with_indices"),
            [=](Tensor x, const Axes &sizes, const Axes &strides,
                const Axes &padding, const Axes &dilations, bool roundsUp) {
              return findMaxima(x, makeWindow(x, rank, sizes, strides, padding,
                                              dilations, roundsUp));
            });
  rules.add(named("adaptive_max_pool{}d"), [=](Tensor x, const Shape &counts) {
    return findMaxima(x, makeAdaptive(x, rank, counts));
  });
  if (rank == 1)
    return;
  rules.add(
      named("fractional_max_pool{}d"),
      [=](Tensor x, const Axes &sizes, const Shape &counts, Tensor samples) {
        return fractionalMaxPool(x, rank, sizes, counts, samples);
      });
  rules.add(named("max_pool{}d_with_indices_backward"),
            [=](Tensor gradient, const TensorRef &x, Ignored, Ignored, Ignored,
                Ignored, Ignored, Tensor positions) {
              return place(gradient, positions, x.shape(), rank, Combine::Sum);
            });
  rules.add(named("fractional_max_pool{}d_backward"),
            [=](Tensor gradient, const TensorRef &x, Ignored, Ignored,
                Tensor positions) {
              return place(gradient, positions, x.shape(), rank, Combine::Sum);
            });
  rules.add(named("adaptive_max_pool{}d_backward"),
            [=](Tensor gradient, const TensorRef &x, Tensor positions) {
              return place(gradient, positions, x.shape(), rank, Combine::Sum);
            });
  rules.add(named("max_unpool{}d"), [=](Tensor x, Tensor positions,
                                        const Shape &sizes,
                                        const std::optional<Axes> &strides,
                                        Ignored /*padding*/) {
    expect(std::ssize(sizes) == rank, "expected {} output sizes", rank);
    perAxis(strides.value_or(Axes{1}), rank, 1);
    return place(
        x, positions,
        join(pick(x.shape(), axisRange(0, firstSpatialAxis(x, rank))), sizes),
        rank, {});
  });
}

static void addAveragePooling(RuleSet &rules, int64_t rank) {
  std::string sliding = fmt::format("avg_pool{}d", rank),
              adaptive = "adaptive_" + sliding;
  rules.add(sliding, [=](Tensor x, const Axes &sizes, const Axes &strides,
                         const Axes &padding, bool roundsUp, bool countsPadding,
                         std::optional<int64_t> divisor) {
    Window window = makeWindow(x, rank, sizes, strides, padding, {1}, roundsUp);
    return divide(reduceWindow(Combine::Sum, x, window),
                  findDivisors(x, window, countsPadding, divisor));
  });
  rules.add(adaptive, [=](Tensor x, const Shape &counts) {
    return adaptiveAveragePool(x, rank, counts);
  });
  if (rank == 1)
    return;
  rules.alias("_" + adaptive, adaptive);
  rules.add(sliding + "_backward",
            [=](Tensor gradient, Tensor x, const Axes &sizes,
                const Axes &strides, const Axes &padding, bool roundsUp,
                bool countsPadding, std::optional<int64_t> divisor) {
              Window window =
                  makeWindow(x, rank, sizes, strides, padding, {1}, roundsUp);
              Taps taps = Taps::sliding(x.shape(), window);
              return taps.accumulate(
                  divide(matchShape(gradient, taps.getOutputShape()),
                         findDivisors(x, window, countsPadding, divisor)));
            });
  rules.add("_" + adaptive + "_backward", [=](Tensor gradient, Tensor x) {
    Taps taps = makeAdaptive(
        x, rank,
        pick(gradient.shape(),
             axisRange(firstSpatialAxis(gradient, rank), gradient.rank())));
    return taps.accumulate(
        divide(matchShape(gradient, taps.getOutputShape()), taps.countTaps()));
  });
}

void rules::addPoolingRules(RuleSet &rules) {
  for (int64_t rank : {1, 2, 3}) {
    addMaxPooling(rules, rank);
    addAveragePooling(rules, rank);
  }
}
