//===- Object.h - A Python value during evaluation --------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H

#include "Builder/TensorRef.h"

#include <variant>

namespace braze::rules {

class Object;
class PackedList;

struct None {};
/// The result of an op whose failure has already been reported.
struct Poison {};
/// What TorchScript gives a variable on a path that never reads it.
struct Undefined {};
/// A value that Braze does not model, with a description for diagnostics.
struct Opaque {
  std::string description;
};

/// A tagged union, for a value whose kind is known only at run time: None or a
/// tensor, for example, or tensors of two ranks.
struct Choice {
  /// The positions of the options that are possible on this path.
  Axes listLive() const;
  /// A size that is 1 if `option` is the chosen one, and otherwise 0.
  Size isChosen(int64_t option) const;

  /// The position of the chosen option.
  Size tag;
  /// An option that cannot be chosen is `Undefined`. No option is a `Choice`.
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
  /// Refuses a stale container, which may have been changed through an alias.
  void expectCurrent() const;

  /// Whether this represents a complex, sparse or quantized tensor. Such a
  /// container is a dict of a "shape" and then dense, real parts, and has a
  /// class name such as "complex tensor".
  bool isTensor() const { return className.ends_with(" tensor"); }

  Kind kind;
  /// A dict's keys and values alternate.
  Elements elements;
  /// The field names of a named tuple.
  std::vector<std::string> fields;
  bool frozen = false;
  /// The name of the script class, for a dict that holds an instance's
  /// attributes.
  std::string className;
  Birth birth;
  /// Replaces `elements` once a list's length may vary at run time.
  std::shared_ptr<const PackedList> packed;
  /// The containers that may alias this one, depending on a branch or loop.
  std::vector<std::weak_ptr<Container>> doubles;
  bool isStale = false;
  /// Whether this is only a copy of another container's contents, which the
  /// model never sees.
  bool isSnapshot = false;
};

/// Makes a tensor in parts (see `Container::isTensor`), or a complex number in
/// the same form.
ContainerRef
holdParts(std::string_view className, const Shape &shape,
          const std::vector<std::pair<std::string, Object>> &parts);
/// Prepares a container to be changed, and marks its aliases stale. Refuses a
/// frozen container.
Container &edit(const ContainerRef &container);
/// Refuses a list that would be too long, before a rule makes it.
void expectListLength(int64_t length);
/// Refuses a total number of items above `limits::containedItems`.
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

  /// Drops the options of a choice that this path has ruled out, and unwraps a
  /// sole remaining option. Any other object is returned unchanged.
  Object narrow() const;
  /// Turns a choice among numbers of one type into one number. Any other object
  /// is returned unchanged.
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
  /// Visits each object that is not a container, at any depth.
  void forEachLeaf(const std::function<void(const Object &)> &visit) const;
  /// The number of a container's direct elements. A string counts as one item
  /// for each `limits::bytesPerItem` bytes.
  int64_t countOwnItems() const;
  /// As `countOwnItems`, but includes nested items. Like `forEachLeaf`, it
  /// refuses containers that are too deep or too large.
  int64_t countItems() const;

private:
  std::variant<None, bool, Size, double, Scalar, std::string, TensorRef,
               ContainerRef, Choice, Opaque, Poison, Undefined>
      value;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_OBJECT_H
