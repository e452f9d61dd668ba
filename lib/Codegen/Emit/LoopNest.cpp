//===- LoopNest.cpp - Loops whose indices are size expressions ------------===//

#include "braze/Codegen/LoopNest.h"

using namespace braze;
using namespace braze::codegen;

LoopNest::LoopNest(CodeBuilder &builder) : builder(builder) {
  scopes.push_back({builder.getInsertionBlock()});
}

void LoopNest::bindSymbol(Size symbol, Val value) {
  bindings[symbol.getAtom()] = {value};
}

Size LoopNest::bind(Val value, Size extent) {
  if (extent == 1)
    return 0;
  Binding binding{value, depthOf(value)};
  for (unsigned i = 0; i < value.getLanes() && value.getLanes() > 1; ++i)
    binding.lanes.push_back(
        bind(at(binding.depth, [&] { return value.lane(i); }), extent));
  Size index =
      getSizeTable().getIndex("i" + std::to_string(bindings.size()), extent);
  bindings[index.getAtom()] = binding;
  return index;
}

Size LoopNest::bindInScope(Val value, Size extent) {
  Size index = bind(value, extent);
  if (const Size::Atom *atom = index.getAtom())
    bindings[atom].depth = scopes.size() - 1;
  return index;
}

Size LoopNest::bindClamped(Val value, Size extent) {
  Key key{value.get().getAsOpaquePointer(), {extent}};
  if (auto found = clamped.find(key); found != clamped.end())
    return found->second;
  Val last = evaluate(extent - 1);
  Val inRange =
      at(depthOf({value, last}), [&] { return unsignedMin(value, last); });
  return clamped[key] = bind(inRange, extent);
}

/// Divisions that involve no index are not counted, since views do not
/// duplicate them.
static int countDivisionsOfIndices(Size size) {
  int count = 0;
  for (const Size::Term &term : size.getTerms()) {
    for (const Size::Atom *atom : term.factors) {
      if (Size::of(atom).hasIndex() && !atom->isUnknown())
        count += 1 + countDivisionsOfIndices(atom->lhs);
    }
  }
  return count;
}

Size LoopNest::abbreviate(Size index, Size extent) {
  constexpr int mostDivisions = 32;
  return countDivisionsOfIndices(index) > mostDivisions
             ? bind(evaluate(index), extent)
             : index;
}

//===----------------------------------------------------------------------===//
// Scopes
//===----------------------------------------------------------------------===//

unsigned LoopNest::depthOf(ArrayRef<Size> sizes) const {
  unsigned depth = 0;
  for (Size size : sizes)
    size.forEachUnknown([&](const Size::Atom *unknown) {
      if (auto found = bindings.find(unknown); found != bindings.end())
        depth = std::max(depth, found->second.depth);
    });
  return depth;
}

unsigned LoopNest::depthOf(ArrayRef<Val> values) const {
  for (unsigned depth = scopes.size() - 1; depth > 0; --depth)
    for (Val value : values)
      if (value.get().getParentBlock() == scopes[depth].block)
        return depth;
  return 0;
}

double LoopNest::countTypically(Size size) {
  constexpr int64_t length = 96;
  Size value = size.substitute([](const Size::Atom *) { return length; });
  return double(std::max<int64_t>(value.getValue(), 0));
}

Vals LoopNest::inScope(double trips, function_ref<Vals()> body) {
  scopes.push_back({builder.getInsertionBlock(), countRuns() * trips});
  Vals results = body();
  scopes.pop_back();
  return results;
}

Val LoopNest::at(unsigned depth, function_ref<Val()> build) {
  if (depth + 1 >= scopes.size())
    return build();
  auto first = scopes.begin() + depth + 1;
  std::vector<Scope> inner(std::make_move_iterator(first),
                           std::make_move_iterator(scopes.end()));
  scopes.erase(first, scopes.end());
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(scopes.back().block->findAncestorOpInBlock(
      *inner.front().block->getParentOp()));
  Val result = build();
  std::ranges::move(inner, std::back_inserter(scopes));
  return result;
}

Val LoopNest::memoize(const void *tag, ArrayRef<Size> index,
                      function_ref<Val()> build) {
  Key key{tag, index};
  for (Scope &scope : scopes)
    if (auto found = scope.values.find(key); found != scope.values.end())
      return found->second;
  Val value = build();
  scopes[depthOf(value)].values.emplace(std::move(key), value);
  return value;
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Vals LoopNest::loop(Size begin, Size end, Size extent, ArrayRef<Val> inits,
                    Body body) {
  // A block of a longer loop ends at the lesser of its own end and that loop's.
  SmallVector<Size> ends{end};
  if (const Size::Atom *atom = end.getAtom();
      atom && atom->kind == Size::Atom::Kind::Min)
    ends = {atom->lhs, atom->rhs};
  Size trips = extent;
  for (Size bound : ends)
    if ((bound - begin).isConstant() &&
        countTypically(bound - begin) < countTypically(trips))
      trips = bound - begin;
  return loop(begin, end, extent, trips, inits, body);
}

Vals LoopNest::loop(Size begin, Size end, Size extent, Size mostTrips,
                    ArrayRef<Val> inits, Body body) {
  if (isKnownAtMost(end, begin))
    return Vals(inits);
  if (end - begin == 1 && isKnownAtMost(end, extent))
    return body(begin, Vals(inits));
  Val first = evaluate(begin), last = evaluate(end);
  return builder.loop(first, last, inits, [&](Val counter, Vals carried) {
    return inScope(countTypically(mostTrips), [&] {
      return body(bind(counter, extent), std::move(carried));
    });
  });
}

Vals LoopNest::loop(Size extent, ArrayRef<Val> inits, Body body,
                    int64_t mostUnrolled) {
  if (!extent.isConstant() || extent.getValue() > mostUnrolled)
    return loop(0, extent, extent, inits, body);
  Vals carried(inits);
  for (int64_t i = 0; i < extent.getValue(); ++i)
    carried = body(i, carried);
  return carried;
}

/// Adapts a body that carries nothing.
static auto carryingNothing(function_ref<void(Size)> body) {
  return [body](Size index, const Vals &) {
    body(index);
    return Vals();
  };
}

void LoopNest::loop(Size extent, function_ref<void(Size)> body,
                    int64_t mostUnrolled) {
  loop(extent, {}, carryingNothing(body), mostUnrolled);
}

void LoopNest::loop(Size begin, Size end, Size extent,
                    function_ref<void(Size)> body) {
  loop(begin, end, extent, {}, carryingNothing(body));
}

void LoopNest::tileLoop(int64_t count, function_ref<void(Size)> body) {
  loop(count, [&](Size row) {
    tile = {row, count};
    body(row);
    tile.reset();
  });
}

Vals LoopNest::unrolledLoop(Size extent, int64_t factor, ArrayRef<Val> inits,
                            Body body) {
  Size groups = floorDiv(extent, factor), done = groups * factor;
  Vals result = loop(groups, inits, [&](Size group, Vals carried) {
    for (int64_t i = 0; i < factor; ++i)
      carried = body(group * factor + i, carried);
    return carried;
  });
  return loop(
      extent - done, result,
      [&](Size i, const Vals &carried) { return body(done + i, carried); },
      factor);
}

void LoopNest::blockLoop(int64_t extent, int64_t size,
                         function_ref<void(Size, int64_t)> body) {
  loop(extent / size, [&](Size block) { body(block * size, size); });
  if (extent % size)
    body(extent / size * size, extent % size);
}

Vals LoopNest::loopWhile(ArrayRef<Val> inits,
                         function_ref<Val(const Vals &)> condition,
                         function_ref<Vals(Vals)> body) {
  return builder.loopWhile(inits, condition, [&](Vals carried) {
    return inScope(1, [&] { return body(std::move(carried)); });
  });
}

void LoopNest::when(Val condition, function_ref<void()> body) {
  builder.when(condition, [&] {
    inScope(1, [&] {
      body();
      return Vals();
    });
  });
}

Vals LoopNest::when(Val condition, ArrayRef<Val> otherwise,
                    function_ref<Vals()> body) {
  return builder.when(condition, otherwise, [&] { return inScope(1, body); });
}

void LoopNest::within(Size index, Size extent, function_ref<void(Size)> body) {
  Val value = evaluate(index);
  when(unsignedLess(value, evaluate(extent)),
       [&] { body(bindInScope(value, extent)); });
}

Vals LoopNest::stridedLoop(Size first, int64_t step, Size extent,
                           ArrayRef<Val> inits, Body body) {
  constexpr int64_t mostUnrolled = 4;
  auto visit = [&](Size i, const Vals &carried) {
    return body(bind(evaluate(i * step + first), extent), carried);
  };
  if (mod(extent, step) == 0)
    return loop(floorDiv(extent, step), inits, visit, mostUnrolled);
  // The counter must stay an index, so that loads stay inside the loop.
  return loop(0, ceilDiv(extent - first, step), ceilDiv(extent, step) + 1,
              inits, visit);
}

void LoopNest::stridedLoop(Size first, int64_t step, Size extent,
                           function_ref<void(Size)> body) {
  stridedLoop(first, step, extent, {}, carryingNothing(body));
}

Size LoopNest::countBlocks(Size extent, unsigned lanes, int64_t blockVectors) {
  return max(ceilDiv(floorDiv(extent, lanes), blockVectors), 1);
}

/// Handles the remainder after the whole vectors: as one narrow vector if its
/// length is known, and else as a scalar loop. Neither needs a mask.
Vals LoopNest::finishVectorLoop(Size extent, unsigned lanes,
                                ArrayRef<Val> inits, Body body) {
  Size done = floorDiv(extent, lanes) * lanes;
  std::optional<int64_t> rest = (extent - done).getConstant();
  if (!rest)
    return loop(done, extent, extent, min(extent, lanes - 1), inits, body);
  return *rest ? body(done + lane(*rest), Vals(inits)) : Vals(inits);
}

Vals LoopNest::vectorLoop(Size extent, unsigned lanes, ArrayRef<Val> inits,
                          Body body) {
  Vals carried = loop(
      floorDiv(extent, lanes), inits,
      [&](Size i, const Vals &values) {
        return body(i * lanes + lane(lanes), values);
      },
      /*mostUnrolled=*/2);
  return finishVectorLoop(extent, lanes, carried, body);
}

void LoopNest::vectorLoop(Size extent, unsigned lanes,
                          function_ref<void(Size)> body) {
  vectorLoop(extent, lanes, {}, carryingNothing(body));
}

void LoopNest::vectorLoop(Size extent, unsigned lanes, int64_t blockVectors,
                          Size block, function_ref<void(Size)> body) {
  Size blocks = countBlocks(extent, lanes, blockVectors);
  if (blocks == 1) {
    vectorLoop(extent, lanes, body);
    return;
  }
  Size vectors = floorDiv(extent, lanes), first = block * blockVectors;
  loop(first, min(first + blockVectors, vectors), vectors,
       [&](Size i) { body(i * lanes + lane(lanes)); });
  if (mod(extent, lanes) != 0)
    when(eq(evaluate(block), evaluate(blocks - 1)),
         [&] { finishVectorLoop(extent, lanes, {}, carryingNothing(body)); });
}
