//===- Transform.cpp - Fourier transforms along the last axis -------------===//
//
// A short transform whose length has only small prime factors is a composite. A
// long one with such factors is split into short ones. Large prime factors and
// dynamic lengths use Bluestein's method, a convolution by transforms of a
// convenient length. A real signal of a fixed, even length is transformed as
// half as many complex points.
//
//===----------------------------------------------------------------------===//

#include "Rules/Fourier/Transform.h"

#include "Rules/Rules.h"

#include "llvm/Support/MathExtras.h"

#include <bit>
#include <cmath>
#include <numbers>

using namespace braze;
using namespace braze::rules;

/// The largest length and prime factor of an FFT composite. The back ends'
/// generators rely on these limits.
constexpr int64_t mostPoints = 2048, mostPrime = 31;

/// The product of a positive number's prime factors above `mostPrime`.
static int64_t findRoughPart(int64_t length) {
  for (int64_t factor = 2; length > 1 && factor <= mostPrime; ++factor)
    while (length % factor == 0)
      length /= factor;
  return length;
}

static bool isShort(Size length) {
  return length.isConstant() && length.getValue() <= mostPoints &&
         findRoughPart(length.getValue()) == 1;
}

/// The twiddle factors `exp(2 pi i steps / length)`, conjugated unless
/// `isInverse`.
static Complex turn(Tensor steps, Size length, DType dtype, bool isInverse) {
  Tensor share = steps.to(DType::Float64) / length;
  Tensor angle = (share - round(share)) * (2 * std::numbers::pi);
  // For a static length the table is computed once, so it can afford float64.
  angle = length.isConstant() ? angle : angle.to(dtype);
  return Complex(cos(angle), isInverse ? sin(angle) : -sin(angle)).to(dtype);
}

/// The matrix of twiddle factors for the steps `row * column`.
static Complex turnByBoth(Size rows, Size columns, Size length, DType dtype,
                          bool isInverse) {
  return turn(iota({rows, columns}, 0) * iota({rows, columns}, 1), length,
              dtype, isInverse);
}

/// Splits the last axis in two.
static Complex cut(const Complex &x, Size rows, Size columns) {
  Shape shape = x.real.shape();
  shape.back() = rows;
  return x.map(
      [&](Tensor part) { return reshape(part, join(shape, {columns})); });
}

static Complex swapAxes(const Complex &x) {
  return x.map([](Tensor part) { return transpose(part, -1, -2); });
}

static Complex reshaped(const Complex &x, const Shape &shape) {
  return x.map([&](Tensor part) { return reshape(part, shape); });
}

static Complex multiplyDensely(const Complex &x, bool isInverse) {
  Size length = x.real.size(-1);
  return matmul(x,
                turnByBoth(length, length, length, x.real.dtype(), isInverse));
}

using Step = Complex (*)(const Complex &, bool isInverse);

/// One Cooley-Tukey step, which uses `step` for its two shorter transforms.
static Complex divide(const Complex &x, int64_t most, bool isInverse,
                      Step step) {
  int64_t length = x.real.size(-1).getValue(), factor = most;
  while (length % factor)
    --factor;
  Complex y =
      step(swapAxes(cut(x, factor, length / factor)), isInverse) *
      turnByBoth(length / factor, factor, length, x.real.dtype(), isInverse);
  return reshaped(swapAxes(step(swapAxes(y), isInverse)), x.real.shape());
}

/// The body of the FFT composites: products with small DFT matrices.
static Complex expand(const Complex &x, bool isInverse) {
  constexpr int64_t mostDense = 32;
  return x.real.size(-1).getValue() <= mostDense
             ? multiplyDensely(x, isInverse)
             : divide(x, mostDense, isInverse, expand);
}

static Complex applyToAny(const Complex &x, bool isInverse) {
  return Complex::fromPairs(transformComplex(x, isInverse));
}

/// Emits an FFT composite. Its operands are `parts`, each as a matrix with one
/// signal per row, and a table of twiddle factors.
static Tensor keep(std::string_view name, Tensors parts, Size length,
                   bool isInverse,
                   const std::function<Tensor(const Tensors &)> &body) {
  Shape batch = parts[0].shape();
  batch.pop_back();
  for (Tensor &part : parts)
    part = reshape(part, {product(batch), part.size(-1)});
  parts.push_back(
      turn(iota({length}), length, parts[0].dtype(), true).toPairs());
  Tensor result = composite(name, parts, body, {{"inverse", {isInverse}}});
  Shape own = result.shape();
  return reshape(result, join(batch, Shape(own.begin() + 1, own.end())));
}

namespace {
/// Transforms of a length that is known only at run time, and is at least
/// `least`. The frequencies come out permuted, which does not matter to a
/// convolution, and lets every pass read its points from the same positions.
class Passes {
public:
  explicit Passes(Size least);

  Size getLength() const { return radix * columns; }
  Complex apply(const Complex &x, bool isInverse) const;

private:
  /// Transforms the last factor of the length, which the passes leave over.
  Complex finish(const Complex &x, bool isInverse) const;

  static constexpr int64_t digitBits = 5, radix = 1 << digitBits;

  Size count, columns, last, rest;
};
} // namespace

Passes::Passes(Size least) {
  Tensor digits = (Tensor(least - 1) >> (iota({12}) + 1) * digitBits) > 0;
  Tensor passes = maximum(sum(digits.to(DType::Int64), {0}), 1),
         covered = Tensor(1) << passes * digitBits;
  count = readCount(passes);
  rest = readCount(covered >> digitBits) * radix;
  last = readCount((covered + (least - 1)) / covered);
  columns = last * floorDiv(rest, radix);
}

Complex Passes::finish(const Complex &x, bool isInverse) const {
  Complex columnsLast = swapAxes(cut(x, last, rest));
  return reshaped(swapAxes(multiplyDensely(columnsLast, isInverse)),
                  x.real.shape());
}

Complex Passes::apply(const Complex &given, bool isInverse) const {
  Complex start = isInverse ? finish(given, true) : given;
  Tensors end = repeat(
      count, {start.real, start.imag}, [&](Size step, const Tensors &in) {
        Complex x(in[0], in[1]);
        Tensor shift = Tensor(isInverse ? count - 1 - step : step) * digitBits;
        Shape both{columns, radix};
        Complex twiddles =
            turn((iota(both, 0) >> shift << shift) * iota(both, 1), getLength(),
                 in[0].dtype(), isInverse);
        x = isInverse
                ? swapAxes(applyToAny(cut(x, columns, radix) * twiddles, true))
                : applyToAny(swapAxes(cut(x, radix, columns)), false) *
                      twiddles;
        x = reshaped(x, in[0].shape());
        return Tensors{x.real, x.imag};
      });
  return isInverse ? Complex(end[0], end[1]) : finish({end[0], end[1]}, false);
}

/// The least length from `least` on that takes few passes of an odd radix.
static int64_t findFastLength(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t odd : {1, 3, 5, 9, 15})
    best = std::min(best, odd * int64_t(std::bit_ceil(
                                    uint64_t(llvm::divideCeil(least, odd)))));
  return best;
}

static Complex convolveWithChirp(const Complex &x, bool isInverse) {
  Size length = x.real.size(-1), least = max(2 * length - 1, 1), whole;
  std::function<Complex(const Complex &, bool)> apply = applyToAny;
  if (length.isConstant()) {
    whole = findFastLength(least.getValue());
  } else {
    Passes passes(least);
    whole = passes.getLength();
    apply = std::bind_front(&Passes::apply, passes);
  }
  auto chirp = [&](Tensor i) {
    return turn(i * i % (2 * length), 2 * length, x.real.dtype(), isInverse);
  };
  Tensor distance = minimum(iota({whole}), whole - iota({whole}));
  Complex own = chirp(iota({length})),
          filter = conjugate(chirp(distance)) *
                   (distance < length).to(x.real.dtype());
  Complex signal =
      (x * own).map([&](Tensor part) { return padTo(part, -1, whole); });
  Complex spectrum = apply(signal, false);
  spectrum = spectrum * (apply(filter, false) * (1.0 / Tensor(whole)));
  requireAtMost(length, whole, "the transform is too long");
  return apply(spectrum, true).map([&](Tensor part) {
    return slice(part, -1, 0, length);
  }) * own;
}

Tensor rules::transformComplex(const Complex &x, bool isInverse) {
  Size length = x.real.size(-1);
  if (length == 1 || x.real.numel() == 0)
    return x.toPairs();
  if (isShort(length))
    return keep("fft", {x.real, x.imag}, length, isInverse,
                [&](const Tensors &in) {
                  return expand({in[0], in[1]}, isInverse).toPairs();
                });
  if (!length.isConstant())
    return convolveWithChirp(x, isInverse).toPairs();
  if (int64_t rough = findRoughPart(length.getValue()); rough > 1) {
    // Splitting off the small factors pays if it makes the convolution short.
    bool splits = 2 * length.getValue() > mostPoints && 2 * rough <= mostPoints;
    return (splits ? divide(x, rough, isInverse, applyToAny)
                   : convolveWithChirp(x, isInverse))
        .toPairs();
  }
  auto side = int64_t(std::sqrt(double(length.getValue())));
  return divide(x, std::min(side, mostPoints), isInverse, applyToAny).toPairs();
}

/// Whether a real signal is worth transforming as half as many complex points.
static bool isHalved(Size length, Tensor x) {
  return length.isConstant() && mod(length, 2) == 0 && length != 2 &&
         x.numel() != 0;
}

/// Whether a composite takes the real signal.
static bool hasShortHalf(Size length, Tensor x) {
  return isHalved(length, x) && isShort(floorDiv(length, 2));
}

/// Zeroes the imaginary parts of the DC and Nyquist terms, which are real.
static Complex clearEnds(const Complex &x, Size length) {
  Tensor twice = iota(x.real.shape(), -1) * 2;
  return {x.real, where(eq(twice, 0) | eq(twice, length), 0, x.imag)};
}

Complex rules::mirror(const Complex &x, Size length) {
  Size count = x.real.size(-1), others = length - count;
  auto extend = [&](Tensor part, Tensor source) {
    return concat({part, flip(slice(source, -1, 1, others), {-1})}, -1);
  };
  return others == 0 ? x
                     : Complex(matchSize(extend(x.real, x.real), -1, length),
                               matchSize(extend(x.imag, -x.imag), -1, length));
}

/// Converts between the spectrum of a real signal and that of the complex
/// points that its even and odd samples form. `own` has the frequencies from 0
/// up, and `opposite` those from half the `length` down.
static Complex untangle(const Complex &own, const Complex &opposite,
                        Size length, bool isInverse) {
  Complex mirrored = conjugate(opposite),
          odd = (own - mirrored) * turn(iota({own.real.size(-1)}), length,
                                        own.real.dtype(), isInverse);
  return own + mirrored +
         (isInverse ? Complex(-odd.imag, odd.real)
                    : Complex(odd.imag, -odd.real));
}

static Tensor transformHalved(Tensor x) {
  Size length = x.size(-1), half = floorDiv(length, 2);
  Complex points =
      applyToAny({slice(x, -1, 0, half, 2), slice(x, -1, 1, half, 2)}, false);
  // The spectrum is periodic, so frequency `half` is frequency 0.
  Complex own = points.map(
      [](Tensor part) { return concat({part, slice(part, -1, 0, 1)}, -1); });
  Complex opposite = own.map([](Tensor part) { return flip(part, {-1}); });
  return clearEnds(untangle(own, opposite, length, false) * Tensor(0.5), length)
      .toPairs();
}

static Tensor transformHalvedToReal(const Complex &given, Size length) {
  Size half = floorDiv(length, 2);
  Complex x = clearEnds(given, length);
  Complex own = x.map([&](Tensor part) { return slice(part, -1, 0, half); }),
          opposite = x.map(
              [&](Tensor part) { return slice(part, -1, half, half, -1); });
  return reshape(transformComplex(untangle(own, opposite, length, true), true),
                 withSize(x.real.shape(), x.real.rank() - 1, length));
}

Tensor rules::transformReal(Tensor x) {
  Size length = x.size(-1);
  auto viaComplex = [&](Tensor signal, Step step) {
    Complex half = step(Complex(signal), false).map([&](Tensor part) {
      return slice(part, -1, 0, floorDiv(length, 2) + 1);
    });
    return clearEnds(half, length).toPairs();
  };
  if (!hasShortHalf(length, x))
    return isHalved(length, x) ? transformHalved(x) : viaComplex(x, applyToAny);
  return keep("rfft", {x}, length, false,
              [&](const Tensors &in) { return viaComplex(in[0], expand); });
}

Tensor rules::transformToReal(const Complex &x, Size length) {
  auto viaComplex = [&](const Complex &half, Step step) {
    return step(mirror(clearEnds(half, length), length), true).real;
  };
  if (!hasShortHalf(length, x.real))
    return isHalved(length, x.real) ? transformHalvedToReal(x, length)
                                    : viaComplex(x, applyToAny);
  return keep("irfft", {x.real, x.imag}, length, true, [&](const Tensors &in) {
    return viaComplex({in[0], in[1]}, expand);
  });
}
