//===- Resolving.cpp - What the resolver's answers are written in ---------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

static Shape getShape(const ContainerRef &parts) {
  if (!parts->isTensor())
    unsupported("it takes {}", Object(parts).str());
  return Parameter<Shape>::from(parts->elements[1]);
}

void rules::addResolvingRules(RuleSet &rules) {
  rules.add("size", getShape);
  rules.add("dim", [](const ContainerRef &parts) {
    return int64_t(getShape(parts).size());
  });
  rules.add("len.Tensor", [](const ContainerRef &parts) {
    Shape shape = getShape(parts);
    expect(!shape.empty(), "a tensor of rank 0 has no length");
    return shape[0];
  });
  rules.alias("prim::shape", "size");
  for (const char *name : {"size", "sym_size"})
    rules.add(name, [](const ContainerRef &parts, int64_t axis) {
      Shape shape = getShape(parts);
      expect(!shape.empty(), "a tensor of rank 0 has no dimension {}", axis);
      return shape[wrapAxis(axis, std::ssize(shape))];
    });

  // Copies a result that PyTorch's own kernel would return in new storage.
  rules.add("braze::copy", [](Tensor x) { return TensorRef(x, std::nullopt); });
  // A copy into an `out` tensor, which may be of another dtype.
  rules.alias("braze::store", "braze::copy");
  rules.add("braze::may_alias",
            [](const TensorRef &result, const TensorRef &operand) {
              result.mayAlias(operand);
              result.protect("a view that PyTorch made");
              return result;
            });
  rules.add("braze::strided", stridedView);
  rules.add("braze::count", [](Tensor x) { return readCount(x); });
  rules.add("braze::call_out", [](const std::string &name, int64_t key,
                                  const Tensors &inputs, const Shape &shape,
                                  DType dtype) {
    return TensorRef(callOut(name, key, inputs, shape, dtype), std::nullopt);
  });
}
