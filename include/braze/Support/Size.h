//===- Size.h - Integer expressions over symbols ----------------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_SIZE_H
#define BRAZE_SUPPORT_SIZE_H

#include <cassert>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braze {

class SizeTable;

/// A dimension, offset or index: a polynomial with integer coefficients.
///
/// Expressions are canonical and uniqued by the `SizeTable` of their unknowns,
/// so a Size is two words and `==` is structural. Sizes that compare unequal
/// may still have one value at run time; ask `isKnownLess` to rule that out.
class Size {
public:
  struct Atom;
  struct Term;

  constexpr Size(int64_t value = 0) : offset(value) {}

  static Size of(const Atom *atom);
  static Size of(const Term &term);

  bool isConstant() const { return !terms; }
  std::optional<int64_t> getConstant() const {
    return terms ? std::nullopt : std::optional(offset);
  }
  /// The size must be a constant.
  int64_t getValue() const {
    assert(isConstant());
    return offset;
  }
  /// The term without unknowns, such as the 3 of `2*n + 3`.
  int64_t getConstantTerm() const { return offset; }
  std::span<const Term> getTerms() const;
  /// The atom, if the expression is exactly one.
  const Atom *getAtom() const;
  /// Null for a constant, which belongs to no table.
  SizeTable *getTable() const;

  /// True only where it can be proved.
  bool isKnownNonNegative() const;

  /// Visits each symbol, integer and index, including those in nested atoms.
  void forEachUnknown(const std::function<void(const Atom *)> &visit) const;
  /// Whether any of `unknowns` occurs in this size.
  bool mentions(std::span<const Size> unknowns) const;
  bool mentions(Size unknown) const { return mentions({&unknown, 1}); }
  /// Whether the index of a loop occurs in this size.
  bool hasIndex() const;
  /// Replaces each unknown for which `replacement` has an answer.
  Size substitute(const std::function<std::optional<Size>(const Atom *)>
                      &replacement) const;
  /// Like `substitute`, but `replacement` is also asked about each named atom
  /// (see `Atom::isNamed`), before the unknowns inside it.
  Size substituteNamed(const std::function<std::optional<Size>(const Atom *)>
                           &replacement) const;
  /// Rejoins `x / d * d + x % d` into `x` where that leaves fewer divisions.
  Size recombine() const;
  /// Measures complexity: counts the divisions, remainders, minima and maxima,
  /// including those nested in their left operands. The count saturates.
  int countDivisions() const;

  std::string str() const;
  /// Prints the size through `write`, except that each named atom is passed to
  /// `writeNamed`.
  void print(const std::function<void(std::string_view)> &write,
             const std::function<void(const Atom *)> &writeNamed) const;
  size_t hash() const;

  friend bool operator==(Size, Size) = default;
  friend Size operator+(Size lhs, Size rhs);
  friend Size operator*(Size lhs, Size rhs);

private:
  static Size fromTerms(std::vector<Term> terms, int64_t offset);

  const std::vector<Term> *terms = nullptr;
  int64_t offset;
};

struct Size::Atom {
  enum class Kind : uint8_t { Symbol, Integer, Index, FloorDiv, Mod, Min, Max };

  /// An operation on two sizes, of which at least one is not a constant.
  static const Atom *get(Kind kind, Size lhs, Size rhs);

  bool isUnknown() const { return kind <= Kind::Index; }
  /// Prints an atom that is not an unknown, as `Size::print` does. It shows the
  /// operands even if the atom is named.
  void
  printOperation(const std::function<void(std::string_view)> &write,
                 const std::function<void(const Atom *)> &writeNamed) const;

  Kind kind;
  std::string name;
  /// The operands; an index keeps its extent in `lhs`.
  Size lhs, rhs;
  /// The printed form, which also gives atoms their order.
  std::string text;
  SizeTable *table;

  /// Whether `text` is a generated name, because the printed operation would be
  /// too long. Names keep the text from growing exponentially where
  /// subexpressions are shared.
  bool isNamed = false;
  // The remaining fields are cached, so that queries need not walk the
  // operands.
  bool isNonNegative = false;
  int divisions = 0;
  /// The distinct unknowns in the operands.
  std::vector<const Atom *> unknowns;
};

struct Size::Term {
  int64_t coefficient;
  std::vector<const Atom *> factors;

  friend bool operator==(const Term &, const Term &) = default;
};

Size operator+(Size lhs, Size rhs);
Size operator*(Size lhs, Size rhs);
inline Size operator-(Size value) { return value * -1; }
inline Size operator-(Size lhs, Size rhs) { return lhs + -rhs; }

/// Divisors must be positive. One that is not acts as 1, so that evaluating a
/// size never traps.
Size floorDiv(Size lhs, Size rhs);
Size mod(Size lhs, Size rhs);
inline Size ceilDiv(Size lhs, Size rhs) { return floorDiv(lhs + rhs - 1, rhs); }
inline Size roundUp(Size size, Size step) { return ceilDiv(size, step) * step; }
Size min(Size lhs, Size rhs);
Size max(Size lhs, Size rhs);

bool isKnownAtMost(Size lhs, Size rhs);
bool isKnownLess(Size lhs, Size rhs);
inline bool isKnownDifferent(Size lhs, Size rhs) {
  return isKnownLess(lhs, rhs) || isKnownLess(rhs, lhs);
}

/// Lets MLIR types and attributes hold sizes.
inline size_t hash_value(Size size) { // NOLINT(readability-identifier-naming)
  return size.hash();
}

} // namespace braze

#endif // BRAZE_SUPPORT_SIZE_H
