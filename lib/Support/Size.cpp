//===- Size.cpp - Polynomial arithmetic and printing ----------------------===//

#include "braze/Support/SizeTable.h"

#include "llvm/ADT/Hashing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>

using namespace braze;
using Atom = Size::Atom;
using Term = Size::Term;

namespace {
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

struct Substitution {
  Size apply(Size size) {
    Size sum = size.getConstantTerm();
    for (const Term &term : size.getTerms()) {
      Size product = term.coefficient;
      for (const Atom *atom : term.factors)
        product = product * apply(atom);
      sum = sum + product;
    }
    return sum;
  }

  Size apply(const Atom *atom) {
    if (atom->isUnknown() || (atom->isNamed && asksAboutNamed))
      if (std::optional<Size> answer = replacement(atom))
        return *answer;
    if (atom->isUnknown())
      return Size::of(atom);
    if (auto found = done.find(atom); found != done.end())
      return found->second;
    Size lhs = apply(atom->lhs);
    Size result = withOperands(atom, lhs, apply(atom->rhs));
    if (atom->isNamed)
      done.emplace(atom, result);
    return result;
  }

  const std::function<std::optional<Size>(const Atom *)> &replacement;
  bool asksAboutNamed;
  std::unordered_map<const Atom *, Size> done;
};

void printSum(Size size, const std::function<void(std::string_view)> &write,
              const std::function<void(const Atom *)> &writeAtom) {
  if (size.isConstant())
    return write(std::to_string(size.getValue()));
  for (const Term &term : size.getTerms()) {
    if (term.coefficient > 0 && &term != size.getTerms().data())
      write("+");
    if (term.coefficient == -1)
      write("-");
    else if (term.coefficient != 1)
      write(fmt::format("{}*", term.coefficient));
    for (const Atom *const &factor : term.factors) {
      if (&factor != term.factors.data())
        write("*");
      writeAtom(factor);
    }
  }
  if (size.getConstantTerm())
    write(fmt::format("{:+}", size.getConstantTerm()));
}
} // namespace

const Atom *Atom::get(Kind kind, Size lhs, Size rhs) {
  return (lhs.isConstant() ? rhs : lhs).getTable()->getAtom(kind, {}, lhs, rhs);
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
    SizeTable *table = merged.front().factors.front()->table;
    result.terms = table->getTerms(std::move(merged));
  }
  return result;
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

SizeTable *Size::getTable() const {
  return terms ? terms->front().factors.front()->table : nullptr;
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
      if (atom->isUnknown())
        visit(atom);
      for (const Atom *unknown : atom->unknowns)
        visit(unknown);
    }
  }
}

bool Size::mentions(std::span<const Size> unknowns) const {
  bool isFound = false;
  forEachUnknown([&](const Atom *atom) {
    isFound |= std::ranges::any_of(
        unknowns, [&](Size unknown) { return unknown.getAtom() == atom; });
  });
  return isFound;
}

bool Size::hasIndex() const {
  bool isFound = false;
  forEachUnknown(
      [&](const Atom *atom) { isFound |= atom->kind == Atom::Kind::Index; });
  return isFound;
}

Size Size::substitute(
    const std::function<std::optional<Size>(const Atom *)> &replacement) const {
  return Substitution{replacement, false}.apply(*this);
}

Size Size::substituteNamed(
    const std::function<std::optional<Size>(const Atom *)> &replacement) const {
  return Substitution{replacement, true}.apply(*this);
}

int Size::countDivisions() const {
  constexpr int most = 1 << 20;
  int count = 0;
  for (const Term &term : getTerms())
    for (const Atom *atom : term.factors)
      count = std::min(count + atom->divisions, most);
  return count;
}

std::string Size::str() const {
  std::string text;
  printSum(
      *this, [&](std::string_view part) { text += part; },
      [&](const Atom *atom) { text += atom->text; });
  return text;
}

void Size::print(const std::function<void(std::string_view)> &write,
                 const std::function<void(const Atom *)> &writeNamed) const {
  printSum(*this, write, [&](const Atom *atom) {
    if (atom->isUnknown())
      write(atom->text);
    else if (atom->isNamed)
      writeNamed(atom);
    else
      atom->printOperation(write, writeNamed);
  });
}

void Atom::printOperation(
    const std::function<void(std::string_view)> &write,
    const std::function<void(const Atom *)> &writeNamed) const {
  constexpr std::array openings{"floordiv(", "mod(", "min(", "max("};
  write(openings[int(kind) - int(Kind::FloorDiv)]);
  lhs.print(write, writeNamed);
  write(", ");
  rhs.print(write, writeNamed);
  write(")");
}

size_t Size::hash() const { return llvm::hash_combine(terms, offset); }
