//===- SavedModel.cpp - The small models of make_models.py ----------------===//

#include "SavedModel.h"

#include <fstream>

using namespace braze;

std::string braze::findModel(const std::string &name,
                             const std::string &device) {
  const char *folder = std::getenv("BRAZE_TEST_MODELS");
  if (!folder)
    throw std::runtime_error(
        "BRAZE_TEST_MODELS must name the folder of make_models.py");
  return std::string(folder) + "/" + name + "-" + device + ".braze";
}

std::string braze::readFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

OwnedModel braze::loadModel(const std::string &name,
                            const std::string &device) {
  BrazeModel *model = nullptr;
  if (brazeLoadModel(findModel(name, device).c_str(), 2, &model))
    throw std::runtime_error(brazeLastError());
  return {model, brazeFreeModel};
}
