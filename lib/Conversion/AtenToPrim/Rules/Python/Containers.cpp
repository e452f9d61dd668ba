//===- Containers.cpp - TorchScript's lists, tuples and dicts -------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"
#include "braze/Support/Limits.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

using Objects = std::vector<Object>;

/// The position in `container.elements` of the value under `key`, if any. The
/// search is linear, which is why `limits::dictLength` is low.
static std::optional<size_t> find(const Container &container,
                                  const Object &key) {
  const Objects &elements = container.elements;
  if (container.kind == Container::Kind::Dict) {
    for (size_t i = 0; i < elements.size(); i += 2)
      if (elements[i].equals(key))
        return i + 1;
    return std::nullopt;
  }
  expect(Parameter<int64_t>::accepts(key), "{} is no index", key.str());
  int64_t index = Parameter<int64_t>::from(key), size = std::ssize(elements);
  expect(-size <= index && index < size,
         "index {} is out of range for {} elements", index, size);
  return index < 0 ? index + size : index;
}

static Object getItem(const ContainerRef &container, const Object &key) {
  if (std::optional<size_t> position = find(*container, key))
    return container->elements[*position];
  invalid("the key {} is missing", key.str());
}

static ContainerRef setItem(ContainerRef container, const Object &key,
                            const Object &value) {
  Objects &elements = edit(container).elements;
  if (std::optional<size_t> position = find(*container, key))
    elements[*position] = value;
  else if (std::ssize(elements) < 2 * limits::dictLength)
    elements.insert(elements.end(), {key, value});
  else
    excessive("it makes a dict with more keys than the limit of {}",
              limits::dictLength);
  return container;
}

/// The elements of `list`, for a rule that adds `count` more.
static Objects &grow(const ContainerRef &list, int64_t count) {
  expectListLength(std::ssize(list->elements) + count);
  return edit(list).elements;
}

/// Takes the item out, and returns its value.
static Object pop(const ContainerRef &container, const Object &key) {
  Object value = getItem(container, key);
  auto next = edit(container).elements.begin() +
              int64_t(find(*container, key).value_or(0)) + 1;
  bool isDict = container->kind == Container::Kind::Dict;
  container->elements.erase(next - (isDict ? 2 : 1), next);
  return value;
}

static int64_t findValue(const Objects &list, const Object &value) {
  auto found = std::ranges::find_if(
      list, [&](const Object &element) { return value.equals(element); });
  expect(found != list.end(), "{} is not in the list", value.str());
  return found - list.begin();
}

static Scalar countValue(const Objects &list, const Object &value) {
  Tensor count = 0;
  for (const Object &element : list)
    count = count + isEqual(value, element);
  return Scalar(count);
}

static Objects repeatList(const Objects &list, int64_t count) {
  count = std::clamp<int64_t>(count, 0, limits::listLength + 1);
  expectListLength(count * std::ssize(list));
  expectItemCount(count * Object::list(list).countItems());
  Objects result;
  for (int64_t i = 0; i < count; ++i)
    result = join(std::move(result), list);
  return result;
}

static Objects sliceList(const Objects &list, std::optional<int64_t> start,
                         std::optional<int64_t> end, int64_t step) {
  expect(step != 0, "a slice's step cannot be zero");
  int64_t size = std::ssize(list), low = step > 0 ? 0 : -1, high = size + low;
  auto bound = [&](std::optional<int64_t> index, int64_t open) {
    if (!index)
      return open;
    return std::clamp(*index < 0 ? *index + size : *index, low, high);
  };
  int64_t last = bound(end, step > 0 ? high : low);
  step = std::clamp(step, -size - 1, size + 1);
  Objects result;
  for (int64_t i = bound(start, step > 0 ? low : high);
       step > 0 ? i < last : i > last; i += step)
    result.push_back(list[i]);
  return result;
}

static void addListRules(RuleSet &rules) {
  rules.add("list", [](const Objects &list) { return list; });
  rules.add("slice", sliceList);
  rules.add("add", [](const Objects &front, const Objects &back) {
    expectListLength(std::ssize(front) + std::ssize(back));
    return join(front, back);
  });
  rules.add("mul", repeatList);
  rules.add("mul.right_", [](int64_t count, const Objects &list) {
    return repeatList(list, count);
  });
  rules.add("mul_.t", [](ContainerRef list, int64_t count) {
    edit(list).elements = repeatList(list->elements, count);
    return list;
  });
  rules.add("count", countValue);
  for (const char *type : {"int", "float", "bool", "str"})
    rules.add(std::string("index.list_") + type, findValue);
  rules.add("remove", [](const ContainerRef &list, const Object &value) {
    return pop(list, findValue(list->elements, value));
  });
  rules.add("append", [](ContainerRef list, const Object &element) {
    grow(list, 1).push_back(element);
    return list;
  });
  rules.add("extend", [](ContainerRef list, const Objects &more) {
    Objects &all = grow(list, std::ssize(more));
    all.insert(all.end(), more.begin(), more.end());
    return list;
  });
  rules.alias("add_.t", "extend");
  rules.add("insert", [](const ContainerRef &list, int64_t index,
                         const Object &element) {
    Objects &all = grow(list, 1);
    int64_t size = std::ssize(all);
    all.insert(all.begin() + std::clamp<int64_t>(
                                 index < 0 ? index + size : index, 0, size),
               element);
    return None();
  });
  rules.add("reverse", [](const ContainerRef &list) {
    std::ranges::reverse(edit(list).elements);
    return None();
  });
  rules.add("clear", [](const ContainerRef &container) {
    edit(container).elements.clear();
    return None();
  });
}

static void addDictRules(RuleSet &rules) {
  auto addListing = [&](const char *name,
                        Object (*entry)(const Object &, const Object &)) {
    rules.add(name, [=](const ContainerRef &dict) {
      Objects entries;
      for (size_t i = 0; i + 1 < dict->elements.size(); i += 2)
        entries.push_back(entry(dict->elements[i], dict->elements[i + 1]));
      return entries;
    });
  };
  addListing("keys", [](const Object &key, const Object &) { return key; });
  addListing("values",
             [](const Object &, const Object &value) { return value; });
  addListing("items", [](const Object &key, const Object &value) {
    return Object::tuple({key, value});
  });
  rules.add("dict", [](const std::optional<std::vector<Objects>> &items) {
    auto dict = std::make_shared<Container>(Container{Container::Kind::Dict});
    for (const Objects &item : items.value_or(std::vector<Objects>())) {
      expect(item.size() == 2, "expected pairs of a key and a value");
      setItem(dict, item[0], item[1]);
    }
    return dict;
  });
  for (const char *name : {"dict", "copy"})
    rules.add(name, [](const ContainerRef &other) {
      return std::make_shared<Container>(
          Container{other->kind, other->elements});
    });
  rules.add("setdefault", [](const ContainerRef &dict, const Object &key,
                             const Object &value) {
    return getItem(find(*dict, key) ? dict : setItem(dict, key, value), key);
  });
  for (const char *type : {"str", "int"})
    rules.add(std::string("pop.Dict_default_") + type,
              [](const ContainerRef &dict, const Object &key,
                 const Object &otherwise) {
                return find(*dict, key) ? pop(dict, key) : otherwise;
              });
  rules.add("get", [](const ContainerRef &dict, const Object &key,
                      const Object &otherwise) {
    std::optional<size_t> position = find(*dict, key);
    return position ? dict->elements[*position] : otherwise;
  });
  rules.add("update", [](const ContainerRef &dict, const ContainerRef &more) {
    Objects entries = more->elements;
    for (size_t i = 0; i + 1 < entries.size(); i += 2)
      setItem(dict, entries[i], entries[i + 1]);
    return None();
  });
  // An instance of a script class is a dict of its attributes.
  rules.add("prim::GetAttr", getItem);
  rules.add("prim::SetAttr", setItem);
}

void rules::addContainerRules(RuleSet &rules) {
  addListRules(rules);
  addDictRules(rules);

  rules.add("__getitem__", getItem);
  rules.add("prim::TupleIndex", getItem);
  rules.add("select.t", getItem);
  rules.add("pop", pop);
  rules.add("Delete", pop);
  rules.add("_set_item", setItem);
  rules.add("len", [](const ContainerRef &container) {
    bool isDict = container->kind == Container::Kind::Dict;
    return int64_t(container->elements.size() / (isDict ? 2 : 1));
  });
  rules.add("__contains__", [](const ContainerRef &container, const Object &x) {
    if (container->kind == Container::Kind::Dict)
      return Scalar(find(*container, x).has_value());
    return Scalar(countValue(container->elements, x) > 0);
  });
  for (const char *name : {"prim::ListUnpack", "prim::TupleUnpack"})
    rules.add(name, [](const Object &value) { return value; });
}
