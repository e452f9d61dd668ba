//===- LongSum.cpp - One unknown in the place of many terms ---------------===//

#include "LongSum.h"

#include "braze/Support/SizeTable.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace braze;

/// What `atom` is multiplied by in `size`.
static Size findCofactor(Size size, const Size::Atom *atom) {
  Size cofactor = 0;
  for (Size::Term term : size.getTerms()) {
    if (auto at = llvm::find(term.factors, atom); at != term.factors.end()) {
      term.factors.erase(at);
      Size product = term.coefficient;
      for (const Size::Atom *factor : term.factors)
        product = product * Size::of(factor);
      cofactor = cofactor + product;
    }
  }
  return cofactor;
}

Size LongSum::shorten(Size size) const {
  while (true) {
    Size cofactor = findCofactor(size, pivot);
    if (cofactor == 0)
      return size;
    size = size + cofactor * (name - total);
  }
}

std::optional<LongSum> LongSum::find(llvm::ArrayRef<Size> sizes) {
  constexpr size_t mostTerms = 8;
  for (Size size : sizes) {
    if (size.getTerms().size() <= mostTerms)
      continue;
    int64_t common = 0;
    for (const Size::Term &term : size.getTerms())
      common = std::gcd(common, term.coefficient);
    LongSum sum{floorDiv(size - size.getConstantTerm(), common),
                size.getTable()->getSymbol("long sum"),
                size.getTerms().front().factors.front()};
    if (sum.total.isKnownNonNegative() &&
        findCofactor(sum.total, sum.pivot) == 1 &&
        llvm::all_of(sizes, [&](Size other) {
          return sum.shorten(other).getTerms().size() <=
                 other.getTerms().size();
        }))
      return sum;
  }
  return std::nullopt;
}
