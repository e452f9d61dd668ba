//===- Structure.cpp - Functions that move, reduce and contract -----------===//

#include "Builder/Emitter.h"

using namespace braze;
using namespace braze::rules;
using prim::BinaryKind;

static Emitter &emitter() { return Emitter::get(); }
static Value unwrap(Tensor x) { return Emitter::unwrap(x); }
static Tensor wrap(Value value) { return Emitter::wrap(value); }

static Value peek(Tensor x) { return Emitter::peek(x); }
static Value widen(Tensor x) { return Emitter::widen(x); }
static Tensor wrapLike(Tensor x, Value value) {
  return Emitter::wrapAs(value, x.dtype());
}

/// The type of a result of arithmetic on `x`.
static prim::TensorType withShape(Tensor x, const Shape &shape) {
  requireShape(shape);
  return prim::getTensorType(emitter().getContext(), shape,
                             getComputeType(x.dtype()));
}

static BinaryKind kindOf(Combine combine, DType dtype) {
  bool logical = dtype == DType::Bool;
  switch (combine) {
  case Combine::Sum:
    return logical ? BinaryKind::Or : BinaryKind::Add;
  case Combine::Product:
    return logical ? BinaryKind::And : BinaryKind::Mul;
  case Combine::Min:
    return logical ? BinaryKind::And : BinaryKind::Min;
  default:
    return logical ? BinaryKind::Or : BinaryKind::Max;
  }
}

Tensor rules::identityOf(Combine combine, DType dtype) {
  return wrap(emitter().identity(kindOf(combine, dtype), dtype));
}

Tensor rules::full(const Shape &shape, Tensor value, DType dtype) {
  return broadcastTo(value.to(dtype), shape);
}

Tensor rules::iota(const Shape &shape, int64_t axis) {
  requireShape(shape);
  return wrap(emitter().iota(shape, wrapAxis(axis, std::ssize(shape))));
}

static Shape broadcastShapes(Shape lhs, Shape rhs) {
  if (lhs.size() < rhs.size())
    std::swap(lhs, rhs);
  for (auto [size, other] : llvm::zip(llvm::reverse(lhs), llvm::reverse(rhs))) {
    if (other == 1 || other == size)
      continue;
    expect(size == 1 || !isKnownDifferent(size, other),
           "shapes {} and {} do not broadcast", toString(lhs), toString(rhs));
    if (size != 1 && emitter().mayBeUnit(size) && emitter().mayBeUnit(other))
      size = emitter().unitSizes.emplace_back(max(size, other));
    else if (emitter().mayBeUnit(size) || other.isConstant())
      size = other;
  }
  return lhs;
}

Shape rules::broadcastShapes(const Tensors &operands) {
  Shape shape;
  for (Tensor x : operands)
    shape = ::broadcastShapes(shape, x.shape());
  return shape;
}

/// Gives `axis` this size, which it either has or broadcasts to.
static Tensor stretch(Tensor x, int64_t axis, Size size) {
  Size own = x.size(axis), distance = own - size;
  requireAtMost(min(max(distance, -distance), max(own - 1, 1 - own)), 0,
                "a size of {} does not broadcast to {}", {own, size});
  Shape shape = x.shape();
  shape[axis] = size;
  Tensors indices;
  for (int64_t i = 0; i < x.rank(); ++i)
    indices.push_back(i == axis ? minimum(iota(shape, i), own - 1)
                                : iota(shape, i));
  return gather(x, indices);
}

Tensor rules::broadcastAt(Tensor x, const Shape &shape, int64_t axis) {
  if (x.shape() == shape)
    return x;
  requireShape(shape);
  expect(axis >= 0 && axis + x.rank() <= std::ssize(shape),
         "shape {} does not broadcast to {}", toString(x.shape()),
         toString(shape));
  for (int64_t i : nonUnitAxes(x.shape())) {
    if (x.size(i) != shape[axis + i] && emitter().mayBeUnit(x.size(i)))
      x = stretch(x, i, shape[axis + i]);
    assumeNotOne(x.size(i), shape[axis + i]);
    x = matchSize(x, i, shape[axis + i]);
  }
  return wrapLike(
      x, emitter().broadcast(peek(x), shape, axisRange(axis, axis + x.rank())));
}

Tensor rules::broadcastTo(Tensor x, const Shape &shape) {
  return broadcastAt(x, shape, std::ssize(shape) - x.rank());
}

Tensor rules::reshape(Tensor x, const Shape &shape) {
  requireShape(shape);
  requireEqual(x.numel(), product(shape),
               "a tensor of {} elements cannot take a shape of {}");
  return wrapLike(x, emitter().reshape(peek(x), shape));
}

Tensor rules::unsqueeze(Tensor x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + wrapAxis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Tensor rules::permute(Tensor x, const Axes &permutation) {
  expect(std::ssize(permutation) == x.rank() &&
             otherAxes(permutation, x.rank()).empty(),
         "expected a permutation of {} dimensions", x.rank());
  return wrapLike(x, emitter().transpose(peek(x), permutation));
}

Axes rules::swapAxes(int64_t first, int64_t second, int64_t rank) {
  first = wrapAxis(first, rank);
  second = wrapAxis(second, rank);
  Axes permutation = axisRange(0, rank);
  if (first != second)
    std::swap(permutation[first], permutation[second]);
  return permutation;
}

Tensor rules::transpose(Tensor x, int64_t first, int64_t second) {
  return permute(x, swapAxes(first, second, x.rank()));
}

Tensor rules::slice(Tensor x, int64_t axis, Size start, Size length,
                    int64_t step) {
  expect(x.rank() > 0, "a tensor of rank 0 cannot be sliced");
  axis = wrapAxis(axis, x.rank());
  Axes steps(x.rank(), 1);
  steps[axis] = step;
  return wrapLike(x, emitter().slice(peek(x),
                                     withSize(Shape(x.rank(), 0), axis, start),
                                     withSize(x.shape(), axis, length), steps));
}

Tensor rules::updateSlice(Tensor base, Tensor update, const Shape &starts,
                          const Axes &steps) {
  return wrap(emitter().updateSlice(
      unwrap(base), unwrap(update.to(base.dtype())), starts, steps));
}

Tensor rules::concat(const Tensors &parts, int64_t axis) {
  expect(!parts.empty() && parts[0].rank() > 0,
         "expected at least one tensor, of rank 1 or more");
  axis = wrapAxis(axis, parts[0].rank());
  DType dtype = resultType(parts);
  Tensors matched;
  for (Tensor part : parts)
    matched.push_back(matchShape(
        part.to(dtype), withSize(parts[0].shape(), axis, part.size(axis))));
  return wrap(emitter().concat(Emitter::unwrap(matched), axis));
}

/// Broadcasts `indices` to `shape`. If there are any, `indexed` cannot be
/// empty.
static SmallVector<Value> spreadIndices(Tensor indexed, const Tensors &indices,
                                        const Shape &shape) {
  requireAtMost(min(product(shape), 1), indexed.numel(),
                "an empty tensor cannot be indexed");
  return llvm::map_to_vector(indices, [&](Tensor index) {
    return unwrap(broadcastTo(index.to(DType::Int64), shape));
  });
}

Tensor rules::gather(Tensor source, const Tensors &indices) {
  Shape shape = broadcastShapes(indices);
  if (product(shape) == 0)
    return full(shape, 0, source.dtype());
  SmallVector<Value> spread = spreadIndices(source, indices, shape);
  requireShape(shape);
  return wrap(emitter().emit<prim::GatherOp>(
      prim::typeOf(unwrap(source)).withShape(shape), unwrap(source), spread));
}

Tensor rules::scatter(Tensor base, const Tensors &indices, Tensor updates,
                      std::optional<Combine> combine) {
  Shape shape = broadcastShapes(indices);
  updates = broadcastTo(updates.to(base.dtype()), shape);
  if (product(shape) == 0)
    return base;
  SmallVector<Value> spread = spreadIndices(base, indices, shape);
  if (!combine)
    return wrap(emitter().scatter({}, unwrap(base), unwrap(updates), spread));
  return wrapLike(base, emitter().scatter(kindOf(*combine, base.dtype()),
                                          widen(base), widen(updates), spread));
}

Tensor rules::reduce(Combine combine, Tensor x, Axes axes, bool keepDims) {
  constexpr int64_t mostAxes = 64;
  expect(x.rank() <= mostAxes, "expected a rank of at most {}", mostAxes);
  for (int64_t &axis : axes)
    axis = wrapAxis(axis, x.rank());
  llvm::sort(axes);
  expect(llvm::adjacent_find(axes) == axes.end(), "a dimension is repeated");
  if (x.rank() == 0)
    return x;
  Tensor result =
      wrapLike(x, emitter().reduce(kindOf(combine, x.dtype()), widen(x), axes));
  Shape kept = x.shape();
  for (int64_t axis : axes)
    kept[axis] = 1;
  return keepDims ? reshape(result, kept) : result;
}

Tensor rules::scan(Combine combine, Tensor x, int64_t axis) {
  axis = wrapAxis(axis, x.rank());
  if (x.rank() == 0)
    return x;
  return wrapLike(x, emitter().emit<prim::ScanOp>(widen(x).getType(),
                                                  kindOf(combine, x.dtype()),
                                                  widen(x), axis));
}

Tensor rules::argsort(Tensor x, int64_t axis, bool isDescending) {
  axis = wrapAxis(axis, x.rank());
  if (x.rank() == 0)
    return full({}, 0, DType::Int64);
  return wrap(emitter().sort(widen(x), axis, isDescending));
}

Tensor rules::reduceWindow(Combine combine, Tensor x, const Window &window) {
  int64_t leading = x.rank() - std::ssize(window.sizes);
  Axes ones(leading, 1);
  Shape shape = join(pick(x.shape(), axisRange(0, leading)), window.counts);
  return wrapLike(x,
                  emitter().emit<prim::ReduceWindowOp>(
                      withShape(x, shape), kindOf(combine, x.dtype()), widen(x),
                      join(ones, window.sizes), join(ones, window.strides),
                      join(ones, window.dilations),
                      join(Axes(leading, 0), window.padding)));
}

Tensor rules::convolve(Tensor x, Tensor filter, const Window &window,
                       int64_t groups) {
  expectSameType(x, filter);
  expect(x.dtype() != DType::Bool, "it is not defined for booleans");
  for (Size size : filter.shape())
    getStatic(size);
  expect(groups > 0 && mod(filter.size(0), groups) == 0,
         "{} features do not divide into {} groups", filter.size(0).str(),
         groups);
  x = matchSize(x, 1, filter.size(1) * groups);

  Axes spatial = axisRange(2, x.rank());
  Axes channelsLast = join(join({0}, spatial), {1});
  Shape shape = join(join({x.size(0)}, window.counts), {filter.size(0)});
  Value input = unwrap(permute(x, channelsLast));
  Value taps = unwrap(permute(filter, join(spatial, {1, 0})));
  Value result = emitter().emit<prim::ConvolutionOp>(
      withShape(x, shape), input, taps, window.strides, window.dilations,
      window.padding, groups);
  return permute(wrapLike(x, result), invertPermutation(channelsLast));
}

Tensor rules::matmul(Tensor lhs, Tensor rhs) {
  expectSameType(lhs, rhs);
  expect(lhs.dtype() != DType::Bool, "it is not defined for booleans");
  expect(lhs.rank() > 0 && rhs.rank() > 0, "expected ranks of 1 or more");
  auto drop = [](Tensor x, int64_t axis) {
    return reshape(x,
                   pick(x.shape(), otherAxes({{x.rank() + axis}}, x.rank())));
  };
  if (rhs.rank() == 1)
    return drop(matmul(lhs, unsqueeze(rhs, 1)), -1);
  if (lhs.rank() == 1)
    return drop(matmul(unsqueeze(lhs, 0), rhs), -2);

  expect(!isKnownDifferent(lhs.size(-1), rhs.size(-2)),
         "shapes {} and {} cannot be multiplied", toString(lhs.shape()),
         toString(rhs.shape()));
  lhs = matchSize(lhs, -1, rhs.size(-2));
  if (rhs.rank() > 2) {
    auto batchOf = [](Tensor x) {
      return pick(x.shape(), axisRange(0, x.rank() - 2));
    };
    Shape batch = ::broadcastShapes(batchOf(lhs), batchOf(rhs));
    Shape matrix{rhs.size(-2), rhs.size(-1)};
    lhs = broadcastTo(lhs, join(batch, {lhs.size(-2), lhs.size(-1)}));
    rhs = product(batchOf(rhs)) == 1 ? reshape(rhs, matrix)
                                     : broadcastTo(rhs, join(batch, matrix));
  }
  return wrapLike(lhs, emitter().matmul(unwrap(lhs), unwrap(rhs)));
}

Tensor rules::attention(Tensor query, Tensor key, Tensor value, Tensor scale,
                        std::optional<Tensor> mask, bool isCausal,
                        bool isSafe) {
  requireShape(withSize(query.shape(), 3, value.size(3)));
  bool isBias = mask && mask->dtype() != DType::Bool;
  Value overlay = !mask ? Value() : isBias ? widen(*mask) : unwrap(*mask);
  prim::AttentionOp op = emitter().attention(
      unwrap(query), unwrap(key), unwrap(value), widen(scale),
      isCausal ? prim::Hiding::Skip : prim::Hiding::Add);
  op.setSafe(isSafe);
  if (isCausal)
    op.setAhead(0);
  if (mask)
    (isBias ? op.getBiasMutable() : op.getMaskMutable()).assign(overlay);
  return transpose(wrapLike(query, op), 1, 2);
}

Tensor rules::composite(
    std::string_view name, const Tensors &inputs,
    const std::function<Tensor(const Tensors &)> &body,
    const std::vector<std::pair<std::string_view, Axes>> &attributes) {
  DType dtype{};
  Value result = emitter().composite(
      name, llvm::map_to_vector(inputs, peek), [&](ValueRange values) {
        Tensors arguments;
        for (auto [input, value] : llvm::zip(inputs, values))
          arguments.push_back(wrapLike(input, value));
        Tensor output = body(arguments);
        dtype = output.dtype();
        return peek(output);
      });
  for (const auto &[key, values] : attributes)
    result.getDefiningOp()->setAttr(key,
                                    emitter().getDenseI64ArrayAttr(values));
  return Emitter::wrapAs(result, dtype);
}

Tensor rules::callOut(std::string_view name, int64_t key, const Tensors &inputs,
                      const Shape &shape, DType dtype) {
  requireShape(shape);
  return wrap(prim::CallOutOp::create(
      emitter(), emitter().getLoc(),
      prim::getTensorType(emitter().getContext(), shape, dtype),
      StringRef(name), key, Emitter::unwrap(inputs)));
}

using LoopBody = std::function<Tensors(Size, const Tensors &)>;

static Tensors emitLoop(Size count, const Tensors &inits, const LoopBody &body,
                        bool mayStop) {
  if (isKnownAtMost(count, 0))
    return inits;
  Size step = emitter().makeUnknown("t"), condition = count - step;
  Shape symbols{step}, starts{0};
  if (mayStop) {
    condition =
        min(condition, symbols.emplace_back(emitter().makeUnknown("t")));
    starts.push_back(1);
  }
  SmallVector<Value> values = Emitter::unwrap(inits);
  std::unique_ptr<Block> block =
      emitter().makeBlock(ValueRange(values).getTypes());
  emitter().within(*block, [&] {
    Tensors next = body(step, Emitter::wrap(block->getArguments()));
    Shape sizes{step + 1};
    if (mayStop) {
      Tensor goesOn = next.back();
      next.pop_back();
      sizes.push_back(
          readCount(reduce(Combine::Max, goesOn, axisRange(0, goesOn.rank()))));
    }
    prim::YieldOp::create(emitter(), emitter().getLoc(), Emitter::unwrap(next),
                          sizes);
  });
  auto loop = prim::LoopOp::create(emitter(), emitter().getLoc(),
                                   block->getArgumentTypes(), condition,
                                   symbols, starts, values);
  loop.getBody().push_back(block.release());
  return Emitter::wrap(loop.getResults());
}

Tensors rules::repeat(Size count, const Tensors &inits, const LoopBody &body) {
  return emitLoop(count, inits, body, /*mayStop=*/false);
}

Tensors rules::repeatWhile(Size limit, const Tensors &inits,
                           const LoopBody &body) {
  return emitLoop(limit, inits, body, /*mayStop=*/true);
}
