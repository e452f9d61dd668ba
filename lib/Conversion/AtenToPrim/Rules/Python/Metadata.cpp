//===- Metadata.cpp - Numbers from tensors, and back ----------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

void rules::addMetadataRules(RuleSet &rules) {
  rules.add("size", [](const TensorRef &x) { return x.shape(); });
  rules.add("size",
            [](const TensorRef &x, int64_t axis) { return x.size(axis); });
  rules.alias("prim::shape", "size");
  rules.alias("sym_size", "size");
  rules.add("dim", [](const TensorRef &x) { return x.rank(); });
  rules.add("numel", [](const TensorRef &x) { return product(x.shape()); });
  rules.alias("sym_numel", "numel");
  rules.add("len.Tensor", [](const TensorRef &x) { return x.size(0); });
  rules.add("prim::dtype",
            [](const TensorRef &x) { return int64_t(x.dtype()); });
  rules.add("is_floating_point",
            [](const TensorRef &x) { return isFloat(x.dtype()); });

  rules.add("element_size", [](const TensorRef &x) {
    return int64_t(getInfo(x.dtype()).bytes);
  });

  // A program sees dense CPU tensors under no_grad, wherever it runs.
  rules.add("prim::device",
            [](const TensorRef &) { return std::string("cpu"); });
  rules.add("prim::type", [](const std::string &device) {
    return device.substr(0, device.find(':'));
  });
  rules.add("device", [](const std::string &name) { return name; });
  rules.add("prim::layout", [](const TensorRef &) { return int64_t(0); });
  rules.add("prim::is_cpu", [](const TensorRef &) { return true; });
  for (const char *name :
       {"is_complex", "prim::is_cuda", "prim::is_meta", "prim::is_mkldnn",
        "prim::is_mps", "prim::is_xla", "prim::is_xpu", "prim::is_nested",
        "prim::is_quantized", "prim::is_sparse", "prim::requires_grad"})
    rules.add(name, [](const TensorRef &) { return false; });
  for (const char *name :
       {"_get_tracing_state", "_is_tracing", "has_torch_function",
        "is_autocast_cpu_enabled", "is_autocast_enabled", "is_grad_enabled"})
    rules.add(name, [](const Rest &) { return false; });
  rules.add("is_scripting", [] { return true; });

  rules.add("prim::NumToTensor", [](Scalar x) { return Tensor(x); });
  for (const char *name : {"item", "ScalarImplicit", "_local_scalar_dense"})
    rules.add(name, [](Tensor x) { return Scalar(x); });
  for (const char *name : {"Int", "IntImplicit"}) {
    rules.add(name, [](Tensor x) {
      if (isFloat(x.dtype()))
        requireAll(abs(x) < 0x1p63,
                   "a float is too large for an integer, or NaN");
      return Scalar(x.to(DType::Int64));
    });
  }
  for (const char *name : {"Float", "FloatImplicit"})
    rules.add(name, [](Tensor x) { return Scalar(x.to(DType::Float64)); });
  for (const char *name : {"_assert_scalar", "_assert_async"}) {
    rules.add(name, [](Tensor x, const std::optional<std::string> &message) {
      requireAll(Scalar(x).to(DType::Bool),
                 message.value_or("an assertion failed"));
      return None();
    });
  }
  for (const char *name : {"Bool", "is_nonzero"})
    rules.add(name, [](Tensor x) { return Scalar(x.to(DType::Bool)); });
}
