//===- ReserveAppends.cpp - Spare room for tensors that loops extend ------===//

#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "braze/Support/SizeTable.h"

#include "llvm/ADT/StringSet.h"

namespace braze::prim {
#define GEN_PASS_DEF_RESERVEAPPENDSPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

namespace {
/// A loop-carried tensor that each iteration appends to, along `axis`.
struct Append {
  unsigned position;
  int64_t axis;
  /// An upper bound on the length after an iteration, in terms of the symbols
  /// that are known when the iteration starts.
  Size needed;
};

/// Makes symbols whose names the function does not have.
class Namer {
public:
  explicit Namer(mlir::func::FuncOp function) {
    auto note = [&](const Size::Atom *atom) { taken.insert(atom->name); };
    for (Value argument : function.getArguments())
      for (Size size : shapeOf(argument))
        size.forEachUnknown(note);
    function.walk([&](Operation *op) { forEachUnknown(op, note); });
  }

  Size makeLike(Size symbol, StringRef suffix) {
    const Size::Atom &like = *symbol.getAtom();
    std::string name = like.name + suffix.str();
    while (!taken.insert(name).second)
      name += "_";
    return Size::of(like.table->getAtom(like.kind, name));
  }

private:
  llvm::StringSet<> taken;
};
} // namespace

/// The parts of `value` along `axis`, through the concatenations in `block`
/// that extend one another.
static SmallVector<Value> listParts(Value value, int64_t axis, Block &block) {
  auto concat = value.getDefiningOp<ConcatOp>();
  if (!concat || concat->getBlock() != &block ||
      int64_t(concat.getAxis()) != axis)
    return {value};
  SmallVector<Value> parts = listParts(concat->getOperand(0), axis, block);
  llvm::append_range(parts, concat->getOperands().drop_front());
  return parts;
}

static Type getResizedType(Value tensor, int64_t axis, Size size) {
  return getTensorType(tensor.getContext(),
                       withSize(shapeOf(tensor), axis, size), dtypeOf(tensor));
}

/// Where both sides of a branch extend one tensor, makes them give only what
/// they add, and appends that after the branch.
static void sinkAppend(IfOp op, mlir::OpResult result, int64_t axis) {
  unsigned position = result.getResultNumber();
  std::array yields{op.getThenRegion().front().getTerminator(),
                    op.getElseRegion().front().getTerminator()};
  auto sides = llvm::map_to_vector(yields, [&](Operation *yield) {
    return listParts(yield->getOperand(position), axis, *yield->getBlock());
  });
  Value base = sides[0].front();
  if (base != sides[1].front() || sides[0].size() + sides[1].size() == 2)
    return;

  Builder builder(op.getContext());
  Shape none = shapeOf(base);
  Size length = std::exchange(none[axis], 0);
  for (auto [yield, parts] : llvm::zip(yields, sides)) {
    builder.moveBefore(yield);
    parts.front() = builder.zeros(none, dtypeOf(base));
    yield->setOperand(position, builder.concat(parts, axis));
  }
  result.setType(getResizedType(result, axis, shapeOf(result)[axis] - length));
  builder.setInsertionPointAfter(op);
  auto readers = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  Value whole = builder.concat({base, result}, axis);
  for (mlir::OpOperand *use : readers)
    use->set(whole);
}

/// An upper bound on `size` that uses no symbol that `block` binds. It is found
/// only if a branch binds each such symbol, and `size` simply adds it.
static std::optional<Size> findBound(Size size, Block &block) {
  for (Operation &op : llvm::reverse(block)) {
    Shape symbols = getBoundSymbols(&op);
    for (auto [i, symbol] : llvm::enumerate(symbols)) {
      if (!size.mentions(symbol))
        continue;
      if (!isa<IfOp>(op) || (size - symbol).mentions(symbols))
        return std::nullopt;
      Shape bounds;
      for (mlir::Region &side : op.getRegions()) {
        auto yield = cast<YieldOp>(side.front().getTerminator());
        std::optional<Size> bound = findBound(
            size - symbol + yield.getSizesAttr().getValues()[i], side.front());
        if (!bound)
          return std::nullopt;
        bounds.push_back(*bound);
      }
      size = max(bounds[0], bounds[1]);
    }
  }
  return size;
}

/// Finds the appends whose new length can be bounded when an iteration starts.
static SmallVector<Append> findAppends(LoopOp loop) {
  Block &body = loop.getBody().front();
  SmallVector<Append> appends;
  for (mlir::BlockArgument carried : body.getArguments()) {
    unsigned position = carried.getArgNumber();
    auto next =
        body.getTerminator()->getOperand(position).getDefiningOp<ConcatOp>();
    if (!next)
      continue;
    auto axis = int64_t(next.getAxis());
    Shape others = shapeOf(carried);
    Size length = std::exchange(others[axis], 0);
    std::optional<Size> needed = findBound(shapeOf(next)[axis], body);
    if (needed && listParts(next, axis, body).front() == carried &&
        llvm::is_contained(loop.getSymbols(), length) &&
        llvm::none_of(others,
                      [&](Size x) { return x.mentions(loop.getSymbols()); }))
      appends.push_back({position, axis, *needed});
  }
  return appends;
}

static void rename(LoopOp loop, ArrayRef<Size> from, ArrayRef<Size> to) {
  MLIRContext *context = loop.getContext();
  auto renameAll = [&](ArrayRef<Size> sizes) {
    return llvm::map_to_vector(
        sizes, [&](Size size) { return substitute(size, from, to); });
  };
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](SizeAttr size) {
    return SizeAttr::get(context, substitute(size.getValue(), from, to));
  });
  replacer.addReplacement([&](SizesAttr sizes) {
    return SizesAttr::get(context, renameAll(sizes.getValues()));
  });
  replacer.addReplacement([&](prim::TensorType type) {
    return getTensorType(context, renameAll(type.getDims()), type.getDType());
  });
  replacer.recursivelyReplaceElementsIn(loop, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

/// The part of `buffer` that is in use, which has the shape `used`.
static Value trim(Builder &builder, Value buffer, const Shape &used) {
  return builder.slice(buffer, Shape(used.size(), 0), used);
}

/// Makes the loop carry a buffer of `capacity`, and write into that.
static void appendInPlace(LoopOp loop, const Append &append, Size capacity) {
  auto [position, axis, needed] = append;
  Block &body = loop.getBody().front();
  Builder builder(loop.getContext());
  mlir::BlockArgument buffer = body.getArgument(position);
  Operation *concat =
      body.getTerminator()->getOperand(position).getDefiningOp();
  concat->setOperands(listParts(concat->getResult(0), axis, body));
  Shape used = shapeOf(buffer);
  auto readers = llvm::to_vector(llvm::make_pointer_range(buffer.getUses()));
  buffer.setType(getResizedType(buffer, axis, capacity));
  loop.getResult(position).setType(buffer.getType());
  builder.moveBefore(&body.front());
  Value before = trim(builder, buffer, used);
  for (mlir::OpOperand *use : readers)
    use->set(before);

  builder.moveBefore(concat);
  Value filled = buffer;
  Shape starts(used.size(), 0);
  starts[axis] = used[axis];
  for (Value part : concat->getOperands().drop_front()) {
    filled = builder.updateSlice(filled, part, starts);
    starts[axis] = starts[axis] + shapeOf(part)[axis];
  }
  concat->getResult(0).replaceAllUsesWith(
      trim(builder, filled, shapeOf(concat->getResult(0))));
  body.getTerminator()->setOperand(position, filled);
}

static void reserve(LoopOp inner, ArrayRef<Append> appends, Namer &namer) {
  Builder builder(inner.getContext());
  builder.moveBefore(inner);

  // The outer loop takes over the symbols, which the code after it names.
  Shape symbols = inner.getSymbols().vec(), own, rooms, firstRooms, capacities;
  SmallVector<Type> types(inner.getResultTypes());
  for (auto [position, axis, needed] : appends) {
    Value result = inner.getResult(position);
    rooms.push_back(namer.makeLike(shapeOf(result)[axis], "_room"));
    firstRooms.push_back(shapeOf(inner.getInitials()[position])[axis]);
    capacities.push_back(max(rooms.back(), 2 * needed));
    types[position] = getResizedType(result, axis, rooms.back());
  }
  auto outer = LoopOp::create(builder, inner.getLoc(), types,
                              inner.getCondition(), join(symbols, rooms),
                              join(inner.getStarts().vec(), firstRooms),
                              inner.getInitials());
  SmallVector<Value> results(outer.getResults());
  for (const Append &append : appends)
    results[append.position] = trim(builder, results[append.position],
                                    shapeOf(inner.getResult(append.position)));
  inner->replaceAllUsesWith(results);

  for (Size symbol : symbols)
    own.push_back(namer.makeLike(symbol, "_inner"));
  rename(inner, symbols, own);
  // The capacities use the outer loop's symbols, so they are fixed while the
  // inner loop runs.
  Size innerCondition = inner.getCondition();
  for (auto [append, capacity] : llvm::zip(appends, capacities)) {
    Size needed = substitute(append.needed, symbols, own);
    innerCondition = min(innerCondition, capacity - needed + 1);
    appendInPlace(inner, append, capacity);
  }
  inner.setCondition(innerCondition);
  inner.setStarts(symbols);

  Block *body = builder.makeBlock(types).release();
  outer.getBody().push_back(body);
  builder.setInsertionPointToEnd(body);
  SmallVector<Value> inits(body->getArguments());
  for (const Append &append : appends) {
    Shape shape = shapeOf(inner.getResult(append.position));
    inits[append.position] =
        builder.pad(inits[append.position], Shape(shape.size(), 0), shape);
  }
  inner->moveBefore(body, body->end());
  inner.getInitialsMutable().assign(inits);
  YieldOp::create(builder, inner.getLoc(), inner.getResults(),
                  join(own, capacities));
}

namespace {
struct ReserveAppendsPass
    : prim::impl::ReserveAppendsPassBase<ReserveAppendsPass> {
  void runOnOperation() override {
    getOperation().walk([](IfOp op) {
      if (op->getParentOfType<LoopOp>())
        for (mlir::OpResult result : op.getResults())
          for (auto [axis, size] : llvm::enumerate(shapeOf(result)))
            if (llvm::is_contained(op.getSymbols(), size))
              sinkAppend(op, result, int64_t(axis));
    });
    SmallVector<LoopOp> loops;
    getOperation().walk([&](LoopOp loop) { loops.push_back(loop); });
    std::optional<Namer> namer;
    for (LoopOp loop : loops)
      if (SmallVector<Append> appends = findAppends(loop); !appends.empty())
        reserve(loop, appends, namer ? *namer : namer.emplace(getOperation()));
  }
};
} // namespace
