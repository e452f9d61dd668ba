//===- CallContext.cpp - The state of one running call --------------------===//

#include "CallContext.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <ctime>
#include <deque>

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
      .callOut = serve<&CallContext::callOut>,
      .launchWrites = serve<&CallContext::launchWrites>,
  };
  return table;
}

CallContext::CallContext(const LoadedProgram &owner)
    : BrazeCall{&getServices(), 0}, owner(owner),
      stream(owner.connection, owner.threads),
      arguments(stream, owner.kernels) {}

std::vector<OwnedTensor> CallContext::run(size_t entry,
                                          std::span<const TensorView> tensors,
                                          std::span<DeviceState> pieces,
                                          const CallOptions &given) {
  signature = &owner.signatures[entry];
  options = &given;
  inputs = tensors;
  state = pieces;
  lastTable = nullptr;
  isWriting = false;
  nextPoll = 0;
  isStaged.assign(signature->writes.size(), false);
  stagedShapes.resize(std::max(stagedShapes.size(), isStaged.size()));
  stream.begin(this, given.queue ? &*given.queue : nullptr);
  try {
    arguments.bind(*signature, owner.weightsAddress, inputs, state);
  } catch (const Error &) {
    // Copies of the earlier inputs may still be under way.
    settle();
    throw;
  }
  results.resize(signature->outputs.size());
  landings.assign(results.size(), {});
  staged.resize(
      std::max(staged.size(), results.size() + signature->writes.size()));
  owner.entries[entry](this, arguments.data());

  // A check that the device reports only now came before the host's failure, so
  // it takes precedence.
  bool hasFailed = std::exchange(failed, 0);
  settle();
  if (hasFailed || failed)
    std::rethrow_exception(failure);

  for (size_t i = 0; i < results.size(); ++i)
    if (!landings[i].empty())
      stream.copyToHost(landings[i].data(), staged[i].getAddress(),
                        std::ssize(landings[i]));
  if (!signature->writes.empty())
    finishWrites();
  return std::exchange(results, {});
}

void CallContext::prepareWrites() {
  if (std::exchange(isWriting, true))
    return;
  expectWritable(*signature, inputs);
  bool isShared = owner.connection->driver.sharesHostMemory;
  for (size_t i = 0; i < signature->writes.size(); ++i) {
    int64_t input = signature->writes[i];
    if (input >= std::ssize(inputs))
      continue;
    const TensorView &target = inputs[input];
    if (!(isShared || target.isOnDevice) || !isContiguous(target))
      detours.push_back(
          {i,
           {stream, target},
           isShared ? HostMemory() : HostMemory(countBytes(target))});
  }
}

void CallContext::finishWrites() {
  prepareWrites();
  std::span<const int64_t> writes = signature->writes;
  std::span<DeviceBuffer> values = std::span(staged).subspan(results.size());
  auto findValue = [&](size_t i) {
    return isStaged[i] ? values[i].getAddress()
                       : arguments.getAddress(writes[i]);
  };
  for (Detour &detour : detours)
    if (detour.fetched.data())
      stream.copyToHost(detour.fetched.data(), findValue(detour.write),
                        detour.fetched.size());

  auto detour = detours.begin();
  for (size_t i = 0; i < writes.size(); ++i) {
    if (writes[i] >= std::ssize(inputs)) {
      if (!isStaged[i])
        continue;
      DeviceState &piece = state[writes[i] - inputs.size()];
      std::swap(piece.buffer, values[i]);
      for (size_t axis = 0; axis < piece.shape.size(); ++axis)
        piece.shape[axis].size = stagedShapes[i][axis];
    } else if (detour != detours.end() && detour->write == i) {
      char *fetched = detour->fetched.data();
      detour++->target.assign(fetched ? fetched : toPointer(findValue(i)));
    } else if (auto target = reinterpret_cast<int64_t>(inputs[writes[i]].data);
               target != findValue(i)) {
      stream.copy(owner.kernels, target, findValue(i),
                  countBytes(inputs[writes[i]]));
    }
  }
  settle();
  detours.clear();
}

void CallContext::settle() {
  if (options->ending == CallOptions::Ending::Finished)
    stream.finish();
  else
    stream.flush();
}

void CallContext::poll() {
  constexpr int64_t second = 1'000'000'000, interval = second / 10;
  if (!options->poll || isWriting)
    return;
  // The coarse clock takes a few nanoseconds to read.
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = time.tv_sec * second + time.tv_nsec;
  if (now >= nextPoll && std::exchange(nextPoll, now + interval))
    options->poll();
}

void CallContext::launchWrites(const int64_t *table, int64_t count,
                               const int64_t *slots) {
  stream.flush();
  if (failed)
    return;
  prepareWrites();
  launch(table, count, slots);
}

void CallContext::launch(const int64_t *table, int64_t count,
                         const int64_t *slots) {
  if (count == 0)
    return poll();
  isOddRound = std::exchange(lastTable, table) == table && !isOddRound;
  for (int64_t row = 0; row < count && !failed; ++row) {
    poll();
    int64_t kernel = table[0], argumentCount = table[1];
    words.resize(2 + argumentCount);
    table += 2;
    for (int64_t &word : words) {
      word = slots[table[0]] + table[1];
      table += 2;
    }
    BrazeLaunch next{owner.kernels,
                     kernel,
                     words.data() + 2,
                     argumentCount -
                         (owner.program.launchSites ? brazeProfileWords : 0),
                     words[0],
                     words[1],
                     isOddRound};
    if (options->launches)
      launchAndTime(next);
    else
      stream.launch(next);
  }
}

void CallContext::launchAndTime(const BrazeLaunch &launch) {
  auto now = [] {
    return std::chrono::duration<double>(
               std::chrono::steady_clock::now().time_since_epoch())
        .count();
  };
  stream.finish();
  KernelCounts counts;
  KernelCounts::Scope counting(counts);
  double start = now();
  stream.launch(launch);
  stream.finish();
  const int64_t *extra = launch.arguments + launch.argumentCount;
  options->launches->push_back(
      {extra[0], extra[1], extra[2], start, now() - start, counts});
}

int64_t CallContext::reserve(int64_t index, int64_t bytes) {
  if (index >= std::ssize(segments))
    segments.resize(index + 1);
  // Queued work may still use the block that growing frees.
  if (segments[index].mustGrowFor(bytes))
    stream.finish();
  return segments[index].reserve(owner.connection, bytes);
}

int64_t CallContext::allocateResult(int64_t index, int64_t bytes,
                                    const int64_t *shape) {
  if (index >= std::ssize(results)) {
    size_t write = index - results.size();
    isStaged.at(write) = true;
    if (int64_t piece = signature->writes[write] - std::ssize(inputs);
        piece >= 0)
      stagedShapes[write].assign(shape, shape + state[piece].shape.size());
    return staged[index].reserve(owner.connection, bytes);
  }
  const TensorSpec &spec = signature->outputs[index];
  OwnedTensor &result = results[index];
  result = {spec.dtype, {shape, shape + spec.shape.size()}};
  int64_t address = 0;
  if (options->allocateResult) {
    address = options->allocateResult(index, spec.dtype, result.shape);
    if (!options->resultsAreOnHost)
      return address;
  } else {
    result.memory = HostMemory(bytes);
    address = reinterpret_cast<int64_t>(result.memory.data());
  }
  if (owner.connection->driver.sharesHostMemory)
    return address;
  landings[index] = {toPointer(address), size_t(bytes)};
  return staged[index].reserve(owner.connection, bytes);
}

int64_t CallContext::read(int64_t source) {
  int64_t value = 0;
  stream.copyToHost(&value, source, sizeof(value));
  return failed ? 0 : value;
}

void CallContext::callOut(int64_t key, const int64_t *tensors, int64_t count) {
  stream.finish();
  if (failed)
    return;
  const CallOut &callee = owner.program.callOut;
  if (!callee)
    throw Error(Error::Kind::Execution,
                "the model calls out, and nobody answers");
  bool isOnDevice = !owner.connection->driver.sharesHostMemory;
  bool stays = callee.takesDeviceTensors && callee.takesDeviceTensors(key);
  std::deque<HostMirror> mirrors;
  std::vector<TensorView> views;
  for (int64_t i = 0; i < count; ++i, tensors += 3 + tensors[2]) {
    TensorView view{toPointer(tensors[0]),
                    DType(tensors[1]),
                    {tensors + 3, size_t(tensors[2])}};
    view.isOnDevice = isOnDevice && countBytes(view) > 0;
    views.push_back(stays ? view : mirrors.emplace_back(stream, view).get());
  }
  callee.answer(key, std::span(views).first(count - 1), views.back());
  if (!stays)
    mirrors.back().flush();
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
