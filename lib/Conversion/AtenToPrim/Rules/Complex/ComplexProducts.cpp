//===- ComplexProducts.cpp - Products and linear systems ------------------===//

#include "Rules/Complex/ComplexRules.h"

using namespace braze;
using namespace braze::rules;

/// Adds an operator that is linear in each of its first two operands. A third
/// may be a bias.
static void addBilinear(RuleSet &rules, const std::string &name, bool hasBias) {
  rules.add(name, [=](const ComplexRef &lhs, const ComplexRef &rhs,
                      const Rest &rest) {
    auto apply = [&](const TensorRef &x, const TensorRef &y,
                     std::optional<bool> isImaginary) {
      std::vector<Object> operands = join({Object(x), y}, rest.operands);
      if (hasBias && operands.size() > 2 && isComplex(operands[2]))
        operands[2] =
            isImaginary ? getPart(operands[2], *isImaginary) : Object();
      return callRule(name, operands).toTensor();
    };
    return Complex{
        apply(lhs.real, rhs.real, false) - apply(lhs.imag, rhs.imag, {}),
        apply(lhs.real, rhs.imag, true) + apply(lhs.imag, rhs.real, {})};
  });
}

/// The real block matrix `[[Re, -Im], [Im, Re]]`. It acts on a vector's real
/// parts stacked above its imaginary ones, as `a` does on the vector.
static Tensor embed(const Complex &a) {
  expect(a.real.rank() >= 2, "expected a matrix, or a batch of them");
  return concat({concat({a.real, -a.imag}, -1), concat({a.imag, a.real}, -1)},
                -2);
}

static Complex halve(Tensor x, int64_t axis, Size size) {
  return {slice(x, axis, 0, size), slice(x, axis, size, size)};
}

static Complex solve(const ComplexRef &a, const ComplexRef &b, bool isLeft) {
  if (!isLeft)
    unsupported("it solves a complex system from the right");
  Tensor matrix = embed(a.read());
  Shape columns = a.real.shape();
  columns.pop_back();
  int64_t axis = b.real.rank() == 1 || b.real.shape() == columns ? -1 : -2;
  Object results = callRule(
      "_linalg_solve_ex",
      {matrix, concat({b.real.read(), b.imag.read()}, axis), true, true});
  return halve(results.getSequence()->front().toTensor(), axis,
               a.real.size(-1));
}

void rules::addComplexProductRules(RuleSet &rules) {
  for (const char *name : {"bmm", "dot", "matmul", "mm", "mv"})
    addBilinear(rules, name, /*hasBias=*/false);
  for (const char *name :
       {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
        "conv_transpose3d", "convolution", "linear"})
    addBilinear(rules, name, /*hasBias=*/true);
  rules.add("vdot", [](const ComplexRef &x, const ComplexRef &y) {
    expect(x.real.rank() == 1 && y.real.rank() == 1, "expected two vectors");
    return matmul(conjugate(x.read()), y.read());
  });
  rules.add("linalg_solve",
            [](const ComplexRef &a, const ComplexRef &b, bool isLeft) {
              return ComplexRef::make(solve(a, b, isLeft), std::nullopt);
            });
  rules.add("linalg_inv_ex", [](const ComplexRef &a, bool checks) {
    Object results = callRule("linalg_inv_ex", {embed(a.read()), checks});
    const std::vector<Object> &both = *results.getSequence();
    Size size = a.real.size(-1);
    Tensor info = both[1].toTensor();
    return std::tuple{
        ComplexRef::make(
            halve(slice(both[0].toTensor(), -1, 0, size), -2, size),
            std::nullopt),
        where(info > size, info - size, info)};
  });
}
