//===- Windows.h - The elements under each position of a window -*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_IMAGES_WINDOWS_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_IMAGES_WINDOWS_H

#include "Rules/Rules.h"

namespace braze::rules {

/// The windows along one axis, as two tensors of shape `[windows, taps]`.
struct AxisTaps {
  /// A window of `taps` elements `dilation` apart starts at each of `starts`,
  /// and stops short of `ends`. Both broadcast to `[windows, 1]`.
  AxisTaps(Tensor starts, Tensor ends, Size taps, Size extent,
           int64_t dilation = 1);

  /// Each tap's position, clamped to the axis. `counts` is true for the taps
  /// that lie inside both their window and the axis.
  Tensor positions;
  Tensor counts;
};

/// Windows over the trailing axes of a tensor. What lies under them has the
/// shape `[leading..., windows..., taps...]`.
class Taps {
public:
  Taps(Shape input, std::vector<AxisTaps> axes);
  static Taps sliding(const Shape &input, const Window &window);
  /// `counts` windows along each axis, which cover it as evenly as they can.
  static Taps adaptive(const Shape &input, const Shape &counts);

  const Shape &getShape() const { return shape; }
  Shape getOutputShape() const;
  Axes getTapAxes() const;
  /// Whether each tap lies inside its window and the input.
  Tensor getMask() const;
  /// The number of taps that `getMask` admits, with shape `[windows...]`.
  Tensor countTaps() const;
  /// Each tap's row-major position among the trailing axes.
  Tensor getPositions() const;

  Tensor read(Tensor x, Tensor outside) const;
  /// The transpose of `read`: sums each value into its tap's element.
  Tensor accumulate(Tensor values) const;

private:
  Tensor spread(Tensor along, int64_t axis) const;
  Tensors getIndices() const;

  Shape input, shape;
  std::vector<AxisTaps> axes;
  int64_t rank, leading;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_IMAGES_WINDOWS_H
