//===- Fourier.cpp - Fast Fourier transforms of many short rows -----------===//
//
// Each lane of a vector has a row of its own, so a butterfly needs no shuffle.
// Stockham's passes go back and forth between two buffers on the stack, and
// leave the frequencies in order.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
struct Point {
  Point operator+(Point other) const {
    return {real + other.real, imag + other.imag};
  }
  Point operator-(Point other) const {
    return {real - other.real, imag - other.imag};
  }
  Point operator*(Point other) const {
    return {multiplyAdd(real, other.real, -(imag * other.imag)),
            multiplyAdd(real, other.imag, imag * other.real)};
  }
  Point operator*(double factor) const {
    return {real * factor, imag * factor};
  }
  Point conjugate() const { return {real, -imag}; }
  /// Multiplies by `i`, or by `-i` if `sign` is -1.
  Point turn(int sign) const {
    return sign > 0 ? Point{-imag, real} : Point{imag, -real};
  }

  Val real, imag;
};
using Points = std::vector<Point>;

class FourierGenerator {
public:
  FourierGenerator(ElementEmitter &emitter, CompositeOp op,
                   const Target &target);

  void generate();

private:
  Point load(Size i);
  void store(Value buffer, Size i, Point x);
  /// The twiddle factor `exp(2 pi i k / length)` in the transform's direction,
  /// from the table operand.
  Point getTurn(Size k);

  /// Fills every `step`-th slot from `first` on with an operand's columns.
  void fetch(int operand, int64_t first, int64_t step);
  /// A pass over transforms of `remaining` points each.
  void pass(int64_t radix, int64_t remaining);
  /// A real signal is transformed as half as many complex points. This converts
  /// between the spectrum of those points and that of the signal.
  void untangle();
  void deliver();

  ElementEmitter &emitter;
  LoopNest &nest;
  CompositeOp op;
  DType dtype;
  bool isComplex;
  int sign;
  /// The signal's length, and the complex points that are transformed.
  int64_t length, points, lanes;
  /// The two buffers. A point takes two slots, one for each part, and a slot is
  /// a vector.
  Value current, other;
  Index rows;
};
} // namespace

/// The transform of a few points, as straight code.
static Points butterfly(const Points &x, int sign) {
  int64_t count = std::ssize(x);
  auto getAngle = [&](int64_t k) {
    return 2 * std::numbers::pi * double(k) / double(count);
  };
  Points y = x;
  if (count % 2 == 0) {
    std::array<Points, 2> halves;
    for (int64_t i = 0; i < count; ++i)
      halves[i % 2].push_back(x[i]);
    Points even = butterfly(halves[0], sign), odd = butterfly(halves[1], sign);
    for (int64_t k = 0; k < count / 2; ++k) {
      Point turned = 4 * k >= count ? odd[k].turn(sign) : odd[k];
      // With at most 8 points, the remaining twiddle is 45 degrees or none.
      if (4 * k % count)
        turned = (turned + turned.turn(sign)) * (std::numbers::sqrt2 / 2);
      y[k] = even[k] + turned;
      y[k + count / 2] = even[k] - turned;
    }
    return y;
  }
  // Opposite points share their cosines, and the sines change sign.
  for (int64_t k = 1; 2 * k < count; ++k) {
    Point even = x[0], odd;
    auto add = [](Point term, double factor, Point sum) {
      return Point{multiplyAdd(term.real, term.real.like(factor), sum.real),
                   multiplyAdd(term.imag, term.imag.like(factor), sum.imag)};
    };
    for (int64_t i = 1; 2 * i < count; ++i) {
      double angle = getAngle(i * k % count);
      Point difference = x[i] - x[count - i];
      even = add(x[i] + x[count - i], std::cos(angle), even);
      odd = i == 1 ? difference * std::sin(angle)
                   : add(difference, std::sin(angle), odd);
    }
    y[0] = y[0] + (x[k] + x[count - k]);
    y[k] = even + odd.turn(sign);
    y[count - k] = even - odd.turn(sign);
  }
  return y;
}

FourierGenerator::FourierGenerator(ElementEmitter &emitter, CompositeOp op,
                                   const Target &target)
    : emitter(emitter), nest(emitter.getNest()), op(op), dtype(dtypeOf(op)),
      isComplex(op.getName() == fourierNames[0]),
      sign(op->getAttrOfType<mlir::DenseI64ArrayAttr>("inverse")[0] ? 1 : -1),
      length(shapeOf(op.getInputs().back())[0].getValue()),
      points(isComplex ? length : length / 2) {
  // Wider vectors would outgrow the stack.
  constexpr int64_t mostBytes = 32;
  lanes = std::min(target.vectorBytes, mostBytes) / getInfo(dtype).bytes;
  for (Value *buffer : {&current, &other})
    *buffer = nest.getBuilder().allocateLocal(dtype,
                                              (2 * points + 2 + lanes) * lanes);
}

Point FourierGenerator::load(Size i) {
  Size slot = 2 * i * lanes + nest.lane(lanes);
  return {nest.load(current, dtype, slot),
          nest.load(current, dtype, slot + lanes)};
}

void FourierGenerator::store(Value buffer, Size i, Point x) {
  Size slot = 2 * i * lanes + nest.lane(lanes);
  nest.store(buffer, slot, x.real);
  nest.store(buffer, slot + lanes, x.imag);
}

Point FourierGenerator::getTurn(Size k) {
  auto read = [&](int64_t part) {
    return nest.at(nest.depthOf(k), [&] {
      Val x = emitter.element(op.getInputs().back(), {k, part});
      return (part && sign < 0 ? -x : x).splat(lanes);
    });
  };
  return {read(0), read(1)};
}

void FourierGenerator::fetch(int operand, int64_t first, int64_t step) {
  Value source = op.getInputs()[operand];
  nest.blockLoop(
      shapeOf(source)[1].getValue(), lanes, [&](Size start, int64_t count) {
        Vals square;
        for (Size row : rows)
          square.push_back(
              emitter.element(source, {row, start + nest.lane(count)})
                  .splat(count)
                  .padLanes(lanes));
        square = transpose(square);
        for (int64_t i = 0; i < count; ++i)
          nest.store(current,
                     (first + (start + i) * step) * lanes + nest.lane(lanes),
                     square[i]);
      });
}

void FourierGenerator::pass(int64_t radix, int64_t remaining) {
  int64_t done = points / remaining, rest = remaining / radix;
  nest.loop(rest, [&](Size group) {
    nest.loop(done, [&](Size i) {
      Points x;
      for (int64_t k = 0; k < radix; ++k)
        x.push_back(load(i + (group + k * rest) * done));
      for (auto [number, y] : llvm::enumerate(butterfly(x, sign))) {
        auto k = int64_t(number);
        store(other, i + (group * radix + k) * done,
              k && rest > 1 ? y * getTurn(group * (k * length / remaining))
                            : y);
      }
    });
  });
  std::swap(current, other);
}

void FourierGenerator::untangle() {
  Point first = load(0);
  Val zero = first.real.like(0);
  if (sign < 0) {
    store(current, 0, {first.real + first.imag, zero});
    store(current, points, {first.real - first.imag, zero});
  } else {
    Val last = load(points).real;
    store(current, 0, {first.real + last, first.real - last});
  }
  nest.loop(points / 2, [&](Size i) {
    Size k = i + 1;
    Point own = load(k), opposite = load(points - k).conjugate();
    Point even = own + opposite,
          odd = ((own - opposite) * getTurn(k)).turn(sign);
    auto scale = [&](Point x) { return sign < 0 ? x * 0.5 : x; };
    store(current, k, scale(even + odd));
    store(current, points - k, scale(even - odd).conjugate());
  });
}

void FourierGenerator::deliver() {
  Shape result = shapeOf(op), line(result.begin() + 1, result.end());
  nest.blockLoop(
      product(line).getValue(), lanes, [&](Size start, int64_t count) {
        Vals square;
        for (int64_t i = 0; i < lanes; ++i)
          square.push_back(nest.load(current, dtype,
                                     (start + std::min(i, count - 1)) * lanes +
                                         nest.lane(lanes)));
        for (auto [row, values] : llvm::zip(rows, transpose(square)))
          emitter.finishAnchor(
              op, join({row}, delinearize(start + nest.lane(count), line)),
              values.lanes(0, count));
      });
}

void FourierGenerator::generate() {
  Size count = shapeOf(op)[0], tasks = ceilDiv(count, lanes);
  emitter.getFrame().parallel(tasks, tasks * points * 24, [&](Size task) {
    // The last row is repeated, to fill the vectors.
    for (int64_t lane = 0; lane < lanes; ++lane)
      rows.push_back(
          nest.bindClamped(nest.evaluate(task * lanes + lane), count));
    int64_t parts = std::ssize(op.getInputs()) - 1;
    for (int part = 0; part < parts; ++part)
      fetch(part, part, parts);
    if (!isComplex && sign > 0)
      untangle();
    for (int64_t remaining = points, radix = 8; remaining > 1;) {
      if (remaining % radix == 0)
        pass(radix, std::exchange(remaining, remaining / radix));
      else
        radix = radix % 2 ? radix + 2 : radix == 2 ? 3 : radix / 2;
    }
    if (!isComplex && sign < 0)
      untangle();
    deliver();
  });
}

void cpu::generateFourier(ElementEmitter &emitter, CompositeOp op,
                          const Target &target) {
  FourierGenerator(emitter, op, target).generate();
}
