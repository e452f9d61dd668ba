//===- SizeRanges.cpp - Interval arithmetic on sizes ----------------------===//

#include "braze/Support/SizeRanges.h"

#include "braze/Support/SizeConditions.h"

#include <algorithm>
#include <cmath>

using namespace braze;
using Atom = Size::Atom;

namespace {
/// Bounds are doubles, so that an infinity can stand for a missing one.
struct Interval {
  double least, most;
};

/// Loosens any bound that is too large for a double to hold exactly.
Interval widenInexact(double least, double most) {
  constexpr double limit = 0x1p52;
  return {least <= -limit ? -HUGE_VAL : std::min(least, limit),
          most >= limit ? HUGE_VAL : std::max(most, -limit)};
}

Interval multiply(Interval lhs, Interval rhs) {
  auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  auto [least, most] =
      std::minmax({times(lhs.least, rhs.least), times(lhs.least, rhs.most),
                   times(lhs.most, rhs.least), times(lhs.most, rhs.most)});
  return widenInexact(least, most);
}

Interval apply(Atom::Kind kind, Interval lhs, Interval rhs) {
  if (kind == Atom::Kind::Min)
    return {std::min(lhs.least, rhs.least), std::min(lhs.most, rhs.most)};
  if (kind == Atom::Kind::Max)
    return {std::max(lhs.least, rhs.least), std::max(lhs.most, rhs.most)};
  double small = std::max(rhs.least, 1.0), large = std::max(rhs.most, 1.0);
  if (kind == Atom::Kind::Mod)
    return {0, large - 1};
  return {std::floor(lhs.least / (lhs.least < 0 ? small : large)),
          lhs.most < 0 ? -1 : std::floor(lhs.most / small)};
}

struct Bounder {
  Interval bound(Size size) {
    auto constant = [](int64_t x) {
      return widenInexact(double(x), double(x));
    };
    Interval sum = constant(size.getConstantTerm());
    for (const Size::Term &term : size.getTerms()) {
      Interval product = constant(term.coefficient);
      for (const Atom *factor : term.factors)
        product = multiply(product, bound(factor));
      sum = widenInexact(sum.least + product.least, sum.most + product.most);
    }
    return sum;
  }

  Interval bound(const Atom *atom) {
    if (auto found = done.find(atom); found != done.end())
      return found->second;
    Interval result{-HUGE_VAL, HUGE_VAL};
    if (atom->kind == Atom::Kind::Index) {
      result.most = bound(atom->lhs).most - 1;
    } else if (!atom->isUnknown()) {
      result = apply(atom->kind, bound(atom->lhs), bound(atom->rhs));
    } else if (auto found = ranges.find(atom->name); found != ranges.end()) {
      result = widenInexact(double(found->second.least.value_or(INT64_MIN)),
                            double(found->second.most.value_or(INT64_MAX)));
    }
    if (atom->isNonNegative)
      result.least = std::max(result.least, 0.0);
    return done[atom] = result;
  }

  const std::map<std::string, Range> &ranges;
  std::map<const Atom *, Interval> done;
};
} // namespace

Range SizeRanges::get(Size size) const {
  if (std::optional<int64_t> constant = size.getConstant())
    return {constant, constant, constant};
  Bindings hints;
  for (const auto &[symbol, range] : ranges)
    if (range.hint)
      hints[symbol] = *range.hint;
  auto toBound = [](double x) {
    return std::isinf(x) ? std::nullopt : std::optional(int64_t(x));
  };
  Interval bounds = Bounder{ranges}.bound(size);
  return {toBound(bounds.least), toBound(bounds.most), evaluate(size, hints)};
}

int64_t SizeRanges::guess(Size size) const {
  // A symbol with a large factor is likely a small batch size, and any other a
  // sequence length.
  constexpr int64_t leastLargeFactor = 32, length = 128;
  if (size.isConstant())
    return size.getValue();
  Bindings ones;
  size.forEachUnknown([&](const Atom *symbol) { ones[symbol->name] = 1; });
  int64_t factor = evaluate(size, ones).value_or(0);
  Range range = get(size);
  int64_t likely = std::max({factor >= leastLargeFactor ? factor : length,
                             range.least.value_or(0), range.hint.value_or(0)});
  return std::min(likely, std::max<int64_t>(range.most.value_or(likely), 1));
}
