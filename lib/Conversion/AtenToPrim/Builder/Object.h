//===- Object.h - A Python value during evaluation --------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H

#include "Builder/TensorRef.h"

#include <variant>

namespace braze::rules {

class Object;
class PackedList;

struct None {};
/// The result of an op that has already been reported.
struct Poison {};
/// What TorchScript gives a variable on a path that never reads it.
struct Undefined {};
/// A value that Braze does not model, with what it is.
struct Opaque {
  std::string description;
};

/// A value whose very kind only a running program knows, such as None or a
/// tensor, or tensors of two ranks.
struct Choice {
  /// The positions of the options that are possible on this path.
  Axes listLive() const;
  /// 1 where the option is the value, and 0 elsewhere.
  Size isChosen(int64_t option) const;

  /// The position of the option that is the value.
  Size tag;
  /// One that cannot be chosen is `Undefined`, and none is a choice itself.
  std::vector<Object> options;
};

/// A vector that frees nested containers in a loop. A script can nest them far
/// deeper than the stack reaches before anything measures their depth.
struct Elements : std::vector<Object> {
  using vector::vector;
  Elements(std::vector<Object> objects);
  Elements(const Elements &) = default;
  Elements(Elements &&) = default;
  Elements &operator=(const Elements &) = default;
  Elements &operator=(Elements &&) = default;
  ~Elements();
};

struct Container {
  enum class Kind : uint8_t { List, Tuple, Dict };

  void takeContents(const Container &other);
  /// Refuses a container that a change to another may have changed.
  void expectCurrent() const;

  /// Whether this stands for a tensor that is held in dense, real parts: a dict
  /// of them, after its "shape", with a class name such as "complex tensor".
  bool isTensor() const { return className.ends_with(" tensor"); }

  Kind kind;
  /// A dict's keys and values alternate.
  Elements elements;
  /// A named tuple's names.
  std::vector<std::string> fields;
  bool frozen = false;
  /// The name of the script class, for a dict that holds an instance's
  /// attributes.
  std::string className;
  Birth birth;
  /// Holds a list's elements in their stead, once its length may vary.
  std::shared_ptr<const PackedList> packed;
  /// The containers that may be this very one, depending on a branch or loop.
  std::vector<std::weak_ptr<Container>> doubles;
  bool isStale = false;
  /// Whether this is no object of the program's, but only another's contents.
  bool isSnapshot = false;
};

/// Makes a container for which `isTensor` holds, or a number in the same form.
ContainerRef
holdParts(std::string_view className, const Shape &shape,
          const std::vector<std::pair<std::string, Object>> &parts);
/// Gives the container for a change, or refuses one.
Container &edit(const ContainerRef &container);
/// Refuses a list that would be too long, before a rule makes it.
void expectListLength(int64_t length);
/// Refuses containers that would hold too many items together.
void expectItemCount(int64_t count);

template <typename T, typename... Ts>
inline constexpr bool isOneOf = (std::is_same_v<T, Ts> || ...);

/// A number is a `bool`, `Size` or `double`, or a `Scalar` if only a running
/// program can know it. Devices are strings and dtypes are integers.
class Object {
public:
  Object() = default;
  template <typename T>
    requires isOneOf<T, None, Size, double, std::string, TensorRef,
                     ContainerRef, Choice, Opaque, Poison, Undefined>
  Object(T value) : value(std::move(value)) {}
  Object(bool value) : value(value) {}
  Object(int64_t value) : value(Size(value)) {}
  Object(Scalar value);
  /// A tensor with storage of its own.
  Object(Tensor value) : value(TensorRef(value)) {}

  static Object list(std::vector<Object> elements);
  static Object tuple(std::vector<Object> elements);

  template <typename T>
  const T *get() const {
    return std::get_if<T>(&value);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(value);
  }
  bool isNumber() const {
    return is<bool>() || is<Size>() || is<double>() || is<Scalar>();
  }
  /// Null unless this is a list or a tuple.
  const std::vector<Object> *getSequence() const;
  /// Null unless this is a list that is packed.
  const PackedList *getPacked() const;

  /// This, or a choice without the options that this path has ruled out.
  Object narrow() const;
  /// This, or one number if it is a choice among numbers of one type.
  Object mergeNumbers() const;
  /// Whether the two are one object, or the same constant.
  bool isIdentical(const Object &other) const;

  /// The value of a tensor, or a number as a weak tensor.
  Tensor toTensor() const;
  /// Python's `==`, which must be known at compile time.
  bool equals(const Object &other) const;
  /// Python's `str`.
  std::string str() const;
  /// As `str`, with the types of tensors, for a diagnostic.
  std::string describe() const;
  /// Visits each object inside that is no container.
  void forEachLeaf(const std::function<void(const Object &)> &visit) const;
  /// A container's elements, or the items that a string counts as.
  int64_t countOwnItems() const;
  /// As `countOwnItems`, with all that is nested. Like `forEachLeaf`, it
  /// refuses containers that are too deep or too large.
  int64_t countItems() const;

private:
  std::variant<None, bool, Size, double, Scalar, std::string, TensorRef,
               ContainerRef, Choice, Opaque, Poison, Undefined>
      value;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H
