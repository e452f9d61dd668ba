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
    /// The form of a single tensor or number, or nothing for any other object.
    static std::optional<Form> ofElement(const Object &element);
    /// The form of a list's elements, if the list is packed or could be.
    static std::optional<Form> ofList(const Object &list);

    bool isOfKind(const Form &other) const;
    /// Whether one list can hold the elements of both.
    bool canJoin(const Form &other) const;
    /// Generalizes this form to cover `other`, for which `isOfKind` must hold.
    void widen(const Form &other);
    /// Marks `axis` as ragged, and refuses if another axis already is.
    void makeRagged(int64_t axis);
    friend bool operator==(const Form &, const Form &) = default;

    bool holdsNumbers;
    DType dtype;
    /// The shape of an element. Its size along the ragged axis is ignored.
    Shape shape;
    std::optional<int64_t> raggedAxis;
  };

  /// `sources` are the tensors that PyTorch's list would hold.
  PackedList(Form form, Tensor joined, std::optional<Tensor> ends,
             const std::vector<TensorRef> &sources);

  /// Packs `list`, which may be packed already. `form` must cover its elements.
  static PackedList from(const Object &list, const Form &form);
  static PackedList unbind(const TensorRef &x, int64_t axis);
  /// Splits `x` into `count` parts of size `each`; the last may be shorter.
  static PackedList split(const TensorRef &x, Size count, Size each,
                          int64_t axis);
  /// Concatenates two lists, at least one of which is packed.
  static PackedList join(const Object &first, const Object &second);

  /// The message for a list that grows past `limits::packedListLength`.
  static std::string describeExcess();

  /// A new list with these elements.
  Object toObject() const;

  const Form &getForm() const { return form; }
  Size getLength() const { return ends ? ends->size(0) : joined.size(0); }
  /// The joined elements and, for a ragged list, each element's end offset.
  Tensors getParts() const;
  /// The tensors that the list was made from. Refuses if any of them has been
  /// written since it entered the list.
  std::vector<TensorRef> getSources() const;

  /// The caller must ensure that `index` is in range.
  Object getElement(Size index) const;
  PackedList slice(Size start, Size count) const;
  PackedList reverse() const;
  /// Stacks the elements along a new first axis, checking that their sizes
  /// agree.
  Tensor stack() const;
  Tensor concatenate(int64_t axis) const;

private:
  /// An element's start offset along the ragged axis. `index` may equal the
  /// list's length.
  Size findStart(Size index) const;

  Form form;
  Tensor joined;
  std::optional<Tensor> ends;
  /// Each source tensor, with its write count when it entered the list.
  std::vector<std::pair<TensorRef, uint64_t>> sources;
};

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_BUILDER_PACKEDLIST_H
