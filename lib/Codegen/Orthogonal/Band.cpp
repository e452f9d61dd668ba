//===- Band.cpp - A matrix of two diagonals, in a workspace ---------------===//

#include "Band.h"

using namespace braze;
using namespace braze::codegen;

Band::Band(const Workspace &space)
    : space(&space), origin(space.getBuilder().integer(0)),
      step(origin.like(1)) {
  diagonals = space.getRow(origin);
  edges = space.getRow(step);
}

Band Band::along(Val low, Val high, Val isReversed) const {
  Band other = *this;
  other.origin = select(isReversed, high, low);
  other.step = select(isReversed, low.like(-1), low.like(1));
  return other;
}

double Band::getRoundoff() const {
  return space->getDType() == DType::Float64 ? 0x1p-53 : 0x1p-24;
}

double Band::getNegligible() const {
  return space->getDType() == DType::Float64 ? 0x1p-460 : 0x1p-50;
}

std::pair<Rotation, Val> Band::clear(Val f, Val g, bool keepsSign) const {
  Val square = multiplyAdd(f, f, g * g), root = sqrt(square);
  Val image = keepsSign ? copySign(root, f)
                        : select(abs(f) > abs(g), copySign(root, f), root);
  // A square this small has lost digits to underflow, and `g` is negligible.
  Val isIdle =
      eq(g, 0) | (square < getNegligible() * getNegligible() * 0x1p-24);
  return {{select(isIdle, f.like(1), f / image),
           select(isIdle, f.like(0), g / image)},
          select(isIdle, f, image)};
}

void Band::sort(Val count, bool isDescending, ArrayRef<Rows> vectors) const {
  CodeBuilder &builder = space->getBuilder();
  space->forEach(count.like(0), count - 1, [&](Val i) {
    Val own = diagonal(i);
    Vals best = builder.loop(i + 1, count, {i, own}, [&](Val k, const Vals &x) {
      Val other = diagonal(k),
          wins = isDescending ? other > x[1] : other < x[1];
      return Vals{select(wins, k, x[0]), select(wins, other, x[1])};
    });
    setDiagonal(best[0], own);
    setDiagonal(i, best[1]);
    for (const Rows &rows : vectors)
      space->exchange(rows, i, best[0]);
  });
}
