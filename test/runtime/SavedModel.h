//===- SavedModel.h - The small models of make_models.py --------*- C++ -*-===//

#ifndef BRAZE_TEST_RUNTIME_SAVEDMODEL_H
#define BRAZE_TEST_RUNTIME_SAVEDMODEL_H

#include "braze/braze.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

namespace braze {

/// - `lookup` is `table[index] * x`, for `table = [10, 20, 30]`,
///   `x: float32[n]` and `index: int64[n]`.
/// - `counter` adds the sum of `x: float32[2]` to its state, negates `x`, and
///   returns the state.
/// - `language` is a random Llama with 32 tokens and a context of 16.
/// - `raise` adds 1 to such an `x`, and returns `x.flip(0).cumsum(0) * 2`.
/// - `positive` is `x[x > 0]`. These two are only for `sim`.
std::string findModel(const std::string &name, const std::string &device);
std::string readFile(const std::string &path);

using OwnedModel = std::unique_ptr<BrazeModel, decltype(&brazeFreeModel)>;
/// With two threads.
OwnedModel loadModel(const std::string &name, const std::string &device);

/// Its parameter is a device.
using DeviceTest = testing::TestWithParam<std::string>;
#define BRAZE_ON_EACH_DEVICE(suite)                                            \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "sim"),             \
                           [](const auto &info) { return info.param; })

} // namespace braze

#endif // BRAZE_TEST_RUNTIME_SAVEDMODEL_H
