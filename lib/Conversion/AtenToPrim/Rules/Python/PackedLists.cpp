//===- PackedLists.cpp - Lists whose length varies at run time ------------===//

#include "Builder/PackedList.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
/// Takes a list that is packed.
struct Packed {
  const PackedList *operator->() const { return container->packed.get(); }

  ContainerRef container;
};
} // namespace

template <>
struct braze::rules::Parameter<Packed> {
  static bool accepts(const Object &operand) { return operand.getPacked(); }
  static Packed from(const Object &operand) {
    return {*operand.get<ContainerRef>()};
  }
};

static ContainerRef replace(const ContainerRef &list, PackedList contents) {
  edit(list).elements.clear();
  list->packed = std::make_shared<PackedList>(std::move(contents));
  return list;
}

/// Counts a negative index from the end.
static Size wrapIndex(Size index, Size length) {
  return index + length * min(max(-index, 0), 1);
}

/// Wraps a negative index and clamps it to the list, as for a slice's bound.
static Size clampIndex(Size index, Size length) {
  return min(max(wrapIndex(index, length), 0), length);
}

static Size checkIndex(const Packed &list, Size index) {
  Size length = list->getLength();
  requireAtMost(max(index + 1, -index), length,
                "index {} is out of range for {} elements", {index, length});
  return wrapIndex(index, length);
}

static Object getItem(const Packed &list, Size index) {
  return list->getElement(checkIndex(list, index));
}

static Object sliceList(const Packed &list, std::optional<Size> start,
                        std::optional<Size> end, int64_t step) {
  if (step == -1 && !start && !end)
    return list->reverse().toObject();
  if (step != 1)
    unsupported("it takes steps through {}", Object(list.container).str());
  Size length = list->getLength();
  auto bound = [&](std::optional<Size> index, Size open) {
    if (!index || *index == INT64_MAX)
      return index ? length : open;
    return clampIndex(*index, length);
  };
  Size first = bound(start, 0);
  return list->slice(first, max(bound(end, length) - first, 0)).toObject();
}

static Object pop(const Packed &list, int64_t index) {
  if (index != 0 && index != -1)
    unsupported("it takes from the middle of {}", Object(list.container).str());
  Object element = getItem(list, index);
  replace(list.container,
          list->slice(index + 1, max(list->getLength() - 1, 0)));
  return element;
}

/// Puts `element` in the place of `count` elements from `start` on.
static ContainerRef splice(const Packed &list, Size start, Size count,
                           const Object &element) {
  Object head = list->slice(0, start).toObject(),
         tail = list->slice(start + count,
                            max(list->getLength() - start - count, 0))
                    .toObject();
  head =
      PackedList::join(head, Object::list({element.mergeNumbers()})).toObject();
  return replace(list.container, PackedList::join(head, tail));
}

static void addEditingRules(RuleSet &rules) {
  rules.add("pop", pop);
  rules.add("Delete", pop);
  rules.add("reverse", [](const Packed &list) {
    return replace(list.container, list->reverse());
  });
  rules.add("extend", [](const ContainerRef &list, const ContainerRef &more) {
    return replace(list, PackedList::join(list, more));
  });
  rules.alias("add_", "extend");
  rules.add("append", [](const ContainerRef &list, const Object &element) {
    Object last = Object::list({element.mergeNumbers()});
    return replace(list, PackedList::join(list, last));
  });
  rules.add("insert", [](const Packed &list, Size index, const Object &x) {
    return splice(list, clampIndex(index, list->getLength()), 0, x);
  });
  rules.add("_set_item", [](const Packed &list, Size index, const Object &x) {
    return splice(list, checkIndex(list, index), 1, x);
  });
  rules.add("clear", [](const ContainerRef &list) {
    edit(list).packed.reset();
    return None();
  });
}

static int64_t getRankToJoin(const Packed &list) {
  requireAtMost(1, list->getLength(), "expected a list that is not empty");
  return std::ssize(list->getForm().shape);
}

static void addStackingRules(RuleSet &rules) {
  rules.add("stack", [](const Packed &list, int64_t axis) {
    int64_t rank = getRankToJoin(list);
    Axes order = axisRange(1, rank + 1);
    order.insert(order.begin() + wrapAxis(axis, rank + 1), 0);
    return permute(list->stack(), order);
  });
  rules.add("cat", [](const Packed &list, int64_t axis) {
    int64_t rank = getRankToJoin(list);
    expect(rank > 0, "a tensor with no dimensions cannot be concatenated");
    return list->concatenate(wrapAxis(axis, rank));
  });
  for (const char *name : {"concat", "concatenate"})
    rules.alias(name, "cat");
  rules.add("tensor", [](const Packed &list, std::optional<DType> dtype,
                         const Object &device, const Rest &) {
    expectOrdinaryPlacement(device);
    DType own = list->getForm().dtype;
    return list->stack().to(
        dtype.value_or(isFloat(own) ? getDefaultDType() : own));
  });
  rules.alias("as_tensor", "tensor");
}

/// Compares two lists of integers, such as a shape and a saved shape.
static Tensor holdSameIntegers(const Object &lhs, const Object &rhs) {
  PackedList::Form form{true, DType::Int64};
  Tensor x = PackedList::from(lhs, form).stack(),
         y = PackedList::from(rhs, form).stack();
  Size common = min(x.size(0), y.size(0));
  return eq(x.size(0), y.size(0)) &
         reduce(Combine::Min,
                eq(slice(x, 0, 0, common), slice(y, 0, 0, common)), {0});
}

static RuleSet makeRules() {
  RuleSet rules;
  addEditingRules(rules);
  addStackingRules(rules);
  rules.add("len", [](const Packed &list) { return list->getLength(); });
  rules.add("__getitem__", getItem);
  rules.alias("select.t", "__getitem__");
  rules.add("slice", sliceList);
  rules.add("list", [](const Packed &list) { return list->toObject(); });
  rules.alias("copy", "list");
  rules.add("add", [](const ContainerRef &first, const ContainerRef &second) {
    return PackedList::join(first, second).toObject();
  });
  for (const char *name : {"sum.int", "sum.float"})
    rules.add(name, [](const Packed &list) {
      return Scalar(sum(list->stack(), {0}));
    });
  for (bool wanted : {false, true})
    rules.add(wanted ? "eq.int_list" : "ne.int_list",
              [=](const ContainerRef &x, const ContainerRef &y) {
                return Scalar(eq(holdSameIntegers(x, y), wanted));
              });
  rules.add("__contains__", [](const Packed &list, Scalar number) {
    return Scalar(reduce(Combine::Max, eq(list->stack(), number), {0}));
  });
  return rules;
}

const RuleSet &RuleSet::getForPackedLists() {
  static const RuleSet rules = makeRules();
  return rules;
}
