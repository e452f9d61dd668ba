//===- Sampler.cpp - Chooses the next token -------------------------------===//

#include "braze/Runtime/Sampler.h"

#include "braze/Runtime/Error.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

using namespace braze;
using namespace braze::runtime;

Sampler::Sampler(Sampling given)
    : settings(std::move(given)), random(settings.seed) {
  bool isValid = settings.temperature >= 0 && settings.topK >= 0 &&
                 settings.topP >= 0 && settings.topP <= 1 &&
                 settings.repetitionPenalty > 0;
  if (!isValid)
    throw Error(Error::Kind::Input,
                "the temperature and top-k must not be negative, top-p must "
                "lie in [0, 1], and the repetition penalty must be positive");
}

int64_t Sampler::choose(std::span<float> logits,
                        std::span<const int64_t> earlier, bool isFirst) {
  if (auto penalty = float(settings.repetitionPenalty); penalty != 1)
    for (int64_t id : std::unordered_set(earlier.begin(), earlier.end()))
      logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  auto suppress = [&](std::span<const int64_t> ids) {
    for (int64_t id : ids)
      if (id >= 0 && id < std::ssize(logits))
        logits[id] = -HUGE_VALF;
  };
  suppress(settings.suppressed);
  if (isFirst)
    suppress(settings.suppressedAtFirst);

  auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) ||
      std::ranges::any_of(logits, [](float x) { return std::isnan(x); }))
    throw Error(Error::Kind::Execution,
                "no token can be chosen, since the logits are not finite");
  return settings.temperature == 0 ? best - logits.begin()
                                   : draw(logits, *best);
}

int64_t Sampler::draw(std::span<const float> logits, float top) {
  float least = std::numeric_limits<float>::lowest();
  if (settings.topK > 0 && settings.topK < std::ssize(logits)) {
    std::vector<float> best(settings.topK);
    std::ranges::partial_sort_copy(logits, best, std::greater());
    least = std::max(least, best.back());
  }
  std::vector<std::pair<double, int64_t>> candidates;
  double total = 0;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < least)
      continue;
    double weight = std::exp((logits[id] - top) / settings.temperature);
    candidates.emplace_back(weight, id);
    total += weight;
  }

  if (settings.topP < 1) {
    // A heap orders only the few candidates that are kept.
    std::ranges::make_heap(candidates);
    auto end = candidates.end();
    double kept = 0;
    do {
      std::pop_heap(candidates.begin(), end);
      --end;
      kept += end->first;
    } while (kept < settings.topP * total && end != candidates.begin());
    candidates.erase(candidates.begin(), end);
    total = kept;
  }
  // The distributions in <random> are avoided, since their results differ
  // between standard libraries.
  double rest = double(random() >> 11) * 0x1p-53 * total;
  for (auto [weight, id] : candidates) {
    rest -= weight;
    if (rest < 0)
      return id;
  }
  return std::ranges::max(candidates).second;
}
