//===- GeneratorTest.cpp - Language models through the C API --------------===//

#include "SavedModel.h"

#include <array>
#include <cstddef>
#include <thread>
#include <vector>

using namespace braze;

namespace {
using Ids = std::vector<int64_t>;

/// The new tokens, or none after a failure.
Ids generate(BrazeModel *model, const Ids &prompt,
             BrazeGenerateOptions options) {
  options.structSize = sizeof(options);
  Ids tokens;
  auto collect = [](int64_t token, void *data) {
    static_cast<Ids *>(data)->push_back(token);
    return 1;
  };
  return brazeGenerate(model, prompt.data(), prompt.size(), &options, collect,
                       &tokens)
             ? Ids()
             : tokens;
}

int64_t countTokens(BrazeModel *model) {
  int64_t length = -1;
  EXPECT_EQ(brazeCountTokens(model, &length), BrazeOk);
  return length;
}

class GeneratorTest : public DeviceTest {
protected:
  OwnedModel owner = loadModel("language", GetParam());
  BrazeModel *model = owner.get();
  Ids prompt{3, 4, 5};
};
BRAZE_ON_EACH_DEVICE(GeneratorTest);

TEST_P(GeneratorTest, TakesTheLikeliestOfTheLogits) {
  Ids tokens = generate(model, prompt, {.maxNewTokens = 4});
  ASSERT_EQ(tokens.size(), 4U);
  EXPECT_EQ(countTokens(model), 6);
  ASSERT_EQ(brazeRewind(model, 3), BrazeOk);
  ASSERT_EQ(brazeDetachModel(model), BrazeOk);

  std::array<int64_t, 2> shape{1, 3};
  BrazeTensor ids{sizeof(ids), tokens.data(), BrazeInt64, 2, shape.data()},
      logits{sizeof(logits)};
  BrazeResults *results = nullptr;
  ASSERT_EQ(brazeFeed(model, &ids, /*keepsAll=*/0, &results), BrazeOk);
  ASSERT_EQ(brazeGetResult(results, 0, &logits), BrazeOk);
  const auto *row = static_cast<const float *>(logits.data);
  EXPECT_EQ(std::max_element(row, row + logits.shape[2]) - row, tokens[3]);
  brazeFreeResults(results);
}

TEST_P(GeneratorTest, EndsAtAStopTokenOrAFullContext) {
  Ids all = generate(model, prompt, {});
  ASSERT_EQ(all.size(), 13U);
  EXPECT_EQ(
      generate(model, prompt, {.stopTokens = all.data(), .stopTokenCount = 1}),
      Ids{all[0]});
}

TEST_P(GeneratorTest, AFailureLeavesTheTokens) {
  generate(model, prompt, {.maxNewTokens = 1});
  EXPECT_EQ(generate(model, {1, 32}, {}), Ids());
  EXPECT_EQ(generate(model, {1}, {.maxNewTokens = 17}), Ids());
  EXPECT_EQ(generate(model, {}, {}), Ids());
  EXPECT_EQ(generate(model, {1}, {.topK = 3}), Ids());
  EXPECT_EQ(brazeEncode(model, nullptr, 0), BrazeInputError);
  EXPECT_EQ(countTokens(model), 3);
  EXPECT_EQ(brazeRewind(loadModel("lookup", GetParam()).get(), 0),
            BrazeInputError);
}

TEST_P(GeneratorTest, ClonesAndThreadsDrawAlikeFromOneSeed) {
  BrazeGenerateOptions options{
      .maxNewTokens = 6, .temperature = 2, .topK = 9, .topP = 0.9, .seed = 5};
  Ids expected = generate(model, prompt, options);
  BrazeModel *clone = nullptr;
  ASSERT_EQ(brazeCloneModel(model, &clone), BrazeOk);
  std::vector<std::jthread> threads;
  for (BrazeModel *each : {model, model, clone})
    threads.emplace_back(
        [&, each] { EXPECT_EQ(generate(each, prompt, options), expected); });
  threads.clear();
  brazeFreeModel(clone);
}

TEST_P(GeneratorTest, LoadsMappedOrWithAnOlderStruct) {
  for (size_t size :
       {sizeof(BrazeLoadOptions), offsetof(BrazeLoadOptions, mapsWeights)}) {
    BrazeLoadOptions options{.structSize = size, .mapsWeights = 1};
    BrazeModel *other = nullptr;
    ASSERT_EQ(brazeLoadModelWithOptions(
                  findModel("language", GetParam()).c_str(), &options, &other),
              BrazeOk);
    EXPECT_EQ(generate(other, prompt, {.maxNewTokens = 3}),
              generate(model, prompt, {.maxNewTokens = 3}));
    brazeFreeModel(other);
  }
}
} // namespace
