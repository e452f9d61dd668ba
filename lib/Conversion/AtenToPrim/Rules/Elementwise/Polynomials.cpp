//===- Polynomials.cpp - The classical orthogonal polynomials -------------===//

#include "Rules/Families.h"
#include "Rules/Rules.h"

#include <cmath>
#include <utility>

using namespace braze;
using namespace braze::rules;

namespace {
/// Gives the polynomial of degree `k + 1` from those of `k` and `k - 1`.
using Recurrence = Tensor (*)(Tensor x, Tensor k, Tensor last, Tensor before);
} // namespace

/// Evaluates a three-term recurrence from `first`, the polynomial of degree 1.
/// Each element stops at its own degree, or at a NaN.
static Tensor recur(Tensor x, Tensor degree, Tensor first, Recurrence next) {
  constexpr int unrolled = 4;
  Shape shape = broadcastShapes({x, degree});
  auto advance = [&](Size round, const Tensors &in) {
    Tensor last = in[0], before = in[1], goesOn = false;
    for (int i = 1; i <= unrolled; ++i) {
      Tensor k = round * unrolled + i;
      goesOn = (k < degree) & eq(last, last);
      before = std::exchange(
          last, where(goesOn, next(x, k.to(x.dtype()), last, before), last));
    }
    return Tensors{last, before, goesOn};
  };
  Tensor y = repeatWhile(INT32_MAX,
                         {broadcastTo(first, shape), full(shape, 1, x.dtype())},
                         advance)[0];
  return where(degree > 0, y, eq(degree, 0).to(x.dtype()));
}

/// PyTorch truncates a degree that is a float.
static Tensor toDegree(Tensor x) {
  return where(abs(x) < 0x1p62, x, -1).to(DType::Int64);
}

/// Each kind is `f((degree + shift) * angle) / f(shift * angle)`, where `f` is
/// `cos` or `sin` and `angle` is `acos(x)`.
static Tensor chebyshev(Tensor x, Tensor degree, char kind) {
  constexpr int mostRecurred = 8;
  double shift = kind == 't' ? 0 : kind == 'u' ? 1 : 0.5;
  bool usesSine = kind == 'u' || kind == 'w';
  // At x = 1 and x = -1 the quotient may be 0 / 0, so its limit is used.
  Tensor isSteep = where(x > 0, usesSine, kind == 'u' || kind == 'v'),
         end = where(isSteep, (degree.to(DType::Float64) + shift) / shift, 1);
  end = where((x < 0) & eq(degree & 1, 1), -end, end);
  Tensor isEnd = (degree >= 0) & eq(abs(x), 1),
         isWave = (degree > mostRecurred) & (abs(x) < 1);
  Tensor first =
      kind == 't' ? x : x * 2 + (int(kind == 'w') - int(kind == 'v'));
  Tensor recurred = recur(x, where(isEnd | isWave, 0, degree), first,
                          [](Tensor y, Tensor, Tensor last, Tensor before) {
                            return (y + y) * last - before;
                          });
  // The closed form costs several times as much as a short recurrence, so it
  // runs only if some element needs it.
  Size isNeeded =
      readCount(reduce(Combine::Max, isWave, axisRange(0, isWave.rank())));
  return repeat(isNeeded, {where(isEnd, end.to(x.dtype()), recurred)},
                [&](Size, const Tensors &in) {
                  Tensor wide = x.to(DType::Float64),
                         angle = atan2(sqrt((1 - wide) * (1 + wide)), wide);
                  auto wave = [&](Tensor y) {
                    return usesSine ? sin(y) : cos(y);
                  };
                  Tensor y = wave((degree.to(DType::Float64) + shift) * angle) /
                             wave(angle * shift);
                  return Tensors{where(isWave, y.to(x.dtype()), in[0])};
                })[0];
}

void rules::addPolynomialRules(RuleSet &rules) {
  auto add = [&](const std::string &name,
                 const std::function<Tensor(Tensor, Tensor)> &function) {
    rules.pointwise(
        "special_" + name, Promote::IntToFloat, [=](Tensor x, Tensor degree) {
          expect(!isHalf(x.dtype()), "it is not defined for halves");
          return function(x, toDegree(degree));
        });
  };
  for (char kind : {'t', 'u', 'v', 'w'}) {
    std::string name = fmt::format("chebyshev_polynomial_{}", kind);
    add(name, [=](Tensor x, Tensor n) { return chebyshev(x, n, kind); });
    add("shifted_" + name,
        [=](Tensor x, Tensor n) { return chebyshev(x + x - 1, n, kind); });
  }
  // PyTorch gives NaN for Hermite polynomials of degrees at which any argument
  // overflows.
  auto limit = [](Tensor degree, Tensor y) {
    return where(degree > (y.dtype() == DType::Float64 ? 512 : 128), NAN, y);
  };
  add("hermite_polynomial_h", [=](Tensor x, Tensor n) {
    return limit(n, recur(x, n, x + x,
                          [](Tensor y, Tensor k, Tensor last, Tensor before) {
                            return (y + y) * last - (k + k) * before;
                          }));
  });
  add("hermite_polynomial_he", [=](Tensor x, Tensor n) {
    return limit(
        n, recur(x, n, x, [](Tensor y, Tensor k, Tensor last, Tensor before) {
          return y * last - k * before;
        }));
  });
  add("laguerre_polynomial_l", [](Tensor x, Tensor n) {
    return recur(x, n, 1 - x,
                 [](Tensor y, Tensor k, Tensor last, Tensor before) {
                   return ((k + k + (1 - y)) * last - k * before) / (k + 1);
                 });
  });
  add("legendre_polynomial_p", [](Tensor x, Tensor n) {
    return recur(x, n, x, [](Tensor y, Tensor k, Tensor last, Tensor before) {
      return ((k + k + 1) * y * last - k * before) / (k + 1);
    });
  });
}
