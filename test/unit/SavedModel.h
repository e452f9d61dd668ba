//===- SavedModel.h - A small model in a file -------------------*- C++ -*-===//

#ifndef BRAZE_SAVEDMODEL_H
#define BRAZE_SAVEDMODEL_H

#include <gtest/gtest.h>

#include <string>

namespace braze {

/// Saves `table[index] * x`, for `table = [10, 20, 30]` and inputs
/// `x: float32[n]` and `index: int64[n]`.
class SavedModel : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  std::string path;
};

} // namespace braze

#endif // BRAZE_SAVEDMODEL_H
