//===- Crossing.h - Python values that cross control flow -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_CROSSING_H
#define BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_CROSSING_H

#include "Builder/Emitter.h"
#include "Builder/PackedList.h"

namespace braze::rules {

/// The control flow that values cross before their paths join: a branch, a
/// loop's iteration, or the step from one call to the next.
class Boundary {
public:
  enum class Kind : uint8_t { Branch, Loop, Call };

  /// `names` makes the symbols for the sizes that differ between paths.
  Boundary(Kind kind, Emitter &names)
      : kind(kind), names(&names), start(names.getTime()) {}

  Kind getKind() const { return kind; }
  Size makeUnknown(Size::Atom::Kind atom = Size::Atom::Kind::Symbol) const {
    return names->makeUnknown(kind == Kind::Call ? "state" : "v", atom);
  }
  /// Whether the size has one value on every path, and beyond the join.
  bool isInvariant(Size size) const {
    return kind == Kind::Call ? size.isConstant() : names->isOlder(size, start);
  }

private:
  Kind kind;
  Emitter *names;
  unsigned start;
};

/// The tensors and sizes that travel along one edge of control flow.
struct Edge {
  SmallVector<Value> tensors;
  Shape sizes;
};

/// The values that arrive where paths join, as `Crossing::unpack` consumes
/// them.
struct Arrival {
  /// The tensors that no variable has taken yet.
  ValueRange values;
  bool isInsideLoop = false;
  /// Symbols whose values are known here, and those values.
  Shape symbols, known;
  /// The new tensors, each with the earlier tensors that it may alias.
  std::vector<std::pair<TensorRef, std::vector<TensorRef>>> made;
};

/// The narrowest description of the values that a variable may have where paths
/// join. What is the same on all of them stays known at compile time.
class Crossing {
public:
  explicit Crossing(Boundary boundary) : boundary(boundary) {}

  /// Widens the description to cover `object`, and returns whether it changed.
  /// After a change, call this again with the values of the other paths.
  bool widen(const Object &object);
  /// Whether the variable's kind varies, or with `isDeep` that of a part of it.
  bool isChoice(bool isDeep) const;

  /// Appends the symbols and types that stand for what varies.
  void declare(Shape &symbols, SmallVector<Type> &types) const;
  /// Appends the varying parts of `object`, which `widen` must have covered.
  void pack(const Object &object, Edge &edge) const;
  /// The variable's value after the join.
  Object unpack(Arrival &arrival) const;

private:
  enum class Kind : uint8_t {
    Unset,
    Fixed,
    Integer,
    Number,
    Tensor,
    Container,
    Packed,
    Choice,
  };

  // In CrossingWiden.cpp.
  bool add(const Object &object);
  bool addOption(const Object &object);
  /// Whether `object` can join the values so far without making a choice.
  bool fits(const Object &object) const;
  bool hasSameParts(const Object &container) const;
  bool canPack(const Object &list) const;
  /// Turns a fixed value into a varying one of its kind.
  void release();
  bool widenShape(function_ref<bool(int64_t axis)> varies);
  bool addUnits(const Shape &shape);
  bool widenList(const Object &list);
  /// Turns fixed values and sizes that may not exist on another path into
  /// varying ones. Returns whether anything changed.
  bool detach();
  void addOrigin(const Object &origin);

  // In Crossing.cpp.
  void packOne(const Object &object, Edge &edge) const;
  void packChoice(const Object &object, Edge &edge) const;
  Object unpackContainer(Arrival &arrival) const;

  Boundary boundary;
  Kind kind = Kind::Unset;
  /// The value if it is fixed, and otherwise an example of its kind.
  Object model;
  /// The elements that a fixed container had on the path where it was met.
  std::vector<Object> contents;
  /// Whether some path gives the variable no value.
  bool isPartial = false;
  DType dtype = DType::Bool;
  /// An integer's symbol, a choice's tag, a tensor's shape, or a packed list's
  /// length and then its size along the ragged axis.
  Shape sizes;
  /// The positions in `sizes` that hold symbols of this crossing's own.
  Axes varying;
  /// A tensor's axes whose size is 1 on some path.
  Axes units;
  PackedList::Form form{};
  /// The tensors and containers that the value may be, or hold if it is packed.
  std::vector<Object> origins;
  /// A container's elements, or a choice's options.
  std::vector<Crossing> elements;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_EVALUATOR_CROSSING_H
