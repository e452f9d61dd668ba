//===- Objects.cpp - The identity and the types of Python values ----------===//

#include "Builder/Complex.h"
#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

/// PyTorch's attention asks whether its operands are one tensor only to take a
/// shortcut, and its general path serves them either way.
static bool isInAttention() {
  std::string file = getSourceFile();
  return file.ends_with("torch/nn/functional.py") ||
         file.ends_with("torch/nn/modules/activation.py");
}

/// Python's `is`.
static bool isSame(const Object &lhs, const Object &rhs) {
  if (lhs.is<None>() || rhs.is<None>() || (lhs.is<bool>() && rhs.is<bool>()))
    return lhs.equals(rhs);
  if (Parameter<ComplexRef>::accepts(lhs) &&
      Parameter<ComplexRef>::accepts(rhs))
    return isSame(getPart(lhs, false), getPart(rhs, false));
  if (const auto *x = lhs.get<ContainerRef>(), *y = rhs.get<ContainerRef>();
      x && y) {
    auto isCopy = [](const Container &container) {
      return container.frozen || !container.doubles.empty();
    };
    if (*x == *y || (!isCopy(**x) && !isCopy(**y)))
      return *x == *y;
  }
  if (const auto *x = lhs.get<TensorRef>(), *y = rhs.get<TensorRef>(); x && y) {
    if (x->isSame(*y) || !x->maybeSame(*y) || isInAttention())
      return x->isSame(*y);
    unsupported("whether these tensors are one object may depend on the "
                "caller, on their layout or on a branch; pass a flag instead");
  }
  unsupported("it asks whether {} is {}", lhs.str(), rhs.str());
}

Scalar rules::isEqual(const Object &lhs, const Object &rhs) {
  if (lhs.isNumber() && rhs.isNumber())
    return Scalar(eq(lhs.toTensor(), rhs.toTensor()));
  const std::vector<Object> *x = lhs.getSequence(), *y = rhs.getSequence();
  if (!x || !y)
    return lhs.equals(rhs);
  if (x == y)
    return true;
  Tensor all = x->size() == y->size();
  for (size_t i = 0; all.asSize() != 0 && i < x->size(); ++i)
    all = all & isEqual((*x)[i], (*y)[i]);
  return Scalar(all);
}

/// The member of an enumeration is an object that holds its name and its value.
static Object getEnumPart(const ContainerRef &member, size_t part) {
  expect(member->elements.size() == 4, "expected a member of an enumeration");
  return member->elements[2 * part + 1];
}

static void addEnumRules(RuleSet &rules) {
  rules.add("prim::EnumName",
            [](const ContainerRef &member) { return getEnumPart(member, 0); });
  rules.add("prim::EnumValue",
            [](const ContainerRef &member) { return getEnumPart(member, 1); });
  for (bool wanted : {false, true})
    rules.add(wanted ? "eq.enum" : "ne.enum",
              [=](const ContainerRef &x, const ContainerRef &y) {
                return (x->className == y->className &&
                        getEnumPart(x, 0).equals(getEnumPart(y, 0))) == wanted;
              });
}

/// `type` is a name, or a tuple of "List", "Tuple", "Dict" or "Union" and the
/// types inside.
static bool isInstance(const Object &value, const Object &type) {
  const auto *container = value.get<ContainerRef>();
  const std::vector<Object> *generic = type.getSequence();
  if (!generic || generic->empty()) {
    std::string name = type.str();
    if (name == "Any" || name == "number")
      return name == "Any" || value.isNumber();
    if (value.isNumber())
      return name == (Parameter<bool>::accepts(value)   ? "bool"
                      : Parameter<Size>::accepts(value) ? "int"
                                                        : "float");
    return (name == "Tensor" && (value.is<TensorRef>() ||
                                 (container && (*container)->isTensor()))) ||
           (name == "NoneType" && value.is<None>()) ||
           (name == "tuple" && container &&
            (*container)->kind == Container::Kind::Tuple) ||
           (name == "str" && value.is<std::string>()) ||
           (container && name == (*container)->className);
  }

  std::string name = generic->front().str();
  std::span<const Object> inner = std::span(*generic).subspan(1);
  if (name == "Union")
    return std::ranges::any_of(
        inner, [&](const Object &option) { return isInstance(value, option); });
  constexpr std::array<std::string_view, 3> kindNames{"List", "Tuple", "Dict"};
  if (!container || name != kindNames[int((*container)->kind)] ||
      !(*container)->className.empty())
    return false;
  const std::vector<Object> &elements = (*container)->elements;
  if (name == "Tuple" || inner.empty())
    return std::ranges::equal(elements, inner, isInstance);
  for (size_t i = 0; i < elements.size(); ++i)
    if (!isInstance(elements[i], inner[i % inner.size()]))
      return false;
  return true;
}

void rules::addObjectRules(RuleSet &rules) {
  addEnumRules(rules);
  rules.add("__is__", isSame);
  rules.add("__isnot__",
            [](const Object &x, const Object &y) { return !isSame(x, y); });
  rules.add("prim::isinstance", isInstance);
  rules.add("prim::unchecked_cast", [](const Object &value) { return value; });
  // The importer runs a forked call in place, so a future is already its value.
  rules.alias("wait", "prim::unchecked_cast");
  rules.add("_unwrap_optional", [](const Object &value) {
    expect(!value.is<None>(), "an optional value is None");
    return value;
  });
  rules.alias("prim::unchecked_unwrap_optional", "_unwrap_optional");
  rules.add("prim::Uninitialized", [] { return Undefined(); });
  rules.add("prim::CreateObject", [](const std::string &name,
                                     const std::optional<ContainerRef> &items) {
    auto object = std::make_shared<Container>(
        Container{.kind = Container::Kind::Dict, .className = name});
    if (items) {
      object->elements = (*items)->elements;
      object->frozen = (*items)->frozen;
    }
    return object;
  });
  // Compiled code never tracks gradients, so the setting has no effect.
  rules.add("set_grad_enabled", [](bool) { return None(); });
}
