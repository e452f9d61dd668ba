//===- ArenaLayout.cpp - Offsets from live ranges -------------------------===//

#include "braze/Dialect/Exec/Transforms/ArenaLayout.h"

#include <algorithm>
#include <map>

using namespace braze;
using namespace braze::exec;

/// Largest first, each into the lowest gap that the others leave it.
static void placeStatic(std::span<const Lifetime> buffers, Axes members,
                        ArenaLayout &layout) {
  auto bytesOf = [&](int64_t i) { return buffers[i].bytes.getOffset(); };
  std::ranges::sort(members, {},
                    [&](int64_t i) { return std::pair(-bytesOf(i), i); });
  std::multimap<int64_t, int64_t> placed;
  for (int64_t i : members) {
    int64_t offset = 0;
    for (auto [start, other] : placed) {
      if (start >= offset + bytesOf(i))
        break;
      if (buffers[other].first <= buffers[i].last &&
          buffers[i].first <= buffers[other].last)
        offset = std::max(offset, start + bytesOf(other));
    }
    placed.emplace(offset, i);
    layout.offsets[i] = offset;
    layout.bytes = max(layout.bytes, offset + bytesOf(i));
  }
}

/// Sizes that cannot be ordered cannot be packed, so these buffers take turns
/// in slots, which keeps each offset a short sum.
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
    // A size that a later check will refuse must not pull the others back.
    layout.bytes = layout.bytes + max(slot.bytes, 0);
  }
}

ArenaLayout exec::layOutArena(std::span<const Lifetime> buffers,
                              int64_t alignment) {
  std::vector<Lifetime> padded(buffers.begin(), buffers.end());
  Axes fixed, symbolic;
  for (int64_t i = 0; i < std::ssize(padded); ++i) {
    padded[i].bytes = ceilDiv(padded[i].bytes, alignment) * alignment;
    (padded[i].bytes.isConstant() ? fixed : symbolic).push_back(i);
  }
  ArenaLayout layout{std::vector<Size>(buffers.size()), 0};
  placeStatic(padded, fixed, layout);
  placeSymbolic(padded, symbolic, layout);
  return layout;
}
