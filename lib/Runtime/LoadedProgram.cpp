//===- LoadedProgram.cpp - A program that is ready to call ----------------===//

#include "LoadedProgram.h"

#include "CallContext.h"

using namespace braze;
using namespace braze::runtime;

LoadedProgram::LoadedProgram(const BrazeDriver &driver, const Program &program,
                             std::vector<Signature> given, int64_t threads)
    : driver(driver), program(program), signatures(std::move(given)),
      threads(threads), hostCode(program.hostCode) {
  for (const Signature &signature : signatures)
    entries.push_back(hostCode.find<BrazeEntry>("entry_" + signature.name));
  if (const char *reason =
          driver.load(program.deviceCode.data(), program.deviceCode.size(),
                      program.kernelCount, &kernels))
    throw Error(Error::Kind::Artifact, reason);
}

LoadedProgram::~LoadedProgram() {
  idle.clear();
  driver.unload(kernels);
}

std::vector<OwnedTensor>
LoadedProgram::run(size_t entry, const void *weights,
                   std::span<const TensorView> inputs) {
  std::unique_ptr<CallContext> context;
  if (std::scoped_lock lock(mutex); !idle.empty()) {
    context = std::move(idle.back());
    idle.pop_back();
  }
  if (!context)
    context = std::make_unique<CallContext>(*this);
  // After a failure the context is dropped, and with it any oversized arena.
  std::vector<OwnedTensor> results = context->run(entry, weights, inputs);
  std::scoped_lock lock(mutex);
  idle.push_back(std::move(context));
  return results;
}
