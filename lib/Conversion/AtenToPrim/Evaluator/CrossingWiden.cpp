//===- CrossingWiden.cpp - Finds what varies where paths join -------------===//

#include "Crossing.h"

using namespace braze;
using namespace braze::rules;
using Form = PackedList::Form;

static bool isList(const Object &object) {
  const auto *container = object.get<ContainerRef>();
  return container && (*container)->kind == Container::Kind::List;
}

static bool isEmptyList(const Object &list) {
  return !list.getPacked() && list.getSequence()->empty();
}

bool Crossing::widen(const Object &object) {
  bool changed = add(object.narrow());
  if (isPartial || boundary.getKind() == Boundary::Kind::Call)
    changed |= detach();
  return changed;
}

bool Crossing::add(const Object &object) {
  if (object.is<Undefined>()) {
    isPartial = true;
    return false;
  }
  const auto *container = object.get<ContainerRef>();
  if (kind == Kind::Unset) {
    kind = Kind::Fixed;
    model = object;
    if (container)
      for (const Object &element : (*container)->elements)
        contents.push_back(element.narrow());
    return true;
  }
  if (kind == Kind::Fixed && model.isIdentical(object))
    return false;

  if (kind == Kind::Fixed && model.is<Choice>()) {
    release();
    add(object);
    return true;
  }
  bool changed = false;
  if (const auto *choice = object.get<Choice>()) {
    for (const Object &option : choice->options)
      if (!option.is<Undefined>())
        changed |= add(option);
    return changed;
  }
  if (kind == Kind::Fixed && fits(object)) {
    release();
    changed = true;
  }
  if (kind == Kind::Choice || !fits(object))
    return addOption(object) || changed;

  addOrigin(object);
  if (const auto *tensor = object.get<TensorRef>()) {
    changed |= addUnits(tensor->shape());
    changed |= widenShape(
        [&](int64_t axis) { return sizes[axis] != tensor->shape()[axis]; });
  }
  if (container && !hasSameParts(object))
    return widenList(object) || changed;
  if (container)
    for (auto [element, next] : llvm::zip(elements, (*container)->elements))
      changed |= element.widen(next);
  return changed;
}

bool Crossing::addOption(const Object &object) {
  constexpr size_t mostOptions = 8;
  if (kind != Kind::Choice) {
    Crossing first = std::exchange(*this, Crossing(boundary));
    kind = Kind::Choice;
    sizes = {boundary.makeUnknown()};
    varying = {0};
    isPartial = std::exchange(first.isPartial, true);
    first.detach();
    elements.push_back(std::move(first));
  }
  for (Crossing &option : elements)
    if (option.fits(object))
      return option.widen(object);
  if (elements.size() == mostOptions)
    unsupported("depending on data or on a dynamic size, a variable takes "
                "values of more than {} kinds, such as {} and {}",
                mostOptions, elements.back().model.describe(),
                object.describe());
  elements.emplace_back(boundary).isPartial = true;
  return elements.back().widen(object);
}

bool Crossing::fits(const Object &object) const {
  if (std::optional<Form> own = Form::ofElement(model)) {
    std::optional<Form> other = Form::ofElement(object);
    return other && own->isOfKind(*other);
  }
  if (model.is<ContainerRef>() && object.is<ContainerRef>())
    return hasSameParts(object) || canPack(object);
  return model.isIdentical(object);
}

bool Crossing::hasSameParts(const Object &container) const {
  const Container &own = **model.get<ContainerRef>(),
                  &other = **container.get<ContainerRef>();
  if (kind == Kind::Packed || own.packed || other.packed ||
      own.kind != other.kind || own.className != other.className ||
      own.fields != other.fields || contents.size() != other.elements.size())
    return false;
  for (size_t i = 0; i < contents.size(); i += 2)
    if (own.kind == Container::Kind::Dict &&
        !contents[i].isIdentical(other.elements[i]))
      return false;
  return true;
}

bool Crossing::canPack(const Object &list) const {
  if (!isList(model) || !isList(list))
    return false;
  std::optional<Form> own = kind == Kind::Packed ? form : Form::ofList(model),
                      other = Form::ofList(list);
  if (own && other
          ? !own->canJoin(*other)
          : !(own && isEmptyList(list)) && !(other && isEmptyList(model)))
    return false;
  // A size that varies makes its axis ragged too.
  Form both = own.value_or(other.value_or(Form{}));
  both.widen(other.value_or(both));
  if (llvm::count_if(llvm::enumerate(both.shape), [&](auto size) {
        return !boundary.isInvariant(size.value()) ||
               int64_t(size.index()) == both.raggedAxis;
      }) > 1)
    return false;
  // After a branch, two lists of numbers are better kept as a choice, where
  // each has a known length.
  return boundary.getKind() != Boundary::Kind::Branch || !own || !other ||
         !own->holdsNumbers || kind == Kind::Packed || model.getPacked() ||
         list.getPacked() || (*list.get<ContainerRef>())->isSnapshot;
}

void Crossing::release() {
  if (const auto *choice = model.get<Choice>()) {
    kind = Kind::Unset;
    for (const Object &option : std::vector(choice->options))
      if (!option.is<Undefined>())
        add(option);
    return;
  }
  addOrigin(model);
  if (model.getPacked()) {
    widenList(model);
  } else if (model.is<ContainerRef>()) {
    kind = Kind::Container;
    for (const Object &element : contents)
      elements.emplace_back(boundary).add(element);
  } else if (std::optional<Form> own = Form::ofElement(model)) {
    dtype = own->dtype;
    sizes = own->shape;
    addUnits(sizes);
    kind = !own->holdsNumbers      ? Kind::Tensor
           : dtype == DType::Int64 ? Kind::Integer
                                   : Kind::Number;
  }
  if (kind == Kind::Integer) {
    sizes = {boundary.makeUnknown(Size::Atom::Kind::Integer)};
    varying = {0};
  }
}

bool Crossing::widenShape(function_ref<bool(int64_t axis)> varies) {
  size_t before = varying.size();
  for (int64_t axis : otherAxes(varying, std::ssize(sizes))) {
    if (varies(axis)) {
      sizes[axis] = boundary.makeUnknown();
      varying.push_back(axis);
    }
  }
  return varying.size() != before;
}

bool Crossing::addUnits(const Shape &shape) {
  size_t before = units.size();
  for (int64_t axis : otherAxes(units, std::ssize(shape)))
    if (Emitter::get().mayBeUnit(shape[axis]))
      units.push_back(axis);
  return units.size() != before;
}

bool Crossing::widenList(const Object &list) {
  std::optional<Form> added = Form::ofList(list);
  bool isNew = kind != Kind::Packed;
  if (isNew) {
    kind = Kind::Packed;
    form = added ? *added : Form::ofList(model).value_or(form);
    sizes = {boundary.makeUnknown()};
    varying = {0};
    elements.clear();
  }
  Form before = form;
  if (added)
    form.widen(*added);
  for (auto [axis, size] : llvm::enumerate(form.shape))
    if (!boundary.isInvariant(size))
      form.makeRagged(int64_t(axis));
  if (form.raggedAxis && sizes.size() == 1) {
    sizes.push_back(boundary.makeUnknown());
    varying.push_back(1);
  }

  if (const PackedList *packed = list.getPacked())
    for (const TensorRef &source : packed->getSources())
      addOrigin(source);
  for (const Object &element : (*list.get<ContainerRef>())->elements)
    addOrigin(element);
  return isNew || form != before;
}

bool Crossing::detach() {
  Kind before = kind;
  const auto *size = model.get<Size>();
  bool isInvariant = model.is<bool>() || model.is<double>() ||
                     (size && boundary.isInvariant(*size));
  if (kind == Kind::Fixed && !isInvariant)
    release();
  bool changed = kind != before;
  for (Crossing &element : elements) {
    element.isPartial = true;
    changed |= element.detach();
  }
  if (kind == Kind::Tensor)
    changed |= widenShape(
        [&](int64_t axis) { return !boundary.isInvariant(sizes[axis]); });
  return changed;
}

void Crossing::addOrigin(const Object &origin) {
  if (const auto *container = origin.get<ContainerRef>())
    (*container)->expectCurrent();
  else if (!origin.is<TensorRef>())
    return;
  if (llvm::none_of(origins,
                    [&](const Object &x) { return x.isIdentical(origin); }))
    origins.push_back(origin);
}

bool Crossing::isChoice(bool isDeep) const {
  return kind == Kind::Choice ||
         (isDeep && llvm::any_of(elements, [](const Crossing &element) {
            return element.isChoice(true);
          }));
}
