//===- LongSum.h - One unknown in the place of many terms -------*- C++ -*-===//

#ifndef BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H
#define BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H

#include "braze/Support/Size.h"

#include "llvm/ADT/ArrayRef.h"

namespace braze {

/// A sum of many sizes, as a concatenation has. A kernel that needs only the
/// total compiles far sooner if it takes that as one parameter.
struct LongSum {
  /// Finds a sum whose replacement shortens some of `sizes`, and lengthens
  /// none.
  static std::optional<LongSum> find(llvm::ArrayRef<Size> sizes);

  /// Rewrites `size` to an equal expression that uses `name` and not `pivot`.
  Size shorten(Size size) const;

  Size total;
  /// The symbol that stands for `total`. No program can use its name.
  Size name;
  /// A factor that forms one term of `total`, and occurs in no other term.
  const Size::Atom *pivot;
};

} // namespace braze

#endif // BRAZE_CONVERSION_PRIMTOEXEC_LONGSUM_H
