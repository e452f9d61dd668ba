//===- SizeBounds.cpp - Inequalities, and the operations that use them ----===//

#include "braze/Support/Size.h"

#include <algorithm>
#include <numeric>

using namespace braze;
using Atom = Size::Atom;
using Term = Size::Term;
using Kind = Atom::Kind;

namespace {
/// A proof gives up after this many substitutions.
constexpr int proofBudget = 64;

bool isNonNegative(const Atom *atom) {
  switch (atom->kind) {
  case Kind::Symbol:
  case Kind::Index:
  case Kind::Mod:
    return true;
  case Kind::Integer:
    return false;
  case Kind::FloorDiv:
    return atom->lhs.isKnownNonNegative();
  case Kind::Min:
    return atom->lhs.isKnownNonNegative() && atom->rhs.isKnownNonNegative();
  case Kind::Max:
    return atom->lhs.isKnownNonNegative() || atom->rhs.isKnownNonNegative();
  }
  return false;
}

bool isNonNegative(const Term &term) {
  return term.coefficient > 0 &&
         std::ranges::all_of(term.factors, [](const Atom *atom) {
           return isNonNegative(atom);
         });
}

bool prove(Size size, int &budget);

/// Proves `rest + scale * atom >= 0` by putting a bound in the atom's place.
/// `scale` has the sign that `grows` says.
bool proveWithBound(Size rest, Size scale, const Atom *atom, bool grows,
                    int &budget) {
  auto with = [&](Size bound) { return prove(rest + scale * bound, budget); };
  switch (atom->kind) {
  case Kind::Index:
    return !grows && with(atom->lhs - 1);
  case Kind::Mod:
    return !grows && with(atom->rhs - 1);
  case Kind::Min:
  case Kind::Max:
    if (grows == (atom->kind == Kind::Max))
      return with(atom->lhs) || with(atom->rhs);
    return with(atom->lhs) && with(atom->rhs);
  case Kind::FloorDiv: {
    // x - d + 1 <= d * (x / d) <= x, and an integer above -1 is not negative.
    Size divisor = atom->rhs;
    Size bound = grows ? atom->lhs - divisor + 1 : atom->lhs;
    return divisor.isKnownNonNegative() &&
           prove(rest * divisor + scale * bound + divisor - 1, budget);
  }
  default:
    return false;
  }
}

bool prove(Size size, int &budget) {
  std::span<const Term> terms = size.getTerms();
  auto isSettled = [](const Term &term) { return isNonNegative(term); };
  if (size.getOffset() >= 0 && std::ranges::all_of(terms, isSettled))
    return true;

  // Terms that may be negative are the likelier obstacle, so they go first.
  for (bool settled : {false, true}) {
    for (const Term &term : terms) {
      if (isSettled(term) != settled)
        continue;
      for (size_t i = 0; i < term.factors.size(); ++i) {
        const Atom *atom = term.factors[i];
        bool grows = term.coefficient > 0;
        if (atom->kind < Kind::Index || (atom->kind == Kind::Index && grows))
          continue;
        Term others = term;
        others.factors.erase(others.factors.begin() + int64_t(i));
        if (!isNonNegative(Term{1, others.factors}))
          continue;
        if (--budget < 0)
          return false;
        if (proveWithBound(size - Size::of(term), Size::of(others), atom, grows,
                           budget))
          return true;
        // An index's bound is tight: no other order can do better.
        if (atom->kind == Kind::Index)
          return false;
      }
    }
  }
  return false;
}

int64_t floorDivide(int64_t lhs, int64_t rhs) {
  return lhs / rhs - (lhs % rhs < 0);
}

std::optional<Term> divideExactly(Term term, const Term &divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient)
    return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom *factor : divisor.factors) {
    auto found = std::ranges::find(term.factors, factor);
    if (found == term.factors.end())
      return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

struct Division {
  Size quotient, remainder;
};

/// Takes out the evident multiples of `divisor`; the remainder is unbounded.
Division splitMultiples(Size size, Size divisor) {
  Term lead = divisor.isConstant() ? Term{divisor.getOffset(), {}}
                                   : divisor.getTerms().front();
  Division result{0, size};
  for (const Term &term : size.getTerms()) {
    std::optional<Term> factor = divideExactly(term, lead);
    if (!factor)
      continue;
    Size rest = result.remainder - Size::of(*factor) * divisor;
    if (rest.getTerms().size() < result.remainder.getTerms().size())
      result = {result.quotient + Size::of(*factor), rest};
  }
  if (std::optional<int64_t> constant = divisor.getConstant()) {
    int64_t whole = floorDivide(result.remainder.getOffset(), *constant);
    result = {result.quotient + whole, result.remainder - divisor * whole};
  }
  return result;
}

bool isWithin(Size size, Size extent) {
  return size.isKnownNonNegative() && isKnownLess(size, extent);
}

Division divide(Size size, Size divisor) {
  if (divisor.isConstant() && divisor.getOffset() <= 1)
    return {size, 0};
  auto [whole, rest] = splitMultiples(size, divisor);
  if (isWithin(rest, divisor))
    return {whole, rest};

  // (8a + b) / 16 is a / 2 when b < 8, which keeps vector lanes contiguous.
  if (std::optional<int64_t> constant = divisor.getConstant()) {
    for (const Term &term : rest.getTerms()) {
      int64_t common = std::gcd(term.coefficient % *constant, *constant);
      if (common == 1 || common == *constant)
        continue;
      auto [high, low] = splitMultiples(rest, common);
      if (!isWithin(low, common))
        continue;
      Division inner = divide(high, *constant / common);
      return {whole + inner.quotient, inner.remainder * common + low};
    }
  }

  Size remainder = Size::of(Atom::get(Kind::Mod, {}, rest, divisor));
  if (const Atom *atom = rest.getAtom(); atom && atom->kind == Kind::FloorDiv)
    return {whole + floorDiv(atom->lhs, atom->rhs * divisor), remainder};
  return {whole + Size::of(Atom::get(Kind::FloorDiv, {}, rest, divisor)),
          remainder};
}

Size commutative(Kind kind, Size lhs, Size rhs) {
  if (rhs.str() < lhs.str())
    std::swap(lhs, rhs);
  return Size::of(Atom::get(kind, {}, lhs, rhs));
}

/// Whether `lhs <= rhs - gap` can be proved, without wrapping constants.
bool isKnownBelow(Size lhs, Size rhs, int64_t gap) {
  int64_t difference = 0;
  if (__builtin_sub_overflow(rhs.getOffset(), lhs.getOffset(), &difference) ||
      __builtin_sub_overflow(difference, gap, &difference))
    return lhs.isConstant() && rhs.isConstant() &&
           lhs.getOffset() < rhs.getOffset();
  return (rhs - lhs - gap).isKnownNonNegative();
}
} // namespace

bool Size::isKnownNonNegative() const {
  int budget = proofBudget;
  return prove(*this, budget);
}

bool braze::isKnownAtMost(Size lhs, Size rhs) {
  return isKnownBelow(lhs, rhs, 0);
}

bool braze::isKnownLess(Size lhs, Size rhs) {
  return isKnownBelow(lhs, rhs, 1);
}

Size braze::floorDiv(Size lhs, Size rhs) { return divide(lhs, rhs).quotient; }

Size braze::mod(Size lhs, Size rhs) { return divide(lhs, rhs).remainder; }

Size braze::min(Size lhs, Size rhs) {
  if (isKnownAtMost(lhs, rhs))
    return lhs;
  return isKnownAtMost(rhs, lhs) ? rhs : commutative(Kind::Min, lhs, rhs);
}

Size braze::max(Size lhs, Size rhs) {
  if (isKnownAtMost(lhs, rhs))
    return rhs;
  return isKnownAtMost(rhs, lhs) ? lhs : commutative(Kind::Max, lhs, rhs);
}
