//===- SizeTable.h - The owner of size expressions --------------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_SIZETABLE_H
#define BRAZE_SUPPORT_SIZETABLE_H

#include "braze/Support/Size.h"

#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace braze {

/// Makes unknowns, and uniques every expression over them. Each `MLIRContext`
/// has one, which `prim::getSizeTable` gives. A size lives as long as its
/// table, and sizes of two tables never meet in one expression.
class SizeTable : public std::enable_shared_from_this<SizeTable> {
public:
  /// An unknown that is never negative, such as a dimension.
  Size getSymbol(std::string_view name);
  /// An unknown of either sign, such as an integer read from a tensor.
  Size getInteger(std::string_view name);
  /// A loop variable in [0, extent).
  Size getIndex(std::string_view name, Size extent);
  /// A symbol whose name no unknown of this table has had.
  Size makeSymbol(std::string_view prefix);
  /// The same expression as `size`, which may belong to another table.
  Size adopt(Size size);

  const Size::Atom *getAtom(Size::Atom::Kind kind, std::string_view name,
                            Size lhs = 0, Size rhs = 0);

private:
  friend class Size;
  using Terms = std::vector<Size::Term>;

  struct TermsHash {
    size_t operator()(const Terms &terms) const;
  };

  const Terms *getTerms(Terms terms);
  Size adopt(Size size,
             std::unordered_map<const Size::Atom *, const Size::Atom *> &done);

  /// MLIR runs passes on several threads.
  std::mutex mutex;
  // Sizes point into these containers, whose elements never move.
  std::unordered_map<std::string, Size::Atom> atoms;
  std::unordered_set<Terms, TermsHash> polynomials;
  size_t nextName = 0;
};

} // namespace braze

#endif // BRAZE_SUPPORT_SIZETABLE_H
