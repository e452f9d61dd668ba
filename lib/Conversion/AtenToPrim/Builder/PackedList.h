//===- PackedList.h - A list whose length varies at run time ----*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PACKEDLIST_H
#define BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PACKEDLIST_H

#include "Builder/Object.h"

namespace braze::rules {

/// A list of tensors or of numbers, held in one tensor. Elements of one shape
/// are stacked. Those that differ along one axis, which is called ragged, are
/// joined along it.
class PackedList {
public:
  /// What the elements have in common.
  struct Form {
    /// Of a tensor or number.
    static std::optional<Form> ofElement(const Object &element);
    /// Of a list that is packed, or could be.
    static std::optional<Form> ofList(const Object &list);

    bool isOfKind(const Form &other) const;
    /// Whether one list can hold the elements of both.
    bool canJoin(const Form &other) const;
    /// Makes room for the elements of `other`, which is of this kind.
    void widen(const Form &other);
    /// Refuses a second ragged axis.
    void makeRagged(int64_t axis);
    friend bool operator==(const Form &, const Form &) = default;

    bool holdsNumbers;
    DType dtype;
    /// The size along the ragged axis means nothing.
    Shape shape;
    std::optional<int64_t> raggedAxis;
  };

  /// `sources` are the tensors that PyTorch's list would hold.
  PackedList(Form form, Tensor joined, std::optional<Tensor> ends,
             const std::vector<TensorRef> &sources);

  /// `form` has room for the list, which may be packed already.
  static PackedList from(const Object &list, const Form &form);
  static PackedList unbind(const TensorRef &x, int64_t axis);
  /// `count` parts of `each` elements, or of as many as are left.
  static PackedList split(const TensorRef &x, Size count, Size each,
                          int64_t axis);
  /// The elements of two lists, at least one of which is packed.
  static PackedList join(const Object &first, const Object &second);

  /// A new list with these elements.
  Object toObject() const;

  const Form &getForm() const { return form; }
  Size getLength() const { return ends ? ends->size(0) : joined.size(0); }
  /// The joined elements, and for a ragged list where each ends.
  Tensors getParts() const;
  /// Refuses if one of them has been written since the list took it.
  std::vector<TensorRef> getSources() const;

  /// `index` is in range.
  Object getElement(Size index) const;
  PackedList slice(Size start, Size count) const;
  PackedList reverse() const;
  /// The elements along a new first axis, with a check that they are alike.
  Tensor stack() const;
  Tensor concatenate(int64_t axis) const;

private:
  /// Where the element starts along the ragged axis; it may be the length.
  Size findStart(Size index) const;

  Form form;
  Tensor joined;
  std::optional<Tensor> ends;
  /// Each with the number of writes that it had seen.
  std::vector<std::pair<TensorRef, uint64_t>> sources;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PACKEDLIST_H
