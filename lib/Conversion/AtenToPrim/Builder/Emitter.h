//===- Emitter.h - Where a rule's primitives go -----------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_EMITTER_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_EMITTER_H

#include "Builder/TensorRef.h"
#include "braze/Dialect/Prim/IR/Builder.h"

#include "llvm/ADT/StringSet.h"

namespace braze::rules {

/// Builds primitives for the functions of Tensor.h.
class Emitter : public prim::Builder {
public:
  /// Makes an emitter the one that `get` returns on this thread, until the
  /// scope ends. Rules thus need no context parameter.
  class Scope {
  public:
    explicit Scope(Emitter &emitter);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    Emitter *outer;
  };

  explicit Emitter(MLIRContext *context) : prim::Builder(context) {}

  static Emitter &get();

  void startBody(Block *block) { setInsertionPointToEnd(body = block); }
  /// Whether the insertion point is at the end of the function's body, where
  /// all of the body's values are in scope.
  bool isAtEndOfBody() const {
    return getInsertionBlock() == body && getInsertionPoint() == body->end();
  }

  /// The value in the tensor's own type.
  static Value unwrap(Tensor tensor) {
    return get().convert(peek(tensor), tensor.dtype());
  }
  /// The value in the type that arithmetic on the tensor is done in.
  static Value widen(Tensor tensor) {
    return get().convert(peek(tensor), getComputeType(tensor.dtype()));
  }
  /// The value with no conversion. For a half, it may be an unrounded float32.
  static Value peek(Tensor tensor) {
    return Value::getFromOpaquePointer(tensor.value);
  }
  static SmallVector<Value> unwrap(const Tensors &tensors);
  static Tensor wrap(Value value, bool weak = false) {
    return {value.getAsOpaquePointer(), weak};
  }
  /// Wraps `value` as a tensor of `dtype`. For a half, `value` may be a
  /// float32.
  static Tensor wrapAs(Value value, DType dtype, bool weak = false);
  static Tensors wrap(ValueRange values);

  void addArgumentSymbol(StringRef name) { argumentSymbols.insert(name); }
  /// Makes a size symbol with a unique name.
  Size makeUnknown(StringRef prefix,
                   Size::Atom::Kind kind = Size::Atom::Kind::Symbol);
  /// A logical clock for `isOlder`, which advances with each `makeUnknown`.
  unsigned getTime() const { return nextName; }
  /// Whether all symbols in `size` existed when `getTime` returned `time`.
  bool isOlder(Size size, unsigned time) const;

  /// Reads a scalar tensor into a size symbol, or reuses the symbol from an
  /// earlier read in the same block.
  Size read(Value scalar, Size::Atom::Kind kind);

  /// Emits a run-time check that fails the call if `nonNegative` is negative.
  void require(prim::Blame blame, Size nonNegative, StringRef message,
               const Shape &details = {});
  /// Fails the call unless all of `condition` is true; on the host if possible.
  void require(prim::Blame blame, Tensor condition, StringRef message);

  /// Whether `size` is 1 on some control-flow path, and so may broadcast.
  bool mayBeUnit(Size size) const {
    return size == 1 || llvm::is_contained(unitSizes, size);
  }

  /// The sizes that differ between control-flow paths, and are 1 on some path.
  Shape unitSizes;
  DType defaultDType = DType::Float32;
  /// See `StepwiseRounding`.
  bool roundsEachStep = false;
  /// Whether the program's answer depends on its arguments' strides.
  bool needsContiguousArguments = false;
  std::optional<TensorRef> randomState;
  /// The options that this path has ruled out, each as the tag of a `Choice`
  /// and the option's position.
  std::vector<std::pair<Size, int64_t>> exclusions;
  /// Whether it is an error for a check to fix an argument's dynamic size.
  bool reportsFixedSizes = true;
  /// If set, `assumeNotOne` calls this for each dynamic assumption. It may
  /// throw.
  std::function<void(Size size, std::optional<Size> target)> onAssumption;

private:
  Block *body = nullptr;
  llvm::StringSet<> argumentSymbols;
  unsigned nextName = 0;
  DenseMap<const Size::Atom *, unsigned> births;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_EMITTER_H
