//===- Copies.cpp - Conversions, clones and assignments -------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

using MemoryFormat = std::optional<int64_t>;

/// The order of axes in a `torch.memory_format`, or none if it is to be kept.
static std::optional<Axes> orderOf(MemoryFormat format, int64_t rank) {
  enum : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
  int64_t code = format.value_or(Preserve);
  if (code == Preserve)
    return std::nullopt;
  if (code == Contiguous)
    return axisRange(0, rank);
  expect(rank == (code == ChannelsLast ? 4 : 5),
         "a tensor of rank {} cannot be channels-last", rank);
  return join(join({0}, axisRange(2, rank)), {1});
}

TensorRef rules::inFormat(Tensor x, MemoryFormat format) {
  std::optional<Axes> order = orderOf(format, x.rank());
  return order ? TensorRef(x, stridesInOrder(x.shape(), *order)) : TensorRef(x);
}

static TensorRef copyAs(const TensorRef &x, DType dtype, MemoryFormat format) {
  Tensor value = x.read().to(dtype);
  if (std::optional<Axes> order = orderOf(format, x.rank()))
    return {value, stridesInOrder(x.shape(), *order)};
  TensorRef copy(value);
  copy.inheritStrides({x}, /*isPointwise=*/true);
  return copy;
}

static TensorRef to(const TensorRef &x, std::optional<DType> dtype,
                    Ignored /*nonBlocking*/ = {}, bool copies = false,
                    MemoryFormat format = {}) {
  if (copies || dtype.value_or(x.dtype()) != x.dtype())
    return copyAs(x, dtype.value_or(x.dtype()), format);
  std::optional<Axes> order = orderOf(format, x.rank());
  return order ? x.contiguous(*order) : x;
}

void rules::addCopyRules(RuleSet &rules) {
  rules.add("to", to);
  rules.add("to",
            [](const TensorRef &x, const std::optional<std::string> &device,
               std::optional<DType> dtype, Ignored nonBlocking, bool copies,
               MemoryFormat format) {
              expectOrdinaryPlacement(device.value_or("cpu"));
              return to(x, dtype, nonBlocking, copies, format);
            });
  rules.add("to.dtype_layout",
            [](const TensorRef &x, TensorOptions options, Ignored nonBlocking,
               bool copies, MemoryFormat format) {
              return to(x, options.dtype, nonBlocking, copies, format);
            });
  rules.add("to.other",
            [](const TensorRef &x, const TensorRef &like, Ignored nonBlocking,
               bool copies, MemoryFormat format) {
              return to(x, like.dtype(), nonBlocking, copies, format);
            });
  rules.add("to.prim_other",
            [](const TensorRef &x, Ignored nonBlocking, bool copies) {
              return to(x, {}, nonBlocking, copies);
            });
  rules.add("type_as", [](const TensorRef &x, const TensorRef &like) {
    return to(x, like.dtype());
  });
  for (const char *name : {"cpu", "resolve_conj", "resolve_neg", "lift_fresh"})
    rules.add(name, [](const TensorRef &x) { return x; });

  rules.add("clone", [](const TensorRef &x, MemoryFormat format) {
    return copyAs(x, x.dtype(), format);
  });
  rules.alias("lift_fresh_copy", "clone");
  rules.add("_to_copy", [](const TensorRef &x, TensorOptions options,
                           Ignored nonBlocking, MemoryFormat format) {
    return to(x, options.dtype, nonBlocking, true, format);
  });
  rules.add("contiguous", [](const TensorRef &x, MemoryFormat format) {
    return to(x, {}, {}, false, format.value_or(0));
  });

  rules.add("copy",
            [](const TensorRef &x, Tensor source, Ignored /*nonBlocking*/) {
              return full(x.shape(), source, x.dtype());
            });
  rules.add("fill", [](const TensorRef &x, Tensor value) {
    expect(value.rank() == 0, "expected a value of rank 0");
    return (value.isWeak() ? fill : full)(x.shape(), value, x.dtype());
  });
  rules.add("zero",
            [](const TensorRef &x) { return full(x.shape(), 0, x.dtype()); });
}
