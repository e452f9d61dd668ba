//===- MatrixFunctions.cpp - Pseudo-inverses, least squares and more ------===//

#include "Rules/Families.h"
#include "Rules/LinearAlgebra/Matrices.h"

#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

static Tensor findGreatest(Tensor values) {
  return maximum(reduce(Combine::Max, abs(values), {-1}, true), 0);
}

/// The default cutoff, relative to the greatest singular value, below which a
/// singular value counts as zero.
static Tensor getNoise(Tensor a) {
  return Tensor(max(a.size(-2), a.size(-1))) * getEpsilon(a.dtype());
}

static Tensor invertAbove(Tensor values, Tensor least) {
  return where(abs(values) > least, 1 / values, 0);
}

static Tensor pseudoInvert(Tensor a, std::optional<Tensor> absolute,
                           std::optional<Tensor> relative, bool isSymmetric) {
  Spectrum found = isSymmetric ? decomposeSymmetric(a, false, true)
                               : decomposeSingular(a, Vectors::Reduced);
  auto spread = [](Tensor x) { return unsqueeze(x.to(DType::Float64), -1); };
  Tensor floor = spread(absolute.value_or(0.0)),
         share = relative ? spread(*relative)
                          : where(floor > 0, 0, spread(getNoise(a)));
  Tensor least = maximum(floor, share * findGreatest(found.values));
  return flipped(found.rebuild(invertAbove(found.values, least)));
}

/// Least squares by QR, which unlike an SVD is insensitive to column scaling.
static Tensor solveByQr(Tensor a, Tensor b) {
  bool isTall = isKnownAtMost(a.size(-1), a.size(-2));
  if (!isTall && !isKnownAtMost(a.size(-2), a.size(-1)))
    unsupported("the driver 'gels' needs to know which side is the longer");
  alignBatches(a, b);
  Object factors =
      callRule("linalg_qr", {isTall ? a : flipped(a), std::string("reduced")});
  Tensor q = factors.getSequence()->front().toTensor(),
         r = factors.getSequence()->back().toTensor();
  requireAll(ne(diagonalOf(r), 0),
             "the driver 'gels' needs a matrix of full rank");
  auto solve = [&](Tensor triangle, Tensor side) {
    return callRule("linalg_solve_triangular",
                    {triangle, side, isTall, true, false})
        .toTensor();
  };
  return isTall ? solve(r, matmul(flipped(q), b))
                : matmul(q, solve(flipped(r), b));
}

/// The driver `gels` uses QR. The others use an SVD, and differ in which
/// results they report.
static std::tuple<Tensor, Tensor, Tensor, Tensor>
solveLeastSquares(Tensor a, Tensor b, std::optional<double> share,
                  const std::optional<std::string> &given) {
  std::string driver = given.value_or("gelsy");
  std::ranges::transform(driver, driver.begin(),
                         [](unsigned char x) { return std::tolower(x); });
  bool givesValues = driver == "gelsd" || driver == "gelss",
       needsFullRank = driver == "gels";
  expect(givesValues || needsFullRank || driver == "gelsy",
         "there is no driver '{}'", driver);
  Shape batch = batchOf(a);
  bool isVector = b.rank() == 1 || b.shape() == join(batch, {a.size(-2)});
  b = isVector ? unsqueeze(b, -1) : b;
  expect(b.rank() == a.rank(), "expected a right side of rank {}", a.rank());
  expectSameType(a, b);
  b = matchSize(b, -2, a.size(-2));

  Tensor none = full({0}, 0, a.dtype()), values = none, x = none,
         rank = none.to(DType::Int64), isFull = true;
  if (needsFullRank) {
    x = solveByQr(a, b);
  } else {
    Spectrum found = decomposeSingular(a, Vectors::Reduced);
    values = found.values;
    // A negative `rcond` stands for half of the dtype's epsilon, as in LAPACK.
    Tensor cutoff = !share       ? getNoise(a)
                    : *share < 0 ? getEpsilon(a.dtype()) / 2
                                 : *share;
    Tensor least = findGreatest(values) * cutoff;
    if (share && !givesValues)
      requireAll((values > least) |
                     (values <= findGreatest(values) * getNoise(a)),
                 "rcond drops more than rounding errors, where the driver "
                 "'gelsy' has an answer of its own; use 'gelsd'");
    rank = sum((values > least).to(DType::Int64), {-1});
    isFull = eq(rank, values.size(-1));
    x = matmul(flipped(found.right),
               matmul(flipped(found.left), b) *
                   unsqueeze(invertAbove(values, least), -1));
  }

  // The residuals are empty unless the matrices are tall and of full rank.
  Tensor residuals = none;
  if (driver != "gelsy" && !isKnownAtMost(a.size(-2), a.size(-1))) {
    Tensor gaps = matmul(a, x) - b, isTall = Tensor(a.size(-2)) > a.size(-1);
    residuals = sum(gaps * gaps, {-2});
    if (batch.empty())
      residuals = slice(residuals, 0, 0,
                        min(readCount(isTall & isFull), 1) * residuals.size(0));
    else
      requireAll(isTall & isFull,
                 "for a batch, this driver was compiled for tall matrices of "
                 "full rank; use 'gelsy'");
  }
  Shape solution = x.shape();
  solution.resize(solution.size() - isVector);
  return {reshape(x, solution), residuals, rank, givesValues ? values : none};
}

/// The matrix exponential, by scaling and squaring. The Taylor series is
/// evaluated by Horner's rule in the fourth power of the matrix.
static Tensor exponentiate(Tensor a) {
  constexpr int block = 4;
  a = toSquare(a);
  if (a.size(-1) == 1 || a.numel() == 0)
    return exp(a);
  Tensor norm = reduce(Combine::Max, sum(abs(a), {-2}, true), {-1}, true),
         halvings = ceil(log(norm) * std::numbers::log2e) - 1;
  halvings = where((halvings > 0) & (norm < HUGE_VAL), halvings, 0);
  Tensors powers{identityLike(a),
                 where(norm < HUGE_VAL, a * power(2.0, -halvings), NAN)};
  while (std::ssize(powers) <= block)
    powers.push_back(matmul(powers.back(), powers[1]));

  // With a norm of at most 2, the later terms are below the type's precision.
  int terms = a.dtype() == DType::Float64 ? 24 : 16;
  std::optional<Tensor> total;
  for (int first = terms - block; first >= 0; first -= block) {
    Tensor part = total ? matmul(*total, powers.back()) : 0.0;
    for (int i = block - 1; i >= 0; --i)
      part = part + powers[i] * (1 / std::tgamma(first + i + 1));
    total = part;
  }
  Size rounds = readCount(
      maximum(reduce(Combine::Max, halvings, axisRange(0, a.rank())), 0));
  return repeat(rounds, {total.value_or(a)}, [&](Size k, const Tensors &in) {
    return Tensors{where(halvings > k, matmul(in[0], in[0]), in[0])};
  })[0];
}

static Tensor symmetrize(Tensor x) { return (x + flipped(x)) * 0.5; }

void rules::addMatrixFunctionRules(RuleSet &rules) {
  addColumnMajor(rules, "linalg_pinv.atol_rtol_tensor", pseudoInvert);
  addColumnMajor(rules, "linalg_lstsq", solveLeastSquares);
  addColumnMajor(rules, "linalg_matrix_exp", exponentiate);
  addColumnMajor(rules, "linalg_matrix_sqrth", [](Tensor a) {
    Spectrum found = decomposeSymmetric(a, false, true);
    // PyTorch, too, takes a negative eigenvalue as zero.
    return symmetrize(found.rebuild(sqrt(maximum(found.values, 0))));
  });
  addColumnMajor(rules, "linalg_polar", [](Tensor a) {
    Spectrum found = decomposeSingular(a, Vectors::Reduced);
    requireAtMost(a.size(-1), a.size(-2),
                  "the matrix is wider than it is tall");
    Spectrum stretch{flipped(found.right), found.values, found.right};
    return std::tuple{matmul(found.left, found.right),
                      symmetrize(stretch.rebuild(found.values))};
  });
}
