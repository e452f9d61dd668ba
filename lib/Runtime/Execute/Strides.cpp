//===- Strides.cpp - Tensors that are not contiguous ----------------------===//

#include "Strides.h"

#include "braze/Runtime/Error.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

using namespace braze;
using namespace braze::runtime;

bool runtime::fitsInMemory(const TensorView &view) {
  // No machine has as many bytes, and an address plus this does not overflow.
  constexpr int64_t mostSpan = int64_t(1) << 60;
  int64_t bytes = getInfo(view.dtype).bytes, span = 0;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    int64_t size = view.shape[axis], reach = 0;
    if (size < 0 || (size && __builtin_mul_overflow(bytes, size, &bytes)))
      return false;
    if (size < 2 || view.strides.empty())
      continue;
    if (__builtin_mul_overflow(view.strides[axis], size - 1, &reach) ||
        reach < -mostSpan || reach > mostSpan - span)
      return false;
    span += std::abs(reach);
  }
  return span <= mostSpan;
}

bool runtime::isContiguous(const TensorView &view) {
  int64_t expected = getInfo(view.dtype).bytes;
  for (size_t axis = view.strides.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected)
      return false;
    expected *= view.shape[axis];
  }
  return true;
}

int64_t runtime::countBytes(const TensorView &view) {
  int64_t bytes = getInfo(view.dtype).bytes;
  for (int64_t size : view.shape)
    bytes *= size;
  return bytes;
}

namespace {
/// An axis, with its stride in the view and in the dense copy.
struct Axis {
  int64_t size = 1, stride = 0, denseStride = 0;
};
} // namespace

/// Takes a strip of columns at a time, so that a transposition uses each cache
/// line whole on both sides.
static void visitPlane(char *start, int64_t offset, Axis rows, Axis columns,
                       auto bytes, auto visit) {
  constexpr int64_t strip = 16;
  auto visitStrip = [&](int64_t first, auto count) {
    for (int64_t row = 0; row < rows.size; ++row) {
      char *address = start + row * rows.stride + first * columns.stride;
      int64_t place = offset + row * rows.denseStride + first * bytes;
      for (int64_t i = 0; i < count; ++i)
        visit(address + i * columns.stride, place + i * bytes, bytes);
    }
  };
  int64_t first = 0;
  for (; first + strip <= columns.size; first += strip)
    visitStrip(first, std::integral_constant<int64_t, strip>());
  visitStrip(first, columns.size - first);
}

/// Calls `visit` with the address, the row-major offset and the length of each
/// contiguous run of bytes. The lengths 4 and 8 are passed as constants, so
/// that their copies are inlined.
static void forEachRun(const TensorView &view, auto visit) {
  auto *start = static_cast<char *>(const_cast<void *>(view.data));
  if (countBytes(view) == 0)
    return;
  if (isContiguous(view))
    return visit(start, 0, countBytes(view));

  // From the innermost axis outwards.
  std::vector<Axis> axes;
  int64_t run = getInfo(view.dtype).bytes, dense = run;
  for (size_t i = view.shape.size(); i-- > 0; dense *= view.shape[i]) {
    if (axes.empty() && view.strides[i] == run)
      run *= view.shape[i];
    else if (view.shape[i] != 1)
      axes.push_back({view.shape[i], view.strides[i], dense});
  }
  Axis rows, columns = axes.front();
  auto nearest = std::ranges::min_element(
      axes, {}, [](const Axis &axis) { return std::abs(axis.stride); });
  if (nearest != axes.begin()) {
    rows = *nearest;
    axes.erase(nearest);
  }

  auto descend = [&](auto &self, char *address, int64_t offset, size_t level,
                     auto bytes) -> void {
    if (level == 0)
      return visitPlane(address, offset, rows, columns, bytes, visit);
    const Axis &axis = axes[level];
    for (int64_t i = 0; i < axis.size; ++i)
      self(self, address + i * axis.stride, offset + i * axis.denseStride,
           level - 1, bytes);
  };
  auto visitAll = [&](auto bytes) {
    descend(descend, start, 0, axes.size() - 1, bytes);
  };
  if (run == 4)
    visitAll(std::integral_constant<int64_t, 4>());
  else if (run == 8)
    visitAll(std::integral_constant<int64_t, 8>());
  else
    visitAll(run);
}

void runtime::copyFromView(char *dense, const TensorView &view) {
  forEachRun(view, [=](const char *run, int64_t offset, auto bytes) {
    std::memcpy(dense + offset, run, bytes);
  });
}

void runtime::copyIntoView(const TensorView &view, const char *dense) {
  forEachRun(view, [=](char *run, int64_t offset, auto bytes) {
    std::memcpy(run, dense + offset, bytes);
  });
}

std::pair<int64_t, int64_t> runtime::getExtent(const TensorView &view) {
  auto low = reinterpret_cast<int64_t>(view.data);
  if (isContiguous(view) || countBytes(view) == 0)
    return {low, low + countBytes(view)};
  int64_t high = low + getInfo(view.dtype).bytes;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    (view.strides[axis] < 0 ? low : high) +=
        (view.shape[axis] - 1) * view.strides[axis];
  return {low, high};
}

static bool mayOverlapItself(const TensorView &view) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < view.strides.size(); ++axis)
    if (view.shape[axis] > 1)
      axes.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
  std::ranges::sort(axes);
  int64_t span = getInfo(view.dtype).bytes;
  for (auto [stride, size] : axes)
    if (stride < std::exchange(span, span + stride * (size - 1)))
      return true;
  return false;
}

void runtime::expectWritable(const Signature &signature,
                             std::span<const TensorView> inputs) {
  auto refuse = [&](size_t target, std::string_view reason) {
    throw Error(
        Error::Kind::Input,
        fmt::format("the model writes to input '{}', which {}; pass a copy",
                    signature.inputs[target].name, reason));
  };
  std::vector<bool> isWritten(inputs.size());
  for (size_t i : signature.writes) {
    if (i >= inputs.size() || countBytes(inputs[i]) == 0)
      continue;
    isWritten[i] = true;
    if (!inputs[i].isWritable)
      refuse(i, "is read-only");
    if (!isContiguous(inputs[i]) && mayOverlapItself(inputs[i]))
      refuse(i, "has elements that share memory");
    if (auto [low, high] = getExtent(inputs[i]);
        inputs[i].isOnDevice && high - low != countBytes(inputs[i]))
      refuse(i, "is on the device and has gaps between its elements");
  }

  // A training step writes thousands of inputs, so they are swept by address.
  struct Extent {
    int64_t low = 0, high = INT64_MIN;
    size_t input = 0;
  };
  std::vector<Extent> extents;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (auto [low, high] = getExtent(inputs[i]); low < high)
      extents.push_back({low, high, i});
  std::ranges::sort(extents, {},
                    [](const Extent &x) { return std::pair(x.low, x.input); });
  Extent furthest;
  for (const Extent &next : extents) {
    auto [target, other] = isWritten[furthest.input]
                               ? std::pair(furthest.input, next.input)
                               : std::pair(next.input, furthest.input);
    if (next.low < furthest.high && isWritten[target])
      refuse(target, fmt::format("may share memory with '{}'",
                                 signature.inputs[other].name));
    if (next.high > furthest.high)
      furthest = next;
  }
}
