//===- Regions.cpp - torchvision's operators on regions -------------------===//

#include "Builder/Derivatives.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

namespace {
/// Regions of interest, from `[regions, 5]`: an image's index and two corners.
struct Regions {
  Regions(Tensor given, Size images, Scalar scale, DType dtype);

  /// Axis 0 gives the top or bottom edge, and axis 1 the left or right one.
  Tensor getEdge(int axis, bool isEnd) const {
    return slice(corners, 1, 2 * int(isEnd) + 1 - axis, 1);
  }

  Tensor image, corners;
};

/// The pixels that each bin reads along one axis, as `[regions, bins, taps]`.
struct Taps {
  /// A pixel outside the image is `INT32_MIN`.
  Tensor pixels;
  /// Whether a bin reads anything. It broadcasts to `[regions, bins]`.
  Tensor isFilled;
};

struct WeightedTaps : Taps {
  Tensor weights;
};
} // namespace

Regions::Regions(Tensor given, Size images, Scalar scale, DType dtype)
    : image(0), corners(0) {
  expect(given.rank() == 2 && isFloat(dtype) && given.dtype() == dtype,
         "expected a matrix of regions, with the input's type of floats");
  if (isHalf(dtype))
    unsupported("it takes {}", getInfo(dtype).name);
  given = matchSize(given, 1, 5);
  corners = slice(given, 1, 1, 4) * scale.to(dtype);
  Tensor number = reshape(slice(given, 1, 0, 1), {given.size(0)});
  requireAll((number > -1) & (number < images), "a region names no image");
  image = number.to(DType::Int64);
}

/// The maximum of `counts` over all regions, and at least 1.
static Size findMost(Tensor counts) {
  requireAll(counts < 0x1p24, "a region is too large, or not finite");
  return max(readCount(maximum(
                 reduce(Combine::Max, counts, axisRange(0, counts.rank())), 0)),
             1);
}

/// Finds the bilinear samples of `roi_align` along one axis, two taps for each.
/// If `ratio` is not positive, a bin has one sample per pixel. Bins with fewer
/// samples than the most are padded by repeating their last sample, whose
/// weight is divided among the repeats.
static WeightedTaps sampleBins(const Regions &regions, int axis, Size size,
                               Size bins, int64_t ratio, bool isAligned) {
  double shift = isAligned ? 0.5 : 0;
  Tensor start = regions.getEdge(axis, false) - shift,
         extent = regions.getEdge(axis, true) - shift - start;
  Tensor step = (isAligned ? extent : maximum(extent, 1)) / bins,
         count =
             ratio > 0 ? full(step.shape(), ratio, step.dtype()) : ceil(step);
  Shape shape{step.size(0), bins, ratio > 0 ? ratio : findMost(count), 2};
  auto spread = [&](Tensor x) { return broadcastAt(x, shape, 0); };
  auto countAlong = [&](int64_t own) {
    return iota(shape, own).to(step.dtype());
  };
  Tensor isFilled = count > 0;
  count = spread(count);
  Tensor sample = minimum(countAlong(2), count - 1),
         place = spread(start) + countAlong(1) * spread(step) +
                 (sample + 0.5) * spread(step) / count;
  Tensor isInside = (count > 0) & ~((place < -1) | (place > size)),
         held = clamp(place, 0, size - 1), low = floor(held),
         isSecond = eq(iota(shape, 3), 1);
  Tensor pixel = minimum(where(isSecond, low + 1, low), size - 1),
         weight = where(isSecond, held - low, 1 - (held - low)) / count /
                  where(eq(sample, count - 1), shape[2] - sample, 1);
  Shape flat{shape[0], bins, shape[2] * 2};
  pixel = where(isInside & eq(low, low), pixel, INT32_MIN).to(DType::Int64);
  return {{reshape(pixel, flat), isFilled},
          reshape(where(isInside, weight, 0), flat)};
}

/// Gathers the pixels under each pair of taps, as
/// `[regions, bins, bins, taps, taps, channels]`. Channels come last so that
/// each pixel is contiguous.
static Tensor gatherTaps(Tensor x, const Regions &regions, Tensor rows,
                         Tensor columns) {
  Shape shape{rows.size(0), rows.size(1),    columns.size(1),
              rows.size(2), columns.size(2), x.size(1)};
  auto spread = [&](Tensor taps, int axis) {
    Shape own(5, 1);
    own[0] = shape[0];
    own[1 + axis] = shape[1 + axis];
    own[3 + axis] = shape[3 + axis];
    return reshape(taps, own);
  };
  // For a sample outside the image, torchvision reads the first pixel.
  Tensor place = maximum(spread(rows * x.size(3), 0) + spread(columns, 1), 0),
         pixels = reshape(permute(x, {0, 2, 3, 1}),
                          {x.size(0), x.size(2) * x.size(3), x.size(1)});
  return gather(pixels, {broadcastAt(regions.image, shape, 0),
                         broadcastAt(place, shape, 0), iota(shape, 5)});
}

/// Whether each bin reads anything. It broadcasts to `[regions, bins, bins,
/// 1]`.
static Tensor findFilledBins(const Taps &rows, const Taps &columns) {
  return unsqueeze(unsqueeze(rows.isFilled, 2) & unsqueeze(columns.isFilled, 1),
                   3);
}

static Tensor align(Tensor x, Tensor boxes, Scalar scale, Size height,
                    Size width, int64_t ratio, bool isAligned) {
  expect(x.rank() == 4, "expected a batch of images");
  Regions regions(boxes, x.size(0), scale, x.dtype());
  WeightedTaps rows =
                   sampleBins(regions, 0, x.size(2), height, ratio, isAligned),
               columns =
                   sampleBins(regions, 1, x.size(3), width, ratio, isAligned);
  Tensor weights = unsqueeze(unsqueeze(rows.weights, 2), 4) *
                   unsqueeze(unsqueeze(columns.weights, 1), 3);
  Tensor terms = gatherTaps(x, regions, rows.pixels, columns.pixels) *
                 unsqueeze(weights, 5);
  return permute(where(findFilledBins(rows, columns), sum(terms, {3, 4}), 0),
                 {0, 3, 1, 2});
}

/// Rounds to the nearest integer, with ties away from zero, as C's `round`
/// does.
static Tensor roundOutwards(Tensor x) {
  return where(abs(x - trunc(x)) >= 0.5, trunc(x) + copySign(x * 0 + 1, x),
               trunc(x));
}

/// Finds the pixels of each `roi_pool` bin along one axis. A smaller bin is
/// padded by repeating its last pixel.
static Taps coverBins(const Regions &regions, int axis, Size size, Size bins) {
  Tensor start = roundOutwards(regions.getEdge(axis, false)),
         extent = roundOutwards(regions.getEdge(axis, true)) - start + 1;
  requireAll(abs(start) + abs(extent) < 0x1p24,
             "a region is too large, or not finite");
  Tensor step = maximum(extent, 1) / bins, bin = iota({bins}).to(step.dtype());
  Tensor first = clamp(floor(bin * step) + start, 0, size),
         end = clamp(ceil((bin + 1) * step) + start, 0, size);
  Tensor pixels = minimum(unsqueeze(first, 2) + iota({findMost(end - first)}),
                          unsqueeze(end, 2) - 1);
  return {maximum(pixels, 0).to(DType::Int64), first < end};
}

static std::tuple<Tensor, Tensor> pool(Tensor x, Tensor boxes, Scalar scale,
                                       Size height, Size width) {
  expect(x.rank() == 4, "expected a batch of images");
  Regions regions(boxes, x.size(0), scale, x.dtype());
  Taps rows = coverBins(regions, 0, x.size(2), height),
       columns = coverBins(regions, 1, x.size(3), width);
  Tensor hasPixels = findFilledBins(rows, columns);
  // torchvision starts from the least float32, which a NaN never beats.
  Tensor taps = gatherTaps(x, regions, rows.pixels, columns.pixels),
         best = reduce(Combine::Max, where(taps > -FLT_MAX, taps, -FLT_MAX),
                       {3, 4}, true);
  Tensor places = unsqueeze(unsqueeze(rows.pixels, 2), 4) * x.size(3) +
                  unsqueeze(unsqueeze(columns.pixels, 1), 3);
  Tensor first =
      reduce(Combine::Min,
             where(eq(taps, best), unsqueeze(places, 5), INT32_MAX), {3, 4});
  best = reshape(best, first.shape());
  return {permute(where(hasPixels, best, 0), {0, 3, 1, 2}),
          permute(where(hasPixels & (best > -FLT_MAX), first, -1), {0, 3, 1, 2})
              .to(DType::Int32)};
}

static Tensor unpool(Tensor gradient, Tensor boxes, Tensor places, Scalar scale,
                     Ignored /*height*/, Ignored /*width*/, Size images,
                     Size channels, Size height, Size width) {
  Regions regions(boxes, images, scale, gradient.dtype());
  Shape shape = gradient.shape();
  Tensor flat =
      scatter(full({images, channels, height * width}, 0, gradient.dtype()),
              {broadcastAt(regions.image, shape, 0), iota(shape, 1),
               maximum(places, 0)},
              where(places < 0, 0, gradient), Combine::Sum);
  return reshape(flat, {images, channels, height, width});
}

/// Resizes each mask to its box in an empty image, as torchvision's
/// `paste_masks_in_image` does. A box grows with its mask's padding.
static Tensor pasteMasks(Tensor masks, Tensor boxes, Size height, Size width,
                         int64_t padding) {
  expect(masks.rank() == 4 && boxes.rank() == 2 && padding >= 0,
         "expected a batch of masks, and a matrix of boxes");
  Size count = masks.size(0);
  boxes = matchShape(boxes, {count, 4});
  Tensor growth =
      Tensor(masks.size(3) + 2 * padding).to(DType::Float64) / masks.size(3);
  // The matrices that resize and place the masks along one axis.
  auto place = [&](int64_t column, Size size, Size own) {
    Tensor low = slice(boxes, 1, column, 1),
           high = slice(boxes, 1, column + 2, 1), centre = (high + low) * 0.5,
           reach = (high - low) * 0.5 * growth.to(low.dtype());
    Tensor start = trunc(centre - reach).to(masks.dtype()),
           extent = trunc(centre + reach).to(masks.dtype()) - start + 1,
           pixel = iota({size}) - start;
    Size padded = own + 2 * padding;
    Tensor source = clamp(padded / extent * (pixel + 0.5) - 0.5, 0, padded - 1);
    Tensor weights =
        maximum(1 - abs(unsqueeze(source, 2) - (iota({own}) + padding)), 0);
    return where(unsqueeze((pixel >= 0) & (pixel < extent), 2), weights, 0);
  };
  Tensor first =
      reshape(slice(masks, 1, 0, 1), {count, masks.size(2), masks.size(3)});
  Tensor rows = matmul(first, transpose(place(0, width, masks.size(3)), 1, 2));
  return unsqueeze(matmul(place(1, height, masks.size(2)), rows), 1);
}

void rules::addRegionRules(RuleSet &rules) {
  rules.add("torchvision::roi_align", align);
  rules.add("torchvision::_roi_align_backward",
            [](Tensor gradient, Tensor boxes, Scalar scale, Size rows,
               Size columns, Size images, Size channels, Size height,
               Size width, int64_t ratio, bool isAligned) {
              Tensor like =
                  full({images, channels, height, width}, 0, gradient.dtype());
              return pullBack(gradient, {like}, [&](const Tensors &in) {
                return align(in[0], boxes, scale, rows, columns, ratio,
                             isAligned);
              })[0];
            });
  rules.add("torchvision::roi_pool", pool);
  rules.add("torchvision::_roi_pool_backward", unpool);
  rules.add("braze::paste_masks", pasteMasks);
}
