//===- Classify.cpp - Classifies pictures, on every core ------------------===//

#include <braze/braze.h>
#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <iostream>
#include <memory>
#include <span>
#include <thread>
#include <vector>

namespace {
struct Answer {
  float chance = 0;
  int64_t label = 0;
  std::string error;
};
} // namespace

static Answer classify(const BrazeModel *model, const char *path) {
  int width = 0, height = 0;
  std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load(path, &width, &height, nullptr, 3), stbi_image_free);
  if (!pixels)
    return {.error = "cannot read it as a picture"};

  std::array<int64_t, 3> shape{height, width, 3};
  BrazeTensor input{sizeof(input), pixels.get(), BrazeUInt8, 3, shape.data()};
  Answer answer;
  BrazeOutput chance{sizeof(chance), &answer.chance, sizeof(answer.chance)};
  BrazeOutput label{sizeof(label), &answer.label, sizeof(answer.label)};
  if (brazeRunInto(model, nullptr, std::array{&input}.data(), 1,
                   std::array{&chance, &label}.data(), 2))
    answer.error = brazeLastError();
  return answer;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    std::cerr << "usage: classify classifier.braze labels.txt PICTURE...\n";
    return 2;
  }
  std::vector<std::string> labels;
  std::ifstream lines(argv[2]);
  for (std::string line; std::getline(lines, line);)
    labels.push_back(line);

  // The pictures are what runs in parallel, so each call gets one thread.
  BrazeModel *model = nullptr;
  if (brazeLoadModel(argv[1], /*threads=*/1, &model)) {
    std::cerr << brazeLastError() << '\n';
    return 1;
  }
  std::span paths(argv + 3, argv + argc);
  std::vector<Answer> answers(paths.size());
  std::atomic<size_t> next = 0;
  std::vector<std::thread> workers(
      std::max(std::thread::hardware_concurrency(), 2U));
  for (std::thread &worker : workers)
    worker = std::thread([&] {
      for (size_t i = next++; i < paths.size(); i = next++)
        answers[i] = classify(model, paths[i]);
    });
  for (std::thread &worker : workers)
    worker.join();
  brazeFreeModel(model);

  int status = 0;
  for (size_t i = 0; i < paths.size(); ++i) {
    auto [chance, label, error] = answers[i];
    if (error.empty() && label >= std::ssize(labels))
      error = "the file of labels is missing or too short";
    if (error.empty()) {
      std::cout << paths[i] << '\t' << chance << '\t' << labels[label] << '\n';
    } else {
      std::cerr << paths[i] << ": " << error << '\n';
      status = 1;
    }
  }
  return status;
}
