//===- Fourier.cpp - torch.fft, stft and istft ----------------------------===//

#include "Rules/Families.h"
#include "Rules/Fourier/Transform.h"
#include "Rules/Rules.h"

#include <cmath>

using namespace braze;
using namespace braze::rules;

using Name = std::optional<std::string>;

namespace {
enum class Signal : uint8_t { Complex, FromReal, ToReal };
/// What the result is divided by, in PyTorch's numbering.
enum class Norm : uint8_t { None, Root, Length };

/// A transform along some axes. For a real signal, the last of them is the one
/// that holds half of the spectrum.
struct Transform {
  /// Gives a real tensor, or a complex one with its two parts in a last axis.
  Tensor apply(Complex x) const;
  Object applyAndStore(const Complex &x) const;

  Signal signal;
  bool isInverse;
  Norm norm;
  Axes axes;
  /// The signal's length along each axis. The input is cut or padded to fit.
  Shape lengths;
};
} // namespace

static Complex toFloats(const Complex &x) {
  DType dtype = isFloat(x.real.dtype()) ? x.real.dtype() : getDefaultDType();
  if (isHalf(dtype))
    unsupported("it transforms {}", getInfo(dtype).name);
  Complex converted = x.to(dtype);
  converted.isReal = x.isReal;
  return converted;
}

static Complex moveLast(const Complex &x, int64_t axis) {
  return x.map([&](Tensor part) { return transpose(part, axis, -1); });
}

Tensor Transform::apply(Complex x) const {
  x = toFloats(x);
  bool isReal = x.isReal;
  expect(isReal || signal != Signal::FromReal, "expected a real tensor");
  expect(x.real.rank() > 0 &&
             std::ssize(otherAxes(axes, x.real.rank())) + std::ssize(axes) ==
                 x.real.rank(),
         "expected different dimensions of a tensor of rank 1 or more");
  expect(!axes.empty() || signal == Signal::Complex, "expected a dimension");
  for (size_t i = 0; i < axes.size(); ++i) {
    requireAtMost(1, lengths[i], "a transform cannot have {} points",
                  {lengths[i]});
    bool isHalved = signal == Signal::ToReal && i + 1 == axes.size();
    Size size = isHalved ? floorDiv(lengths[i], 2) + 1 : lengths[i];
    x = x.map([&](Tensor part) { return padTo(part, axes[i], size); });
  }
  auto scale = [&](Tensor y) {
    Tensor count = Tensor(product(lengths)).to(DType::Float64);
    return norm == Norm::None
               ? y
               : y * (1 / (norm == Norm::Root ? sqrt(count) : count))
                         .to(y.dtype());
  };

  // The halved axis is transformed first from a real signal, and last to one.
  // Each real transform has one direction, so the other is computed by
  // conjugating.
  bool isConjugated =
      signal != Signal::Complex && isInverse == (signal == Signal::FromReal);
  Axes order = axes;
  if (signal != Signal::ToReal)
    std::ranges::reverse(order);
  if (signal == Signal::ToReal && isConjugated)
    x = conjugate(x);
  for (int64_t axis : order) {
    bool isFirst = axis == order.front(), isLast = axis == order.back();
    x = moveLast(x, axis);
    if (signal == Signal::ToReal && isLast)
      return transpose(scale(transformToReal(x, lengths.back())), axis, -1);
    Tensor pairs = signal == Signal::FromReal && isFirst
                       ? transformReal(x.real)
                       : transformComplex(x, isInverse != isConjugated);
    pairs = transpose(isLast ? scale(pairs) : pairs, axis, -2);
    if (isLast && !isConjugated)
      return pairs;
    x = Complex::fromPairs(pairs);
  }
  return (isConjugated ? conjugate(x) : x).toPairs();
}

/// The result's strides are unknown, as PyTorch's depend on its FFT library.
Object Transform::applyAndStore(const Complex &x) const {
  TensorRef result(apply(x), std::nullopt);
  return signal == Signal::ToReal ? Object(result)
                                  : ComplexRef::fromPairs(result);
}

static Axes wrapAxes(Axes axes, const Complex &x) {
  expect(x.real.rank() > 0, "expected a rank of 1 or more");
  for (int64_t &axis : axes)
    axis = wrapAxis(axis, x.real.rank());
  return axes;
}

/// One of the functions of `torch.fft`.
static Object transform(Signal signal, bool isInverse, const Complex &x,
                        const std::optional<Shape> &sizes,
                        const std::optional<Axes> &given, const Name &name) {
  std::string norm = name.value_or("backward");
  expect(norm == "backward" || norm == "forward" || norm == "ortho",
         "there is no norm '{}'", norm);
  int64_t rank = x.real.rank(), count = sizes ? std::ssize(*sizes) : rank;
  expect(given ? !sizes || count == std::ssize(*given) : count <= rank,
         "expected a size for each dimension that is transformed");
  Axes axes = wrapAxes(given.value_or(axisRange(rank - count, rank)), x);
  Shape lengths = pick(x.real.shape(), axes);
  if (signal == Signal::ToReal && !axes.empty())
    lengths.back() = 2 * (lengths.back() - 1);
  for (size_t i = 0; sizes && i < axes.size(); ++i)
    if ((*sizes)[i] != -1)
      lengths[i] = (*sizes)[i];
  Norm divisor = (norm == "backward") == isInverse ? Norm::Length : Norm::None;
  return Transform{signal, isInverse, norm == "ortho" ? Norm::Root : divisor,
                   axes, lengths}
      .applyAndStore(x);
}

static void addFunctions(RuleSet &rules, const std::string &name, Signal signal,
                         bool isInverse) {
  rules.add("fft_" + name, [=](const Complex &x, std::optional<Size> size,
                               int64_t axis, const Name &norm) {
    expect(size != Size(-1), "a transform cannot have -1 points");
    return transform(signal, isInverse, x, Shape{size.value_or(-1)}, Axes{axis},
                     norm);
  });
  for (const char *suffix : {"2", "n"})
    rules.add("fft_" + name + suffix,
              [=](const Complex &x, const std::optional<Shape> &sizes,
                  const std::optional<Axes> &axes, const Name &norm) {
                return transform(signal, isInverse, x, sizes, axes, norm);
              });
}

/// Adds the operators that the `torch.fft` functions call under autograd.
static void addKernels(RuleSet &rules) {
  auto describe = [](Signal signal, bool isInverse, const Complex &x,
                     const Axes &given, int64_t norm) {
    expect(0 <= norm && norm <= int64_t(Norm::Length), "there is no norm {}",
           norm);
    Axes axes = wrapAxes(given, x);
    return Transform{signal, isInverse, Norm(norm), axes,
                     pick(x.real.shape(), axes)};
  };
  rules.add("_fft_c2c", [=](const Complex &x, const Axes &axes, int64_t norm,
                            bool isForward) {
    return describe(Signal::Complex, !isForward, x, axes, norm)
        .applyAndStore(x);
  });
  rules.add("_fft_r2c", [=](const Complex &x, const Axes &axes, int64_t norm,
                            bool isOneSided) {
    return describe(isOneSided ? Signal::FromReal : Signal::Complex, false, x,
                    axes, norm)
        .applyAndStore(x);
  });
  rules.add("_fft_c2r",
            [=](const Complex &x, const Axes &axes, int64_t norm, Size length) {
              expect(!axes.empty(), "expected a dimension");
              Transform all = describe(Signal::ToReal, true, x, axes, norm);
              all.lengths.back() = length;
              return all.applyAndStore(x);
            });
}

namespace {
/// The frames of a short-time transform.
struct Frames {
  Frames(Size length, std::optional<Size> givenHop, std::optional<Size> width,
         const std::optional<Complex> &given, DType dtype);

  Size length, hop;
  /// The window, padded with zeros on both sides to a frame's length.
  Complex window{Tensor(1)};
};
} // namespace

Frames::Frames(Size length, std::optional<Size> givenHop,
               std::optional<Size> givenWidth,
               const std::optional<Complex> &given, DType dtype)
    : length(length), hop(givenHop.value_or(floorDiv(length, 4))) {
  Size width = givenWidth.value_or(length);
  requireAtMost(1, min(hop, width), "the hop and the window must be positive");
  requireAtMost(width, length, "a window of {} does not fit frames of {}",
                {width, length});
  window = given.value_or(Complex(full({width}, 1, dtype)));
  bool isReal = window.isReal;
  window = window.map([&](Tensor part) {
    return padTo(matchShape(part, {width}), 0, length,
                 floorDiv(length - width, 2));
  });
  window.isReal = isReal;
}

static Object stft(Complex x, Size length, std::optional<Size> hop,
                   std::optional<Size> width,
                   const std::optional<Complex> &window, bool isCentred,
                   const std::string &mode, bool isNormalized,
                   std::optional<bool> givenOneSided,
                   std::optional<bool> givesComplex,
                   std::optional<bool> alignsToWindow) {
  expectFloat(x.real);
  expect(x.real.rank() == 1 || x.real.rank() == 2, "expected a rank of 1 or 2");
  if (alignsToWindow.value_or(false))
    unsupported("it aligns its frames to the window");
  Frames frames(length, hop, width, window, x.real.dtype());
  bool isReal = x.isReal && frames.window.isReal,
       isOneSided = givenOneSided.value_or(isReal);
  expect(isReal ? givesComplex.has_value() : !isOneSided,
         "a real signal needs return_complex, and a complex one has two sides");
  x = x.map([&](Tensor part) {
    Size margin = floorDiv(length, 2);
    if (isCentred) {
      Shape shape = part.shape();
      Object padded = callRule(
          "pad", {unsqueeze(part, 0), Object::list({margin, margin}), mode});
      shape.back() = shape.back() + 2 * margin;
      part = reshape(padded.toTensor(), shape);
    }
    return unfold(TensorRef(part), -1, length, frames.hop).read();
  });
  x = isReal ? Complex(x.real * frames.window.real) : x * frames.window;
  Transform each{isOneSided ? Signal::FromReal : Signal::Complex, false,
                 isNormalized ? Norm::Root : Norm::None,
                 Axes{x.real.rank() - 1}, Shape{length}};
  TensorRef result(transpose(each.apply(x), -2, -3), std::nullopt);
  return givesComplex.value_or(true) ? Object(ComplexRef::fromPairs(result))
                                     : result;
}

/// Overlap-adds the rows of `frames`, each starting `hop` after the previous
/// one.
static Tensor overlap(Tensor frames, Size hop) {
  Size count = frames.size(-2), length = frames.size(-1),
       pieces = ceilDiv(length, hop), steps = count + pieces - 1;
  Shape batch = pick(frames.shape(), axisRange(0, frames.rank() - 2)),
        terms = join(batch, {steps, pieces, hop});
  Tensor padded = padTo(padTo(frames, -1, pieces * hop), -2, steps + pieces - 1,
                        pieces - 1);
  Tensors indices;
  for (int64_t axis = 0; axis < std::ssize(batch); ++axis)
    indices.push_back(iota(terms, axis));
  indices.push_back(iota(terms, -3) + (pieces - 1) - iota(terms, -2));
  indices.push_back(iota(terms, -2) * hop + iota(terms, -1));
  return slice(
      reshape(sum(gather(padded, indices), {-2}), join(batch, {steps * hop})),
      -1, 0, length + hop * (count - 1));
}

static Object istft(const ComplexRef &spectrum, Size length,
                    std::optional<Size> hop, std::optional<Size> width,
                    const std::optional<Complex> &window, bool isCentred,
                    bool isNormalized, std::optional<bool> givenOneSided,
                    std::optional<Size> wanted, bool givesComplex) {
  Complex x = spectrum.read();
  expect(x.real.rank() == 2 || x.real.rank() == 3, "expected a rank of 2 or 3");
  requireAtMost(1, x.real.numel(), "the spectrum is empty");
  Frames frames(length, hop, width, window, x.real.dtype());
  requireAtMost(frames.hop, width.value_or(length),
                "a hop of {} leaves gaps between windows of {}",
                {frames.hop, width.value_or(length)});
  bool isOneSided = givenOneSided.value_or(x.real.size(-2) != length);
  requireEqual(x.real.size(-2), isOneSided ? floorDiv(length, 2) + 1 : length,
               "the spectrum has {} frequencies, where {} are expected");
  expect(
      givesComplex ? !isOneSided : frames.window.isReal,
      "a complex signal needs both sides, and a complex window such a signal");
  Tensor pieces = Transform{
      givesComplex ? Signal::Complex : Signal::ToReal, true,
      isNormalized ? Norm::Root : Norm::Length, Axes{x.real.rank() - 1},
      Shape{length}}.apply(moveLast(x, -2));
  Complex windowed = givesComplex ? Complex::fromPairs(pieces) * frames.window
                                  : Complex(pieces * frames.window.real);

  Size count = x.real.size(-1), start = isCentred ? floorDiv(length, 2) : 0,
       whole = length + frames.hop * (count - 1),
       kept = min(wanted.value_or(whole - 2 * start), whole - start);
  requireAtMost(1, kept, "the signal would be empty");
  auto join = [&](Tensor part) {
    return slice(overlap(part, frames.hop), -1, start, kept);
  };
  Complex envelope = (frames.window * frames.window).map([&](Tensor part) {
    return join(broadcastTo(part, {count, length}));
  });
  Tensor size = frames.window.isReal ? envelope.real
                                     : hypot(envelope.real, envelope.imag);
  requireAll(~(size < 1e-11), "the windows do not cover the whole signal");
  Complex signal = windowed.map(join);
  if (!frames.window.isReal)
    signal = signal * (conjugate(envelope) * (1 / size));
  signal = signal.map([&](Tensor part) {
    return padTo(part / size, -1, wanted.value_or(kept));
  });
  return givesComplex ? Object(signal) : signal.real;
}

void rules::addFourierRules(RuleSet &rules) {
  addFunctions(rules, "fft", Signal::Complex, false);
  addFunctions(rules, "ifft", Signal::Complex, true);
  addFunctions(rules, "rfft", Signal::FromReal, false);
  addFunctions(rules, "irfft", Signal::ToReal, true);
  addFunctions(rules, "hfft", Signal::ToReal, false);
  addFunctions(rules, "ihfft", Signal::FromReal, true);
  addKernels(rules);
  rules.add("stft", stft);
  rules.add("stft", [](const Complex &x, Size length, std::optional<Size> hop,
                       std::optional<Size> width,
                       const std::optional<Complex> &window, bool isNormalized,
                       std::optional<bool> isOneSided,
                       std::optional<bool> givesComplex,
                       std::optional<bool> alignsToWindow) {
    return stft(x, length, hop, width, window, /*isCentred=*/false, "",
                isNormalized, isOneSided, givesComplex, alignsToWindow);
  });
  rules.add("istft", istft);
}
