//===- Matrices.h - What the rules on matrices share ------------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_ATENTOPRIM_RULES_LINEARALGEBRA_MATRICES_H
#define BRAZE_CONVERSION_ATENTOPRIM_RULES_LINEARALGEBRA_MATRICES_H

#include "Rules/Rules.h"

#include <cfloat>

namespace braze::rules {

inline Shape batchOf(Tensor x) {
  expect(x.rank() >= 2, "expected a matrix, or a batch of them");
  expect(isFloat(x.dtype()) && !isHalf(x.dtype()),
         "expected float32 or float64");
  return pick(x.shape(), axisRange(0, x.rank() - 2));
}

inline Tensor toSquare(Tensor x) {
  batchOf(x);
  return matchSize(x, -1, x.size(-2));
}

inline Tensor rowOf(Tensor x) { return iota(x.shape(), -2); }
inline Tensor columnOf(Tensor x) { return iota(x.shape(), -1); }
inline Tensor flipped(Tensor x) { return transpose(x, -1, -2); }
inline Tensor entry(Tensor x, Size k) {
  return slice(slice(x, -2, k, 1), -1, k, 1);
}
inline Tensor identityLike(Tensor x) {
  return eq(rowOf(x), columnOf(x)).to(x.dtype());
}
inline Tensor diagonalOf(Tensor x) {
  return diagonalView(TensorRef(x), 0, -2, -1).read();
}

/// Gives two batches of matrices one batch shape.
inline void alignBatches(Tensor &lhs, Tensor &rhs) {
  expectSameType(lhs, rhs);
  Shape batch = broadcastShapes(
      {iota(join(batchOf(lhs), {1})), iota(join(batchOf(rhs), {1}))});
  batch.pop_back();
  for (Tensor *x : {&lhs, &rhs})
    *x = broadcastTo(*x, join(batch, {x->size(-2), x->size(-1)}));
}

inline Object withUnknownStrides(Tensor x) {
  return TensorRef(x, std::nullopt);
}

template <typename... Ts>
Object withUnknownStrides(const std::tuple<Ts...> &results) {
  return std::apply(
      [](auto... x) { return Object::tuple({withUnknownStrides(x)...}); },
      results);
}

/// Adds a rule whose results have unknown strides. Results are otherwise
/// assumed to be row-major, which those of LAPACK are not.
template <typename Function>
void addColumnMajor(RuleSet &rules, const char *name, Function function) {
  [&]<typename Result, typename... Params>(
      const std::function<Result(Params...)> &) {
    rules.add(name, [=](Params... operands) {
      return withUnknownStrides(function(operands...));
    });
  }(std::function(function));
}

inline double getEpsilon(DType dtype) {
  return dtype == DType::Float64 ? DBL_EPSILON : FLT_EPSILON;
}

/// `left * diag(values) * right`. Vectors that are not asked for are empty.
struct Spectrum {
  /// The product, with `others` in place of `values`.
  Tensor rebuild(Tensor others) const {
    return matmul(left * unsqueeze(others, -2), right);
  }

  Tensor left, values, right;
};

enum class Vectors : uint8_t { None, Reduced, Full };

/// Gives the eigenvalues in ascending order. Reads only one triangle of `a`.
Spectrum decomposeSymmetric(Tensor a, bool isUpper, bool wantsVectors);
/// Gives the singular values in descending order.
Spectrum decomposeSingular(Tensor a, Vectors vectors);

} // namespace braze::rules

#endif // BRAZE_CONVERSION_ATENTOPRIM_RULES_LINEARALGEBRA_MATRICES_H
