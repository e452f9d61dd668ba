//===- Stream.cpp - Prints the tokens of a language model as they come ----===//
//
// usage: stream MODEL.braze COUNT TOKEN...
//
//===----------------------------------------------------------------------===//

#include <braze/braze.h>

#include <iostream>
#include <sstream>
#include <vector>

static int32_t print(int64_t token, void * /*data*/) {
  // Generating ends once nobody reads.
  return bool(std::cout << token << ' ' << std::flush);
}

int main(int argc, char **argv) {
  std::vector<int64_t> numbers;
  bool areNumbers = true;
  for (int i = 2; i < argc; ++i) {
    std::istringstream text(argv[i]);
    areNumbers &= text >> numbers.emplace_back() && text.eof();
  }
  if (numbers.size() < 2 || !areNumbers) {
    std::cerr << "usage: stream MODEL.braze COUNT TOKEN...\n";
    return 2;
  }

  BrazeLoadOptions loading{.structSize = sizeof(loading), .mapsWeights = 1};
  BrazeGenerateOptions options{.structSize = sizeof(options),
                               .maxNewTokens = numbers[0]};
  BrazeModel *model = nullptr;
  bool hasFailed = brazeLoadModelWithOptions(argv[1], &loading, &model) ||
                   brazeGenerate(model, &numbers[1], numbers.size() - 1,
                                 &options, print, nullptr);
  std::cout << '\n';
  if (hasFailed)
    std::cerr << brazeLastError() << '\n';
  brazeFreeModel(model);
  return hasFailed;
}
