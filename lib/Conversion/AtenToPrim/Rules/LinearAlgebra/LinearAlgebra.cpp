//===- LinearAlgebra.cpp - Matrix products --------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

Tensor rules::linear(Tensor x, Tensor weight, std::optional<Tensor> bias) {
  expect(weight.rank() <= 2, "expected a weight of rank 1 or 2");
  Tensor y = matmul(x, transpose(weight, -1, 0));
  if (!bias)
    return y;
  expectSameType(y, *bias);
  return y + broadcastTo(*bias, y.shape());
}

/// A product whose operands have fixed ranks, and do not broadcast.
static Tensor multiply(Tensor lhs, Tensor rhs, int64_t lhsRank,
                       int64_t rhsRank) {
  expect(lhs.rank() == lhsRank && rhs.rank() == rhsRank,
         "expected ranks {} and {}, got shapes {} and {}", lhsRank, rhsRank,
         toString(lhs.shape()), toString(rhs.shape()));
  return matmul(lhs, rhsRank == 3 ? matchSize(rhs, 0, lhs.size(0)) : rhs);
}

Tensor rules::addScaled(Tensor addend, Tensor product, Scalar beta,
                        Scalar alpha) {
  Tensor y = product * alpha.toUnrounded(product.dtype());
  expectSameType(y, addend);
  addend = broadcastTo(addend, y.shape());
  // A factor of 0 drops the addend, NaN and all.
  return where(eq(beta, 0), y, y + addend * beta.toUnrounded(y.dtype()));
}

static void addProduct(RuleSet &rules, const char *name, const char *withAddend,
                       int64_t lhsRank, int64_t rhsRank) {
  rules.add(name, [=](Tensor lhs, Tensor rhs) {
    return multiply(lhs, rhs, lhsRank, rhsRank);
  });
  if (!withAddend)
    return;
  rules.add(withAddend, [=](Tensor addend, Tensor lhs, Tensor rhs, Scalar beta,
                            Scalar alpha) {
    return addScaled(addend, multiply(lhs, rhs, lhsRank, rhsRank), beta, alpha);
  });
}

/// Each run of rows, up to the next of `ends`, has a matrix of its own.
static Tensor multiplyGroups(Tensor rows, Tensor matrices, Tensor ends) {
  expectFloat(rows);
  expectSameType(rows, matrices);
  expect(ends.dtype() == DType::Int32, "the offsets must be int32");
  Size count = rows.size(0), groups = matrices.size(0);
  ends = matchShape(ends, {groups}).to(DType::Int64);
  matrices = matchSize(matrices, 1, rows.size(1));
  Shape result{count, matrices.size(2)};
  if (matrices.numel() == 0)
    return full(result, 0, rows.dtype());
  Tensor bounds = concat({full({1}, 0, DType::Int64), ends}, 0);
  requireAll((slice(bounds, 0, 0, groups) <= ends) & (ends <= count),
             "the offsets must rise, and stay within the rows");
  auto multiply = [&](const Tensors &in) {
    Tensor group =
        sum((in[2] <= iota({count, groups}, 0)).to(DType::Int64), {1});
    Shape terms = join(result, {rows.size(1)});
    Tensor chosen = gather(
        in[1], {broadcastAt(group, terms, 0), iota(terms, 2), iota(terms, 1)});
    return where(
        unsqueeze(group < groups, 1),
        sum(unsqueeze(toComputeType(in[0]), 1) * toComputeType(chosen), {2}),
        0);
  };
  return composite("grouped_matmul", {rows, matrices, ends}, multiply)
      .to(rows.dtype());
}

void rules::addLinearAlgebraRules(RuleSet &rules) {
  rules.add("_grouped_mm", [](Tensor lhs, Tensor rhs,
                              std::optional<Tensor> ends,
                              std::optional<Tensor> bias,
                              std::optional<DType> dtype) {
    expect(!bias && dtype.value_or(lhs.dtype()) == lhs.dtype() &&
               ends.has_value() == (lhs.rank() == 2 || rhs.rank() == 2),
           "expected no bias, no other dtype, and offsets for a matrix");
    if (!ends)
      return multiply(lhs, rhs, 3, 3);
    if (lhs.rank() == 3)
      return transpose(
          multiplyGroups(transpose(rhs, 0, 1), transpose(lhs, 1, 2), *ends), 0,
          1);
    if (rhs.rank() == 3)
      return multiplyGroups(lhs, rhs, *ends);
    unsupported("groups along the depth");
  });
  rules.add("matmul", matmul);
  rules.add("linear", linear);
  addProduct(rules, "dot", nullptr, 1, 1);
  rules.alias("vdot", "dot");
  rules.add("addbmm", [](Tensor addend, Tensor lhs, Tensor rhs, Scalar beta,
                         Scalar alpha) {
    return addScaled(addend, sum(multiply(lhs, rhs, 3, 3), {0}), beta, alpha);
  });
  rules.add("bilinear", [](Tensor lhs, Tensor rhs, Tensor weight,
                           std::optional<Tensor> bias) {
    expect(weight.rank() == 3 && lhs.rank() > 0,
           "expected vectors, and a weight of rank 3");
    Size features = weight.size(0), width = weight.size(1);
    rhs =
        matchShape(rhs, withSize(lhs.shape(), lhs.rank() - 1, weight.size(2)));
    Tensor partial =
        linear(rhs, reshape(weight, {features * width, weight.size(2)}), {});
    partial =
        reshape(partial,
                join(withSize(lhs.shape(), lhs.rank() - 1, features), {width}));
    return sum(partial * unsqueeze(matchSize(lhs, -1, width), -2), {-1}) +
           bias.value_or(0);
  });
  addProduct(rules, "mv", "addmv", 2, 1);
  addProduct(rules, "mm", "addmm", 2, 2);
  addProduct(rules, "bmm", "baddbmm", 3, 3);
}
