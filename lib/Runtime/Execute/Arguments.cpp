//===- Arguments.cpp - Checks and stages a call's inputs ------------------===//

#include "Arguments.h"

#include "HostMirror.h"
#include "LoadedProgram.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

using namespace braze;
using namespace braze::runtime;

[[noreturn]] static void refuse(const TensorSpec &spec, const TensorView &input,
                                std::string_view detail = {}) {
  throw Error(Error::Kind::Input,
              fmt::format("input '{}' must be {}{}, got {}[{}]", spec.name,
                          spec.str(), detail, getInfo(input.dtype).name,
                          fmt::join(input.shape, ", ")));
}

static int64_t checkBytes(const TensorSpec &spec, const TensorView &input) {
  if (!fitsInMemory(input))
    refuse(spec, input, " and fit in memory");
  int64_t bytes = countBytes(input);
  if (bytes && !input.data)
    refuse(spec, input, " and have data");
  return bytes;
}

void Arguments::check(const TensorSpec &spec, const TensorView &input) {
  if (input.dtype != spec.dtype || input.shape.size() != spec.shape.size())
    refuse(spec, input);
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    const auto &[fixed, symbol] = spec.shape[axis];
    int64_t size = input.shape[axis];
    if (symbol.empty()) {
      if (size != fixed)
        refuse(spec, input);
      continue;
    }
    auto bound = std::ranges::find_if(
        symbols, [&](const auto &entry) { return entry.first == symbol; });
    if (bound == symbols.end())
      symbols.emplace_back(symbol, size);
    else if (bound->second != size)
      refuse(spec, input, fmt::format(" with {} = {}", symbol, bound->second));
  }
}

int64_t Arguments::place(const TensorView &input, DeviceBuffer &copy) {
  const ConnectionRef &connection = stream.getConnection();
  bool isShared = connection->driver.sharesHostMemory;
  int64_t alignment =
      isShared ? getInfo(input.dtype).bytes : brazeDeviceAlignment;
  auto address = reinterpret_cast<int64_t>(input.data);
  int64_t bytes = countBytes(input);
  bool isDense = !bytes || isContiguous(input);
  if (bytes && isDense && (isShared || input.isOnDevice) &&
      address % alignment == 0)
    return address;

  int64_t target = copy.reserve(connection, bytes);
  if (isShared) {
    copyFromView(toPointer(target), input);
  } else if (!isDense) {
    HostMemory dense(bytes);
    copyFromView(dense.data(), HostMirror(stream, input).get());
    stream.copyToDevice(target, dense.data(), bytes);
    stream.finish();
  } else if (input.isOnDevice) {
    stream.copy(kernels, target, address, bytes);
  } else {
    stream.copyToDevice(target, input.data, bytes);
  }
  return target;
}

void Arguments::bind(const Signature &signature, int64_t weights,
                     std::span<const TensorView> inputs,
                     std::span<const DeviceState> state) {
  words.assign(1, weights);
  symbols.clear();
  copies.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec &spec = signature.inputs[i];
    const TensorView &input = inputs[i];
    check(spec, input);
    if (checkBytes(spec, input) && signature.needsContiguousInputs &&
        !isContiguous(input))
      refuse(spec, input,
             " and contiguous, since the model reads its strides, or writes "
             "to the result of a reshape() or contiguous()");
    words.push_back(place(input, copies[i]));
  }
  for (const DeviceState &tensor : state)
    words.push_back(tensor.buffer.getAddress());
  for (auto [symbol, size] : symbols)
    words.push_back(size);
  for (const DeviceState &tensor : state)
    for (const auto &[size, symbol] : tensor.shape)
      if (!symbol.empty())
        words.push_back(size);
}
