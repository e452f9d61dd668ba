//===- LoopMemory.cpp - Indices, loads and stores in a loop nest ----------===//

#include "braze/Codegen/LoopNest.h"

using namespace braze;
using namespace braze::codegen;

static constexpr std::string_view laneName = "lane";

Size LoopNest::lane(unsigned lanes) const {
  return lanes == 1 ? 0 : getSizeTable().getIndex(laneName, lanes);
}

unsigned LoopNest::countLanes(const Size::Atom *unknown) const {
  if (unknown->kind == Size::Atom::Kind::Index && unknown->name == laneName)
    return unknown->lhs.getValue();
  return bindings.at(unknown).value.getLanes();
}

unsigned LoopNest::countLanes(ArrayRef<Size> sizes) const {
  unsigned lanes = 1;
  for (Size size : sizes)
    size.forEachUnknown([&](const Size::Atom *unknown) {
      lanes = std::max(lanes, countLanes(unknown));
    });
  return lanes;
}

Size LoopNest::inLane(Size size, unsigned lane) const {
  return size.substitute([&](const Size::Atom *unknown) -> std::optional<Size> {
    if (countLanes(unknown) == 1)
      return std::nullopt;
    auto found = bindings.find(unknown);
    return found == bindings.end() ? Size(lane) : found->second.lanes[lane];
  });
}

std::pair<Size, Size> LoopNest::splitInnermost(Size size) const {
  unsigned depth = depthOf(size);
  Size inner = 0;
  for (const Size::Term &term : size.getTerms())
    if (Size part = Size::of(term); depthOf(part) == depth)
      inner = inner + part;
  return {size - inner, inner};
}

Val LoopNest::evaluate(Size size) {
  return memoize(nullptr, size, [&] {
    return at(depthOf(size), [&] {
      if (unsigned lanes = countLanes(size); lanes > 1) {
        Size first = inLane(size, 0), steps = size - first;
        if (first != 0 && steps == lane(lanes))
          return evaluate(steps) + evaluate(first);
        Vals values;
        for (unsigned i = 0; i < lanes; ++i)
          values.push_back(evaluate(inLane(size, i)));
        return builder.fromLanes(values);
      }
      if (auto [outer, inner] = splitInnermost(size); outer != 0 && inner != 0)
        return evaluate(inner) + evaluate(outer);
      return builder.computeSize(
          size, [&](Size part) { return evaluate(part); },
          [&](const Size::Atom *unknown) {
            return bindings.at(unknown).value;
          });
    });
  });
}

Value LoopNest::address(Value base, DType dtype, Size offset) {
  // The constant comes last, where it becomes the instruction's displacement.
  Size variable = offset - offset.getConstantTerm();
  if (variable != 0) {
    auto [outer, inner] = splitInnermost(variable);
    base = builder.advance(address(base, dtype, outer), dtype, evaluate(inner));
  }
  return builder.advance(base, dtype, offset.getConstantTerm());
}

static bool isAligned(Size offset, int64_t lanes) {
  return offset.getConstantTerm() % lanes == 0 &&
         llvm::all_of(offset.getTerms(), [&](const Size::Term &term) {
           return term.coefficient % lanes == 0;
         });
}

/// Loads lanes that lie close together by shuffling a few contiguous loads that
/// cover them all.
Val LoopNest::loadByShuffle(Value base, DType dtype, Size offset) {
  constexpr int64_t mostVectors = 4;
  auto lanes = int64_t(countLanes(offset));
  Size first = inLane(offset, 0);
  Axes places;
  for (int64_t i = 0; i < lanes; ++i) {
    std::optional<int64_t> place = (inLane(offset, i) - first).getConstant();
    if (!place || std::abs(*place) >= mostVectors * lanes)
      return {};
    places.push_back(*place);
  }
  auto [least, most] = std::ranges::minmax(places);
  int64_t span = most - least + 1;
  // If the lanes hold only two distinct elements, scalar loads are as fast.
  if (dtype == DType::Bool || llvm::all_of(places, [&](int64_t place) {
        return place == least || place == most;
      }))
    return {};

  // The last load overlaps the one before it, and so stays inside the buffer.
  auto width = int64_t(llvm::bit_floor(uint64_t(std::min(span, lanes))));
  Vals parts;
  for (int64_t start = 0; start < span; start += width)
    parts.push_back(builder.load(
        address(base, dtype, first + least + std::min(start, span - width)),
        dtype, width));
  for (int64_t &place : places) {
    place -= least;
    if (place >= span / width * width)
      place += std::ssize(parts) * width - span;
  }
  return shuffle(parts, places);
}

Val LoopNest::loadFromTile(Value base, DType dtype, Size offset) {
  constexpr int64_t mostSide = 8;
  unsigned depth = tile ? depthOf(tile->row) : 0;
  if (!tile || depthOf(offset - tile->row) >= depth)
    return {};
  Size origin = offset - tile->row;
  int64_t lanes = countLanes(offset), side = std::min(tile->count, mostSide);
  auto pitch = int64_t(llvm::alignTo(lanes, side));
  DType stored = dtype == DType::Bool ? DType::UInt8 : dtype;
  Value &buffer = tile->buffers[{base.getAsOpaquePointer(), {origin}}];
  auto fill = [&] {
    for (int64_t column = 0; column < lanes; column += side) {
      for (int64_t row = 0; row < tile->count; row += side) {
        Vals square;
        for (int64_t i = column; i < column + side; ++i)
          square.push_back(builder.load(
              address(base, stored,
                      inLane(origin, std::min(i, lanes - 1)) + row),
              stored, side));
        for (auto [i, line] : llvm::enumerate(transpose(square)))
          builder.store(builder.advance(buffer, stored,
                                        (row + int64_t(i)) * pitch + column),
                        line);
      }
    }
    return Val();
  };
  if (!buffer) {
    buffer = builder.allocateLocal(stored, tile->count * pitch);
    at(depth - 1, fill);
  }
  return load(buffer, dtype, tile->row * pitch + lane(lanes));
}

Val LoopNest::load(Value base, DType dtype, Size offset) {
  unsigned lanes = countLanes(offset);
  Size first = lanes == 1 ? offset : inLane(offset, 0);
  if (offset - first == lane(lanes))
    return builder.load(address(base, dtype, first), dtype, lanes,
                        isAligned(first, lanes));
  if (builder.getTraits().hasShuffles)
    for (auto method : {&LoopNest::loadByShuffle, &LoopNest::loadFromTile})
      if (Val loaded = (this->*method)(base, dtype, offset))
        return loaded;
  Vals values;
  for (unsigned i = 0; i < lanes; ++i)
    values.push_back(load(base, dtype, inLane(offset, i)));
  return builder.fromLanes(values);
}

void LoopNest::store(Value base, Size offset, Val value) {
  unsigned lanes = countLanes(offset);
  Size first = lanes == 1 ? offset : inLane(offset, 0);
  if (offset - first == lane(lanes)) {
    Value target = address(base, value.getDType(), first);
    builder.store(target, value.splat(lanes), isAligned(first, lanes));
    return;
  }
  for (unsigned i = 0; i < lanes; ++i)
    store(base, inLane(offset, i), value.lane(i));
}
