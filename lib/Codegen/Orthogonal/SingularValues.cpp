//===- SingularValues.cpp - The singular value decomposition --------------===//
//
// Reflectors make the matrix bidiagonal, and Demmel and Kahan's form of the QR
// iteration then clears the entries beside its diagonal. Each choice that
// decides the sign of a vector is LAPACK's.
//
//===----------------------------------------------------------------------===//

#include "Band.h"

#include <cmath>

using namespace braze;
using namespace braze::codegen;

namespace {
/// The decomposition of the triangle `[[f, g], [0, h]]`, whose `g` is not zero.
struct Triangle {
  Triangle(Val f, Val g, Val h, double roundoff);

  /// The two singular values, which may be negative here.
  Val least, greatest;
  Rotation left, right;
};

/// The vectors on the side that a sweep rotates first, and on the other.
struct Sides {
  Rows first, second;
};

class SingularSolver {
public:
  SingularSolver(Workspace &space, Size rows, Size length);

  void generate();

private:
  void bidiagonalize();
  /// Rotates a lower bidiagonal matrix into an upper one.
  void raise() const;
  /// A lower bound on the least singular value of the first `end + 1`
  /// positions. With `splits`, a negligible edge is cleared, and the bound is
  /// then negative.
  Val bound(const Band &band, Val end, bool splits) const;
  void solvePair(Val low) const;
  void sweepUnshifted(const Band &band, Val end, const Sides &sides) const;
  void sweep(const Band &band, Val end, Val shift, const Sides &sides) const;
  /// One step on a block whose greatest entry is `top`.
  void advance(Val low, Val high, Val top, Val isReversed) const;
  void iterate() const;

  Workspace &space;
  CodeBuilder &builder;
  Band whole;
  Val zero, count;
  double tolerance;
  /// The vectors that are as long as the rows, and the others.
  Rows longs, shorts;
  /// `longs` and `shorts` again, or swapped if the matrix is wide.
  Rows lefts, rights;
  /// The matrix, and the reflectors of its short side.
  Rows matrix, across;
};
} // namespace

static Val signOf(Val x) { return copySign(x.like(1), x); }

Triangle::Triangle(Val f, Val g, Val h, double roundoff) {
  Val isSwapped = abs(h) > abs(f), big = select(isSwapped, h, f),
      small = select(isSwapped, f, h);
  Val gap = (abs(big) - abs(small)) / abs(big), ratio = g / big, rest = 2 - gap;
  Val outer = sqrt(rest * rest + ratio * ratio),
      inner = sqrt(gap * gap + ratio * ratio), mean = (outer + inner) * 0.5;
  Val slope = (ratio / (outer + rest) + ratio / (inner + gap)) * (mean + 1),
      norm = sqrt(slope * slope + 4);
  Rotation second{2 / norm, slope / norm},
      first{(second.cosine + second.sine * ratio) / mean,
            small / big * second.sine / mean};
  // If `g` is far greater than `f` and `h`, the formulas above would overflow.
  Val isLopsided = abs(big) < abs(g) * roundoff, one = f.like(1);
  first = {select(isLopsided, one, first.cosine),
           select(isLopsided, small / g, first.sine)};
  second = {select(isLopsided, big / g, second.cosine),
            select(isLopsided, one, second.sine)};
  greatest = select(isLopsided, abs(g), abs(big) * mean);
  least = select(isLopsided, abs(big / g) * abs(small), abs(small) / mean);

  auto choose = [&](Rotation own, Rotation other) {
    return Rotation{select(isSwapped, other.sine, own.cosine),
                    select(isSwapped, other.cosine, own.sine)};
  };
  left = choose(first, second);
  right = choose(second, first);
  // The greatest entry tells the sign most surely.
  Val sign = select(
      abs(g) > abs(big), signOf(right.sine) * signOf(left.cosine) * signOf(g),
      select(isSwapped, signOf(right.sine) * signOf(left.sine) * signOf(h),
             signOf(right.cosine) * signOf(left.cosine) * signOf(f)));
  greatest = greatest * sign;
  least = least * sign * signOf(f) * signOf(h);
}

SingularSolver::SingularSolver(Workspace &space, Size rows, Size length)
    : space(space), builder(space.getBuilder()), whole(space),
      zero(builder.integer(0)), count(space.evaluate(rows)),
      tolerance(
          whole.getRoundoff() *
          std::clamp(std::pow(whole.getRoundoff(), -0.125), 10.0, 100.0)) {
  int64_t wanted = space.getOption("vectors");
  Val side = space.evaluate(length), kept = wanted ? count : zero;
  shorts = {zero + 2, kept, kept};
  longs = {kept + 2, wanted == 2 ? side : kept, wanted ? side : zero};
  matrix = {longs.first + longs.count, count, side};
  across = {matrix.first + count, count, count};
  bool isWide = space.getOption("wide");
  lefts = isWide ? shorts : longs;
  rights = isWide ? longs : shorts;
}

void SingularSolver::bidiagonalize() {
  Row weights = space.getRow(across, count),
      weightsAcross = space.getRow(across, count + 1),
      mixed = space.getRow(across, count + 2);
  space.copyRows(matrix.first);
  space.forEach(zero, count, [&](Val k) {
    Row v = space.getRow(matrix, k), u = space.getRow(across, k);
    Val next = k + 1;
    auto [weight, image] = space.makeReflector(v, v, k, matrix.length);
    whole.setDiagonal(k, image);
    space.set(weights, k, weight);
    space.reflect(matrix, next, v, weight, k);
    builder.when(next < count, [&] {
      space.forEach(next, count, [&](Val i) {
        space.set(u, i, space.get(space.getRow(matrix, i), k));
      });
      Workspace::Reflection other = space.makeReflector(u, u, next, count);
      whole.setEdge(k, other.image);
      space.set(weightsAcross, k, other.weight);
      space.clear(mixed, next, matrix.length);
      space.forEach(next, count, [&](Val i) {
        space.addScaled(mixed, {{space.getRow(matrix, i), space.get(u, i)}},
                        next, matrix.length);
      });
      space.forEach(next, count, [&](Val i) {
        space.addScaled(space.getRow(matrix, i),
                        {{mixed, -space.get(u, i) * other.weight}}, next,
                        matrix.length);
      });
    });
  });

  space.setUnits(longs);
  space.setUnits(shorts);
  space.forEach(zero, shorts.count, [&](Val step) {
    Val k = count - 1 - step;
    space.reflect(longs, k, space.getRow(matrix, k), space.get(weights, k), k);
    space.reflect(shorts, k + 1, space.getRow(across, k),
                  space.get(weightsAcross, k), k + 1);
  });
}

void SingularSolver::raise() const {
  space.forEach(zero, count - 1, [&](Val i) {
    auto [turn, image] = whole.clear(whole.diagonal(i), whole.edge(i), true);
    Val next = whole.diagonal(i + 1);
    whole.setDiagonal(i, image);
    whole.setEdge(i, turn.sine * next);
    whole.setDiagonal(i + 1, turn.cosine * next);
    space.rotate(lefts, i, i + 1, turn);
  });
}

Val SingularSolver::bound(const Band &band, Val end, bool splits) const {
  Val start = abs(band.diagonal(zero));
  auto visit = [&](const Vals &x) {
    Val edge = abs(band.edge(x[0])), least = x[2];
    Val next = abs(band.diagonal(x[0] + 1)) *
               select(eq(edge, 0), edge.like(1), x[1] / (x[1] + edge));
    least = select(next < least, next, least);
    if (splits) {
      Val isSmall = edge <= x[1] * tolerance;
      builder.when(isSmall, [&] { band.setEdge(x[0], edge.like(0)); });
      least = select(isSmall, edge.like(-1), least);
    }
    return Vals{x[0] + 1, next, least};
  };
  return builder.loopWhile(
      {zero, start, start},
      [&](const Vals &x) { return (x[0] < end) & (x[2] >= 0); }, visit)[2];
}

void SingularSolver::solvePair(Val low) const {
  Triangle found(whole.diagonal(low), whole.edge(low), whole.diagonal(low + 1),
                 whole.getRoundoff());
  whole.setDiagonal(low, found.greatest);
  whole.setDiagonal(low + 1, found.least);
  whole.setEdge(low, found.least.like(0));
  space.rotate(lefts, low, low + 1, found.left);
  space.rotate(rights, low, low + 1, found.right);
}

/// The zero-shift sweep subtracts nothing, so tiny singular values stay
/// accurate.
void SingularSolver::sweepUnshifted(const Band &band, Val end,
                                    const Sides &sides) const {
  Val one = builder.number(1, space.getDType());
  Vals last =
      builder.loop(zero, end, {one, one, one}, [&](Val i, const Vals &x) {
        auto [first, image] =
            band.clear(band.diagonal(i) * x[0], band.edge(i), true);
        Val behind = x[2] * image;
        builder.when(i > 0, [&] { band.setEdge(i - 1, behind); });
        auto [second, own] =
            band.clear(x[1] * image, band.diagonal(i + 1) * first.sine, true);
        band.setDiagonal(i, own);
        space.rotate(sides.first, band.locate(i), band.locate(i + 1), first);
        space.rotate(sides.second, band.locate(i), band.locate(i + 1), second);
        return Vals{first.cosine, second.cosine, second.sine};
      });
  Val rest = band.diagonal(end) * last[0];
  band.setDiagonal(end, rest * last[1]);
  band.setEdge(end - 1, rest * last[2]);
}

void SingularSolver::sweep(const Band &band, Val end, Val shift,
                           const Sides &sides) const {
  auto chase = [&](Val i, const Vals &x) {
    auto [first, behind] = band.clear(x[0], x[1], true);
    builder.when(i > 0, [&] { band.setEdge(i - 1, behind); });
    Val own = band.diagonal(i), edge = band.edge(i),
        next = band.diagonal(i + 1);
    auto [second, image] = band.clear(first.cosine * own + first.sine * edge,
                                      first.sine * next, true);
    edge = first.cosine * edge - first.sine * own;
    next = first.cosine * next;
    band.setDiagonal(i, image);
    band.setDiagonal(i + 1, second.cosine * next - second.sine * edge);
    Vals bulge = builder.when(i + 1 < end, own.like(0), [&] {
      Val ahead = band.edge(i + 1);
      band.setEdge(i + 1, second.cosine * ahead);
      return Vals{second.sine * ahead};
    });
    space.rotate(sides.first, band.locate(i), band.locate(i + 1), first);
    space.rotate(sides.second, band.locate(i), band.locate(i + 1), second);
    return Vals{second.cosine * edge + second.sine * next, bulge[0]};
  };
  Val top = band.diagonal(zero);
  Vals last = builder.loop(
      zero, end,
      {(abs(top) - shift) * (signOf(top) + shift / top), band.edge(zero)},
      chase);
  band.setEdge(end - 1, last[0]);
}

void SingularSolver::advance(Val low, Val high, Val top, Val isReversed) const {
  Band band = whole.along(low, high, isReversed);
  auto choose = [&](const Rows &own, const Rows &other) {
    return Rows{select(isReversed, other.first, own.first), own.count,
                select(isReversed, other.length, own.length)};
  };
  Sides sides{choose(rights, lefts), choose(lefts, rights)};
  Val end = high - low, edge = band.edge(end - 1),
      hasConverged = abs(edge) <= abs(band.diagonal(end)) * tolerance;
  builder.when(hasConverged, [&] { band.setEdge(end - 1, edge.like(0)); });
  Val least = builder.when(~hasConverged, edge.like(-1), [&] {
    return Vals{bound(band, end, /*splits=*/true)};
  })[0];
  builder.when(least >= 0, [&] {
    double roundoff = whole.getRoundoff();
    Val shift =
        abs(Triangle(band.diagonal(end - 1), edge, band.diagonal(end), roundoff)
                .least);
    // The shift is skipped if it would make the least singular value
    // inaccurate, or is too small to matter.
    Val isUnshifted = (count.to(top.getDType()) * tolerance * least <=
                       top * std::max(roundoff, tolerance / 100)) |
                      (shift < abs(band.diagonal(zero)) * std::sqrt(roundoff));
    builder.when(isUnshifted, [&] { sweepUnshifted(band, end, sides); });
    builder.when(~isUnshifted, [&] { sweep(band, end, shift, sides); });
  });
}

void SingularSolver::iterate() const {
  constexpr double stepsForEach = 40;
  Val floor = max(bound(whole, count - 1, /*splits=*/false) * tolerance /
                      sqrt(count.to(space.getDType())),
                  whole.getNegligible());
  // The state is the last position that has not converged, the steps left, and
  // the two ends and the direction of the block that was swept last.
  auto step = [&](const Vals &x) {
    Val high = x[0];
    Vals block = builder.loopWhile(
        {high, abs(whole.diagonal(high))},
        [&](const Vals &y) {
          return (y[0] > 0) & (abs(whole.edge(max(y[0] - 1, 0))) > floor);
        },
        [&](const Vals &y) {
          Val i = y[0] - 1;
          return Vals{
              i, max(y[1], max(abs(whole.diagonal(i)), abs(whole.edge(i))))};
        });
    Val low = block[0], isLong = low < high - 1;
    builder.when(low > 0, [&] { whole.setEdge(low - 1, floor.like(0)); });
    builder.when(eq(low, high - 1), [&] { solvePair(low); });
    // A new block is swept towards its smaller end.
    Val isReversed =
        select((low > x[3]) | (high < x[2]),
               abs(whole.diagonal(low)) < abs(whole.diagonal(high)), x[4]);
    builder.when(isLong, [&] { advance(low, high, block[1], isReversed); });
    return Vals{select(isLong, high, low - 1), x[1] - isLong.to(DType::Int64),
                select(isLong, low, x[2]), select(isLong, high, x[3]),
                select(isLong, isReversed, x[4])};
  };
  builder.loopWhile(
      {count - 1, count * stepsForEach, zero - 1, zero - 1, zero < zero},
      [](const Vals &x) { return (x[0] > 0) & (x[1] > 0); }, step);
}

void SingularSolver::generate() {
  bidiagonalize();
  if (space.getOption("wide"))
    raise();
  iterate();
  space.forEach(zero, count, [&](Val i) {
    Val value = whole.diagonal(i);
    Row vector = space.getRow(rights, i);
    whole.setDiagonal(i, abs(value));
    builder.when(value < 0, [&] {
      space.addScaled(vector, {{vector, value.like(-2)}}, zero, rights.length);
    });
  });
  whole.sort(count, /*isDescending=*/true, {lefts, rights});
}

void codegen::findSingularValues(Workspace &space, Size count, Size length) {
  SingularSolver(space, count, length).generate();
}
