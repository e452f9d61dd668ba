//===- PackedList.cpp - A list whose length varies at run time ------------===//

#include "Builder/PackedList.h"

#include "Builder/Speculation.h"
#include "braze/Support/Limits.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallPtrSet.h"

using namespace braze;
using namespace braze::rules;
using Form = PackedList::Form;

static Tensor moveAxis(Tensor x, int64_t from, int64_t to) {
  Axes order = otherAxes(Axes{from}, x.rank());
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

/// Joins the elements of a stack along their `axis`.
static Tensor joinStacked(Tensor stacked, int64_t axis) {
  Shape shape = stacked.shape();
  shape[axis + 1] = shape[0] * shape[axis + 1];
  return reshape(moveAxis(stacked, 0, axis), {shape.begin() + 1, shape.end()});
}

//===----------------------------------------------------------------------===//
// Forms
//===----------------------------------------------------------------------===//

std::optional<Form> Form::ofElement(const Object &element) {
  if (const auto *tensor = element.get<TensorRef>())
    return Form{false, tensor->dtype(), tensor->shape()};
  if (const auto *number = element.get<Scalar>())
    return Form{true, number->dtype()};
  if (!element.isNumber())
    return std::nullopt;
  return Form{true, element.is<bool>()   ? DType::Bool
                    : element.is<Size>() ? DType::Int64
                                         : DType::Float64};
}

std::optional<Form> Form::ofList(const Object &list) {
  if (const PackedList *packed = list.getPacked())
    return packed->form;
  std::optional<Form> common;
  for (const Object &element : *list.getSequence()) {
    std::optional<Form> own = ofElement(element);
    if (!own || (common && !common->canJoin(*own)))
      return std::nullopt;
    if (common)
      common->widen(*own);
    else
      common = own;
  }
  return common;
}

bool Form::isOfKind(const Form &other) const {
  return holdsNumbers == other.holdsNumbers && dtype == other.dtype &&
         shape.size() == other.shape.size();
}

bool Form::canJoin(const Form &other) const {
  return isOfKind(other) &&
         llvm::count_if(llvm::seq(std::ssize(shape)), [&](int64_t axis) {
           return shape[axis] != other.shape[axis] || axis == raggedAxis ||
                  axis == other.raggedAxis;
         }) <= 1;
}

void Form::widen(const Form &other) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    if (shape[axis] != other.shape[axis] || axis == other.raggedAxis)
      makeRagged(axis);
}

void Form::makeRagged(int64_t axis) {
  if (raggedAxis.value_or(axis) != axis)
    unsupported("the length of a list depends on data or on a dynamic size, "
                "and its tensors may differ in size along two dimensions, {} "
                "and {}",
                *raggedAxis, axis);
  raggedAxis = axis;
}

//===----------------------------------------------------------------------===//
// Making lists
//===----------------------------------------------------------------------===//

PackedList::PackedList(Form form, Tensor joined, std::optional<Tensor> ends,
                       const std::vector<TensorRef> &given)
    : form(std::move(form)), joined(joined), ends(ends) {
  llvm::SmallPtrSet<const Cell *, 8> seen;
  for (const TensorRef &source : given)
    if (seen.insert(&source.getCell()).second)
      sources.emplace_back(source, source.getCell().writeCount);
}

PackedList PackedList::from(const Object &list, const Form &form) {
  if (const PackedList *packed = list.getPacked()) {
    if (packed->ends || !form.raggedAxis)
      return *packed;
    Size each = packed->form.shape[*form.raggedAxis];
    return {form, joinStacked(packed->joined, *form.raggedAxis),
            (iota({packed->getLength()}) + 1) * each, packed->getSources()};
  }

  int64_t axis = form.raggedAxis.value_or(0);
  Shape empty = form.raggedAxis ? form.shape : braze::join({0}, form.shape);
  empty[axis] = 0;
  Tensors parts{full(empty, 0, form.dtype)}, ends{full({0}, 0, DType::Int64)};
  std::vector<TensorRef> sources;
  Size end = 0;
  for (const Object &element : *list.getSequence()) {
    if (const auto *tensor = element.get<TensorRef>())
      sources.push_back(*tensor);
    Tensor value = element.toTensor().to(form.dtype);
    parts.push_back(form.raggedAxis ? value : unsqueeze(value, 0));
    end = end + parts.back().size(axis);
    ends.push_back(full({1}, end, DType::Int64));
  }
  return {form, concat(parts, axis),
          form.raggedAxis ? std::optional(concat(ends, 0)) : std::nullopt,
          sources};
}

PackedList PackedList::unbind(const TensorRef &x, int64_t axis) {
  axis = wrapAxis(axis, x.rank());
  return {{false, x.dtype(), pick(x.shape(), otherAxes(Axes{axis}, x.rank()))},
          moveAxis(x.read(), axis, 0),
          std::nullopt,
          {x}};
}

PackedList PackedList::split(const TensorRef &x, Size count, Size each,
                             int64_t axis) {
  axis = wrapAxis(axis, x.rank());
  return {{false, x.dtype(), x.shape(), axis},
          x.read(),
          minimum((iota({count}) + 1) * each, x.size(axis)),
          {x}};
}

PackedList PackedList::join(const Object &first, const Object &second) {
  const Object &packed = first.getPacked() ? first : second,
               &other = first.getPacked() ? second : first;
  Form form = packed.getPacked()->form;
  if (other.getPacked() || !other.getSequence()->empty()) {
    std::optional<Form> added = Form::ofList(other);
    if (!added || !form.isOfKind(*added))
      unsupported("the length of a list depends on data or on a dynamic size, "
                  "so its elements must be of one type and rank");
    form.widen(*added);
  }
  PackedList head = from(first, form), tail = from(second, form);
  // Outside control flow, a check at run time would be a guard on the inputs.
  Size length = head.getLength() + tail.getLength();
  if (Speculation::isActive())
    requireAtMost(length, limits::packedListLength, describeExcess());
  else if (isKnownLess(limits::packedListLength, length))
    excessive("{}", describeExcess());
  int64_t axis = form.raggedAxis.value_or(0);
  std::optional<Tensor> ends;
  if (head.ends && tail.ends)
    ends = concat({*head.ends, *tail.ends + head.joined.size(axis)}, 0);
  return {form, concat({head.joined, tail.joined}, axis), ends,
          braze::join(head.getSources(), tail.getSources())};
}

std::string PackedList::describeExcess() {
  return fmt::format("it grows a list that is longer than the limit of {}",
                     limits::packedListLength);
}

Object PackedList::toObject() const {
  Object list = Object::list({});
  (*list.get<ContainerRef>())->packed = std::make_shared<PackedList>(*this);
  return list;
}

//===----------------------------------------------------------------------===//
// Reading lists
//===----------------------------------------------------------------------===//

Tensors PackedList::getParts() const {
  return ends ? Tensors{joined, *ends} : Tensors{joined};
}

std::vector<TensorRef> PackedList::getSources() const {
  std::vector<TensorRef> tensors;
  for (const auto &[tensor, writeCount] : sources) {
    tensor.expectCurrent();
    if (tensor.getCell().writeCount != writeCount)
      unsupported("it writes to a tensor that is in a list whose length "
                  "depends on data or on a dynamic size; put a clone() there");
    tensors.push_back(tensor);
  }
  return tensors;
}

Size PackedList::findStart(Size index) const {
  assert(ends);
  // An element starts where the previous one ends. For the first element the
  // slice is empty, and sums to 0.
  Tensor before = rules::slice(*ends, 0, max(index - 1, 0), min(index, 1));
  return readCount(reduce(Combine::Sum, before, {0}));
}

PackedList PackedList::slice(Size start, Size count) const {
  if (!ends || !form.raggedAxis)
    return {form, rules::slice(joined, 0, start, count), ends, getSources()};
  Size first = findStart(start), last = findStart(start + count);
  return {form,
          rules::slice(joined, *form.raggedAxis, first, max(last - first, 0)),
          rules::slice(*ends, 0, start, count) - first, getSources()};
}

PackedList PackedList::reverse() const {
  if (ends)
    unsupported("it reverses a list whose length and sizes both depend on data "
                "or on a dynamic size");
  return {form, rules::slice(joined, 0, getLength() - 1, getLength(), -1), ends,
          getSources()};
}

Object PackedList::getElement(Size index) const {
  Tensor value = slice(index, 1).joined;
  if (!ends)
    value = reshape(value, form.shape);
  if (form.holdsNumbers)
    return Scalar(value);
  TensorRef element(value, std::nullopt);
  for (const TensorRef &source : getSources())
    element.mayAlias(source);
  element.protect("an element of a list whose length depends on data or on a "
                  "dynamic size");
  return element;
}

Tensor PackedList::stack() const {
  getSources();
  if (!ends || !form.raggedAxis)
    return joined;
  int64_t axis = *form.raggedAxis;
  Size count = getLength(), each = floorDiv(joined.size(axis), max(count, 1));
  requireAll(eq(*ends, (iota({count}) + 1) * each),
             fmt::format("the tensors in the list differ in size along "
                         "dimension {}",
                         axis));
  Shape shape = form.shape;
  shape[axis] = each;
  shape.insert(shape.begin() + axis, count);
  return moveAxis(reshape(rules::slice(joined, axis, 0, count * each), shape),
                  axis, 0);
}

Tensor PackedList::concatenate(int64_t axis) const {
  getSources();
  return axis == form.raggedAxis ? joined : joinStacked(stack(), axis);
}
