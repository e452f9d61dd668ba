//===- TransposedConvolution.cpp - Convolutions that enlarge --------------===//
//
// Before the padding is cut off, a result at `step * stride + phase` gets only
// some of the taps, and those form an ordinary convolution over the steps. So
// phases become features, and no zeros are put between the inputs.
//
//===----------------------------------------------------------------------===//

#include "Rules/Rules.h"

#include <numeric>

using namespace braze;
using namespace braze::rules;

namespace {
/// Neighbouring phases of one axis that have equally many taps.
struct Phases {
  int64_t first, count;
  /// The first tap of the first phase, and the number of taps in each phase.
  int64_t firstTap, taps;
  /// The steps by which the first tap delays its input.
  int64_t delay;
};

struct SplitAxis {
  SplitAxis(int64_t taps, int64_t stride, int64_t dilation, int64_t padding,
            Size size);

  int64_t stride;
  /// The distance between a phase's taps, in the filter and in the input.
  int64_t period, dilation;
  /// The steps that the result touches, and where in the first it starts.
  int64_t firstStep, firstPhase;
  Size steps;
  /// The runs of phases. A phase that is in no run has no taps.
  std::vector<Phases> runs;
};
} // namespace

SplitAxis::SplitAxis(int64_t taps, int64_t stride, int64_t givenDilation,
                     int64_t padding, Size size)
    : stride(stride), period(stride / std::gcd(stride, givenDilation)),
      dilation(givenDilation / std::gcd(stride, givenDilation)),
      firstStep(padding / stride), firstPhase(padding % stride),
      steps(ceilDiv(size + firstPhase, stride)) {
  for (int64_t tap = 0; tap < std::min(taps, period); ++tap) {
    Phases own{tap * givenDilation % stride, 1, tap,
               (taps - tap + period - 1) / period,
               tap * givenDilation / stride};
    if (tap > 0 && givenDilation == 1 && runs.back().taps == own.taps)
      ++runs.back().count;
    else
      runs.push_back(own);
  }
}

/// Reshapes the filter from `[channels, features, taps...]` to
/// `[groups, channels, features]` followed by `[taps, phases]` for each axis.
static Tensor splitFilter(Tensor filter, const std::vector<SplitAxis> &axes,
                          int64_t groups) {
  Shape padded{filter.size(0), filter.size(1)},
      split{groups, floorDiv(filter.size(0), groups), filter.size(1)};
  for (const SplitAxis &axis : axes) {
    Size taps = filter.size(std::ssize(padded)),
         period = min(axis.period, taps);
    split = join(split, {ceilDiv(taps, period), period});
    padded.push_back(roundUp(taps, period));
  }
  return reshape(updateSlice(full(padded, 0, filter.dtype()), filter,
                             Shape(padded.size(), 0)),
                 split);
}

/// Computes the result for one run of phases along each axis, as
/// `[batch, (steps, phases)..., groups, features]`.
static Tensor convolvePhases(Tensor x, Tensor filter,
                             const std::vector<SplitAxis> &axes,
                             const std::vector<Phases> &runs) {
  int64_t rank = std::ssize(axes);
  Size groups = filter.size(0), channels = filter.size(1),
       features = filter.size(2);
  Window window;
  Shape phases, taps;
  Axes phaseAxes, tapAxes, interleaved{0};
  for (int64_t i = 0; i < rank; ++i) {
    const Phases &run = runs[i];
    filter = slice(filter, 3 + 2 * i, run.taps - 1, run.taps, -1);
    filter = slice(filter, 4 + 2 * i, run.firstTap, run.count);
    window.strides.push_back(1);
    window.dilations.push_back(axes[i].dilation);
    window.padding.push_back(run.delay + (run.taps - 1) * axes[i].dilation -
                             axes[i].firstStep);
    window.counts.push_back(axes[i].steps);
    taps.emplace_back(run.taps);
    phases.emplace_back(run.count);
    tapAxes.push_back(3 + 2 * i);
    phaseAxes.push_back(4 + 2 * i);
    interleaved = join(interleaved, {1 + i, rank + 2 + i});
  }
  filter = reshape(
      permute(filter, join(join(join({0}, phaseAxes), {2, 1}), tapAxes)),
      join({groups * product(phases) * features, channels}, taps));
  Tensor y = permute(convolve(x, filter, window, getStatic(groups)),
                     join(join({0}, axisRange(2, x.rank())), {1}));
  Shape split = join(join(join({x.size(0)}, window.counts), {groups}),
                     join(phases, {features}));
  return permute(reshape(y, split),
                 join(interleaved, {rank + 1, 2 * rank + 2}));
}

Tensor rules::convolveTransposed(Tensor x, Tensor filter, const Window &window,
                                 int64_t groups) {
  expect(groups > 0 && getStatic(filter.size(0)) % groups == 0,
         "{} channels do not divide into {} groups", filter.size(0).str(),
         groups);
  int64_t rank = x.rank() - 2;
  std::vector<SplitAxis> axes;
  Shape split{x.size(0)}, joined = split, choices;
  for (int64_t i = 0; i < rank; ++i) {
    const SplitAxis &axis = axes.emplace_back(
        getStatic(filter.size(i + 2)), window.strides[i], window.dilations[i],
        window.padding[i], window.counts[i]);
    split = join(split, {axis.steps, axis.stride});
    joined.push_back(axis.steps * axis.stride);
    choices.emplace_back(std::ssize(axis.runs));
  }
  joined.push_back(filter.size(1) * groups);
  split = join(split, {groups, filter.size(1)});
  filter = splitFilter(filter, axes, groups);

  // The sums of halves stay unrounded until the bias has been added.
  Tensor y = full(split, 0, getComputeType(x.dtype()));
  for (int64_t choice = 0; choice < getStatic(product(choices)); ++choice) {
    std::vector<Phases> runs;
    Shape starts(split.size(), 0);
    for (Size run : delinearize(choice, choices)) {
      runs.push_back(axes[runs.size()].runs[run.getValue()]);
      starts[2 * runs.size()] = runs.back().first;
    }
    y = updateSlice(y, toComputeType(convolvePhases(x, filter, axes, runs)),
                    starts);
  }
  y = reshape(y, joined);
  for (int64_t i = 0; i < rank; ++i)
    y = slice(y, i + 1, axes[i].firstPhase, window.counts[i]);
  return permute(y, join({0, rank + 1}, axisRange(1, rank + 1)))
      .toUnrounded(x.dtype());
}
