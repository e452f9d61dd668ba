//===- Factorizations.cpp - LU, Cholesky and linear systems ---------------===//

#include "Rules/Families.h"
#include "Rules/LinearAlgebra/Matrices.h"

using namespace braze;
using namespace braze::rules;

namespace {
/// `PA = LU` in LAPACK's form, for a batch of matrices.
struct Factors {
  /// U, and below its diagonal L, whose own diagonal is ones.
  Tensor packed;
  /// Step `k` exchanged row `k` with row `pivots[k] - 1`.
  Tensor pivots;
  /// The 1-based index of the first zero pivot, or 0 if there is none.
  Tensor info;
};
} // namespace

static void expectRegular(Tensor info) {
  requireAll(eq(info, 0),
             "a matrix is singular or not positive-definite, from row {} on",
             {info});
}

/// The 1-based index of the first true element of `fails`, or 0 if there is
/// none.
static Tensor findFailure(Tensor fails) {
  Size steps = fails.size(-1);
  Tensor first =
      reduce(Combine::Min, where(fails, iota(fails.shape(), -1), steps), {-1});
  return where(first < steps, first + 1, 0).to(DType::Int32);
}

/// The composites in this file loop over single rows or columns. A back end may
/// work in blocks instead.
static Tensor solveLower(Tensor a, Tensor b, bool hasUnitDiagonal) {
  auto body = [&](const Tensors &given) {
    Tensor lower = given[0];
    return repeat(lower.size(-1), {given[1]}, [&](Size k, const Tensors &in) {
      Tensor x = in[0], solved = slice(x, -2, k, 1);
      if (!hasUnitDiagonal)
        solved = solved / entry(lower, k);
      return Tensors{where(rowOf(x) > k, x - slice(lower, -1, k, 1) * solved,
                           where(eq(rowOf(x), k), solved, x))};
    })[0];
  };
  return b.numel() == 0
             ? b
             : composite(hasUnitDiagonal ? "solve_unit_lower" : "solve_lower",
                         {a, b}, body);
}

/// Reads only one triangle of `a`.
static Tensor solveTriangular(Tensor a, Tensor b, bool isUpper,
                              bool hasUnitDiagonal) {
  a = toSquare(a);
  alignBatches(a, b);
  b = matchSize(b, -2, a.size(-1));
  if (!isUpper)
    return solveLower(a, b, hasUnitDiagonal);
  return flip(solveLower(flip(a, {-2, -1}), flip(b, {-2}), hasUnitDiagonal),
              {-2});
}

/// Swaps row `k` with row `other`, which holds one index for each matrix in a
/// shape that broadcasts.
static Tensor exchangeRows(Tensor x, Size k, Tensor other) {
  return takeAlong(
      x, -2,
      where(eq(rowOf(x), k), other, where(eq(rowOf(x), other), k, rowOf(x))));
}

/// Gives the packed factors, and in one more row the pivots, counted from 0.
static Tensor eliminate(const Tensors &given) {
  Tensor a = given[0];
  Tensors start{a, full(withSize(a.shape(), a.rank() - 2, 1), 0, a.dtype())};
  Size steps = min(a.size(-2), a.size(-1));
  Tensors last = repeat(steps, start, [&](Size k, const Tensors &in) {
    Tensor column = abs(slice(in[0], -1, k, 1));
    column = where(rowOf(column) < k, -1, column);
    Tensor isBest = (rowOf(column) >= k) &
                    ~(column < reduce(Combine::Max, column, {-2}, true));
    Tensor best = reduce(
        Combine::Min, where(isBest, rowOf(column), a.size(-2) - 1), {-2}, true);

    Tensor x = exchangeRows(in[0], k, best), pivot = entry(x, k);
    Tensor factors = slice(x, -1, k, 1) / where(eq(pivot, 0), 1, pivot);
    Tensor below =
        where(eq(columnOf(x), k), factors, x - factors * slice(x, -2, k, 1));
    return Tensors{where((rowOf(x) > k) & (columnOf(x) >= k), below, x),
                   where(eq(columnOf(in[1]), k), best.to(a.dtype()), in[1])};
  });
  return concat(last, -2);
}

static Factors factorize(Tensor a, bool pivots = true) {
  expect(pivots, "it is not defined without pivoting");
  Shape batch = batchOf(a);
  Size rows = a.size(-2), steps = min(rows, a.size(-1));
  if (a.numel() == 0)
    return {a, full(join(batch, {steps}), 0, DType::Int32),
            full(batch, 0, DType::Int32)};
  // The composite returns its pivots as floats, and float32 is exact up to
  // 2^24.
  if (a.dtype() == DType::Float32)
    requireAtMost(rows, 1 << 24,
                  "a float32 matrix of {} rows is too tall to factorize",
                  {rows});
  Tensor both = composite("lu", {a}, eliminate),
         packed = slice(both, -2, 0, rows);
  Tensor exchanged = reshape(slice(slice(both, -2, rows, 1), -1, 0, steps),
                             join(batch, {steps}));
  return {packed, exchanged.to(DType::Int32) + 1,
          findFailure(eq(diagonalOf(packed), 0))};
}

/// `P x`, or with `isInverse` its transpose times `x`.
static Tensor applyPivots(Tensor pivots, Tensor x, bool isInverse) {
  requireAll((pivots >= 1) & (pivots <= x.size(-2)),
             "there is no row {} to pivot on", {pivots});
  if (x.numel() == 0)
    return x;
  // The swaps are applied to row indices, so that the rows move only once.
  Tensor numbers =
      iota(withSize(pivots.shape(), pivots.rank() - 1, x.size(-2)), -1);
  int64_t last = numbers.rank() - 1;
  auto exchange = [&](const Tensors &given) {
    return repeat(
        given[1].size(-1), {given[0]}, [&](Size k, const Tensors &in) {
          Tensor other = slice(given[1], -1, k, 1),
                 own = iota(in[0].shape(), -1);
          return Tensors{takeAlong(
              in[0], -1,
              where(eq(own, k), other, where(eq(own, other), k, own)))};
        })[0];
  };
  Tensor order =
      composite("exchanges", {numbers, pivots.to(DType::Int64) - 1}, exchange);
  if (isInverse)
    order = scatter(numbers, indicesLike(order, last), numbers);
  return takeAlong(x, -2, broadcastTo(unsqueeze(order, last + 1), x.shape()));
}

static Tensor solveFactored(Tensor packed, Tensor pivots, Tensor b, bool isLeft,
                            bool isTransposed) {
  if (!isLeft)
    return flipped(
        solveFactored(packed, pivots, flipped(b), true, !isTransposed));
  pivots = matchShape(pivots, join(batchOf(packed), {packed.size(-1)}));
  alignBatches(packed, b);
  b = matchSize(b, -2, packed.size(-1));
  if (!isTransposed)
    return solveTriangular(
        packed,
        solveTriangular(packed, applyPivots(pivots, b, false), false, true),
        true, false);
  packed = flipped(packed);
  return applyPivots(pivots,
                     solveTriangular(packed,
                                     solveTriangular(packed, b, false, false),
                                     true, true),
                     true);
}

static std::tuple<Tensor, Tensor, Tensor, Tensor>
solve(Tensor a, Tensor b, bool isLeft, bool checks) {
  auto [packed, pivots, info] = factorize(toSquare(a));
  if (checks)
    expectRegular(info);
  bool isVector = b.rank() == 1 || b.shape() == join(batchOf(a), {a.size(-2)});
  if (!isVector && b.rank() == a.rank() - 1) {
    Tensor differs = false;
    for (int64_t axis = 0; axis < b.rank(); ++axis)
      differs = differs | ne(b.size(axis), a.size(axis));
    requireAll(differs, "solve() was compiled for matrices on the right, and "
                        "these sizes make them vectors");
  }
  expect(isLeft || !isVector, "a vector cannot stand on the left");
  Tensor x = solveFactored(packed, pivots, isVector ? unsqueeze(b, -1) : b,
                           isLeft, false);
  return {isVector ? reshape(x, join(batchOf(x), {x.size(-2)})) : x, packed,
          pivots, info};
}

static std::tuple<Tensor, Tensor, Tensor>
unpack(Tensor packed, Tensor pivots, bool wantsTriangles, bool wantsPivots) {
  Size rows = packed.size(-2), steps = min(rows, packed.size(-1));
  Tensor none = full({0}, 0, packed.dtype()), order = none;
  if (wantsPivots)
    order = applyPivots(matchShape(pivots, join(batchOf(packed), {steps})),
                        identityLike(full(join(batchOf(packed), {rows, rows}),
                                          0, packed.dtype())),
                        true);
  if (!wantsTriangles)
    return {order, none, none};
  Tensor lower = slice(packed, -1, 0, steps),
         upper = slice(packed, -2, 0, steps);
  return {order,
          where(rowOf(lower) > columnOf(lower), lower, identityLike(lower)),
          where(rowOf(upper) <= columnOf(upper), upper, 0)};
}

/// The factors of the determinant: U's diagonal, with a sign for each exchange.
static Tensor signedDiagonal(const Factors &factors) {
  Tensor diagonal = diagonalOf(factors.packed);
  return where(eq(factors.pivots - 1, iota({diagonal.size(-1)})), diagonal,
               -diagonal);
}

static Tensor findLowerRoot(const Tensors &given) {
  Tensor a = given[0];
  Tensor last = repeat(a.size(-1), {a}, [&](Size k, const Tensors &in) {
    Tensor x = in[0], root = sqrt(entry(x, k));
    Tensor column = slice(x, -1, k, 1) / root;
    Tensor own = where(eq(rowOf(x), k), root, column);
    return Tensors{where(columnOf(x) > k, x - column * flipped(column),
                         where(eq(columnOf(x), k), own, x))};
  })[0];
  return where(rowOf(a) >= columnOf(a), last, 0);
}

static std::tuple<Tensor, Tensor> cholesky(Tensor a, bool isUpper,
                                           bool checks) {
  a = toSquare(isUpper ? flipped(a) : a);
  Tensor lower = a.numel() == 0 ? a : composite("cholesky", {a}, findLowerRoot);
  Tensor info = findFailure(~(diagonalOf(lower) > 0));
  if (checks)
    expectRegular(info);
  return {isUpper ? flipped(lower) : lower, info};
}

static Tensor solveByCholesky(Tensor b, Tensor factor, bool isUpper) {
  Tensor lower = isUpper ? flipped(factor) : factor;
  return solveTriangular(flipped(lower),
                         solveTriangular(lower, b, false, false), true, false);
}

static void addLuRules(RuleSet &rules) {
  addColumnMajor(
      rules, "linalg_lu_factor_ex", [](Tensor a, bool pivots, bool checks) {
        Factors factors = factorize(a, pivots);
        if (checks)
          expectRegular(factors.info);
        return std::tuple{factors.packed, factors.pivots, factors.info};
      });
  addColumnMajor(rules, "linalg_lu", [](Tensor a, bool pivots) {
    Factors factors = factorize(a, pivots);
    return unpack(factors.packed, factors.pivots, true, true);
  });
  addColumnMajor(rules, "lu_unpack", unpack);
  addColumnMajor(rules, "linalg_lu_solve", solveFactored);
  addColumnMajor(rules, "_linalg_solve_ex", solve);
  addColumnMajor(rules, "linalg_inv_ex", [](Tensor a, bool checks) {
    auto [inverse, packed, pivots, info] =
        solve(a, identityLike(toSquare(a)), true, checks);
    return std::tuple{inverse, info};
  });
  addColumnMajor(rules, "_linalg_det", [](Tensor a) {
    Factors factors = factorize(toSquare(a));
    return std::tuple{reduce(Combine::Product, signedDiagonal(factors), {-1}),
                      factors.packed, factors.pivots};
  });
  addColumnMajor(rules, "_linalg_slogdet", [](Tensor a) {
    Factors factors = factorize(toSquare(a));
    Tensor terms = signedDiagonal(factors),
           signs = (terms > 0).to(a.dtype()) - (terms < 0).to(a.dtype());
    return std::tuple{reduce(Combine::Product, signs, {-1}),
                      sum(log(abs(terms)), {-1}), factors.packed,
                      factors.pivots};
  });
}

void rules::addFactorizationRules(RuleSet &rules) {
  addLuRules(rules);
  rules.add("_linalg_check_errors", [](Tensor info, const Rest & /*names*/) {
    expectRegular(info);
    return None();
  });
  addColumnMajor(
      rules, "linalg_solve_triangular",
      [](Tensor a, Tensor b, bool isUpper, bool isLeft, bool isUnit) {
        return isLeft ? solveTriangular(a, b, isUpper, isUnit)
                      : flipped(solveTriangular(flipped(a), flipped(b),
                                                !isUpper, isUnit));
      });
  addColumnMajor(
      rules, "triangular_solve",
      [](Tensor b, Tensor a, bool isUpper, bool transposes, bool isUnit) {
        alignBatches(a, b);
        return std::tuple{solveTriangular(transposes ? flipped(a) : a, b,
                                          isUpper != transposes, isUnit),
                          a};
      });
  addColumnMajor(rules, "linalg_cholesky_ex", cholesky);
  addColumnMajor(rules, "cholesky_solve", solveByCholesky);
  addColumnMajor(rules, "cholesky_inverse", [](Tensor factor, bool isUpper) {
    requireAll(ne(diagonalOf(toSquare(factor)), 0), "the factor is singular");
    return solveByCholesky(identityLike(toSquare(factor)), factor, isUpper);
  });
}
