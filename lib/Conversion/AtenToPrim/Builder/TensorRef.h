//===- TensorRef.h - A tensor with identity ---------------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSORREF_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSORREF_H

#include "Builder/Speculation.h"
#include "Builder/Strides.h"

namespace braze::rules {

/// What a Python variable holds: a storage cell and a chain of views of it.
/// Reads and writes go through the chain, and so come out as pure primitives.
/// Copies of a TensorRef are the same tensor.
///
/// It also follows the strides that eager PyTorch would give it, if the
/// program's arguments were contiguous. They decide only whether `reshape` and
/// `contiguous` share storage, and never a physical layout.
class TensorRef {
public:
  /// An op's result, whose strides `inheritStrides` will settle.
  explicit TensorRef(Tensor value);
  /// New storage with these strides, which may be unknown.
  TensorRef(Tensor value, std::optional<Shape> strides);

  const Shape &shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  Size size(int64_t axis) const;
  DType dtype() const;

  Tensor read() const;
  /// Refuses this tensor if a write to a possible alias may have changed it.
  /// `read` makes this check itself.
  void expectCurrent() const;
  /// Converts and broadcasts `value`, and stores it.
  void write(Tensor value) const;
  /// Makes writes fail. `owner` describes the tensor in the error message, as
  /// in "a constant".
  void protect(std::string_view owner) const;

  /// Makes `become` fail, for a tensor that the caller holds too.
  void pin(bool isArgument) const;

  /// Equal for the copies of one tensor, while any of them lives.
  const void *getIdentity() const { return impl.get(); }
  /// Equal for the tensors that share one storage, while any of them lives.
  const Cell &getCell() const;
  /// The strides, if known. Unlike `getStrides`, this adds no requirement on
  /// the arguments' layout, so no computed value may depend on it.
  const std::optional<Shape> &peekStrides() const;

  bool isSame(const TensorRef &other) const { return impl == other.impl; }
  /// Whether the two could be one Python object, for some caller, layout or
  /// path.
  bool maybeSame(const TensorRef &other) const;
  bool sharesStorage(const TensorRef &other) const;
  /// Whether the two could share storage, for some layout or path.
  bool mayShareStorage(const TensorRef &other) const;
  /// Whether this, or a tensor that may share its storage, has been written.
  bool mayBeWritten() const;
  /// Notes that this may or may not share storage with `other` at run time.
  void mayAlias(const TensorRef &other) const;
  /// Whether several elements may lie at one address, as after `expand`.
  bool mayOverlapItself() const;
  /// Turns this tensor into `other`, as `unsqueeze_` does.
  void become(const TensorRef &other) const;
  /// Gives a fresh result the strides that follow from its op's operands.
  void inheritStrides(const std::vector<TensorRef> &operands,
                      bool isPointwise) const;

  // Views. Axes are already wrapped, and slices in range.
  TensorRef alias() const;
  TensorRef view(const Shape &shape) const;
  TensorRef permute(const Axes &permutation) const;
  TensorRef slice(int64_t axis, Size start, Size length, int64_t step) const;
  TensorRef expand(const Shape &shape) const;
  /// The view in which a step along axis `i` of `shape` is a step of
  /// `steps[i][j]` along each axis `j` of this tensor, from `origin`.
  TensorRef walk(const Shape &shape, const std::vector<Shape> &steps,
                 const Index &origin) const;

  /// Selects element 0 or 1 of a last axis of size 2.
  TensorRef takeHalf(int64_t half) const;
  /// The inverse of `takeHalf`: stacks this and `other` along a new last axis.
  /// The result is a view if the two share their storage.
  TensorRef pairWith(const TensorRef &other) const;

  // The memory layout that eager PyTorch would report. These refuse where it is
  // not known, and make the program require contiguous arguments.
  const Shape &getStrides() const;
  /// The storage offset, in elements from the start of `getMemory`.
  Size getOffset() const;
  /// All of the storage, as a vector.
  TensorRef getMemory() const;
  /// Whether the storage belongs to an argument or weight, and so may be only a
  /// part of a larger storage of the caller's.
  bool hasCallersStorage() const;

  /// Fails the call if the two are dense and share some of their elements. With
  /// `mayCoincide`, they may share each element at its own index.
  void requireApart(const TensorRef &other, bool mayCoincide) const;

  // These return a view where the strides allow one, and otherwise a copy.
  TensorRef reshape(const Shape &shape) const;
  /// Returns a dense tensor, with axes in `order` from outermost to innermost.
  TensorRef contiguous(const Axes &order) const;

private:
  struct Fork;
  struct Storage;
  struct View;
  struct Link;
  struct Impl;

  bool isDense() const;
  TensorRef derive(View view, Shape shape, std::optional<Shape> strides) const;
  TensorRef fork(TensorRef result, bool isCertain) const;

  std::shared_ptr<Impl> impl;
};

/// The counter from which random numbers are drawn.
const TensorRef &getRandomState();

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_TENSORREF_H
