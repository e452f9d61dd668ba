//===- Join.cpp - Where the paths through a branch or loop meet -----------===//

#include "Join.h"

#include "llvm/ADT/BitVector.h"

using namespace braze;
using namespace braze::rules;

/// Copies the current contents of `container`.
static Object takeSnapshot(const Container &container) {
  auto copy = std::make_shared<Container>(container);
  copy->isSnapshot = true;
  return copy;
}

bool Join::widen(ArrayRef<const Path *> paths) {
  bool hasChanged = false;
  auto insert = [&](auto &all, const auto &object) {
    if (!llvm::is_contained(all, object)) {
      all.push_back(object);
      hasChanged = true;
    }
  };
  for (const Path *path : paths) {
    for (const auto &[cell, value] : path->effects.cells)
      insert(cells, cell);
    for (const auto &[container, contents] : path->effects.containers) {
      if (contents->isStale)
        insert(stale, container);
      else if (!llvm::is_contained(llvm::make_first_range(containers),
                                   container))
        containers.emplace_back(container, boundary);
    }
  }
  llvm::erase_if(containers, [&](const auto &entry) {
    return llvm::is_contained(stale, entry.first);
  });
  for (bool isChanging = true; isChanging; hasChanged |= isChanging) {
    isChanging = false;
    for (const Path *path : paths)
      isChanging |= widen(*path);
  }
  return hasChanged;
}

bool Join::widen(const Path &path) {
  Speculation scope;
  Speculation::replay(path.effects);
  bool changed = false;
  for (auto [variable, object] : llvm::zip(variables, path.variables))
    changed |= variable.widen(object);
  for (auto &[container, contents] : containers) {
    changed |= contents.widen(takeSnapshot(*container));
    if (contents.isChoice(/*isDeep=*/false))
      unsupported("depending on data or on a dynamic size, {}",
                  container->kind == Container::Kind::List
                      ? "the length of a list changes, whose elements are not "
                        "numbers of one type, or tensors that differ only in "
                        "size along one dimension"
                      : "the keys of a dict change");
  }
  return changed;
}

bool Join::hasChoice() const {
  auto isChoice = [](const Crossing &x) { return x.isChoice(/*isDeep=*/true); };
  return llvm::any_of(variables, isChoice) ||
         llvm::any_of(llvm::make_second_range(containers), isChoice);
}

std::pair<Shape, SmallVector<Type>> Join::declare() const {
  Shape symbols;
  SmallVector<Type> types;
  for (const std::shared_ptr<Cell> &cell : cells)
    types.push_back(Emitter::unwrap(cell->value).getType());
  for (const auto &[container, contents] : containers)
    contents.declare(symbols, types);
  for (const Crossing &variable : variables)
    variable.declare(symbols, types);
  return {symbols, types};
}

Edge Join::pack(const Path &path) const {
  Speculation scope;
  Speculation::replay(path.effects);
  Edge edge;
  for (const std::shared_ptr<Cell> &cell : cells)
    edge.tensors.push_back(Emitter::unwrap(cell->value));
  for (const auto &[container, contents] : containers)
    contents.pack(container, edge);
  for (auto [variable, object] : llvm::zip(variables, path.variables))
    variable.pack(object, edge);
  return edge;
}

static bool overlap(ArrayRef<TensorRef> lhs, ArrayRef<TensorRef> rhs) {
  return llvm::any_of(lhs, [&](const TensorRef &x) {
    return llvm::any_of(rhs,
                        [&](const TensorRef &y) { return x.sharesStorage(y); });
  });
}

/// A loop may pass a tensor from variable to variable any number of times, so
/// variables that share one origin are given all of each other's origins.
static void poolOrigins(Arrival &arrival) {
  for (auto &[tensor, origins] : arrival.made) {
    llvm::BitVector isPooled(arrival.made.size());
    for (bool isGrowing = true; std::exchange(isGrowing, false);)
      for (auto [i, other] : llvm::enumerate(arrival.made))
        if (!isPooled[i] && overlap(origins, other.second)) {
          for (const TensorRef &origin : std::vector(other.second))
            if (!overlap(origins, origin))
              origins.push_back(origin);
          isPooled[i] = isGrowing = true;
        }
  }
}

/// Notes which of the new tensors may share storage, and with what.
static void noteAliases(const Arrival &arrival) {
  for (auto [i, entry] : llvm::enumerate(arrival.made)) {
    const auto &[tensor, origins] = entry;
    for (const TensorRef &origin : origins)
      tensor.mayAlias(origin);
    for (const auto &[sibling, others] : ArrayRef(arrival.made).take_front(i))
      if (overlap(origins, others))
        tensor.mayAlias(sibling);
    // An alias earlier in the body might see the write in the next iteration.
    if (arrival.isInsideLoop)
      tensor.protect("a tensor whose variable the loop also rebinds");
  }
}

std::vector<Object> Join::unpack(Arrival arrival) const {
  for (auto [cell, value] : llvm::zip(cells, arrival.values))
    Speculation::assign(cell, Emitter::wrap(value));
  arrival.values = arrival.values.drop_front(cells.size());
  for (const auto &[container, contents] : containers) {
    Speculation::touch(container);
    container->takeContents(**contents.unpack(arrival).get<ContainerRef>());
  }
  for (const ContainerRef &container : stale) {
    Speculation::touch(container);
    container->isStale = true;
  }
  std::vector<Object> objects;
  objects.reserve(variables.size());
  for (const Crossing &variable : variables)
    objects.push_back(variable.unpack(arrival));
  if (boundary.getKind() == Boundary::Kind::Loop)
    poolOrigins(arrival);
  noteAliases(arrival);
  return objects;
}
