//===- Orthogonal.cpp - QR, eigenvalues and singular values ---------------===//
//
// The composites here take a batch of matrices whose rows are the vectors that
// they work on. Each returns a *workspace*: rows of results and then scratch
// rows, all padded to one row stride. `Codegen/Orthogonal.h` has the layouts.
//
// A back end's own kernels follow LAPACK's steps, and so give PyTorch's signs
// for small matrices. The bodies for eigenvalues and singular values use Jacobi
// rotations instead, on many pairs of rows at once.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/LinearAlgebra/Matrices.h"
#include "braze/Support/Padding.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

namespace {
/// The Householder reflectors `I - weight * v * v^T`. Each `v` has a 1 on the
/// diagonal, and the rest of it follows the diagonal in a row of `packed`. The
/// other elements of `packed` hold the triangle R.
struct Reflectors {
  Tensor packed, weights;
};
} // namespace

static Tensor flattenBatch(Tensor x) {
  return reshape(x, {product(batchOf(x)), x.size(-2), x.size(-1)});
}

static Tensor restoreBatch(Tensor x, const Shape &batch) {
  Shape shape = x.shape();
  return reshape(x, join(batch, Shape(shape.begin() + 1, shape.end())));
}

static Tensor makeIdentity(Size batch, Size rows, Size columns, DType dtype) {
  return identityLike(full({batch, rows, columns}, 0, dtype));
}

static Tensor makeWorkspace(Tensors pieces, Size length, Size spareRows) {
  Size pitch = roundUp(length, workspaceRowMultiple);
  for (Tensor &piece : pieces)
    piece = padTo(piece.rank() == 2 ? unsqueeze(piece, 1) : piece, 2, pitch);
  Tensor results = concat(pieces, 1);
  return padTo(results, 1, results.size(1) + spareRows);
}

static Tensor takeRows(Tensor workspace, Size first, Size count, Size length) {
  return slice(slice(workspace, 1, first, count), 2, 0, length);
}

static Tensor takeRow(Tensor workspace, Size row, Size length) {
  return reshape(takeRows(workspace, row, 1, length),
                 {workspace.size(0), length});
}

static Tensor dotRows(Tensor lhs, Tensor rhs) {
  return sum(lhs * rhs, {-1}, true);
}

/// Householder QR, in a loop that finds one reflector per iteration.
static Reflectors findReflectors(Tensor rows) {
  Size steps = min(rows.size(1), rows.size(2));
  Tensors last = repeat(
      steps, {rows, full({rows.size(0), steps, 1}, 0, rows.dtype())},
      [&](Size k, const Tensors &in) {
        Tensor x = slice(in[0], 1, k, 1), head = slice(x, 2, k, 1),
               tail = where(columnOf(x) > k, x, 0);
        Tensor top = reduce(Combine::Max, abs(tail), {2}, true),
               unit = maximum(top, abs(head)), isDone = eq(top, 0);
        // After dividing by `unit`, no square overflows and subnormals lose no
        // precision.
        Tensor scaled = where(columnOf(x) < k, 0, x / unit),
               norm = copySign(sqrt(dotRows(scaled, scaled)), head),
               divisor = head / unit + norm;
        Tensor image = where(isDone, head, -norm * unit),
               weight = where(isDone, 0, divisor / norm),
               v = where(eq(columnOf(x), k), 1,
                         where(isDone, 0, tail / unit / divisor));
        Tensor own = where(columnOf(x) > k, v,
                           where(eq(columnOf(x), k), image, x)),
               later = in[0] - v * (dotRows(in[0], v) * weight);
        return Tensors{where(eq(rowOf(rows), k), own,
                             where((rowOf(rows) > k) & (columnOf(rows) >= k),
                                   later, in[0])),
                       where(eq(rowOf(in[1]), k), weight, in[1])};
      });
  return {last[0], reshape(last[1], {rows.size(0), steps})};
}

/// Multiplies each of `rows` by the reflectors' product, or by its transpose.
static Tensor reflectInTurn(const Reflectors &all, Tensor rows,
                            bool isTransposed) {
  Size steps = all.weights.size(1);
  return repeat(steps, {rows}, [&](Size step, const Tensors &in) {
    Size k = isTransposed ? step : steps - 1 - step;
    Tensor x = slice(all.packed, 1, k, 1),
           v = where(columnOf(x) > k, x, eq(columnOf(x), k).to(x.dtype())),
           weight = unsqueeze(slice(all.weights, 1, k, 1), 2);
    return Tensors{in[0] - v * (dotRows(in[0], v) * weight)};
  })[0];
}

static Reflectors triangulate(Tensor rows) {
  Size count = rows.size(1), length = rows.size(2), steps = min(count, length);
  if (rows.numel() == 0)
    return {rows, full({rows.size(0), steps}, 0, rows.dtype())};
  Tensor workspace = composite("householder", {rows}, [&](const Tensors &in) {
    auto [packed, weights] = findReflectors(in[0]);
    return makeWorkspace({packed, weights}, length, 1);
  });
  return {takeRows(workspace, 0, count, length),
          takeRow(workspace, count, steps)};
}

/// With `isTriangular`, each row must be zero after its diagonal.
static Tensor reflect(const Reflectors &all, Tensor rows, bool isTransposed,
                      bool isTriangular = false) {
  if (rows.numel() == 0 || all.weights.numel() == 0)
    return rows;
  Size length = rows.size(2);
  Tensor workspace = composite(
      "reflect", {rows, all.packed, all.weights},
      [&](const Tensors &in) {
        return makeWorkspace(
            {reflectInTurn({in[1], in[2]}, in[0], isTransposed)}, length, 1);
      },
      {{"transposed", {isTransposed}}, {"triangular", {isTriangular}}});
  return takeRows(workspace, 0, rows.size(1), length);
}

/// The first `count` columns of the reflectors' product, as rows.
static Tensor multiplyOut(const Reflectors &all, Size count) {
  Tensor like = all.packed;
  return reflect(all,
                 makeIdentity(like.size(0), count, like.size(2), like.dtype()),
                 /*isTransposed=*/false, /*isTriangular=*/true);
}

/// The first `count` rows of R, as columns.
static Tensor takeTriangle(const Reflectors &all, Size count) {
  Tensor part = slice(all.packed, 2, 0, count);
  return where(columnOf(part) <= rowOf(part), part, 0);
}

namespace {
/// Rows that are orthogonal, and the rotation that has made them so.
struct Rotated {
  Rotated sortedBy(Tensor keys, bool isDescending) const;

  Tensor rows, rotation;
  /// For each matrix, 0 unless the iteration has failed.
  Tensor failure;
};
} // namespace

Rotated Rotated::sortedBy(Tensor keys, bool isDescending) const {
  auto take = [order = argsort(keys, 1, isDescending)](Tensor x) {
    return takeAlong(x, 1, broadcastTo(order, x.shape()));
  };
  return {take(rows), take(rotation), failure};
}

/// One-sided Jacobi, in round-robin order: each step pairs the first half of
/// the rows with the second, and then all rows but one move on by one place.
static Rotated orthogonalize(Tensor rows) {
  constexpr int64_t mostSweeps = 60;
  DType dtype = rows.dtype();
  Size batch = rows.size(0), count = rows.size(1), length = rows.size(2),
       half = ceilDiv(count, 2);
  double epsilon = getEpsilon(dtype);
  Tensor tolerance = sqrt(Tensor(length).to(dtype)) * epsilon;
  Tensor place = iota({2 * half}),
         source = where(place < half, where(eq(place, 1), half, place - 1),
                        where(eq(place, 2 * half - 1), half - 1, place + 1));
  source = where(eq(place, 0) | eq(half, 1), place, source);

  auto meet = [&](Size, const Tensors &in) {
    Tensor x = slice(in[0], 1, 0, half), y = slice(in[0], 1, half, half);
    auto dot = [&](Tensor lhs, Tensor rhs) {
      return dotRows(slice(lhs, 2, 0, length), slice(rhs, 2, 0, length));
    };
    Tensor xx = dot(x, x), yy = dot(y, y), xy = dot(x, y),
           turns = abs(xy) > maximum(tolerance * sqrt(xx) * sqrt(yy),
                                     std::pow(epsilon, 4));
    Tensor gap = (yy - xx) * 0.5,
           tangent =
               where(turns, xy / (gap + copySign(hypot(gap, xy), gap)), 0),
           cosine = 1 / sqrt(1 + tangent * tangent);
    Tensor both =
        concat({(x - y * tangent) * cosine, (y + x * tangent) * cosine}, 1);
    return Tensors{gather(both, indicesAlong(both.shape(), 1, source)),
                   in[1] | turns};
  };
  Tensor start = padTo(
      concat({rows, makeIdentity(batch, count, count, dtype)}, 2), 1, 2 * half);
  Tensor none = full({batch, half, 1}, false, DType::Bool);
  Tensors last =
      repeatWhile(mostSweeps, {start, none}, [&](Size, const Tensors &in) {
        Tensors next = repeat(2 * half - 1, {in[0], none}, meet);
        return Tensors{next[0], next[1], next[1]};
      });
  Tensor all = slice(last[0], 1, 0, count);
  return {slice(all, 2, 0, length), slice(all, 2, length, count),
          reduce(Combine::Max, last[1], {1}).to(dtype)};
}

/// A power of 2 near the inverse of each matrix's greatest element. It keeps
/// every square in range, and rounds nothing.
static Tensor findScale(Tensor rows, std::string_view what) {
  Tensor top = reduce(Combine::Max, abs(rows), {1, 2}, true);
  requireAll(
      top < HUGE_VAL,
      fmt::format("{} failed to converge, since a matrix is not finite", what));
  bool isDouble = rows.dtype() == DType::Float64;
  int digits = isDouble ? 52 : 23, most = isDouble ? 2046 : 254;
  Tensor exponent = top.bitcast(getBitsType(rows.dtype())) >> digits;
  return (maximum(most - exponent, 1) << digits).bitcast(rows.dtype());
}

/// Row 0 of the workspace has the values, and row 1 is zero if they are final.
static Tensor takeValues(Tensor workspace, Size count, Tensor scale,
                         std::string_view what) {
  requireAll(eq(takeRow(workspace, 1, count), 0),
             fmt::format("{} failed to converge", what));
  return takeRow(workspace, 0, count) / reshape(scale, {scale.size(0), 1});
}

Spectrum rules::decomposeSymmetric(Tensor a, bool isUpper, bool wantsVectors) {
  constexpr std::string_view what = "the search for eigenvalues";
  a = toSquare(a);
  Shape batch = batchOf(a);
  Size size = a.size(-1), kept = wantsVectors ? size : 0;
  Tensor none = full({0}, 0, a.dtype());
  if (a.numel() == 0)
    return {wantsVectors ? a : none, full(join(batch, {size}), 0, a.dtype()),
            a};
  // LAPACK starts on an upper triangle from its last row.
  Tensor x = flattenBatch(isUpper ? flip(a, {-2, -1}) : a);
  x = where(rowOf(x) >= columnOf(x), x, flipped(x));
  Tensor scale = findScale(x, what);
  auto body = [&](const Tensors &in) {
    // After this shift, the singular vectors are the eigenvectors.
    Tensor shift = reduce(Combine::Max, sum(abs(in[0]), {2}, true), {1}, true);
    Rotated found = orthogonalize(in[0] + identityLike(in[0]) * (shift * 1.5));
    Tensor vectors =
        found.rotation / sqrt(dotRows(found.rotation, found.rotation));
    Tensor values = dotRows(matmul(vectors, in[0]), vectors);
    found = Rotated{values, vectors, found.failure}.sortedBy(values, false);
    return makeWorkspace(
        {flipped(found.rows), found.failure, slice(found.rotation, 1, 0, kept)},
        size, size + 2);
  };
  Tensor workspace =
      composite("symmetric_eigen", {x * scale}, body,
                {{"vectors", {wantsVectors}}, {"mirrored", {isUpper}}});
  Tensor values = restoreBatch(takeValues(workspace, size, scale, what), batch);
  if (!wantsVectors)
    return {none, values, none};
  Tensor vectors = restoreBatch(takeRows(workspace, 2, size, size), batch);
  vectors = isUpper ? flip(vectors, {-1}) : vectors;
  return {flipped(vectors), values, vectors};
}

/// The SVD of matrices with no more rows than columns. `left` and `right` hold
/// the singular vectors as rows, and `right` has the longer ones.
static Spectrum decomposeRows(Tensor rows, Vectors vectors, bool isWide) {
  constexpr std::string_view what = "the search for singular values";
  Size count = rows.size(1), length = rows.size(2),
       shorts = vectors == Vectors::None ? 0 : count,
       longs = vectors == Vectors::Full ? length : shorts;
  Tensor scale = findScale(rows, what);
  auto body = [&](const Tensors &in) {
    Rotated found = orthogonalize(in[0]);
    found = found.sortedBy(dotRows(found.rows, found.rows), true);
    // Householder reflectors complete the basis, even where a row is zero.
    Reflectors basis = findReflectors(found.rows);
    Tensor heads = unsqueeze(diagonalOf(basis.packed), 2),
           units = makeIdentity(rows.size(0), longs, length, rows.dtype());
    return makeWorkspace(
        {flipped(sqrt(dotRows(found.rows, found.rows))), found.failure,
         slice(where(heads < 0, -found.rotation, found.rotation), 1, 0, shorts),
         reflectInTurn(basis, units, false)},
        length, 2 * count + 3);
  };
  Tensor workspace =
      composite("singular_values", {rows * scale}, body,
                {{"vectors", {int64_t(vectors)}}, {"wide", {isWide}}});
  return {takeRows(workspace, 2, shorts, count),
          takeValues(workspace, count, scale, what),
          takeRows(workspace, 2 + shorts, longs, length)};
}

Spectrum rules::decomposeSingular(Tensor a, Vectors vectors) {
  Shape batch = batchOf(a);
  Size rows = a.size(-2), columns = a.size(-1), count = min(rows, columns);
  auto countVectors = [&](Size side) {
    return vectors == Vectors::Full ? side : count;
  };
  Tensor x = flattenBatch(a);
  Spectrum found{
      makeIdentity(x.size(0), countVectors(rows), rows, a.dtype()),
      full({x.size(0), count}, 0, a.dtype()),
      makeIdentity(x.size(0), countVectors(columns), columns, a.dtype())};
  if (a.numel() != 0 && rows == columns) {
    found = decomposeRows(flipped(x), vectors, /*isWide=*/false);
    std::swap(found.left, found.right);
  } else if (a.numel() != 0 && isKnownAtMost(rows, columns)) {
    found = decomposeRows(x, vectors, /*isWide=*/true);
  } else if (a.numel() != 0) {
    // Take QR first. The left vectors are then Q times those of R. With dynamic
    // sizes, R may still be wide.
    Reflectors basis = triangulate(flipped(x));
    Tensor triangle = takeTriangle(basis, count);
    bool isSquare = count == columns;
    Spectrum own =
        decomposeRows(isSquare ? triangle : flipped(triangle), vectors,
                      /*isWide=*/!isSquare);
    if (isSquare)
      std::swap(own.left, own.right);
    if (vectors != Vectors::None)
      own.left =
          reflect(basis, updateSlice(found.left, own.left, {0, 0, 0}), false);
    found = own;
  }
  Tensor values = restoreBatch(matchSize(found.values, 1, count), batch);
  if (vectors == Vectors::None)
    return {full({0}, 0, a.dtype()), values, full({0}, 0, a.dtype())};
  return {flipped(restoreBatch(found.left, batch)), values,
          restoreBatch(found.right, batch)};
}

static std::tuple<Tensor, Tensor> qr(Tensor a, const std::string &mode) {
  expect(mode == "reduced" || mode == "complete" || mode == "r",
         "there is no mode '{}'", mode);
  Shape batch = batchOf(a);
  Size count = mode == "complete" ? a.size(-2) : min(a.size(-2), a.size(-1));
  Reflectors basis = triangulate(flattenBatch(flipped(a)));
  return {mode == "r" ? full({0}, 0, a.dtype())
                      : flipped(restoreBatch(multiplyOut(basis, count), batch)),
          flipped(restoreBatch(takeTriangle(basis, count), batch))};
}

/// Reads the reflectors from the results of `geqrf`.
static Reflectors readReflectors(Tensor a, Tensor weights) {
  expectSameType(a, weights);
  expect(weights.rank() > 0, "expected a vector of weights");
  Size count = weights.size(-1);
  requireAtMost(count, min(a.size(-2), a.size(-1)),
                "there are {} weights for {} reflectors",
                {count, min(a.size(-2), a.size(-1))});
  return {flattenBatch(flipped(a)),
          reshape(matchShape(weights, join(batchOf(a), {count})),
                  {product(batchOf(a)), count})};
}

void rules::addOrthogonalRules(RuleSet &rules) {
  addColumnMajor(rules, "linalg_qr", qr);
  addColumnMajor(rules, "geqrf", [](Tensor a) {
    auto [packed, weights] = triangulate(flattenBatch(flipped(a)));
    return std::tuple{flipped(restoreBatch(packed, batchOf(a))),
                      restoreBatch(weights, batchOf(a))};
  });
  addColumnMajor(
      rules, "linalg_householder_product", [](Tensor a, Tensor weights) {
        Shape batch = batchOf(a);
        requireAtMost(a.size(-1), a.size(-2),
                      "the matrix is wider than it is tall");
        return flipped(restoreBatch(
            multiplyOut(readReflectors(a, weights), a.size(-1)), batch));
      });
  addColumnMajor(
      rules, "ormqr",
      [](Tensor a, Tensor weights, Tensor other, bool isLeft,
         bool isTransposed) {
        expectSameType(a, other);
        expect(other.rank() == a.rank(), "expected matrices of one rank");
        Tensor rows = isLeft ? flipped(other) : other;
        rows = matchShape(rows, join(batchOf(a), {rows.size(-2), a.size(-2)}));
        rows = restoreBatch(reflect(readReflectors(a, weights),
                                    flattenBatch(rows), isTransposed == isLeft),
                            batchOf(a));
        return isLeft ? flipped(rows) : rows;
      });
  addColumnMajor(rules, "_linalg_eigh",
                 [](Tensor a, const std::string &side, bool wantsVectors) {
                   bool isUpper = side == "U" || side == "u";
                   expect(isUpper || side == "L" || side == "l",
                          "UPLO must be 'L' or 'U'");
                   Spectrum found =
                       decomposeSymmetric(a, isUpper, wantsVectors);
                   return std::tuple{found.values, found.left};
                 });
  addColumnMajor(
      rules, "_linalg_svd",
      [](Tensor a, bool isFull, bool wantsVectors, Ignored /*driver*/) {
        Spectrum found = decomposeSingular(a, !wantsVectors ? Vectors::None
                                              : isFull      ? Vectors::Full
                                                            : Vectors::Reduced);
        return std::tuple{found.left, found.values, found.right};
      });
}
