//===- CAPITest.cpp - Running a model through the C API -------------------===//

#include "SavedModel.h"

#include <array>
#include <vector>

using namespace braze;

namespace {
class CAPITest : public DeviceTest {
protected:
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

  OwnedModel owner = loadModel("lookup", GetParam());
  BrazeModel *model = owner.get();
  int64_t count = 2;
  std::array<float, 3> factors{1, 2, 3};
  std::array<int64_t, 3> indices{2, 0, 1};
  BrazeTensor x{sizeof(BrazeTensor), factors.data(), BrazeFloat32, 1, &count};
  BrazeTensor index{sizeof(BrazeTensor), indices.data(), BrazeInt64, 1, &count};
  std::vector<float> result;
};
BRAZE_ON_EACH_DEVICE(CAPITest);

TEST_P(CAPITest, RunsAtEachSize) {
  const std::vector<float> expected{30, 20, 60};
  for (int64_t size : {2, 0, 3}) {
    count = size;
    ASSERT_EQ(run(), BrazeOk);
    EXPECT_EQ(result, std::vector(expected.begin(), expected.begin() + size));
  }
}

TEST_P(CAPITest, FollowsNegativeStrides) {
  int64_t stride = -8;
  x.data = &factors[2];
  x.strides = &stride;
  ASSERT_EQ(run(), BrazeOk);
  EXPECT_EQ(result, (std::vector<float>{90, 10}));
}

TEST_P(CAPITest, ReportsAFailedCheckAndCarriesOn) {
  indices[1] = 3;
  EXPECT_EQ(run(), BrazeExecutionError);
  EXPECT_STREQ(brazeLastError(),
               "index 3 is out of bounds for size 3 (make_models.py:19)");
  indices[1] = 0;
  EXPECT_EQ(run(), BrazeOk);
}

TEST_P(CAPITest, RefusesBadTensors) {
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

TEST_P(CAPITest, RefusesAMissingFile) {
  BrazeModel *other = nullptr;
  EXPECT_EQ(brazeLoadModel("missing.braze", 0, &other), BrazeArtifactError);
  EXPECT_EQ(brazeLoadModel(nullptr, 0, &other), BrazeInputError);
  EXPECT_EQ(other, nullptr);
}

TEST_P(CAPITest, DescribesTheSignature) {
  EXPECT_STREQ(brazeGetVersion(), BRAZE_VERSION);
  EXPECT_STREQ(brazeGetMetadata(model), "[1]");
  ASSERT_EQ(brazeCountMethods(model), 1U);
  BrazeMethodInfo method{sizeof(method)};
  ASSERT_EQ(brazeGetMethodInfo(model, 0, &method), BrazeOk);
  EXPECT_STREQ(method.name, "forward");
  EXPECT_EQ(method.inputCount, 2U);
  EXPECT_EQ(method.outputCount, 1U);

  BrazeTensorInfo info{sizeof(info)};
  ASSERT_EQ(brazeGetInputInfo(model, "forward", 1, &info), BrazeOk);
  EXPECT_STREQ(info.name, "index");
  EXPECT_EQ(info.dtype, BrazeInt64);
  ASSERT_EQ(info.rank, 1);
  EXPECT_EQ(info.shape[0], -1);
  EXPECT_STREQ(info.symbols[0], "n");
  EXPECT_FALSE(info.isWritten);
  EXPECT_EQ(brazeGetOutputInfo(model, nullptr, 1, &info), BrazeInputError);
  EXPECT_EQ(brazeGetOutputInfo(model, "other", 0, &info), BrazeInputError);

  OwnedModel counter = loadModel("counter", GetParam());
  ASSERT_EQ(brazeGetInputInfo(counter.get(), nullptr, 0, &info), BrazeOk);
  EXPECT_EQ(info.shape[0], 2);
  EXPECT_EQ(info.symbols[0], nullptr);
  EXPECT_TRUE(info.isWritten);
}

TEST_P(CAPITest, LoadsFromMemoryThatIsThenFreed) {
  std::string bytes = readFile(findModel("lookup", GetParam()));
  EXPECT_EQ(
      brazeLoadModelFromMemory(bytes.data(), bytes.size() - 1, nullptr, &model),
      BrazeArtifactError);
  BrazeLoadOptions options{sizeof(options), 1};
  ASSERT_EQ(
      brazeLoadModelFromMemory(bytes.data(), bytes.size(), &options, &model),
      BrazeOk);
  owner.reset(model);
  std::string().swap(bytes);
  ASSERT_EQ(run(), BrazeOk);
  EXPECT_EQ(result, (std::vector<float>{30, 20}));
}

TEST_P(CAPITest, FillsTheCallersOutputOrSaysWhatItNeeds) {
  std::array<float, 3> room{-1, -1, -1};
  int64_t size = 0;
  BrazeOutput output{sizeof(output), room.data(), sizeof(float), &size};
  auto runInto = [&] {
    return brazeRunInto(model, nullptr, std::array{&x, &index}.data(), 2,
                        std::array{&output}.data(), 1);
  };
  EXPECT_EQ(runInto(), BrazeInputError);
  EXPECT_EQ(size, 2);
  EXPECT_EQ(room[1], -1);
  output.capacity = output.bytes;
  ASSERT_EQ(runInto(), BrazeOk);
  EXPECT_EQ(room, (std::array<float, 3>{30, 20, -1}));

  output.data = &factors[1];
  EXPECT_EQ(runInto(), BrazeInputError);
  EXPECT_STREQ(brazeLastError(), "an output shares memory with another tensor");
}

TEST_P(CAPITest, TakesNewWeightsThatACloneDoesNotSee) {
  BrazeModel *clone = nullptr;
  ASSERT_EQ(brazeCloneModel(model, &clone), BrazeOk);
  OwnedModel cloneOwner(clone, brazeFreeModel);
  int64_t size = 2;
  BrazeTensor table{sizeof(table), factors.data(), BrazeFloat32, 1, &size};
  auto load = [&](const char *name = "table") {
    return brazeLoadWeights(model, &name, std::array{&table}.data(), 1);
  };
  EXPECT_EQ(load(), BrazeInputError);
  size = 3;
  EXPECT_EQ(load("adapter"), BrazeInputError);
  EXPECT_NE(std::string(brazeLastError()).find("never had: 'adapter'"),
            std::string::npos);
  ASSERT_EQ(load(), BrazeOk);
  ASSERT_EQ(run(), BrazeOk);
  EXPECT_EQ(result, (std::vector<float>{3, 2}));
  model = clone;
  ASSERT_EQ(run(), BrazeOk);
  EXPECT_EQ(result, (std::vector<float>{30, 20}));
}
} // namespace
