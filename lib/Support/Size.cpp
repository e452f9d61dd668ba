//===- Size.cpp - Polynomial arithmetic, interning and printing -----------===//

#include "braze/Support/Size.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

using namespace braze;
using Atom = Size::Atom;
using Term = Size::Term;

namespace {
size_t mix(size_t seed, size_t value) {
  return (seed ^ value) * 0x9e3779b97f4a7c15U + (seed >> 29);
}

struct TermsHash {
  size_t operator()(const std::vector<Term> &terms) const {
    size_t hash = 0;
    for (const Term &term : terms) {
      hash = mix(hash, term.coefficient);
      for (const Atom *factor : term.factors)
        hash = mix(hash, std::hash<const Atom *>()(factor));
    }
    return hash;
  }
};

/// Node-based containers, whose elements never move.
struct Interner {
  std::mutex mutex;
  std::unordered_map<std::string, Atom> atoms;
  std::unordered_set<std::vector<Term>, TermsHash> polynomials;
};

Interner &getInterner() {
  // Never destroyed: sizes may be used while the process exits.
  static auto *interner = new Interner;
  return *interner;
}

// Sizes wrap as PyTorch's 64-bit integers do.
int64_t wrappingAdd(int64_t lhs, int64_t rhs) {
  return int64_t(uint64_t(lhs) + uint64_t(rhs));
}
int64_t wrappingMul(int64_t lhs, int64_t rhs) {
  return int64_t(uint64_t(lhs) * uint64_t(rhs));
}

bool atomPrecedes(const Atom *lhs, const Atom *rhs) {
  return lhs != rhs && lhs->text < rhs->text;
}

/// Higher degrees come first, so the first term leads in a division.
bool termPrecedes(const Term &lhs, const Term &rhs) {
  if (lhs.factors.size() != rhs.factors.size())
    return lhs.factors.size() > rhs.factors.size();
  return std::ranges::lexicographical_compare(lhs.factors, rhs.factors,
                                              atomPrecedes);
}

std::string printAtom(Atom::Kind kind, std::string_view name, Size lhs,
                      Size rhs) {
  auto call = [&](const char *function) {
    return fmt::format("{}({}, {})", function, lhs.str(), rhs.str());
  };
  switch (kind) {
  case Atom::Kind::Symbol:
    return std::string(name);
  case Atom::Kind::Integer:
    return fmt::format("int({})", name);
  case Atom::Kind::Index:
    return fmt::format("index({}, {})", name, lhs.str());
  case Atom::Kind::FloorDiv:
    return call("floordiv");
  case Atom::Kind::Mod:
    return call("mod");
  case Atom::Kind::Min:
    return call("min");
  case Atom::Kind::Max:
    return call("max");
  }
  return {};
}

Size withOperands(const Atom *atom, Size lhs, Size rhs) {
  if (lhs == atom->lhs && rhs == atom->rhs)
    return Size::of(atom);
  switch (atom->kind) {
  case Atom::Kind::FloorDiv:
    return floorDiv(lhs, rhs);
  case Atom::Kind::Mod:
    return mod(lhs, rhs);
  case Atom::Kind::Min:
    return min(lhs, rhs);
  default:
    return max(lhs, rhs);
  }
}
} // namespace

const Atom *Atom::get(Kind kind, std::string_view name, Size lhs, Size rhs) {
  std::string text = printAtom(kind, name, lhs, rhs);
  Interner &interner = getInterner();
  std::scoped_lock lock(interner.mutex);
  return &interner.atoms
              .try_emplace(text, Atom{kind, std::string(name), lhs, rhs, text})
              .first->second;
}

Size Size::fromTerms(std::vector<Term> terms, int64_t offset) {
  std::ranges::sort(terms, termPrecedes);
  std::vector<Term> merged;
  for (Term &term : terms) {
    if (!merged.empty() && merged.back().factors == term.factors)
      merged.back().coefficient =
          wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term &term) { return !term.coefficient; });

  Size result = offset;
  if (!merged.empty()) {
    Interner &interner = getInterner();
    std::scoped_lock lock(interner.mutex);
    result.terms = &*interner.polynomials.insert(std::move(merged)).first;
  }
  return result;
}

Size Size::symbol(std::string_view name) {
  return of(Atom::get(Atom::Kind::Symbol, name, 0, 0));
}

Size Size::integer(std::string_view name) {
  return of(Atom::get(Atom::Kind::Integer, name, 0, 0));
}

Size Size::index(std::string_view name, Size extent) {
  return of(Atom::get(Atom::Kind::Index, name, extent, 0));
}

Size Size::of(const Atom *atom) { return of(Term{1, {atom}}); }

Size Size::of(const Term &term) {
  return term.factors.empty() ? Size(term.coefficient) : fromTerms({term}, 0);
}

std::span<const Term> Size::getTerms() const {
  return terms ? std::span(*terms) : std::span<const Term>();
}

const Atom *Size::getAtom() const {
  if (!terms || offset || terms->size() != 1)
    return nullptr;
  const Term &term = terms->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0]
                                                           : nullptr;
}

Size braze::operator+(Size lhs, Size rhs) {
  int64_t offset = wrappingAdd(lhs.offset, rhs.offset);
  if (!lhs.terms || !rhs.terms) {
    Size result = lhs.terms ? lhs : rhs;
    result.offset = offset;
    return result;
  }
  std::vector<Term> terms = *lhs.terms;
  terms.insert(terms.end(), rhs.terms->begin(), rhs.terms->end());
  return Size::fromTerms(std::move(terms), offset);
}

Size braze::operator*(Size lhs, Size rhs) {
  if (lhs == 1 || rhs == 1)
    return lhs == 1 ? rhs : lhs;
  std::vector<Term> terms;
  for (const Term &left : lhs.getTerms()) {
    terms.push_back({wrappingMul(left.coefficient, rhs.offset), left.factors});
    for (const Term &right : rhs.getTerms()) {
      Term product{wrappingMul(left.coefficient, right.coefficient), {}};
      std::ranges::merge(left.factors, right.factors,
                         std::back_inserter(product.factors), atomPrecedes);
      terms.push_back(std::move(product));
    }
  }
  for (const Term &right : rhs.getTerms())
    terms.push_back(
        {wrappingMul(right.coefficient, lhs.offset), right.factors});
  return Size::fromTerms(std::move(terms), wrappingMul(lhs.offset, rhs.offset));
}

void Size::forEachUnknown(
    const std::function<void(const Atom *)> &visit) const {
  for (const Term &term : getTerms()) {
    for (const Atom *atom : term.factors) {
      if (atom->isUnknown()) {
        visit(atom);
        continue;
      }
      atom->lhs.forEachUnknown(visit);
      atom->rhs.forEachUnknown(visit);
    }
  }
}

Size Size::substitute(
    const std::function<std::optional<Size>(const Atom *)> &replacement) const {
  Size sum = offset;
  for (const Term &term : getTerms()) {
    Size product = term.coefficient;
    for (const Atom *atom : term.factors)
      product =
          product * (atom->isUnknown()
                         ? replacement(atom).value_or(of(atom))
                         : withOperands(atom, atom->lhs.substitute(replacement),
                                        atom->rhs.substitute(replacement)));
    sum = sum + product;
  }
  return sum;
}

std::string Size::str() const {
  std::string text;
  for (const Term &term : getTerms()) {
    if (term.coefficient > 0 && !text.empty())
      text += '+';
    if (term.coefficient == -1)
      text += '-';
    else if (term.coefficient != 1)
      text += fmt::format("{}*", term.coefficient);
    for (const Atom *factor : term.factors)
      text += factor->text + '*';
    text.pop_back();
  }
  if (text.empty())
    return std::to_string(offset);
  return offset ? fmt::format("{}{:+}", text, offset) : text;
}

size_t Size::hash() const {
  return mix(std::hash<const void *>()(terms), offset);
}
