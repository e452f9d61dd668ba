//===- Backend.cpp - The table of back ends -------------------------------===//

#include "braze/Codegen/Backend.h"

#include <map>

using namespace braze;
using namespace braze::codegen;

static std::map<std::string, Backend::Factory, std::less<>> &getFactories() {
  static std::map<std::string, Backend::Factory, std::less<>> factories;
  return factories;
}

void Backend::add(StringRef device, Factory factory) {
  getFactories()[device.str()] = factory;
}

llvm::Expected<std::unique_ptr<Backend>> Backend::create(StringRef device,
                                                         StringRef arch) {
  if (auto found = getFactories().find(device); found != getFactories().end())
    return found->second(arch);
  return llvm::createStringError(
      "there is no back end for the device '" + device + "'; there is " +
      llvm::join(llvm::make_first_range(getFactories()), ", "));
}
