//===- Tensor.h - The language that rules are written in --------*- C++ -*-===//
//
// These functions emit primitives as PyTorch's functions compute values: they
// promote, broadcast, and throw `RuleError` at bad arguments. What can only be
// checked at run time becomes a check in the program.
//
//===----------------------------------------------------------------------===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSOR_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSOR_H

#include "Builder/RuleError.h"
#include "braze/Support/DType.h"
#include "braze/Support/Shape.h"

namespace braze::rules {

/// An immutable value. One made from a number is *weak*: like a Python number,
/// it gives way to any tensor in type promotion.
///
/// Arithmetic on halves is done in float32, and its result stays *unrounded*
/// until it is converted, indexed or returned. A rule thus rounds once, as
/// PyTorch's kernels do.
class Tensor {
public:
  Tensor(bool value);
  Tensor(int value) : Tensor(Size(value)) {}
  Tensor(int64_t value) : Tensor(Size(value)) {}
  Tensor(Size value);
  Tensor(double value);
  Tensor(const void *) = delete;

  Shape shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  /// Negative axes count from the end.
  Size size(int64_t axis) const;
  Size numel() const { return product(shape()); }
  DType dtype() const;
  bool isWeak() const { return weak; }

  /// Whether both are one value of the program.
  bool isSame(Tensor other) const { return value == other.value; }

  Tensor to(DType dtype) const;
  /// The same bits, as a number type of the same width.
  Tensor bitcast(DType dtype) const;
  /// As `to`, but a half result is left unrounded, with float32's precision.
  Tensor toUnrounded(DType dtype) const;

  /// The value of every element, if they are one number known at compile time.
  /// `asSize` answers for integers and booleans, `asDouble` for any constant.
  std::optional<Size> asSize() const;
  std::optional<double> asDouble() const;
  /// If the tensor is known to be the vector 0, step, 2 * step, ..., gives
  /// `step`.
  std::optional<Size> asProgression() const;

private:
  friend class Emitter;
  Tensor(void *value, bool weak) : value(value), weak(weak) {}

  /// An `mlir::Value`.
  void *value;
  bool weak;
  /// The half type that a float32 `value` stands for.
  std::optional<DType> unrounded;
};

using Tensors = std::vector<Tensor>;

/// A number, which may be known only at run time. As a rule's parameter it
/// takes no part in deciding the result's type.
class Scalar : public Tensor {
public:
  using Tensor::Tensor;
  /// Converts a tensor that has exactly one element.
  explicit Scalar(Tensor tensor);
};

/// Within this scope, arithmetic on halves rounds after every operation. That
/// matches the PyTorch kernels that compute directly in half precision.
class StepwiseRounding {
public:
  StepwiseRounding();
  StepwiseRounding(const StepwiseRounding &) = delete;
  StepwiseRounding &operator=(const StepwiseRounding &) = delete;
  ~StepwiseRounding();

private:
  bool wasOn;
};

//===----------------------------------------------------------------------===//
// Context, types and axes
//===----------------------------------------------------------------------===//

/// The file whose code calls the operator, if that is known.
std::string getSourceFile();
/// As `torch.get_default_dtype`.
DType getDefaultDType();
/// As `torch.result_type`, except that numbers alone keep their 64 bits.
DType resultType(const Tensors &operands);
/// As `torch.can_cast`.
bool canCast(DType from, DType to);
void expectFloat(Tensor x);
void expectSameType(Tensor lhs, Tensor rhs);

/// Wraps a negative axis. Rank 0 admits the axes of rank 1, as in PyTorch.
int64_t wrapAxis(int64_t axis, int64_t rank);
/// The permutation that exchanges two axes, which may be negative.
Axes swapAxes(int64_t first, int64_t second, int64_t rank);
/// The constant value of `size`. A dynamic size is refused as unsupported.
int64_t getStatic(Size size);

//===----------------------------------------------------------------------===//
// Checks. A message has a `{}` for each of at most two details.
//===----------------------------------------------------------------------===//

void requireAtMost(Size lhs, Size rhs, std::string_view message,
                   const Shape &details = {});
void requireEqual(Size lhs, Size rhs, std::string_view message);
void requireAll(Tensor condition, std::string_view message,
                const Tensors &details = {});
/// Declares that a rule assumes `size` is not 1, where a 1 would be squeezed or
/// would broadcast against `target`. Call it before the rule's run-time check,
/// so that a front end can compile the case of 1 too.
void assumeNotOne(Size size, std::optional<Size> target = std::nullopt);
/// Requires `x` to have this size, and returns it with a type that says so.
Tensor matchSize(Tensor x, int64_t axis, Size size);
Tensor matchShape(Tensor x, const Shape &shape);
/// Requires a shape that a tensor can have.
void requireShape(const Shape &shape);

/// Reads a tensor with one element on the host.
Size readInteger(Tensor x);
/// As `readInteger`, for a value that cannot be negative.
Size readCount(Tensor x);

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

Tensor operator+(Tensor lhs, Tensor rhs);
Tensor operator-(Tensor lhs, Tensor rhs);
Tensor operator*(Tensor lhs, Tensor rhs);
/// Integer division truncates, and leaves a zero divisor unchecked.
Tensor operator/(Tensor lhs, Tensor rhs);
Tensor operator%(Tensor lhs, Tensor rhs);
Tensor operator&(Tensor lhs, Tensor rhs);
Tensor operator|(Tensor lhs, Tensor rhs);
Tensor operator^(Tensor lhs, Tensor rhs);
Tensor operator<<(Tensor x, Tensor count);
Tensor operator>>(Tensor x, Tensor count);
Tensor operator-(Tensor x);
Tensor operator~(Tensor x);
/// `a * b + c`, which may be rounded only once.
Tensor multiplyAdd(Tensor a, Tensor b, Tensor c);
/// Evaluates a polynomial whose coefficients start with the constant term.
Tensor polynomial(Tensor x, const std::vector<double> &coefficients);
Tensor power(Tensor base, Tensor exponent);
Tensor minimum(Tensor lhs, Tensor rhs);
Tensor maximum(Tensor lhs, Tensor rhs);

Tensor eq(Tensor lhs, Tensor rhs);
Tensor ne(Tensor lhs, Tensor rhs);
Tensor operator<(Tensor lhs, Tensor rhs);
Tensor operator<=(Tensor lhs, Tensor rhs);
inline Tensor operator>(Tensor lhs, Tensor rhs) { return rhs < lhs; }
inline Tensor operator>=(Tensor lhs, Tensor rhs) { return rhs <= lhs; }
Tensor where(Tensor condition, Tensor onTrue, Tensor onFalse);

Tensor abs(Tensor x);
Tensor floor(Tensor x);
Tensor ceil(Tensor x);
Tensor round(Tensor x);
Tensor trunc(Tensor x);
Tensor sqrt(Tensor x);
Tensor exp(Tensor x);
Tensor expm1(Tensor x);
Tensor log(Tensor x);
Tensor log1p(Tensor x);
Tensor tanh(Tensor x);
Tensor erf(Tensor x);
Tensor sin(Tensor x);
Tensor cos(Tensor x);

//===----------------------------------------------------------------------===//
// Structure. Axes may be negative.
//===----------------------------------------------------------------------===//

Tensor full(const Shape &shape, Tensor value, DType dtype);
/// An int64 tensor in which each element is its own index along `axis`.
Tensor iota(const Shape &shape, int64_t axis = 0);

Shape broadcastShapes(const Tensors &operands);
Tensor broadcastTo(Tensor x, const Shape &shape);
/// Lines the axes of `x` up with those of `shape`, starting at `axis`.
Tensor broadcastAt(Tensor x, const Shape &shape, int64_t axis);
Tensor reshape(Tensor x, const Shape &shape);
Tensor unsqueeze(Tensor x, int64_t axis);
Tensor permute(Tensor x, const Axes &permutation);
Tensor transpose(Tensor x, int64_t first, int64_t second);
/// The caller sees to it that the slice lies inside `x`.
Tensor slice(Tensor x, int64_t axis, Size start, Size length, int64_t step = 1);
Tensor updateSlice(Tensor base, Tensor update, const Shape &starts,
                   const Axes &steps = {});
Tensor concat(const Tensors &parts, int64_t axis);

/// One index for each axis of `source`; they broadcast, and are not checked.
Tensor gather(Tensor source, const Tensors &indices);

enum class Combine : uint8_t { Sum, Product, Min, Max };
/// The identity element of `combine`, such as 0 for a sum.
Tensor identityOf(Combine combine, DType dtype);
/// The counterpart of `gather`. Without `combine`, the last update wins.
Tensor scatter(Tensor base, const Tensors &indices, Tensor updates,
               std::optional<Combine> combine = std::nullopt);

Tensor reduce(Combine combine, Tensor x, Axes axes, bool keepDims = false);
Tensor scan(Combine combine, Tensor x, int64_t axis);

/// The sort is stable, and treats NaN as the greatest value.
Tensor argsort(Tensor x, int64_t axis, bool isDescending = false);

/// A sliding window. `counts` is the number of its positions along each axis.
struct Window {
  Axes sizes, strides, dilations, padding;
  Shape counts;
};
/// The window slides over the trailing axes.
Tensor reduceWindow(Combine combine, Tensor x, const Window &window);
/// Takes PyTorch's layouts: `[n, c, ...]` and `[features, c / groups, ...]`.
Tensor convolve(Tensor x, Tensor filter, const Window &window, int64_t groups);
/// As `torch.matmul`.
Tensor matmul(Tensor lhs, Tensor rhs);

/// As `prim.attention`, but the result is `[batch, heads, length, width]`. A
/// float `mask` is added to the scores; a boolean one is true at visible keys.
Tensor attention(Tensor query, Tensor key, Tensor value, Tensor scale,
                 std::optional<Tensor> mask, bool isCausal, bool isSafe);

/// Emits a named composite, which a back end may replace with its own kernel.
/// `body` may use only its arguments. `attributes` give such a kernel the other
/// settings that the result depends on.
Tensor composite(
    std::string_view name, const Tensors &inputs,
    const std::function<Tensor(const Tensors &)> &body,
    const std::vector<std::pair<std::string_view, Axes>> &attributes = {});
/// Emits a `prim.call_out`, which has the program's caller compute a tensor.
Tensor callOut(std::string_view name, int64_t key, const Tensors &inputs,
               const Shape &shape, DType dtype);

/// Emits a run-time loop of `count` iterations. `body` takes the iteration's
/// number and the carried values, and returns their next values.
Tensors repeat(Size count, const Tensors &inits,
               const std::function<Tensors(Size, const Tensors &)> &body);
/// As `repeat`, for at most `limit` iterations. `body` returns one extra tensor
/// last, and the loop stops once all of its elements are false.
Tensors repeatWhile(Size limit, const Tensors &inits,
                    const std::function<Tensors(Size, const Tensors &)> &body);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSOR_H
