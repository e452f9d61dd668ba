//===- Rules.h - Operators that many rules are written in -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H

#include "Builder/RuleSet.h"

namespace braze::rules {

/// Runs the rule of an operator on real tensors.
inline Object callRule(std::string_view name,
                       const std::vector<Object> &operands) {
  RuleSet::get().check(name, operands, {});
  return RuleSet::get().call(name, operands, {});
}
/// Widens a half to float32, for steps whose comparisons also need the
/// precision.
inline Tensor toComputeType(Tensor x) {
  return x.toUnrounded(getComputeType(x.dtype()));
}
/// Integers accumulate as int64 unless told otherwise.
Tensor toTotalType(Tensor x, std::optional<DType> dtype);
/// Converts a number or a tensor of rank 0 to `dtype`, and checks that it does
/// not overflow, unless `isUnchecked` holds.
Tensor fitNumber(Tensor number, DType dtype, Tensor isUnchecked = false);
/// Fails as `fitNumber` does, unless `holds`.
void requireFit(Tensor holds, DType dtype);
/// As `full`, for a number of the user's, which must not overflow.
Tensor fill(const Shape &shape, Tensor number, DType dtype);
/// A new tensor, in a `torch.memory_format`.
TensorRef inFormat(Tensor x, std::optional<int64_t> format);
Tensor signBit(Tensor x);
Tensor copySign(Tensor magnitude, Tensor sign);
Tensor sigmoid(Tensor x);
// These take float32 or float64, and the last two only float64.
Tensor atan2(Tensor y, Tensor x);
Tensor hypot(Tensor x, Tensor y);
Tensor sinh(Tensor x);
Tensor cosh(Tensor x);
Tensor erfc(Tensor x);
Tensor lgamma(Tensor x);
Tensor clamp(Tensor x, std::optional<Tensor> low, std::optional<Tensor> high);
Tensor floorDivide(Tensor lhs, Tensor rhs);
/// Returns `axes`, or all axes of `x` if `axes` is missing or empty.
Axes orAll(const std::optional<Axes> &axes, Tensor x);
Tensor vectorNorm(Tensor x, double order, const Axes &axes, bool keepDims);
Tensor logAddExp(Tensor x, Tensor y);
Size countAlong(Tensor x, const Axes &axes);
Tensor sum(Tensor x, const Axes &axes, bool keepDims = false);
Tensor mean(Tensor x, const Axes &axes, bool keepDims = false);
/// With `isSafe`, a row that is all -inf gives zeros instead of NaN.
Tensor softmax(Tensor x, int64_t axis, bool isSafe = false);
Tensor logSoftmax(Tensor x, int64_t axis);
Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias);
/// `beta * addend + alpha * product`, as `addmm` has it.
Tensor addScaled(Tensor addend, Tensor product, Scalar beta, Scalar alpha);
TensorRef dropout(const TensorRef &x, double chance, bool isTraining);
/// Reserves `count` random numbers, and returns the int64 counter of the first.
Tensor reserveDraws(Size count);
/// Dropout's factors, 0 or `1 / keepChance`, from the numbers that
/// `reserveDraws` has reserved at `draws`.
Tensor getDropoutFactors(Tensor draws, const Shape &shape, Tensor keepChance,
                         DType dtype);
/// The transpose of `convolve`, with a result whose spatial sizes are the
/// window's counts. The filter is `[channels, features / groups, ...]`.
Tensor convolveTransposed(Tensor x, Tensor filter, const Window &window,
                          int64_t groups);
/// The integer type as wide as a float.
DType getBitsType(DType dtype);
/// Keys's cubic convolution kernel, whose parameter `a` is `sharpness`.
Tensor cubicWeight(Tensor distance, double sharpness);
/// Runs `apply` on a batch of rank `rank`. An unbatched `x` gets a batch axis
/// for the call, which is dropped from the result.
Tensor withBatch(Tensor x, int64_t rank,
                 const std::function<Tensor(Tensor)> &apply);
/// A view of the vector `memory`.
TensorRef stridedView(const TensorRef &memory, const Shape &shape,
                      const Shape &strides, Size offset);
TensorRef sliceView(const TensorRef &x, int64_t axis, std::optional<Size> start,
                    std::optional<Size> end, int64_t step);
TensorRef selectView(const TensorRef &x, int64_t axis, Size index);
TensorRef diagonalView(const TensorRef &x, Size offset, int64_t first,
                       int64_t second);
Combine parseReduction(const std::string &name);
/// Windows of `size` along `axis`, each of which runs along a new last axis.
TensorRef unfold(const TensorRef &x, int64_t axis, Size size, Size step);
/// `x` with `before` zeros in front along `axis`, and cut or filled up with
/// zeros to `length`.
Tensor padTo(Tensor x, int64_t axis, Size length, Size before = 0);
Tensor stack(const Tensors &parts, int64_t axis);
Tensor flip(Tensor x, const Axes &axes);

/// Requires each element of `index` to lie in [0, size), or in [-size, size) if
/// it `wraps`. Returns it as int64, counted from the front.
Tensor checkIndex(Tensor index, Size size, bool wraps = false);
/// Indices for a gather or scatter along `axis` of `shape`, as in
/// `index_select`: the axes of `index` replace `axis`, and every other axis
/// gets an iota.
Tensors indicesAlong(const Shape &shape, int64_t axis, Tensor index);
/// Indices for a gather or scatter along `axis`, as in `torch.gather`: `index`
/// has the full rank, and every other axis gets an iota.
Tensors indicesLike(Tensor index, int64_t axis);
Tensor indexSelect(Tensor x, int64_t axis, Tensor index);

/// The elements at `positions` along `axis`, which are not checked.
Tensor takeAlong(Tensor x, int64_t axis, Tensor positions);
Tensor searchSorted(Tensor sorted, Tensor values, bool isRight);
/// For each axis of `mask`, the coordinates of its true elements, whose number
/// the caller may know.
Tensors findTrue(Tensor mask, std::optional<Size> known = {});
/// For each of `count` positions, the index of the last of the ascending
/// `starts` at or before it.
Tensor findSegments(Tensor starts, Size count);

/// Python's `==`, whose result may be known only at run time.
Scalar isEqual(const Object &lhs, const Object &rhs);

/// Repeats a single value `count` times, as PyTorch's `int[2]` arguments do.
Axes perAxis(const Axes &values, int64_t count, int64_t least);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_RULES_H
