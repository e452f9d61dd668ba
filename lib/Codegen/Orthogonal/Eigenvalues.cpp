//===- Eigenvalues.cpp - The spectrum of a symmetric matrix ---------------===//
//
// Reflectors make the matrix tridiagonal, and the implicit QL iteration then
// clears the entries beside its diagonal. Each choice that decides the sign of
// a vector is LAPACK's.
//
//===----------------------------------------------------------------------===//

#include "Band.h"

using namespace braze;
using namespace braze::codegen;

namespace {
class EigenSolver {
public:
  EigenSolver(Workspace &space, Size size);

  void generate();

private:
  void tridiagonalize();
  /// Finds the first negligible off-diagonal entry from `start` on, zeroes it
  /// and returns its position. Returns `end` if there is none.
  Val findSplit(const Band &band, Val start, Val end) const;
  /// Diagonalizes the block of two at `low`.
  void solvePair(Val low) const;
  /// One step of the iteration, on the positions from `first` to `last`.
  void sweep(const Band &band, Val first, Val last) const;
  /// Returns what is left of the budget of sweeps.
  Val iterate(const Band &band, Val end, Val budget) const;

  Workspace &space;
  CodeBuilder &builder;
  Band whole;
  Val zero, count;
  /// Whether the matrix is the caller's with both axes reversed.
  bool isMirrored;
  Rows vectors, matrix;
};
} // namespace

EigenSolver::EigenSolver(Workspace &space, Size size)
    : space(space), builder(space.getBuilder()), whole(space),
      zero(builder.integer(0)), count(space.evaluate(size)),
      isMirrored(space.getOption("mirrored")) {
  Val kept = space.getOption("vectors") ? count : zero;
  vectors = {zero + 2, kept, kept};
  matrix = {kept + 2, count, count};
}

void EigenSolver::tridiagonalize() {
  Row weights = space.getRow(matrix, count),
      w = space.getRow(matrix, count + 1);
  space.copyRows(matrix.first);
  space.forEach(zero, count - 1, [&](Val k) {
    Row v = space.getRow(matrix, k);
    Val from = k + 1;
    whole.setDiagonal(k, space.get(v, k));
    auto [weight, image] = space.makeReflector(v, v, from, count);
    whole.setEdge(k, image);
    space.set(weights, k, weight);
    // Reflecting both sides subtracts `v * w^T + w * v^T` from the matrix.
    space.clear(w, from, count);
    space.forEach(from, count, [&](Val i) {
      space.set(w, i,
                space.dot(space.getRow(matrix, i), v, from, count) * weight);
    });
    space.addScaled(w, {{v, space.dot(w, v, from, count) * weight * -0.5}},
                    from, count);
    space.forEach(from, count, [&](Val i) {
      space.addScaled(space.getRow(matrix, i),
                      {{w, -space.get(v, i)}, {v, -space.get(w, i)}}, from,
                      count);
    });
  });
  whole.setDiagonal(count - 1,
                    space.get(space.getRow(matrix, count - 1), count - 1));

  space.setUnits(vectors);
  space.forEach(zero + 1, vectors.count, [&](Val step) {
    Val k = count - 1 - step;
    space.reflect(vectors, k + 1, space.getRow(matrix, k),
                  space.get(weights, k), k + 1);
  });
}

Val EigenSolver::findSplit(const Band &band, Val start, Val end) const {
  double roundoff = band.getRoundoff(), least = band.getNegligible();
  auto goesOn = [&](const Vals &x) {
    // The last position stands in for those past it, which must not be read.
    Val i = min(x[0], end - 1), edge = band.edge(i);
    Val scale = abs(band.diagonal(i) * band.diagonal(i + 1));
    return (x[0] < end) &
           (edge * edge > scale * (roundoff * roundoff) + least * least);
  };
  Val found = builder.loopWhile(
      start, goesOn, [](const Vals &x) { return Vals{x[0] + 1}; })[0];
  builder.when(found < end, [&] {
    band.setEdge(found, builder.number(0, space.getDType()));
  });
  return found;
}

void EigenSolver::solvePair(Val low) const {
  Val first = isMirrored ? low + 1 : low, second = isMirrored ? low : low + 1;
  Val a = whole.diagonal(first), b = whole.edge(low),
      c = whole.diagonal(second);
  Val sum = a + c, gap = a - c, twice = b + b,
      root = sqrt(multiplyAdd(gap, gap, twice * twice));
  Val outer = (sum + select(sum < 0, -root, root)) * 0.5,
      far = gap + select(gap < 0, -root, root), isSteep = abs(far) > abs(twice);
  Val slope = -select(isSteep, twice / far, far / twice),
      unit = 1 / sqrt(slope * slope + 1);
  Val x = select(isSteep, slope * unit, unit),
      y = select(isSteep, unit, slope * unit), isTurned = eq(sum < 0, gap < 0);
  space.rotate(vectors, first, second,
               {select(isTurned, -y, x), select(isTurned, x, y)});
  whole.setDiagonal(first, outer);
  whole.setDiagonal(second, a / outer * c - b / outer * b);
  whole.setEdge(low, b.like(0));
}

void EigenSolver::sweep(const Band &band, Val first, Val last) const {
  // Wilkinson's shift, from the block of two at the end that converges.
  Val top = band.diagonal(first), edge = band.edge(first),
      half = (band.diagonal(first + 1) - top) * 0.5;
  Val shift =
      top - edge * edge /
                (half + copySign(sqrt(multiplyAdd(half, half, edge * edge)),
                                 select(eq(half, 0), edge, half)));
  Val one = top.like(1);
  auto chase = [&](Val step, const Vals &x) {
    Val i = last - 1 - step, own = band.edge(i), kept = x[1] * own;
    auto [turn, image] = band.clear(x[0], x[2] * own, /*keepsSign=*/false);
    builder.when(step > 0, [&] { band.setEdge(i + 1, image); });
    Val below = band.diagonal(i + 1) - x[3],
        mixed = (band.diagonal(i) - below) * turn.sine +
                turn.cosine * (kept + kept),
        change = turn.sine * mixed;
    band.setDiagonal(i + 1, below + change);
    space.rotate(vectors, band.locate(i), band.locate(i + 1),
                 {turn.cosine, -turn.sine});
    return Vals{turn.cosine * mixed - kept, turn.cosine, turn.sine, change};
  };
  Vals end =
      builder.loop(zero, last - first,
                   {band.diagonal(last) - shift, one, one, top.like(0)}, chase);
  band.setDiagonal(first, band.diagonal(first) - end[3]);
  band.setEdge(first, end[0]);
}

Val EigenSolver::iterate(const Band &band, Val end, Val budget) const {
  return builder.loopWhile(
      {zero, budget}, [&](const Vals &x) { return (x[0] < end) & (x[1] > 0); },
      [&](const Vals &x) {
        Val first = x[0], last = findSplit(band, first, end),
            isLong = last > first + 1;
        builder.when(eq(last, first + 1), [&] {
          solvePair(min(band.locate(first), band.locate(last)));
        });
        builder.when(isLong, [&] { sweep(band, first, last); });
        return Vals{select(isLong, first, last + 1),
                    x[1] - isLong.to(DType::Int64)};
      })[1];
}

void EigenSolver::generate() {
  constexpr double sweepsForEach = 30;
  tridiagonalize();
  builder.loopWhile(
      {zero, count * sweepsForEach},
      [&](const Vals &x) { return (x[0] < count - 1) & (x[1] > 0); },
      [&](const Vals &x) {
        // The end with the smaller diagonal converges first.
        Val low = x[0], high = findSplit(whole, low, count - 1),
            start = abs(whole.diagonal(low)), end = abs(whole.diagonal(high));
        Band band =
            whole.along(low, high, isMirrored ? end <= start : end < start);
        return Vals{high + 1, iterate(band, high - low, x[1])};
      });
  whole.sort(count, /*isDescending=*/false, vectors);
}

void codegen::findEigenvalues(Workspace &space, Size count) {
  EigenSolver(space, count).generate();
}
