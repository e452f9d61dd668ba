//===- CallContext.cpp - The state of one running call --------------------===//

#include "CallContext.h"

#include <fmt/format.h>

#include <cmath>

using namespace braze;
using namespace braze::runtime;

template <auto Member, typename Result, typename... Args>
Result CallContext::serve(BrazeCall *call, Args... arguments) {
  auto *context = static_cast<CallContext *>(call);
  try {
    if (!call->failed)
      return (context->*Member)(arguments...);
  } catch (...) {
    context->failure = std::current_exception();
    call->failed = 1;
  }
  return Result();
}

const BrazeServices &CallContext::getServices() {
  static constexpr BrazeServices table = {
      .launch = serve<&CallContext::launch>,
      .reserve = serve<&CallContext::reserve>,
      .allocateResult = serve<&CallContext::allocateResult>,
      .read = serve<&CallContext::read>,
      .require = serve<&CallContext::require>,
      .floor = std::floor,
      .ceil = std::ceil,
      .round = std::nearbyint,
      .trunc = std::trunc,
      .exp = std::exp,
      .expm1 = std::expm1,
      .log = std::log,
      .log1p = std::log1p,
      .tanh = std::tanh,
      .erf = std::erf,
      .sin = std::sin,
      .cos = std::cos,
      .pow = std::pow,
      .fmod = std::fmod,
  };
  return table;
}

CallContext::CallContext(const LoadedProgram &owner)
    : BrazeCall{&getServices(), 0}, owner(owner), driver(owner.driver) {
  if (const char *reason = driver.open(owner.threads, &stream))
    throw Error(Error::Kind::DeviceUnavailable, reason);
}

CallContext::~CallContext() {
  for (auto [address, bytes] : segments)
    driver.free(address, bytes);
  driver.close(stream);
}

std::vector<OwnedTensor> CallContext::run(size_t entry, const void *weights,
                                          std::span<const TensorView> inputs) {
  signature = &owner.signatures[entry];
  arguments.bind(*signature, weights, inputs);
  results.resize(signature->outputs.size());
  owner.entries[entry](this, arguments.data());
  driver.finish(stream);
  if (failed)
    std::rethrow_exception(failure);
  return std::exchange(results, {});
}

void CallContext::launch(const int64_t *table, int64_t count,
                         const int64_t *slots) {
  for (int64_t row = 0; row < count && !failed; ++row) {
    int64_t kernel = table[0];
    words.resize(2 + table[1]);
    table += 2;
    for (int64_t &word : words) {
      word = slots[table[0]] + table[1];
      table += 2;
    }
    if (kernel == brazeCopyRow)
      driver.copy(stream, words[2], words[3], words[4]);
    else
      driver.launch(stream, this, owner.kernels, kernel, words.data() + 2,
                    words[0], words[1]);
  }
}

int64_t CallContext::reserve(int64_t index, int64_t bytes) {
  if (index >= std::ssize(segments))
    segments.resize(index + 1);
  Segment &segment = segments[index];
  if (bytes > segment.bytes || !segment.address) {
    driver.free(segment.address, segment.bytes);
    segment = {driver.allocate(bytes), bytes};
    if (!segment.address)
      throw Error(Error::Kind::DeviceMemory,
                  fmt::format("cannot allocate {} bytes for the model's "
                              "intermediate results",
                              bytes));
  }
  return segment.address;
}

int64_t CallContext::allocateResult(int64_t index, int64_t bytes,
                                    const int64_t *shape) {
  const TensorSpec &spec = signature->outputs.at(index);
  results[index] = {
      spec.dtype, {shape, shape + spec.shape.size()}, HostMemory(bytes)};
  return reinterpret_cast<int64_t>(results[index].memory.data());
}

int64_t CallContext::read(int64_t source) {
  int64_t value = 0;
  driver.copyToHost(stream, &value, source, sizeof(value));
  return value;
}

void CallContext::require(int64_t value, int64_t site, int64_t first,
                          int64_t second) {
  if (value >= 0)
    return;
  auto [blamesInput, message, place] = owner.program.sites.at(site);
  for (int64_t detail : {first, second})
    if (size_t hole = message.find("{}"); hole != std::string::npos)
      message.replace(hole, 2, std::to_string(detail));
  throw Error(blamesInput ? Error::Kind::Input : Error::Kind::Execution,
              place.empty() ? message : fmt::format("{} ({})", message, place));
}
