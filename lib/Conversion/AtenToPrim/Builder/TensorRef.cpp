//===- TensorRef.cpp - A tensor with identity -----------------------------===//

#include "Builder/TensorRef.h"

#include "Builder/Emitter.h"

#include <numeric>

using namespace braze;
using namespace braze::rules;

/// A point at which PyTorch may return either a view or a copy, as in
/// `reshape`. The difference is visible only if the source or the result is
/// written, and the other is then read.
struct TensorRef::Fork {
  bool isCertain;
  /// Whether the source's side (0) and the result's side (1) have been written.
  std::array<bool, 2> written = {false, false};
};

struct TensorRef::Storage : Cell {
  using Cell::Cell;

  std::string owner;
  /// The strides of the tensor that first had this storage, if they are known.
  std::optional<Shape> strides;
  bool isCallers = false;
  /// Whether in PyTorch it may be a view that overlaps itself.
  bool mayOverlap = false;
  /// Whether, in PyTorch, this storage may belong to an argument or to a
  /// weight.
  bool maybeArgument = false, maybeWeight = false;
  std::vector<std::shared_ptr<Fork>> forks;
};

struct TensorRef::View {
  std::function<Tensor(Tensor base)> read;
  /// Returns the base's value after `update` is written through the view.
  std::function<Tensor(Tensor base, Tensor update)> write;
  bool mayOverlap = false;
  /// Set by `takeHalf`.
  std::optional<int64_t> half;
};

/// The last view of a chain. Tensors share the links that they have in common,
/// so a long chain costs no more than its length.
struct TensorRef::Link {
  Link(View view, std::shared_ptr<Link> previous)
      : view(std::move(view)), previous(std::move(previous)) {}
  Link(const Link &) = delete;
  Link &operator=(const Link &) = delete;
  /// Unlinks in a loop, since recursion could overflow the stack.
  ~Link() {
    while (previous.use_count() == 1)
      previous = std::exchange(previous->previous, nullptr);
  }

  /// Returns the views of the chain, from `last` back to the first. Also
  /// returns the values in forward order: `stored`, and then that of each view.
  static std::pair<SmallVector<const View *>, Tensors> follow(const Link *last,
                                                              Tensor stored) {
    SmallVector<const View *> views;
    for (const Link *link = last; link; link = link->previous.get())
      views.push_back(&link->view);
    Tensors values{stored};
    for (const View *view : llvm::reverse(views))
      values.push_back(view->read(values.back()));
    return {views, values};
  }
  /// The storage's new value after `value` is written through the view `last`.
  static Tensor store(const Link *last, Tensor stored, Tensor value) {
    auto [views, bases] = follow(last, stored);
    for (const View *view : views) {
      bases.pop_back();
      value = view->write(bases.back(), value);
    }
    return value;
  }

  View view;
  std::shared_ptr<Link> previous;
  /// Caches the last read outside any region, as the storage's value then and
  /// the view's value.
  std::optional<std::pair<Tensor, Tensor>> lastRead;
};

struct TensorRef::Impl {
  bool derivesFrom(const std::shared_ptr<Fork> &fork) const {
    return llvm::is_contained(forks, fork);
  }

  std::shared_ptr<Storage> storage;
  Shape shape;
  std::optional<Shape> strides;
  bool awaitsStrides = false;
  std::shared_ptr<Link> lastView;
  bool hasOverlappingView = false;
  std::vector<std::shared_ptr<Fork>> forks;
  Birth birth;
  bool isPinned = false;
  /// The storage offset, which is valid only if the strides are known.
  Size offset;
};

TensorRef::TensorRef(Tensor value) : TensorRef(value, std::nullopt) {
  impl->awaitsStrides = true;
}

TensorRef::TensorRef(Tensor value, std::optional<Shape> strides)
    : impl(std::make_shared<Impl>(
          Impl{std::make_shared<Storage>(value.to(value.dtype())),
               value.shape(), std::move(strides)})) {
  impl->storage->strides = impl->strides;
}

const Shape &TensorRef::shape() const { return impl->shape; }

Size TensorRef::size(int64_t axis) const {
  expect(rank() > 0, "a tensor of rank 0 has no dimension {}", axis);
  return shape()[wrapAxis(axis, rank())];
}

DType TensorRef::dtype() const { return impl->storage->value.dtype(); }

void TensorRef::expectCurrent() const {
  for (const std::shared_ptr<Fork> &fork : impl->storage->forks) {
    if (!fork->written[!impl->derivesFrom(fork)])
      continue;
    if (!fork->isCertain)
      unsupported("its operand may or may not share memory with a tensor that "
                  "was written, through a reshape(), contiguous(), branch or "
                  "loop; use view() or clone() there");
    Emitter::get().needsContiguousArguments = true;
  }
}

Tensor TensorRef::read() const {
  expectCurrent();
  bool mayReuse = !Speculation::isActive() && Emitter::get().isAtEndOfBody();
  Tensor stored = impl->storage->value, value = stored;
  SmallVector<Link *> unread;
  for (Link *link = impl->lastView.get(); link; link = link->previous.get()) {
    if (mayReuse && link->lastRead && link->lastRead->first.isSame(stored)) {
      value = link->lastRead->second;
      break;
    }
    unread.push_back(link);
  }
  for (Link *link : llvm::reverse(unread)) {
    value = link->view.read(value);
    if (mayReuse)
      link->lastRead.emplace(stored, value);
  }
  return value;
}

void TensorRef::write(Tensor value) const {
  Storage &storage = *impl->storage;
  if (!storage.owner.empty())
    unsupported("it writes to {}; write to a clone() of it", storage.owner);
  if (storage.mayOverlap)
    unsupported("it writes to a tensor that may be an expanded one; clone() "
                "that first");
  Speculation::assign(impl->storage,
                      Link::store(impl->lastView.get(), storage.value,
                                  broadcastTo(value.to(dtype()), shape())));
  for (const std::shared_ptr<Fork> &fork : storage.forks)
    fork->written[impl->derivesFrom(fork)] = true;
}

void TensorRef::protect(std::string_view owner) const {
  impl->storage->owner = owner;
}

void TensorRef::pin(bool isArgument) const {
  impl->isPinned = impl->storage->isCallers = true;
  impl->storage->maybeArgument = isArgument;
  impl->storage->maybeWeight = !isArgument;
}

const Cell &TensorRef::getCell() const { return *impl->storage; }

const std::optional<Shape> &TensorRef::peekStrides() const {
  return impl->strides;
}

bool TensorRef::maybeSame(const TensorRef &other) const {
  if (dtype() != other.dtype() ||
      !std::ranges::equal(shape(), other.shape(),
                          std::not_fn(isKnownDifferent)))
    return false;
  const Storage &lhs = *impl->storage, &rhs = *other.impl->storage;
  return mayShareStorage(other) ||
         (lhs.maybeArgument && (rhs.maybeArgument || rhs.maybeWeight)) ||
         (lhs.maybeWeight && rhs.maybeArgument);
}

bool TensorRef::sharesStorage(const TensorRef &other) const {
  return impl->storage == other.impl->storage;
}

bool TensorRef::mayShareStorage(const TensorRef &other) const {
  const auto &own = impl->storage->forks;
  return sharesStorage(other) ||
         std::ranges::find_first_of(own, other.impl->storage->forks) !=
             own.end();
}

void TensorRef::mayAlias(const TensorRef &other) const {
  impl->storage->mayOverlap |= other.mayOverlapItself();
  other.fork(*this, /*isCertain=*/false);
}

bool TensorRef::mayOverlapItself() const {
  return impl->storage->mayOverlap || impl->hasOverlappingView;
}

bool TensorRef::mayBeWritten() const {
  return impl->storage->writeCount ||
         llvm::any_of(impl->storage->forks, [](const auto &fork) {
           return fork->written[0] || fork->written[1];
         });
}

void TensorRef::become(const TensorRef &other) const {
  if (isSame(other))
    return;
  if (impl->isPinned)
    unsupported("it changes the shape of an argument or weight in place");
  impl->birth.expectChangeable("a tensor's shape");
  *impl = *other.impl;
}

void TensorRef::inheritStrides(const std::vector<TensorRef> &operands,
                               bool isPointwise) const {
  if (!std::exchange(impl->awaitsStrides, false))
    return;
  auto isRowMajor = [](const TensorRef &x) {
    const std::optional<Shape> &strides = x.impl->strides;
    if (!strides)
      return false;
    Shape used = pick(*strides, nonUnitAxes(x.shape()));
    std::erase(used, 0);
    return std::ranges::adjacent_find(used, [](Size outer, Size inner) {
             return !isKnownAtMost(inner, outer);
           }) == used.end();
  };
  if (rank() <= 1 || llvm::all_of(operands, isRowMajor)) {
    impl->strides = impl->storage->strides = contiguousStrides(shape());
    return;
  }

  // A pointwise result takes the axis order of its first operand, if that
  // operand has the result's shape and static, nonzero strides.
  const std::optional<Shape> &strides = operands.front().impl->strides;
  if (!isPointwise || operands.front().shape() != shape() || !strides ||
      !isStatic(*strides) || llvm::is_contained(*strides, Size(0)))
    return;
  impl->strides = impl->storage->strides =
      stridesInOrder(shape(), findOrder(*strides));
}

TensorRef TensorRef::alias() const {
  TensorRef result = *this;
  result.impl = std::make_shared<Impl>(*impl);
  result.impl->birth = {};
  result.impl->isPinned = false;
  return result;
}

TensorRef TensorRef::derive(View view, Shape shape,
                            std::optional<Shape> strides) const {
  TensorRef result = alias();
  result.impl->hasOverlappingView |= view.mayOverlap;
  result.impl->lastView =
      std::make_shared<Link>(std::move(view), impl->lastView);
  result.impl->shape = std::move(shape);
  result.impl->strides = std::move(strides);
  return result;
}

TensorRef TensorRef::view(const Shape &to) const {
  requireShape(to);
  requireEqual(product(shape()), product(to),
               "a tensor of {} elements cannot take a shape of {}");
  return derive({[=](Tensor base) { return rules::reshape(base, to); },
                 [](Tensor base, Tensor update) {
                   return rules::reshape(update, base.shape());
                 }},
                to,
                impl->strides ? viewStrides(shape(), *impl->strides, to)
                              : std::nullopt);
}

TensorRef TensorRef::permute(const Axes &permutation) const {
  expect(std::ssize(permutation) == rank() &&
             otherAxes(permutation, rank()).empty(),
         "expected a permutation of {} dimensions", rank());
  std::optional<Shape> strides = impl->strides;
  if (strides)
    strides = pick(*strides, permutation);
  return derive({[=](Tensor base) { return rules::permute(base, permutation); },
                 [=](Tensor, Tensor update) {
                   return rules::permute(update,
                                         invertPermutation(permutation));
                 }},
                pick(shape(), permutation), strides);
}

TensorRef TensorRef::slice(int64_t axis, Size start, Size length,
                           int64_t step) const {
  std::optional<Shape> strides = impl->strides;
  if (strides)
    (*strides)[axis] = (*strides)[axis] * step;
  TensorRef result =
      derive({[=](Tensor base) {
                return rules::slice(base, axis, start, length, step);
              },
              [=](Tensor base, Tensor update) {
                Axes steps(base.rank(), 1);
                steps[axis] = step;
                return updateSlice(base, update,
                                   withSize(Shape(base.rank(), 0), axis, start),
                                   steps);
              }},
             withSize(shape(), axis, length), strides);
  if (strides)
    result.impl->offset = impl->offset + start * (*impl->strides)[axis];
  return result;
}

TensorRef TensorRef::takeHalf(int64_t half) const {
  Shape whole = withSize(shape(), rank() - 1, 1),
        own(whole.begin(), whole.end() - 1);
  Index start = withSize(Index(rank(), 0), rank() - 1, half);
  std::optional<Shape> strides = impl->strides;
  if (strides)
    strides->pop_back();
  TensorRef result =
      derive({[=](Tensor base) {
                return rules::reshape(rules::slice(base, -1, half, 1), own);
              },
              [=](Tensor base, Tensor update) {
                return updateSlice(base, rules::reshape(update, whole), start);
              },
              /*mayOverlap=*/false, half},
             own, strides);
  result.impl->offset = impl->offset + half;
  result.impl->awaitsStrides = false;
  result.impl->isPinned = impl->isPinned;
  return result;
}

TensorRef TensorRef::pairWith(const TensorRef &other) const {
  auto stack = [](Tensor first, Tensor second) {
    return concat({unsqueeze(first, -1), unsqueeze(second, -1)}, -1);
  };
  std::shared_ptr<Link> first = impl->lastView, second = other.impl->lastView;
  if (!sharesStorage(other) || !first || !second) {
    TensorRef copy(stack(read(), other.read()), std::nullopt);
    copy.mayAlias(*this);
    copy.mayAlias(other);
    return copy;
  }
  TensorRef result = alias();
  result.impl->shape.push_back(2);
  if (result.impl->strides)
    result.impl->strides->push_back(1);
  if (first->view.half == 0 && second->view.half == 1 &&
      first->previous == second->previous) {
    result.impl->lastView = first->previous;
    return result;
  }
  View both{
      [=](Tensor base) {
        return stack(Link::follow(first.get(), base).second.back(),
                     Link::follow(second.get(), base).second.back());
      },
      [=, own = shape()](Tensor base, Tensor update) {
        for (auto [half, link] : llvm::enumerate(std::array{first, second}))
          base = Link::store(
              link.get(), base,
              rules::reshape(rules::slice(update, -1, int64_t(half), 1), own));
        return base;
      }};
  result.impl->lastView = std::make_shared<Link>(std::move(both), nullptr);
  return result;
}

/// If a walk covers one run of a vector's elements, each once, returns its axes
/// from the outermost to the innermost.
static std::optional<Axes> findRunOrder(const Shape &shape,
                                        const std::vector<Shape> &steps) {
  if (steps.empty() || steps[0].size() != 1 || !isStatic(shape) ||
      product(shape) == 0)
    return std::nullopt;
  Shape strides;
  for (const Shape &step : steps)
    strides.push_back(step[0]);
  Axes order = findOrder(strides);
  if (stridesInOrder(shape, order) != strides)
    return std::nullopt;
  return order;
}

TensorRef TensorRef::walk(const Shape &to, const std::vector<Shape> &steps,
                          const Index &origin) const {
  requireShape(to);
  auto locate = [=] {
    Tensors indices;
    for (auto [axis, start] : llvm::enumerate(origin)) {
      Tensor index = full(to, start, DType::Int64);
      for (auto [own, step] : llvm::enumerate(steps))
        if (step[axis] != 0)
          index = index + iota(to, int64_t(own)) * step[axis];
      indices.push_back(index);
    }
    return indices;
  };
  View view{[=](Tensor base) { return gather(base, locate()); },
            [=](Tensor base, Tensor update) {
              return scatter(base, locate(), update);
            },
            /*mayOverlap=*/true};
  // A slice needs no indices, and can be written in place.
  if (std::optional<Axes> found = findRunOrder(to, steps)) {
    view.read = [=, order = *found](Tensor base) {
      Tensor run = rules::slice(base, 0, origin[0], product(to));
      return rules::permute(rules::reshape(run, pick(to, order)),
                            invertPermutation(order));
    };
    view.write = [=, order = *found](Tensor base, Tensor update) {
      return updateSlice(
          base, rules::reshape(rules::permute(update, order), {product(to)}),
          origin);
    };
  }
  TensorRef result = derive(std::move(view), to, std::nullopt);
  if (const std::optional<Shape> &strides = impl->strides) {
    auto toMemory = [&](const Index &index) {
      return std::inner_product(index.begin(), index.end(), strides->begin(),
                                Size(0));
    };
    llvm::transform(steps, std::back_inserter(result.impl->strides.emplace()),
                    toMemory);
    result.impl->offset = impl->offset + toMemory(origin);
  }
  return result;
}

const Shape &TensorRef::getStrides() const {
  if (!impl->strides)
    unsupported("it depends on strides that are not known here; call "
                "contiguous() first");
  Emitter::get().needsContiguousArguments = true;
  return *impl->strides;
}

Size TensorRef::getOffset() const {
  getStrides();
  return impl->offset;
}

bool TensorRef::hasCallersStorage() const { return impl->storage->isCallers; }

bool TensorRef::isDense() const {
  return impl->strides &&
         sameStrides(shape(), *impl->strides,
                     stridesInOrder(shape(), findOrder(*impl->strides)));
}

void TensorRef::requireApart(const TensorRef &other, bool mayCoincide) const {
  if (!sharesStorage(other) || !isDense() || !other.isDense())
    return;
  Size start = impl->offset, otherStart = other.impl->offset;
  Size end = start + product(shape()),
       otherEnd = otherStart + product(other.shape());
  Size shared = min(end, otherEnd) - max(start, otherStart);
  auto getSteps = [](const TensorRef &x) {
    return pick(*x.impl->strides, nonUnitAxes(x.shape()));
  };
  if (mayCoincide && getSteps(*this) == getSteps(other))
    shared = min(shared, max(max(start - otherStart, otherStart - start),
                             max(end - otherEnd, otherEnd - end)));
  requireAtMost(shared, 0,
                "it writes to memory that another of its operands covers too; "
                "clone() that operand");
}

TensorRef TensorRef::getMemory() const {
  TensorRef whole = alias();
  whole.impl->lastView = nullptr;
  whole.impl->hasOverlappingView = false;
  whole.impl->shape = impl->storage->value.shape();
  whole.impl->strides = impl->storage->strides;
  whole.impl->offset = 0;
  Axes order = findOrder(whole.getStrides());
  if (!whole.isDense())
    unsupported("it depends on the layout of memory that has gaps");
  return whole.permute(order).view({product(whole.shape())});
}

const TensorRef &rules::getRandomState() { return *Emitter::get().randomState; }

TensorRef TensorRef::expand(const Shape &to) const {
  // Emits the checks here, whether or not the view is ever read.
  broadcastTo(full(shape(), 0, dtype()), to);
  if (product(to) == product(shape()))
    return view(to);
  std::optional<Shape> strides;
  if (impl->strides) {
    strides = Shape(to.size(), 0);
    for (int64_t axis : nonUnitAxes(shape()))
      (*strides)[to.size() - rank() + axis] = (*impl->strides)[axis];
  }
  return derive({[=](Tensor base) { return broadcastTo(base, to); },
                 [](Tensor, Tensor) -> Tensor {
                   unsupported("it writes through an expanded tensor; clone() "
                               "that first");
                 },
                 /*mayOverlap=*/true},
                to, strides);
}

TensorRef TensorRef::fork(TensorRef result, bool isCertain) const {
  auto fork = std::make_shared<Fork>(Fork{isCertain});
  impl->storage->forks.push_back(fork);
  if (!result.sharesStorage(*this)) {
    // In PyTorch this copy may be a view, so it inherits all of its source's
    // possible aliases.
    llvm::append_range(result.impl->storage->forks, impl->storage->forks);
    llvm::append_range(result.impl->forks, impl->forks);
    result.impl->storage->maybeArgument |= impl->storage->maybeArgument;
    result.impl->storage->maybeWeight |= impl->storage->maybeWeight;
    if (!isCertain && !impl->storage->owner.empty())
      result.protect(impl->storage->owner);
  }
  result.impl->forks.push_back(fork);
  return result;
}

TensorRef TensorRef::reshape(const Shape &to) const {
  TensorRef viewed = view(to);
  if (pick(shape(), nonUnitAxes(shape())) == pick(to, nonUnitAxes(to)))
    return viewed;
  if (viewed.impl->strides)
    return fork(viewed, true);
  bool isCertain = impl->strides && isStatic(shape()) && isStatic(to);
  std::optional<Shape> strides;
  if (isCertain)
    strides = contiguousStrides(to);
  return fork(TensorRef(viewed.read(), strides), isCertain);
}

TensorRef TensorRef::contiguous(const Axes &order) const {
  Shape strides = stridesInOrder(shape(), order);
  if (impl->strides && sameStrides(shape(), *impl->strides, strides))
    return fork(alias(), true);
  return fork(TensorRef(read(), strides), impl->strides && isStatic(shape()));
}
