//===- Resizing.cpp - Interpolating an image to another size --------------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

namespace {
enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

struct Mode {
  Filter filter;
  int64_t rank;
  bool antialiases = false, alignsCorners = false;
};

/// One axis of an image, whose output elements are `scale` inputs apart.
struct Resized {
  Tensor take(Tensor positions) const {
    return gather(x,
                  indicesAlong(x.shape(), axis,
                               clamp(positions.to(DType::Int64), 0, from - 1)));
  }
  Tensor weigh(Tensor taps, Tensor weights) const {
    return taps * broadcastAt(weights, taps.shape(), axis);
  }
  Tensor count() const { return iota({to}).to(scale.dtype()); }

  Tensor x;
  int64_t axis;
  Size from, to;
  Tensor scale;
};
using Factors = std::vector<std::optional<double>>;
} // namespace

Tensor rules::cubicWeight(Tensor distance, double sharpness) {
  Tensor d = abs(distance);
  return where(d < 1, ((sharpness + 2) * d - (sharpness + 3)) * d * d + 1,
               where(d < 2,
                     ((sharpness * d - 5 * sharpness) * d + 8 * sharpness) * d -
                         4 * sharpness,
                     0));
}

static Tensor interpolate(const Resized &image, const Mode &mode) {
  Tensor source = mode.alignsCorners
                      ? image.count() * image.scale
                      : (image.count() + 0.5) * image.scale - 0.5;
  if (mode.filter == Filter::Linear)
    source = where(eq(image.from, image.to), image.count(), maximum(source, 0));
  Tensor left = minimum(floor(source), image.from - 1);
  Tensor fraction = clamp(source - left, 0, 1);
  if (mode.filter == Filter::Linear) {
    Tensor right = where(eq(image.from, image.to), left, left + 1);
    return image.weigh(image.take(left), 1 - fraction) +
           image.weigh(image.take(right), fraction);
  }
  Tensor total = 0;
  for (int offset : {-1, 0, 1, 2})
    total = total + image.weigh(image.take(left + offset),
                                cubicWeight(fraction - offset, -0.75));
  return total;
}

/// Resizes with antialiasing: the filter widens as the image shrinks, so that
/// every input pixel contributes.
static Tensor average(const Resized &image, const Mode &mode) {
  Tensor stretch = maximum(image.scale, 1);
  Tensor radius = stretch * (mode.filter == Filter::Linear ? 1 : 2);
  Tensor center = unsqueeze((image.count() + 0.5) * image.scale, 1);
  Tensor first = maximum(trunc(center - radius + 0.5), 0);
  Tensor end = minimum(trunc(center + radius + 0.5), image.from);
  Tensor positions = first + iota({2 * readCount(ceil(radius)) + 1});
  Tensor distance = (positions - center + 0.5) / stretch;
  Tensor weights = mode.filter == Filter::Linear ? maximum(1 - abs(distance), 0)
                                                 : cubicWeight(distance, -0.5);
  weights = where(positions < end, weights, 0);
  Tensor total = sum(weights, {1}, true);
  weights = where(eq(total, 0), weights, weights / total);
  return sum(image.weigh(image.take(minimum(positions, end - 1)), weights),
             {image.axis + 1});
}

static Tensor pickNearest(const Resized &image, const Mode &mode,
                          Size perimeter) {
  if (mode.filter == Filter::NearestExact)
    return image.take(floor((image.count() + 0.5) * image.scale));
  // For small images, PyTorch ignores the factor if the size stays or doubles.
  constexpr int64_t mostSmallPerimeter = 128;
  Tensor isSmall = (Tensor(perimeter) <= mostSmallPerimeter) & (mode.rank == 2);
  Tensor scale =
      where(isSmall & eq(image.to, image.from), 1,
            where(isSmall & eq(image.to, 2 * image.from), 0.5, image.scale));
  return image.take(floor(image.count() * scale));
}

static Tensor resize(Tensor x, const Shape &sizes, const Factors &factors,
                     const Mode &mode) {
  expect(x.rank() == mode.rank + 2 && std::ssize(sizes) == mode.rank,
         "expected a rank of {} and {} sizes", mode.rank + 2, mode.rank);
  DType dtype = x.dtype(),
        real = dtype == DType::Float64 ? dtype : DType::Float32;
  bool blends = mode.filter >= Filter::Linear;
  if (blends && dtype == DType::UInt8)
    unsupported("PyTorch blends bytes in fixed point; convert them to floats");
  if (dtype != DType::UInt8)
    expectFloat(x);
  if (blends)
    x = toComputeType(x);

  for (int64_t i = mode.rank - 1; i >= 0; --i) {
    Size from = x.size(i + 2), to = sizes[i];
    requireAtMost(1, min(from, to), "cannot resize from {} to {}", {from, to});
    Tensor scale = Tensor(from).to(real) / to;
    if (mode.alignsCorners)
      scale = where(eq(to, 1), 0, Tensor(from - 1).to(real) / (to - 1));
    else if (factors[i].value_or(0) > 0)
      scale = Tensor(1 / *factors[i]).to(real);
    Resized image{x, i + 2, from, to, scale};
    if (blends)
      x = mode.antialiases ? average(image, mode) : interpolate(image, mode);
    else
      x = pickNearest(image, mode, sizes.front() + sizes.back());
  }
  return x.to(dtype);
}

static Tensor resizeBy(Tensor x, std::optional<Shape> sizes,
                       const std::optional<std::vector<double>> &factors,
                       const Mode &mode) {
  expect(sizes.has_value() != factors.has_value(),
         "expected either sizes or factors");
  if (sizes)
    return resize(x, *sizes, Factors(mode.rank), mode);
  expect(std::ssize(*factors) == mode.rank, "expected {} factors", mode.rank);
  sizes.emplace();
  for (int64_t i = 0; i < mode.rank; ++i) {
    // Common scale factors are multiples of 1/64. For those, the output size
    // stays a symbolic expression of the input size.
    constexpr int64_t denominator = 64;
    double numerator = (*factors)[i] * denominator;
    expect(numerator > 0 && numerator < INT32_MAX, "a factor cannot be {}",
           (*factors)[i]);
    Size size = x.size(i + 2);
    sizes->push_back(numerator == std::floor(numerator)
                         ? floorDiv(size * int64_t(numerator), denominator)
                         : readCount(Tensor(size) * (*factors)[i]));
  }
  return resize(x, *sizes, Factors(factors->begin(), factors->end()), mode);
}

static Tensor resizeBack(Tensor gradient, const Shape &sizes,
                         const Shape &shape, const Factors &factors,
                         const Mode &mode) {
  expectFloat(gradient);
  return pullBack(
      gradient, {full(shape, 0, gradient.dtype())},
      [&](const Tensors &x) { return resize(x[0], sizes, factors, mode); })[0];
}

static void addMode(RuleSet &rules, const std::string &name, Mode mode) {
  using Factor = std::optional<double>;
  using Sizes = const std::optional<Shape> &;
  using AllFactors = const std::optional<std::vector<double>> &;
  auto aligning = [=](bool alignsCorners) {
    return Mode{mode.filter, mode.rank, mode.antialiases, alignsCorners};
  };
  if (mode.filter < Filter::Linear) {
    rules.add(name + ".vec", [=](Tensor x, Sizes sizes, AllFactors factors) {
      return resizeBy(x, sizes, factors, mode);
    });
    rules.add(name,
              [=](Tensor x, const Shape &sizes, Factor a, Factor b, Factor c) {
                return resize(x, sizes, {a, b, c}, mode);
              });
    rules.add(name + "_backward",
              [=](Tensor gradient, const Shape &sizes, const Shape &shape,
                  Factor a, Factor b, Factor c) {
                return resizeBack(gradient, sizes, shape, {a, b, c}, mode);
              });
    return;
  }
  rules.add(name + ".vec",
            [=](Tensor x, Sizes sizes, bool aligns, AllFactors factors) {
              return resizeBy(x, sizes, factors, aligning(aligns));
            });
  rules.add(name, [=](Tensor x, const Shape &sizes, bool aligns, Factor a,
                      Factor b, Factor c) {
    return resize(x, sizes, {a, b, c}, aligning(aligns));
  });
  rules.add(name + "_backward", [=](Tensor gradient, const Shape &sizes,
                                    const Shape &shape, bool aligns, Factor a,
                                    Factor b, Factor c) {
    return resizeBack(gradient, sizes, shape, {a, b, c}, aligning(aligns));
  });
}

void rules::addResizingRules(RuleSet &rules) {
  for (int64_t rank : {1, 2, 3}) {
    addMode(rules, fmt::format("upsample_nearest{}d", rank),
            {Filter::Nearest, rank});
    addMode(rules, fmt::format("_upsample_nearest_exact{}d", rank),
            {Filter::NearestExact, rank});
  }
  addMode(rules, "upsample_linear1d", {Filter::Linear, 1});
  addMode(rules, "upsample_bilinear2d", {Filter::Linear, 2});
  addMode(rules, "upsample_trilinear3d", {Filter::Linear, 3});
  addMode(rules, "upsample_bicubic2d", {Filter::Cubic, 2});
  addMode(rules, "_upsample_bilinear2d_aa", {Filter::Linear, 2, true});
  addMode(rules, "_upsample_bicubic2d_aa", {Filter::Cubic, 2, true});
}
