//===- Preconditions.cpp - What PyTorch's kernels ask of operands ---------===//
//
// PyTorch's decompositions leave out many of the checks that its kernels make.
// This file adds those checks, and applies some to operators with rules too.
//
//===----------------------------------------------------------------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

using namespace braze;
using namespace braze::rules;

/// Placeholders with the dtypes and shapes of the tensor operands.
static Tensors listTensors(const Rest &all) {
  Tensors tensors;
  for (const Object &operand : all.operands)
    if (const auto *tensor = operand.get<TensorRef>())
      tensors.push_back(full(tensor->shape(), 0, tensor->dtype()));
  return tensors;
}

static void fitNumbers(const Rest &all, DType dtype) {
  for (const Object &operand : all.operands)
    if (operand.isNumber())
      fitNumber(operand.toTensor(), dtype);
}

static void addNumberChecks(RuleSet &rules) {
  for (const char *name :
       {"addbmm", "addcdiv", "addcmul", "addmm", "baddbmm", "celu", "elu",
        "elu_backward", "hardtanh_backward", "leaky_relu",
        "leaky_relu_backward", "lerp", "softplus", "softplus_backward"})
    rules.precondition(name, [](const Rest &all) {
      fitNumbers(all, getComputeType(resultType(listTensors(all))));
    });
  // These operators convert their numbers to the tensors' dtype, even a half.
  for (const char *name : {"addmv", "addr", "hardshrink", "hardshrink_backward",
                           "softshrink", "softshrink_backward"})
    rules.precondition(name, [](const Rest &all) {
      fitNumbers(all, resultType(listTensors(all)));
    });
  rules.precondition("logit", [](Tensor x, Scalar margin) {
    fitNumber(margin, resultType({x, 1.0}));
  });

  auto fitEnds = [](Scalar start, Scalar end, Size steps,
                    TensorOptions options) {
    DType dtype = options.dtype.value_or(getDefaultDType());
    for (Scalar bound : {start, end}) {
      fitNumber(bound, dtype, Tensor(steps) < 2);
      // PyTorch wraps a negative uint8 bound, but its decomposition does not.
      if (dtype == DType::UInt8)
        requireFit(bound >= 0, dtype);
    }
  };
  rules.precondition("linspace", fitEnds);
  rules.precondition("logspace", [=](Scalar start, Scalar end, Size steps,
                                     Ignored /*base*/, TensorOptions options) {
    fitEnds(start, end, steps, options);
  });
}

/// The tensors at `alike` must have the type of the first of them. Those at
/// `parameters` may also be float32 where that is a half.
static void addTypeCheck(RuleSet &rules, const std::string &name,
                         const Axes &alike, const Axes &parameters = {}) {
  rules.precondition(name, [=](const Rest &all) {
    auto listAt = [&](const Axes &positions) {
      Rest chosen;
      for (int64_t position : positions)
        if (position < std::ssize(all.operands))
          chosen.operands.push_back(all.operands[position]);
      return listTensors(chosen);
    };
    Tensors tensors = listAt(alike);
    for (Tensor x : listAt(parameters))
      if (!tensors.empty() && x.dtype() != getComputeType(tensors[0].dtype()))
        tensors.push_back(x);
    for (Tensor x : tensors)
      expectSameType(tensors[0], x);
  });
}

static void addTypeChecks(RuleSet &rules) {
  for (const char *name :
       {"celu", "elu_backward", "gelu_backward", "hardshrink",
        "hardshrink_backward", "hardsigmoid_backward", "hardswish_backward",
        "hardtanh_backward", "leaky_relu_backward", "lerp", "logit_backward",
        "sigmoid_backward", "silu_backward", "softplus_backward", "softshrink",
        "softshrink_backward", "tanh_backward"})
    rules.precondition(name, [](const Rest &all) {
      // `listTensors` skips complex tensors, so the list may be empty.
      if (Tensors tensors = listTensors(all); !tensors.empty())
        expectFloat(full({}, 0, resultType(tensors)));
    });
  rules.precondition("addcdiv", [](Ignored, Tensor lhs, Tensor rhs, Ignored) {
    expectFloat(lhs * rhs);
  });

  for (const char *name :
       {"_log_softmax_backward_data", "_prelu_kernel", "_softmax_backward_data",
        "glu_backward", "heaviside", "lerp", "linalg_cross",
        "reflection_pad1d_backward"})
    addTypeCheck(rules, name, {0, 1});
  for (const char *name :
       {"_prelu_kernel_backward", "binary_cross_entropy_backward",
        "huber_loss_backward", "log_sigmoid_backward",
        "rrelu_with_noise_backward"})
    addTypeCheck(rules, name, {0, 1, 2});
  for (int rank : {2, 3}) {
    for (const char *pattern :
         {"_adaptive_avg_pool{}d_backward", "adaptive_max_pool{}d_backward",
          "avg_pool{}d_backward", "max_pool{}d_with_indices_backward",
          "reflection_pad{}d_backward"})
      addTypeCheck(rules, fmt::format(fmt::runtime(pattern), rank), {0, 1});
    addTypeCheck(rules, fmt::format("fractional_max_pool{}d", rank), {0, 3});
  }
  addTypeCheck(rules, "bilinear", {0, 1, 2, 3});
  addTypeCheck(rules, "multi_margin_loss", {0, 4});
  for (const char *name : {"nll_loss_backward", "nll_loss2d_backward"})
    addTypeCheck(rules, name, {0, 1, 3, 6});

  for (const char *name :
       {"_batch_norm_with_update", "_native_batch_norm_legit", "batch_norm",
        "instance_norm", "native_batch_norm"})
    addTypeCheck(rules, name, {0}, {1, 2, 3, 4});
  addTypeCheck(rules, "native_batch_norm_backward", {0, 1}, {2, 3, 4, 5, 6});
  addTypeCheck(rules, "native_group_norm_backward", {0, 1}, {2, 3, 4});
  addTypeCheck(rules, "native_layer_norm_backward", {0, 1}, {3, 4, 5, 6});

  rules.precondition("lerp", [](Tensor start, Ignored, Tensor weight) {
    if (weight.rank() > 0)
      expectSameType(start, weight);
  });
}

void rules::addPreconditions(RuleSet &rules) {
  addNumberChecks(rules);
  addTypeChecks(rules);
}
