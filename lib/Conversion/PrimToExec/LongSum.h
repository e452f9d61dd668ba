//===- LongSum.h - One unknown in the place of many terms -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H
#define BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H

#include "braze/Support/Size.h"

#include "llvm/ADT/ArrayRef.h"

namespace braze {

/// A sum of many sizes, as a concatenation has. A kernel that needs only the
/// total compiles far sooner if it takes that as one parameter.
struct LongSum {
  /// None unless it would make some of `sizes` shorter, and none longer.
  static std::optional<LongSum> find(llvm::ArrayRef<Size> sizes);

  /// The same value, with `name` in the place of `pivot`.
  Size shorten(Size size) const;

  Size total;
  /// A symbol that no program can have.
  Size name;
  /// One of the total's terms, which occurs in no other.
  const Size::Atom *pivot;
};

} // namespace braze

#endif // BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H
