//===- Object.cpp - A Python value during evaluation ----------------------===//

#include "Builder/Object.h"

#include "Builder/Emitter.h"
#include "Builder/PackedList.h"
#include "Builder/Text.h"
#include "braze/Support/Limits.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

Axes Choice::listLive() const {
  Axes live;
  for (int64_t i = 0; i < std::ssize(options); ++i)
    if (!options[i].is<Undefined>() &&
        !llvm::is_contained(Emitter::get().exclusions, std::pair(tag, i)))
      live.push_back(i);
  return live;
}

Size Choice::isChosen(int64_t option) const {
  return 1 - min(max(tag - option, option - tag), 1);
}

Elements::Elements(std::vector<Object> objects) : vector(std::move(objects)) {}

Elements::~Elements() {
  // The outermost destructor frees what the nested ones hand over.
  static thread_local std::vector<vector> *handedOver = nullptr;
  if (handedOver) {
    handedOver->emplace_back().swap(*this);
    return;
  }
  std::vector<vector> waiting;
  handedOver = &waiting;
  for (clear(); !waiting.empty(); clear()) {
    swap(waiting.back());
    waiting.pop_back();
  }
  handedOver = nullptr;
}

void Container::takeContents(const Container &other) {
  elements = other.elements;
  packed = other.packed;
  isStale = other.isStale;
}

void Container::expectCurrent() const {
  if (isStale)
    unsupported("it uses a list, dict or object that may or may not be one "
                "that was changed, depending on a branch or loop");
}

Container &rules::edit(const ContainerRef &container) {
  if (container->frozen)
    unsupported("it changes a container that is a constant or an argument, or "
                "whose variable a loop also rebinds");
  for (const std::weak_ptr<Container> &reference : container->doubles) {
    if (ContainerRef other = reference.lock()) {
      Speculation::touch(other);
      other->isStale = true;
    }
  }
  Speculation::touch(container);
  return *container;
}

Object::Object(Scalar number) : value(number) {
  if (std::optional<Size> size = number.asSize()) {
    if (number.dtype() == DType::Bool)
      value = *size != 0;
    else
      value = *size;
  } else if (std::optional<double> constant = number.asDouble()) {
    value = *constant;
  }
}

Object Object::list(std::vector<Object> elements) {
  return std::make_shared<Container>(
      Container{Container::Kind::List, std::move(elements)});
}

Object Object::tuple(std::vector<Object> elements) {
  return std::make_shared<Container>(
      Container{Container::Kind::Tuple, std::move(elements)});
}

ContainerRef
rules::holdParts(std::string_view className, const Shape &shape,
                 const std::vector<std::pair<std::string, Object>> &parts) {
  auto container = std::make_shared<Container>(
      Container{.kind = Container::Kind::Dict,
                .elements = {std::string("shape"),
                             Object::list({shape.begin(), shape.end()})},
                .className = std::string(className)});
  for (const auto &[name, part] : parts)
    container->elements.insert(container->elements.end(), {name, part});
  return container;
}

const std::vector<Object> *Object::getSequence() const {
  const auto *container = get<ContainerRef>();
  if (!container || (*container)->kind == Container::Kind::Dict)
    return nullptr;
  if ((*container)->packed)
    unsupported("it needs the length of a list, which depends on data or on a "
                "dynamic size");
  return &(*container)->elements;
}

const PackedList *Object::getPacked() const {
  const auto *container = get<ContainerRef>();
  return container ? (*container)->packed.get() : nullptr;
}

Object Object::narrow() const {
  const auto *choice = get<Choice>();
  if (!choice)
    return *this;
  Axes live = choice->listLive();
  if (live.size() <= 1)
    return live.empty() ? Undefined() : choice->options[live[0]];
  Choice rest{choice->tag,
              std::vector<Object>(choice->options.size(), Undefined())};
  for (int64_t i : live)
    rest.options[i] = choice->options[i];
  return rest;
}

Object Object::mergeNumbers() const {
  const auto *choice = get<Choice>();
  if (!choice)
    return *this;
  std::optional<Tensor> merged;
  for (int64_t i : choice->listLive()) {
    const Object &option = choice->options[i];
    if (!option.isNumber() ||
        (merged && merged->dtype() != option.toTensor().dtype()))
      return *this;
    Tensor number = option.toTensor();
    merged = merged ? where(eq(choice->tag, i), number, *merged) : number;
  }
  return merged ? Scalar(*merged) : *this;
}

template <typename... Ts>
static bool areEqualAs(const Object &lhs, const Object &rhs) {
  return ((lhs.is<Ts>() && rhs.is<Ts>()) || ...) && lhs.str() == rhs.str();
}

bool Object::isIdentical(const Object &other) const {
  if (is<TensorRef>() && other.is<TensorRef>())
    return get<TensorRef>()->isSame(*other.get<TensorRef>());
  if (is<ContainerRef>() && other.is<ContainerRef>())
    return *get<ContainerRef>() == *other.get<ContainerRef>();
  if (is<Scalar>() && other.is<Scalar>())
    return get<Scalar>()->isSame(*other.get<Scalar>());
  if (const auto *x = get<Choice>(), *y = other.get<Choice>(); x && y)
    return x->tag == y->tag &&
           std::ranges::equal(x->options, y->options, &Object::isIdentical);
  return areEqualAs<None, bool, Size, double, std::string, Opaque, Poison,
                    Undefined>(*this, other);
}

Tensor Object::toTensor() const {
  if (const auto *tensor = get<TensorRef>())
    return tensor->read();
  if (const auto *flag = get<bool>())
    return *flag;
  if (const auto *size = get<Size>())
    return *size;
  if (const auto *number = get<double>())
    return *number;
  if (const auto *scalar = get<Scalar>())
    return *scalar;
  invalid("expected a tensor or a number, got {}", str());
}

static std::optional<int64_t> findInteger(const Object &object) {
  std::optional<Size> size;
  if (const auto *own = object.get<Size>())
    size = *own;
  else if (const auto *scalar = object.get<Scalar>())
    size = scalar->asSize();
  return size ? size->getConstant() : std::nullopt;
}

bool Object::equals(const Object &other) const {
  // Dict keys are compared often, so integers and strings take a fast path that
  // emits no op and copies nothing.
  if (auto x = findInteger(*this), y = findInteger(other); x && y)
    return x == y;
  if (const auto *x = get<std::string>(), *y = other.get<std::string>(); x && y)
    return expectExact(*x) == expectExact(*y);
  if (isNumber() && other.isNumber()) {
    std::optional<Size> known = eq(toTensor(), other.toTensor()).asSize();
    if (!known)
      unsupported("it compares values that are known only at run time");
    return *known != 0;
  }
  if (getSequence() && other.getSequence())
    return std::ranges::equal(*getSequence(), *other.getSequence(),
                              &Object::equals);
  if ((is<None>() || other.is<None>()) && !is<Choice>() && !other.is<Choice>())
    return is<None>() && other.is<None>();
  unsupported("it compares {} with {}", str(), other.str());
}

std::string Object::str() const {
  if (const auto *text = get<std::string>())
    return *text;
  if (const auto *flag = get<bool>())
    return *flag ? "True" : "False";
  if (const auto *size = get<Size>())
    return size->str();
  if (const auto *number = get<double>())
    return fmt::format("{}", *number);
  if (const auto *opaque = get<Opaque>())
    return opaque->description;
  if (is<Choice>())
    return describe();
  if (getPacked())
    return "a list whose length depends on data or on a dynamic size";
  if (const std::vector<Object> *elements = getSequence()) {
    std::string text;
    for (const Object &element : *elements)
      text += (text.empty() ? "" : ", ") + element.str();
    return "[" + text + "]";
  }
  if (is<TensorRef>() || is<Scalar>())
    return is<Scalar>() ? "a number" : "a tensor";
  const auto *dict = get<ContainerRef>();
  if (!dict)
    return "None";
  return "a " + ((*dict)->className.empty() ? "dict" : (*dict)->className);
}

std::string Object::describe() const {
  if (const auto *tensor = get<TensorRef>())
    return fmt::format("{}{}", getInfo(tensor->dtype()).name,
                       toString(tensor->shape()));
  const auto *choice = get<Choice>();
  if (!choice)
    return str();
  std::string text;
  for (int64_t i : choice->listLive())
    text += (text.empty() ? "" : " or ") + choice->options[i].describe();
  return text;
}

static void visitLeaves(const Object &object, int64_t depth, int64_t &items,
                        const std::function<void(const Object &)> &visit) {
  expectItemCount(items += object.countOwnItems());
  const auto *container = object.get<ContainerRef>();
  if (!container) {
    visit(object);
    return;
  }
  if (depth == limits::containerDepth)
    excessive("its containers are nested deeper than the limit of {}",
              limits::containerDepth);
  for (const Object &element : (*container)->elements)
    visitLeaves(element, depth + 1, items, visit);
}

void Object::forEachLeaf(
    const std::function<void(const Object &)> &visit) const {
  int64_t items = 0;
  visitLeaves(*this, 0, items, visit);
}

int64_t Object::countOwnItems() const {
  if (const auto *text = get<std::string>())
    return std::ssize(*text) / limits::bytesPerItem;
  const auto *container = get<ContainerRef>();
  return container ? std::ssize((*container)->elements) : 0;
}

int64_t Object::countItems() const {
  int64_t items = 0;
  visitLeaves(*this, 0, items, [](const Object &) {});
  return items;
}

void rules::expectItemCount(int64_t count) {
  if (count > limits::containedItems)
    excessive("a container holds more than the limit of {} items in all",
              limits::containedItems);
}

void rules::expectListLength(int64_t length) {
  if (length > limits::listLength)
    excessive("it makes a list that is longer than the limit of {}",
              limits::listLength);
}
