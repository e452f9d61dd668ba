//===- Crossing.cpp - Takes Python values across control flow -------------===//

#include "Crossing.h"

#include "Builder/Parameters.h"

using namespace braze;
using namespace braze::rules;

void Crossing::declare(Shape &symbols, SmallVector<Type> &types) const {
  auto add = [&](const Shape &shape, DType type) {
    types.push_back(
        prim::getTensorType(Emitter::get().getContext(), shape, type));
  };
  llvm::append_range(symbols, pick(sizes, varying));
  if (kind == Kind::Number || kind == Kind::Tensor)
    add(sizes, dtype);
  if (kind == Kind::Packed && !form.raggedAxis)
    add(join(sizes, form.shape), form.dtype);
  if (kind == Kind::Packed && form.raggedAxis) {
    Shape shape = form.shape;
    shape[*form.raggedAxis] = sizes[1];
    add(shape, form.dtype);
    add({sizes[0]}, DType::Int64);
  }
  for (const Crossing &element : elements)
    element.declare(symbols, types);
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

/// Updates `whole` to take the values of `part` where `option` is chosen.
static void mergeEdges(Edge &whole, const Edge &part, const Choice &choice,
                       int64_t option) {
  for (auto [size, own] : llvm::zip(whole.sizes, part.sizes))
    size = size + choice.isChosen(option) * (own - size);
  for (auto [value, own] : llvm::zip(whole.tensors, part.tensors)) {
    if (value.getType() != own.getType())
      unsupported("depending on data or on a dynamic size, a variable is {}",
                  Object(choice).describe());
    value = Emitter::unwrap(where(eq(choice.tag, option), Emitter::wrap(own),
                                  Emitter::wrap(value)));
  }
}

void Crossing::pack(const Object &given, Edge &edge) const {
  if (kind == Kind::Unset || kind == Kind::Fixed)
    return;
  Object object = given.narrow();
  if (kind == Kind::Choice)
    return packChoice(object, edge);
  const auto *choice = object.get<Choice>();
  if (!choice)
    return packOne(object, edge);

  Axes live = choice->listLive();
  Edge whole;
  packOne(choice->options[live[0]], whole);
  for (int64_t option : llvm::drop_begin(live)) {
    Edge part;
    packOne(choice->options[option], part);
    mergeEdges(whole, part, *choice, option);
  }
  llvm::append_range(edge.tensors, whole.tensors);
  llvm::append_range(edge.sizes, whole.sizes);
}

void Crossing::packChoice(const Object &object, Edge &edge) const {
  Choice given =
      object.is<Choice>() ? *object.get<Choice>() : Choice{0, {object}};
  // Each option of the value is assigned to the first option of this crossing
  // that fits it.
  std::vector<Choice> shares(
      elements.size(),
      {given.tag, std::vector<Object>(given.options.size(), Undefined())});
  Size tag = 0;
  for (int64_t option : given.listLive()) {
    const Object &value = given.options[option];
    int64_t own = llvm::find_if(elements,
                                [&](const Crossing &element) {
                                  return element.fits(value);
                                }) -
                  elements.begin();
    shares.at(own).options[option] = value;
    tag = tag + given.isChosen(option) * own;
  }
  edge.sizes.push_back(tag);
  for (auto [element, share] : llvm::zip(elements, shares))
    element.pack(share, edge);
}

void Crossing::packOne(const Object &object, Edge &edge) const {
  bool isDefined = !object.is<Undefined>();
  if (kind == Kind::Integer) {
    edge.sizes.push_back(isDefined ? Parameter<Size>::from(object) : 0);
  } else if (kind == Kind::Container) {
    for (auto [i, element] : llvm::enumerate(elements))
      element.pack(isDefined ? (*object.get<ContainerRef>())->elements[i]
                             : object,
                   edge);
  } else if (kind == Kind::Packed) {
    PackedList list =
        PackedList::from(isDefined ? object : Object::list({}), form);
    llvm::append_range(edge.tensors, Emitter::unwrap(list.getParts()));
    edge.sizes.push_back(list.getLength());
    if (form.raggedAxis)
      edge.sizes.push_back(list.getParts()[0].size(*form.raggedAxis));
  } else {
    Shape empty = sizes;
    for (int64_t axis : varying)
      empty[axis] = 0;
    Tensor value = isDefined ? object.toTensor() : full(empty, 0, dtype);
    edge.tensors.push_back(Emitter::unwrap(value));
    llvm::append_range(edge.sizes, pick(value.shape(), varying));
  }
}

//===----------------------------------------------------------------------===//
// Unpacking
//===----------------------------------------------------------------------===//

static Tensor take(Arrival &arrival) {
  Tensor value = Emitter::wrap(
      std::exchange(arrival.values, arrival.values.drop_front()).front());
  Shape shape = value.shape();
  for (Size &size : shape)
    size = prim::substitute(size, arrival.symbols, arrival.known);
  return matchShape(value, shape);
}

static std::vector<TensorRef> selectTensors(ArrayRef<Object> objects) {
  std::vector<TensorRef> tensors;
  for (const Object &object : objects)
    if (const auto *tensor = object.get<TensorRef>())
      tensors.push_back(*tensor);
  return tensors;
}

Object Crossing::unpack(Arrival &arrival) const {
  switch (kind) {
  case Kind::Unset:
    return Undefined();
  case Kind::Fixed:
    return model;
  case Kind::Integer:
    return prim::substitute(sizes[0], arrival.symbols, arrival.known);
  case Kind::Number:
    return Scalar(take(arrival));
  case Kind::Tensor:
    for (int64_t axis : units)
      if (llvm::is_contained(varying, axis))
        Emitter::get().unitSizes.push_back(sizes[axis]);
    return arrival.made
        .emplace_back(TensorRef(take(arrival), std::nullopt),
                      selectTensors(origins))
        .first;
  case Kind::Container:
  case Kind::Packed:
    return unpackContainer(arrival);
  case Kind::Choice:
    break;
  }
  Choice choice{sizes[0]};
  for (const Crossing &option : elements)
    choice.options.push_back(option.unpack(arrival));
  return choice;
}

Object Crossing::unpackContainer(Arrival &arrival) const {
  const Container &like = **model.get<ContainerRef>();
  // Inside a loop the copy is frozen: an alias earlier in the body might see a
  // change to it in the next iteration.
  auto copy = std::make_shared<Container>(Container{
      like.kind, {}, like.fields, arrival.isInsideLoop, like.className});
  for (const Crossing &element : elements)
    copy->elements.push_back(element.unpack(arrival));
  bool isNewCall = boundary.getKind() == Boundary::Kind::Call;
  if (kind == Kind::Packed) {
    Tensor joined = take(arrival);
    // One tensor stands for all that earlier calls have put in the list.
    std::vector<TensorRef> sources = selectTensors(origins);
    if (isNewCall)
      sources = {arrival.made.emplace_back(TensorRef(joined), sources).first};
    copy->packed = std::make_shared<PackedList>(
        form, joined,
        form.raggedAxis ? std::optional(take(arrival)) : std::nullopt, sources);
  }

  std::vector<ContainerRef> doubles;
  for (const Object &origin : origins) {
    const auto *container = origin.get<ContainerRef>();
    if (!container || (*container)->isSnapshot)
      continue;
    copy->frozen |= (*container)->frozen;
    doubles.push_back(*container);
    for (const std::weak_ptr<Container> &other : (*container)->doubles)
      doubles.push_back(other.lock());
  }
  llvm::SmallPtrSet<const Container *, 8> seen{nullptr};
  for (const ContainerRef &other : doubles) {
    if (!isNewCall && copy->kind != Container::Kind::Tuple &&
        seen.insert(other.get()).second) {
      copy->doubles.push_back(other);
      other->doubles.push_back(copy);
    }
  }
  return copy;
}
