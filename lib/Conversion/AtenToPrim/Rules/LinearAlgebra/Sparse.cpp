//===- Sparse.cpp - Sparse matrices in products ---------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

namespace {
/// A matrix in COO form. Entries come in any order, and duplicates add up.
struct Sparse {
  Sparse transposed() const {
    return {columns, rows, values, {shape[1], shape[0]}, layout};
  }
  /// As a tensor in parts; see `Container::isTensor`.
  operator Object() const {
    ContainerRef parts =
        holdParts(layout, shape,
                  {{"rows", rows}, {"columns", columns}, {"values", values}});
    parts->frozen = true;
    return parts;
  }

  Tensor rows, columns, values;
  Shape shape;
  std::string layout;
};

constexpr const char *cooName = "sparse_coo tensor",
                     *csrName = "sparse_csr tensor";
} // namespace

template <>
struct braze::rules::Parameter<Sparse> {
  static bool accepts(const Object &operand) {
    const auto *container = operand.get<ContainerRef>();
    return container && ((*container)->className == cooName ||
                         (*container)->className == csrName);
  }
  static Sparse from(const Object &operand) {
    const Container &parts = **operand.get<ContainerRef>();
    auto part = [&](int i) { return parts.elements[2 * i + 1]; };
    return {part(1).toTensor(), part(2).toTensor(), part(3).toTensor(),
            Parameter<Shape>::from(part(0)), parts.className};
  }
};

static Sparse makeSparse(Tensor rows, Tensor columns, Tensor values,
                         const Shape &shape, const char *layout) {
  requireShape(shape);
  return {checkIndex(rows, shape[0]), checkIndex(columns, shape[1]),
          matchShape(values, rows.shape()), shape, layout};
}

static void expectMatrix(const Shape &shape, Tensor values) {
  if (shape.size() != 2 || values.rank() != 1)
    unsupported("its sparse tensor is no plain matrix");
}

static Sparse fromCoordinates(Tensor indices, Tensor values, const Shape &shape,
                              std::optional<DType> dtype,
                              const Rest & /*placement*/) {
  expectMatrix(shape, values);
  indices = matchShape(indices, {2, values.size(0)});
  auto row = [&](int i) {
    return reshape(slice(indices, 0, i, 1), values.shape());
  };
  return makeSparse(row(0), row(1), values.to(dtype.value_or(values.dtype())),
                    shape, cooName);
}

static Sparse fromCompressedRows(Tensor starts, Tensor columns, Tensor values,
                                 const Shape &shape, std::optional<DType> dtype,
                                 std::optional<int64_t> layout,
                                 const Rest & /*placement*/) {
  constexpr int64_t csrLayout = 2;
  if (layout.value_or(csrLayout) != csrLayout)
    unsupported("its sparse layout is neither COO nor CSR");
  expectMatrix(shape, values);
  Size count = values.size(0), height = shape[0];
  starts = matchShape(starts, {height + 1}).to(DType::Int64);
  requireAll(
      eq(slice(starts, 0, 0, 1), 0) & eq(slice(starts, 0, height, 1), count),
      "compressed rows must start at 0, and end at the number of values");
  requireAll(slice(starts, 0, 0, height) <= slice(starts, 0, 1, height),
             "compressed rows must rise");
  return makeSparse(findSegments(starts, count), matchShape(columns, {count}),
                    values.to(dtype.value_or(values.dtype())), shape, csrName);
}

/// `dense` is a vector or a matrix. A row without entries gives zeros.
static Tensor multiply(const Sparse &matrix, Tensor dense,
                       const std::string &reduction = "sum") {
  expectSameType(matrix.values, dense);
  if (dense.rank() != 1 && dense.rank() != 2)
    unsupported("it multiplies a sparse matrix by a tensor of rank {}",
                dense.rank());
  dense = toComputeType(matchSize(dense, 0, matrix.shape[1]));
  Tensor terms = gather(dense, indicesAlong(dense.shape(), 0, matrix.columns));
  terms = terms * broadcastAt(matrix.values, terms.shape(), 0);
  Shape shape = withSize(dense.shape(), 0, matrix.shape[0]);
  Combine combine = parseReduction(reduction);
  Tensor result =
      scatter(full(shape, identityOf(combine, dense.dtype()), dense.dtype()),
              indicesAlong(shape, 0, matrix.rows), terms, combine);
  if (reduction != "sum") {
    Tensor counts = broadcastAt(scatter(full({shape[0]}, 0, DType::Int64),
                                        {matrix.rows}, 1, Combine::Sum),
                                shape, 0);
    result =
        where(eq(counts, 0), 0, reduction == "mean" ? result / counts : result);
  }
  return result.toUnrounded(matrix.values.dtype());
}

/// `x` times the transpose of `matrix`, along its last axis.
static Tensor applyToRows(Tensor x, const Sparse &matrix) {
  Shape leading = pick(x.shape(), axisRange(0, x.rank() - 1));
  Tensor columns = transpose(reshape(x, {product(leading), x.size(-1)}), 0, 1);
  return reshape(transpose(multiply(matrix, columns), 0, 1),
                 join(leading, {matrix.shape[0]}));
}

static void addProductRules(RuleSet &rules) {
  for (const char *name : {"mm", "mv", "matmul", "_sparse_mm"}) {
    rules.add(name, [](const Sparse &lhs, Tensor rhs,
                       const std::optional<std::string> &reduction) {
      return multiply(lhs, rhs, reduction.value_or("sum"));
    });
    rules.add(name, [](Tensor lhs, const Sparse &rhs) {
      return applyToRows(lhs, rhs.transposed());
    });
  }
  for (const char *name : {"addmm", "addmv", "_sparse_addmm"}) {
    rules.add(name, [](Tensor addend, const Sparse &lhs, Tensor rhs,
                       Scalar beta, Scalar alpha) {
      return addScaled(addend, multiply(lhs, rhs), beta, alpha);
    });
    rules.add(name, [](Tensor addend, Tensor lhs, const Sparse &rhs,
                       Scalar beta, Scalar alpha) {
      return addScaled(addend, applyToRows(lhs, rhs.transposed()), beta, alpha);
    });
  }
  rules.add("linear",
            [](Tensor x, const Sparse &weight, std::optional<Tensor> bias) {
              return applyToRows(x, weight) + bias.value_or(0);
            });
  rules.add("linear",
            [](const Sparse &x, Tensor weight, std::optional<Tensor> bias) {
              return multiply(x, transpose(weight, -1, 0)) + bias.value_or(0);
            });
}

void rules::addSparseRules(RuleSet &rules) {
  rules.add("sparse_coo_tensor", fromCoordinates);
  rules.alias("_sparse_coo_tensor_unsafe", "sparse_coo_tensor");
  rules.add("_sparse_coo_tensor_with_dims_and_tensors",
            [](Ignored /*sparseRank*/, Ignored /*denseRank*/,
               const Shape &shape, Tensor indices, Tensor values,
               std::optional<DType> dtype, const Rest &placement) {
              return fromCoordinates(indices, values, shape, dtype, placement);
            });
  for (const char *name : {"sparse_csr_tensor", "sparse_compressed_tensor",
                           "_sparse_compressed_tensor_unsafe"})
    rules.add(name, fromCompressedRows);
  // A sparse input arrives as its parts, followed by an empty tensor whose
  // leading sizes give its shape.
  rules.add("braze::assemble", [](const Tensors &parts) {
    expect(parts.size() == 3 || parts.size() == 4, "expected 3 or 4 parts");
    Shape shape =
        pick(parts.back().shape(), axisRange(0, parts.back().rank() - 1));
    return parts.size() == 3
               ? fromCoordinates(parts[0], parts[1], shape, {}, {})
               : fromCompressedRows(parts[0], parts[1], parts[2], shape, {}, {},
                                    {});
  });
  addProductRules(rules);

  for (const char *name : {"t", "mT", "numpy_T"})
    rules.add(name, [](const Sparse &x) { return x.transposed(); });
  rules.add("transpose", [](const Sparse &x, int64_t first, int64_t second) {
    return wrapAxis(first, 2) == wrapAxis(second, 2) ? x : x.transposed();
  });
  rules.add("detach", [](const Sparse &x) { return x; });
  // Duplicates matter only to the reductions min, max and mean, which need CSR.
  rules.add("coalesce", [](const Sparse &x) { return x; });
  rules.add("to_dense", [](const Sparse &x, std::optional<DType> dtype,
                           Ignored /*maskedGrad*/) {
    return scatter(full(x.shape, 0, x.values.dtype()), {x.rows, x.columns},
                   x.values, Combine::Sum)
        .to(dtype.value_or(x.values.dtype()));
  });
}
