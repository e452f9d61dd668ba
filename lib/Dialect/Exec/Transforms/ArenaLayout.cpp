//===- ArenaLayout.cpp - Offsets from live ranges -------------------------===//

#include "braze/Dialect/Exec/Transforms/ArenaLayout.h"

#include <algorithm>
#include <map>

using namespace braze;
using namespace braze::exec;

/// Places the buffers first-fit, in `order`. Returns the end offset of the
/// highest buffer, and that buffer's position in `order`.
static std::pair<int64_t, size_t>
placeInOrder(std::span<const Lifetime> buffers, const Axes &order,
             std::vector<Size> &offsets) {
  auto bytesOf = [&](int64_t i) { return buffers[i].bytes.getValue(); };
  std::multimap<int64_t, int64_t> placed;
  std::pair<int64_t, size_t> highest;
  for (int64_t i : order) {
    int64_t offset = 0;
    for (auto [start, other] : placed) {
      if (start >= offset + bytesOf(i))
        break;
      if (buffers[other].first <= buffers[i].last &&
          buffers[i].first <= buffers[other].last)
        offset = std::max(offset, start + bytesOf(other));
    }
    highest = std::max(highest, {offset + bytesOf(i), placed.size()});
    placed.emplace(offset, i);
    offsets[i] = offset;
  }
  return highest;
}

/// The most bytes that are live at once, which no layout can undercut.
static int64_t findPeak(std::span<const Lifetime> buffers,
                        const Axes &members) {
  std::map<int64_t, int64_t> changes;
  for (int64_t i : members) {
    changes[buffers[i].first] += buffers[i].bytes.getValue();
    changes[buffers[i].last + 1] -= buffers[i].bytes.getValue();
  }
  int64_t live = 0, peak = 0;
  for (auto [time, change] : changes)
    peak = std::max(peak, live += change);
  return peak;
}

/// Packs buffers of constant size, largest first. Each further attempt starts
/// with the buffer that ended up highest, until a layout needs no more than the
/// peak of live bytes or the attempts run out.
static void placeStatic(std::span<const Lifetime> buffers, Axes order,
                        ArenaLayout &layout) {
  // An attempt takes time that is quadratic in the buffers.
  constexpr int64_t mostSteps = 1 << 22, mostAttempts = 200;
  if (order.empty())
    return;
  std::ranges::sort(order, {}, [&](int64_t i) {
    return std::pair(-buffers[i].bytes.getValue(), i);
  });
  int64_t count = std::ssize(order), peak = findPeak(buffers, order),
          best = INT64_MAX;
  std::vector<Size> offsets = layout.offsets;
  for (int64_t left =
           std::clamp<int64_t>(mostSteps / count / count, 1, mostAttempts);
       left > 0 && best > peak; --left) {
    auto [top, place] = placeInOrder(buffers, order, offsets);
    if (top < best) {
      layout = {offsets, top};
      best = top;
    }
    std::rotate(order.begin(), order.begin() + place,
                order.begin() + place + 1);
  }
}

/// Buffers of symbolic size cannot be packed, since their sizes may not be
/// comparable. Those with disjoint lifetimes share a slot instead, which keeps
/// each offset a short sum.
static void placeSymbolic(std::span<const Lifetime> buffers, Axes members,
                          ArenaLayout &layout) {
  struct Slot {
    Size bytes;
    Axes tenants;
  };
  std::ranges::sort(members, {},
                    [&](int64_t i) { return std::pair(buffers[i].first, i); });
  std::vector<Slot> slots;
  for (int64_t i : members) {
    Size bytes = buffers[i].bytes;
    auto misfit = [&](const Slot &slot) {
      if (buffers[slot.tenants.back()].last >= buffers[i].first)
        return 3;
      if (isKnownAtMost(bytes, slot.bytes))
        return bytes == slot.bytes ? 0 : 1;
      return isKnownAtMost(slot.bytes, bytes) ? 2 : 3;
    };
    auto best = std::ranges::min_element(slots, {}, misfit);
    if (best == slots.end() || misfit(*best) == 3)
      best = slots.insert(slots.end(), {bytes, {}});
    best->bytes = max(best->bytes, bytes);
    best->tenants.push_back(i);
  }
  for (const Slot &slot : slots) {
    for (int64_t i : slot.tenants)
      layout.offsets[i] = layout.bytes;
    // A size may be negative until a later check refuses it, and must not lower
    // the other slots' offsets meanwhile.
    layout.bytes = layout.bytes + max(slot.bytes, 0);
  }
}

ArenaLayout exec::layOutArena(std::span<const Lifetime> buffers,
                              int64_t alignment) {
  std::vector<Lifetime> padded(buffers.begin(), buffers.end());
  Axes fixed, symbolic;
  for (int64_t i = 0; i < std::ssize(padded); ++i) {
    padded[i].bytes = roundUp(padded[i].bytes, alignment);
    (padded[i].bytes.isConstant() ? fixed : symbolic).push_back(i);
  }
  ArenaLayout layout{std::vector<Size>(buffers.size()), 0};
  placeStatic(padded, fixed, layout);
  placeSymbolic(padded, symbolic, layout);
  return layout;
}
