//===- SizeTable.cpp - The owner of size expressions ----------------------===//

#include "braze/Support/SizeTable.h"

#include "llvm/ADT/Hashing.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>

using namespace braze;
using Atom = Size::Atom;
using Kind = Atom::Kind;

static std::string printAtom(const Atom &atom) {
  switch (atom.kind) {
  case Kind::Symbol:
    return atom.name;
  case Kind::Integer:
    return fmt::format("int({})", atom.name);
  case Kind::Index:
    return fmt::format("index({}, {})", atom.name, atom.lhs.str());
  default:
    std::string text;
    atom.printOperation([&](std::string_view part) { text += part; },
                        [&](const Atom *named) { text += named->text; });
    return text;
  }
}

static bool isNonNegative(const Atom &atom) {
  switch (atom.kind) {
  case Kind::Integer:
    return false;
  case Kind::FloorDiv:
    return atom.lhs.isKnownNonNegative();
  case Kind::Min:
    return atom.lhs.isKnownNonNegative() && atom.rhs.isKnownNonNegative();
  case Kind::Max:
    return atom.lhs.isKnownNonNegative() || atom.rhs.isKnownNonNegative();
  default:
    return true;
  }
}

/// Fills in the atom's cached facts, and names the atom if its text is long.
static void summarize(Atom &atom) {
  constexpr size_t mostCharacters = 240;
  atom.isNonNegative = isNonNegative(atom);
  if (atom.isUnknown())
    return;
  atom.divisions = 1 + atom.lhs.countDivisions();
  for (Size operand : {atom.lhs, atom.rhs})
    operand.forEachUnknown([&](const Atom *unknown) {
      if (!std::ranges::count(atom.unknowns, unknown))
        atom.unknowns.push_back(unknown);
    });
  if (atom.text.size() <= mostCharacters)
    return;
  // The name is a hash, so it is the same in every table. It parses as an
  // unknown, and looking that unknown up in this table finds the atom.
  atom.isNamed = true;
  atom.name = fmt::format("size_{:016x}", llvm::xxh3_64bits(atom.text));
  atom.text =
      printAtom({atom.isNonNegative ? Kind::Symbol : Kind::Integer, atom.name});
}

size_t SizeTable::TermsHash::operator()(const Terms &terms) const {
  size_t hash = 0;
  for (const Size::Term &term : terms)
    hash = llvm::hash_combine(hash, term.coefficient,
                              llvm::hash_combine_range(term.factors));
  return hash;
}

const Atom *SizeTable::getAtom(Kind kind, std::string_view name, Size lhs,
                               Size rhs) {
  Atom atom{kind, std::string(name), lhs, rhs, {}, this};
  atom.text = printAtom(atom);
  {
    std::scoped_lock lock(mutex);
    if (auto found = atoms.find(atom.text); found != atoms.end())
      return &found->second;
  }
  // `summarize` creates sizes, which takes the lock, so it runs unlocked.
  summarize(atom);
  std::string text = atom.text;
  std::scoped_lock lock(mutex);
  return &atoms.try_emplace(std::move(text), std::move(atom)).first->second;
}

const SizeTable::Terms *SizeTable::getTerms(Terms terms) {
  std::scoped_lock lock(mutex);
  return &*polynomials.insert(std::move(terms)).first;
}

Size SizeTable::getSymbol(std::string_view name) {
  return Size::of(getAtom(Kind::Symbol, name));
}

Size SizeTable::getInteger(std::string_view name) {
  return Size::of(getAtom(Kind::Integer, name));
}

Size SizeTable::getIndex(std::string_view name, Size extent) {
  return Size::of(getAtom(Kind::Index, name, extent));
}

Size SizeTable::makeSymbol(std::string_view prefix) {
  std::string name;
  {
    std::scoped_lock lock(mutex);
    do
      name = fmt::format("{}{}", prefix, nextName++);
    while (atoms.contains(name) ||
           atoms.contains(printAtom({Kind::Integer, name})));
  }
  return getSymbol(name);
}

Size SizeTable::adopt(Size size) {
  std::unordered_map<const Atom *, const Atom *> done;
  return size.getTable() == this ? size : adopt(size, done);
}

Size SizeTable::adopt(Size size,
                      std::unordered_map<const Atom *, const Atom *> &done) {
  Size sum = size.getConstantTerm();
  for (Size::Term term : size.getTerms()) {
    for (const Atom *&atom : term.factors) {
      const Atom *&own = done[atom];
      if (!own)
        own = getAtom(atom->kind, atom->name, adopt(atom->lhs, done),
                      adopt(atom->rhs, done));
      atom = own;
    }
    sum = sum + Size::of(term);
  }
  return sum;
}
