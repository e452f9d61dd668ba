//===- SizeBounds.cpp - Inequalities, and the operations that use them ----===//

#include "ExactSize.h"

#include <algorithm>
#include <numeric>

using namespace braze;
using Atom = Size::Atom;
using Term = Size::Term;
using Kind = Atom::Kind;

namespace {
/// A proof gives up after this many substitutions.
constexpr int proofBudget = 64;

bool isNonNegative(const Term &term) {
  return term.coefficient > 0 &&
         std::ranges::all_of(term.factors, &Atom::isNonNegative);
}

Term withoutFactor(Term term, size_t position) {
  term.factors.erase(term.factors.begin() + int64_t(position));
  return term;
}

bool prove(ExactSize claim, int &budget);

/// Proves `rest + scale * atom >= 0` by putting a bound in the atom's place.
/// `scale` is not negative if `grows`, and not positive otherwise.
bool proveWithBound(ExactSize rest, ExactSize scale, const Atom *atom,
                    bool grows, int &budget) {
  auto with = [&](ExactSize bound) {
    return prove(rest + scale * bound, budget);
  };
  ExactSize lhs = atom->lhs, rhs = atom->rhs;
  switch (atom->kind) {
  case Kind::Index:
    return !grows && with(lhs - 1);
  case Kind::Mod:
    return !grows && with(rhs - 1);
  case Kind::Min:
  case Kind::Max:
    if (grows == (atom->kind == Kind::Max))
      return with(lhs) || with(rhs);
    return with(lhs) && with(rhs);
  case Kind::FloorDiv: {
    // x - d + 1 <= d * (x / d) <= x, and an integer above -1 is not negative.
    ExactSize bound = grows ? lhs - rhs + 1 : lhs;
    return atom->rhs.isKnownNonNegative() &&
           prove(rest * rhs + scale * bound + rhs - 1, budget);
  }
  default:
    return false;
  }
}

/// Proves that `claim` is not negative.
bool prove(ExactSize claim, int &budget) {
  if (!claim.get())
    return false;
  Size size = *claim.get();
  std::span<const Term> terms = size.getTerms();
  auto isSettled = [](const Term &term) { return isNonNegative(term); };
  if (size.getConstantTerm() >= 0 && std::ranges::all_of(terms, isSettled))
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
        Term others = withoutFactor(term, i);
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
  Term lead = divisor.isConstant() ? Term{divisor.getValue(), {}}
                                   : divisor.getTerms().front();
  Division result{0, size};
  for (const Term &term : size.getTerms()) {
    std::optional<Term> factor = divideExactly(term, lead);
    if (!factor)
      continue;
    std::optional<Size> rest =
        (result.remainder - ExactSize(Size::of(*factor)) * divisor).get();
    if (rest && rest->getTerms().size() < result.remainder.getTerms().size())
      result = {result.quotient + Size::of(*factor), *rest};
  }
  if (std::optional<int64_t> constant = divisor.getConstant()) {
    int64_t whole = floorDivide(result.remainder.getConstantTerm(), *constant);
    result = {result.quotient + whole, result.remainder - divisor * whole};
  }
  return result;
}

bool isWithin(Size size, Size extent) {
  return size.isKnownNonNegative() && isKnownLess(size, extent);
}

Division divide(Size size, Size divisor) {
  if (divisor.isConstant() && divisor.getValue() <= 1)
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

  // (x % 12) / 4 is (x / 4) % 3, and (x % 12) % 4 is x % 4.
  const Atom *atom = rest.getAtom();
  if (atom && atom->kind == Kind::Mod) {
    if (auto [times, left] = splitMultiples(atom->rhs, divisor); left == 0) {
      Division inner = divide(atom->lhs, divisor);
      return {whole + mod(inner.quotient, times), inner.remainder};
    }
  }

  Size remainder = Size::of(Atom::get(Kind::Mod, rest, divisor));
  if (atom && atom->kind == Kind::FloorDiv)
    if (std::optional<Size> both = (ExactSize(atom->rhs) * divisor).get())
      return {whole + floorDiv(atom->lhs, *both), remainder};
  return {whole + Size::of(Atom::get(Kind::FloorDiv, rest, divisor)),
          remainder};
}

Size commutative(Kind kind, Size lhs, Size rhs) {
  if (rhs.str() < lhs.str())
    std::swap(lhs, rhs);
  return Size::of(Atom::get(kind, lhs, rhs));
}

/// Whether `lhs <= rhs - gap` can be proved. The gap is 0 or 1.
bool isKnownBelow(Size lhs, Size rhs, int64_t gap) {
  if (lhs.isConstant() && rhs.isConstant())
    return lhs == rhs ? gap == 0 : lhs.getValue() < rhs.getValue();
  int budget = proofBudget;
  return prove(ExactSize(rhs) - lhs - gap, budget);
}

/// Simplifies the first operand of `kind(size, other)`, where `kind` is min or
/// max and `size` is `kind(a, b)` plus a constant. Drops `a` or `b` if `other`
/// always wins against it.
std::optional<Size> dropBeaten(Kind kind, Size size, Size other) {
  int64_t shift = size.getConstantTerm();
  const Atom *inner = (size - shift).getAtom();
  if (!inner || inner->kind != kind)
    return std::nullopt;
  std::optional<Size> lhs = (ExactSize(inner->lhs) + shift).get(),
                      rhs = (ExactSize(inner->rhs) + shift).get();
  auto isBeaten = [&](Size x) {
    return kind == Kind::Max ? isKnownAtMost(x, other)
                             : isKnownAtMost(other, x);
  };
  if (!lhs || !rhs)
    return std::nullopt;
  if (isBeaten(*lhs))
    return rhs;
  return isBeaten(*rhs) ? lhs : std::nullopt;
}

Size getExtreme(Kind kind, Size lhs, Size rhs) {
  if (isKnownAtMost(lhs, rhs))
    return kind == Kind::Min ? lhs : rhs;
  if (isKnownAtMost(rhs, lhs))
    return kind == Kind::Min ? rhs : lhs;
  if (std::optional<Size> simpler = dropBeaten(kind, lhs, rhs))
    return getExtreme(kind, *simpler, rhs);
  if (std::optional<Size> simpler = dropBeaten(kind, rhs, lhs))
    return getExtreme(kind, lhs, *simpler);
  return commutative(kind, lhs, rhs);
}

bool hasTerms(Size size, Size part) {
  return std::ranges::all_of(part.getTerms(), [&](const Term &term) {
    return std::ranges::count(size.getTerms(), term) != 0;
  });
}

/// Merges the term `scale * (x % d)` of `size` with the next digit in base `d`,
/// which is `x / d` or `(x / d) % e`, times `scale * d`. No term of the result
/// is greater than the two were together, so it cannot overflow.
std::optional<Size> joinDigits(Size size, Size scale, const Atom *low) {
  Size x = low->lhs, base = low->rhs, quotient = floorDiv(x, base);
  auto join = [&](Size high, Size whole) -> std::optional<Size> {
    std::optional<Size> upper = (ExactSize(scale) * base * high).get(),
                        both = (ExactSize(scale) * whole).get();
    if (!upper || !both || !hasTerms(size, *upper))
      return std::nullopt;
    std::optional<Size> joined =
        (ExactSize(size - scale * Size::of(low) - *upper) + *both).get();
    return joined && joined->countDivisions() < size.countDivisions()
               ? joined
               : std::nullopt;
  };
  if (std::optional<Size> joined = join(quotient, x))
    return joined;
  for (const Term &term : size.getTerms()) {
    for (const Atom *high : term.factors) {
      if (high->kind != Kind::Mod || !hasTerms(high->lhs, quotient))
        continue;
      // Division moved the multiples of the base out of `x`, so add them back.
      ExactSize multiples = ExactSize(high->lhs - quotient) * base;
      std::optional<Size> whole = (multiples + x).get(),
                          span = (ExactSize(base) * high->rhs).get();
      if (!whole || !span)
        continue;
      if (std::optional<Size> joined = join(Size::of(high), mod(*whole, *span)))
        return joined;
    }
  }
  return std::nullopt;
}
} // namespace

bool Size::isKnownNonNegative() const {
  int budget = proofBudget;
  return prove(*this, budget);
}

Size Size::recombine() const {
  for (const Term &term : getTerms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (term.factors[i]->kind != Kind::Mod)
        continue;
      if (std::optional<Size> joined =
              joinDigits(*this, of(withoutFactor(term, i)), term.factors[i]))
        return joined->recombine();
    }
  }
  return *this;
}

bool braze::isKnownAtMost(Size lhs, Size rhs) {
  return isKnownBelow(lhs, rhs, 0);
}

bool braze::isKnownLess(Size lhs, Size rhs) {
  return isKnownBelow(lhs, rhs, 1);
}

Size braze::floorDiv(Size lhs, Size rhs) { return divide(lhs, rhs).quotient; }

Size braze::mod(Size lhs, Size rhs) { return divide(lhs, rhs).remainder; }

Size braze::min(Size lhs, Size rhs) { return getExtreme(Kind::Min, lhs, rhs); }

Size braze::max(Size lhs, Size rhs) { return getExtreme(Kind::Max, lhs, rhs); }
