//===- Destinations.cpp - The tensors that an operator writes -------------===//

#include "Builder/Destinations.h"

#include "Builder/Complex.h"
#include "Builder/Text.h"

#include <algorithm>

using namespace braze;
using namespace braze::rules;

/// Whether `index_put` is `x[mask] = number`, which PyTorch runs as a fill.
static bool isMaskedFill(std::span<const Object> operands) {
  std::vector<TensorRef> tensors;
  for (const Object &operand : operands.subspan(1))
    operand.forEachLeaf([&](const Object &leaf) {
      if (const auto *tensor = leaf.get<TensorRef>())
        tensors.push_back(*tensor);
    });
  return tensors.size() == 2 && tensors[0].dtype() == DType::Bool &&
         product(tensors[1].shape()) == 1;
}

void rules::requireNoOverlap(std::string_view name,
                             std::span<const Object> operands,
                             int64_t written) {
  if (Parameter<ComplexRef>::accepts(operands[written])) {
    std::vector<Object> pairs(operands.begin(), operands.end());
    for (Object &operand : pairs)
      if (Parameter<ComplexRef>::accepts(operand))
        operand = Parameter<ComplexRef>::from(operand).getPairs();
    return requireNoOverlap(name, pairs, written);
  }
  const auto *destination = operands[written].get<TensorRef>();
  // PyTorch lets these operators read from the tensor that they write.
  if (!destination ||
      isAmong(name, {"fill", "index_fill", "masked_fill", "masked_scatter",
                     "resize_as", "set"}) ||
      (name == "index_put" && isMaskedFill(operands)))
    return;
  bool movesElements =
      isAmong(name, {"aminmax", "cat", "gather", "index", "index_add",
                     "index_copy", "index_put", "index_reduce", "index_select",
                     "kthvalue", "masked_select", "put", "scatter",
                     "scatter_add", "scatter_reduce", "stack", "take"});
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    // The `out` of a scatter may be the tensor that it starts from.
    bool isBase =
        i == 0 && (name.starts_with("scatter") ||
                   isAmong(name, {"index_add", "index_copy", "index_reduce"}));
    operands[i].forEachLeaf([&](const Object &leaf) {
      if (const auto *other = leaf.get<TensorRef>(); other && i != written)
        destination->requireApart(*other, !movesElements || isBase);
    });
  }
}

static const TensorRef &getDestination(const Object &target, DType stored) {
  const auto *destination = target.get<TensorRef>();
  if (!destination)
    unsupported("it writes to {}", target.str());
  expect(canCast(stored, destination->dtype()),
         "a result of type {} cannot be stored as {}", getInfo(stored).name,
         getInfo(destination->dtype()).name);
  return *destination;
}

/// Turns the complex tensor `target` into `other`, as `TensorRef::become` does.
static void rebind(const Object &target, const Object &other) {
  Container &container = **target.get<ContainerRef>();
  container.birth.expectChangeable("a tensor's shape");
  for (bool isImaginary : {false, true})
    getPart(target, isImaginary)
        .get<TensorRef>()
        ->become(*getPart(other, isImaginary).get<TensorRef>());
  container.elements[1] = (*other.get<ContainerRef>())->elements[1];
}

/// Stores `result` and returns true if `target` is complex. Otherwise it
/// returns false, and rejects a complex `result`.
static bool storeComplex(const Object &target, const Object &result,
                         bool mayResize) {
  if (!Parameter<ComplexRef>::accepts(target)) {
    expect(!isComplex(result), "a complex result needs a complex tensor");
    return false;
  }
  ComplexRef destination = Parameter<ComplexRef>::from(target);
  bool isView =
      Parameter<ComplexRef>::accepts(result) &&
      Parameter<ComplexRef>::from(result).real.sharesStorage(destination.real);
  if (isView && !mayResize) {
    rebind(target, result);
    return true;
  }
  Complex value = Parameter<Complex>::from(result).to(destination.real.dtype());
  Shape shape = value.real.shape(), own = destination.real.shape();
  if (mayResize && shape != own && product(own) == 0)
    rebind(target, ComplexRef::make(value, contiguousStrides(shape)));
  else if (mayResize &&
           !std::ranges::equal(shape, own, std::not_fn(isKnownDifferent)))
    unsupported("it resizes its `out` tensor");
  else
    destination.getPairs().write(matchShape(value.toPairs(), join(own, {2})));
  return true;
}

void rules::storeInPlace(const Object &target, const Object &result) {
  if (storeComplex(target, result, /*mayResize=*/false))
    return;
  TensorRef source = Parameter<TensorRef>::from(result);
  const TensorRef &destination = getDestination(target, source.dtype());
  if (source.sharesStorage(destination))
    destination.become(source);
  else
    destination.write(matchShape(source.read(), destination.shape()));
}

static bool mayEqual(const Shape &wanted, const Shape &given) {
  return wanted == given ||
         (product(given) != 0 &&
          std::ranges::equal(wanted, given, std::not_fn(isKnownDifferent)));
}

void rules::storeInOut(std::string_view name, bool isPointwise,
                       const Object &target, const Object &result) {
  if (Parameter<ComplexRef>::accepts(target) && name != "braze::store" &&
      !(isComplex(result) &&
        Parameter<Complex>::from(result).real.dtype() ==
            Parameter<ComplexRef>::from(target).real.dtype()))
    unsupported("its complex `out` tensor has another type than its result");
  if (storeComplex(target, result, /*mayResize=*/true))
    return;
  TensorRef source = Parameter<TensorRef>::from(result);
  const TensorRef &out = getDestination(target, source.dtype());
  if (source.dtype() != out.dtype()) {
    std::string reason =
        fmt::format("its result is {}, and its `out` tensor {}",
                    getInfo(source.dtype()).name, getInfo(out.dtype()).name);
    expect(!isAmong(name, {"abs", "ceil", "floor", "gelu", "nan_to_num", "neg",
                           "round", "sign", "trunc", "where"}),
           "{}", reason);
    // Given an `out` of another dtype, most other operators raise in PyTorch,
    // and some compute in the wider type.
    if (!isPointwise &&
        !isAmong(name, {"bernoulli", "braze::store", "cat", "normal", "stack"}))
      unsupported("{}", reason);
  }
  if (mayEqual(source.shape(), out.shape()))
    return out.write(matchShape(source.read(), out.shape()));
  if (product(out.shape()) != 0)
    unsupported("it resizes its `out` tensor");
  out.become(TensorRef(source.read().to(out.dtype()),
                       contiguousStrides(source.shape())));
}
