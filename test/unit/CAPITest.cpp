//===- CAPITest.cpp - Running a model through the C API -------------------===//

#include "SavedModel.h"
#include "braze/braze.h"

#include <array>
#include <vector>

using namespace braze;

namespace {
class CAPITest : public SavedModel {
protected:
  void SetUp() override {
    SavedModel::SetUp();
    ASSERT_EQ(brazeLoadModel(path.c_str(), 0, &model), BrazeOk);
  }
  void TearDown() override {
    brazeFreeModel(model);
    SavedModel::TearDown();
  }

  /// Leaves the model's answer in `result`.
  BrazeStatus run() {
    std::array inputs{&x, &index};
    BrazeResults *results = nullptr;
    if (BrazeStatus status = brazeRunModel(model, inputs.data(), 2, &results))
      return status;
    BrazeTensor tensor{sizeof(BrazeTensor)};
    EXPECT_EQ(brazeCountResults(results), 1U);
    EXPECT_EQ(brazeGetResult(results, 1, &tensor), BrazeInputError);
    EXPECT_EQ(brazeGetResult(results, 0, &tensor), BrazeOk);
    const auto *values = static_cast<const float *>(tensor.data);
    result.assign(values, values + tensor.shape[0]);
    brazeFreeResults(results);
    return BrazeOk;
  }

  BrazeModel *model = nullptr;
  int64_t count = 2;
  std::array<float, 3> factors{1, 2, 3};
  std::array<int64_t, 3> indices{2, 0, 1};
  BrazeTensor x{sizeof(BrazeTensor), factors.data(), BrazeFloat32, 1, &count};
  BrazeTensor index{sizeof(BrazeTensor), indices.data(), BrazeInt64, 1, &count};
  std::vector<float> result;
};

TEST_F(CAPITest, RunsAtEachSize) {
  const std::vector<float> expected{30, 20, 60};
  for (int64_t size : {2, 0, 3}) {
    count = size;
    ASSERT_EQ(run(), BrazeOk);
    EXPECT_EQ(result, std::vector(expected.begin(), expected.begin() + size));
  }
}

TEST_F(CAPITest, FollowsNegativeStrides) {
  int64_t stride = -8;
  x.data = &factors[2];
  x.strides = &stride;
  ASSERT_EQ(run(), BrazeOk);
  EXPECT_EQ(result, (std::vector<float>{90, 10}));
}

TEST_F(CAPITest, ReportsAFailedCheckAndCarriesOn) {
  indices[1] = 3;
  EXPECT_EQ(run(), BrazeExecutionError);
  EXPECT_STREQ(brazeLastError(),
               "index 3 is out of bounds for size 3 (model.py:7)");
  indices[1] = 0;
  EXPECT_EQ(run(), BrazeOk);
}

TEST_F(CAPITest, RefusesBadTensors) {
  const BrazeTensor good = x;
  int64_t other = 3;
  for (const BrazeTensor &bad : {
           BrazeTensor{0, good.data, BrazeFloat32, 1, &count},
           BrazeTensor{good.structSize, nullptr, BrazeFloat32, 1, &count},
           BrazeTensor{good.structSize, good.data, 99, 1, &count},
           BrazeTensor{good.structSize, good.data, BrazeInt32, 1, &count},
           BrazeTensor{good.structSize, good.data, BrazeFloat32, 1, nullptr},
           BrazeTensor{good.structSize, good.data, BrazeFloat32, 1, &other},
       }) {
    x = bad;
    EXPECT_EQ(run(), BrazeInputError);
  }
  x = good;
  for (int64_t size : {int64_t(-1), INT64_MAX}) {
    count = size;
    EXPECT_EQ(run(), BrazeInputError);
  }
}

TEST_F(CAPITest, RefusesAMissingFile) {
  BrazeModel *other = nullptr;
  EXPECT_EQ(brazeLoadModel((path + ".missing").c_str(), 0, &other),
            BrazeArtifactError);
  EXPECT_EQ(brazeLoadModel(nullptr, 0, &other), BrazeInputError);
  EXPECT_EQ(other, nullptr);
}
} // namespace
