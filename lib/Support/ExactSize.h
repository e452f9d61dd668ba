//===- ExactSize.h - Arithmetic on sizes that never wraps -------*- C++ -*-===//

#ifndef BRAZE_SUPPORT_EXACTSIZE_H
#define BRAZE_SUPPORT_EXACTSIZE_H

#include "braze/Support/Size.h"

namespace braze {

/// The arithmetic of proofs and simplifications. `Size` wraps, as the user's
/// integers do, and an argument about a wrapped coefficient would be false. So
/// this has no value once a step may have overflowed.
class ExactSize {
public:
  ExactSize(Size size) : size(size) {}
  ExactSize(int64_t constant) : size(constant) {}

  std::optional<Size> get() const { return size; }

  friend ExactSize operator+(ExactSize lhs, ExactSize rhs) {
    if (!lhs.size || !rhs.size ||
        !fits(Wide(lhs.size->getConstantTerm()) +
              rhs.size->getConstantTerm()) ||
        !fits(lhs.sumCoefficients() + rhs.sumCoefficients()))
      return {};
    return *lhs.size + *rhs.size;
  }

  friend ExactSize operator*(ExactSize lhs, ExactSize rhs) {
    if (!lhs.size || !rhs.size)
      return {};
    Wide left = lhs.sumCoefficients() + magnitude(lhs.size->getConstantTerm()),
         right = rhs.sumCoefficients() + magnitude(rhs.size->getConstantTerm());
    if (!fits(left) || !fits(right) || !fits(left * right))
      return {};
    return *lhs.size * *rhs.size;
  }

  friend ExactSize operator-(ExactSize lhs, ExactSize rhs) {
    return lhs + rhs * -1;
  }

private:
  using Wide = __int128;

  ExactSize() = default;

  static bool fits(Wide value) { return value == int64_t(value); }
  static Wide magnitude(Wide value) { return value < 0 ? -value : value; }
  /// The sum of the coefficients' magnitudes, which bounds any coefficient that
  /// merging terms can give.
  Wide sumCoefficients() const {
    Wide sum = 0;
    for (const Size::Term &term : size->getTerms())
      sum += magnitude(term.coefficient);
    return sum;
  }

  std::optional<Size> size;
};

} // namespace braze

#endif // BRAZE_SUPPORT_EXACTSIZE_H
