//===- Ordering.cpp - Sorting and selection, by radix ---------------------===//

#include "Generators.h"
#include "braze/Codegen/SortKeys.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
constexpr DType word = DType::Int64;
/// The extra elements at the end of each scratch array.
constexpr int64_t spare = 32;

/// An array that is indexed by `Val`s instead of size expressions.
struct Array {
  Val load(Val index, unsigned lanes = 1) const {
    CodeBuilder &builder = index.getBuilder();
    return builder.load(builder.advance(base, dtype, index), dtype, lanes);
  }
  void store(Val index, Val value) const {
    CodeBuilder &builder = index.getBuilder();
    builder.store(builder.advance(base, dtype, index), value);
  }
  Array from(Val index) const {
    return {index.getBuilder().advance(base, dtype, index), dtype};
  }

  Value base;
  DType dtype = word;
};

/// A task sorts one line. Its keys become integers in the wanted order, and
/// later steps work on *candidates*: the positions that may still be in the
/// result, which start in ascending order. Every step is stable.
class OrderingGenerator {
public:
  OrderingGenerator(ElementEmitter &emitter, CpuFrame &frame, CompositeOp op);

  void generate();

private:
  void repeat(Val count, function_ref<void(Val)> body) {
    builder.loop(zero, count, {}, [&](Val i, const Vals &) {
      body(i);
      return Vals();
    });
  }
  /// The least key of the first `count` candidates, and the bits of the
  /// distance to the greatest.
  std::pair<Val, Val> findRange(Val count);
  /// Fills `counts` with how often each digit below `1 << bits` occurs.
  void countDigits(Val count, Val bits, function_ref<Val(Val)> getDigit);

  /// Returns a key that is no less than the `wanted`th smallest, and usually
  /// close to it.
  Val findBound(Val wanted);
  /// Makes candidates of the keys up to `bound`, and gives their number.
  Val filter(Val bound);
  // Each sort returns the offset in `candidates` at which it has left its
  // result.
  Val sortByCounting(Val count);
  Val sortByRadix(Val count);
  Val selectByRadix(Val place);

  static constexpr int64_t mostDigitBits = 11, mostCounted = 96;

  ElementEmitter &emitter;
  CpuFrame &frame;
  LoopNest &nest;
  CodeBuilder &builder;
  CompositeOp op;
  SortOp sort;
  int64_t axis;
  Size length;
  DType keyType;
  unsigned lanes;
  Val zero, size, positionBits, positionMask;
  /// `candidates` has room for two lines, between which a sort alternates.
  Array keys, candidates, counts;
};
} // namespace

static Size countLineBytes(SortOp op) {
  return (shapeOf(op)[op.getAxis()] + spare) * 3 * getInfo(word).bytes;
}

Size cpu::countOrderingScratch(SortOp op) {
  return CpuFrame::countScratch(
      product(withSize(shapeOf(op), int64_t(op.getAxis()), 1)),
      countLineBytes(op));
}

OrderingGenerator::OrderingGenerator(ElementEmitter &emitter, CpuFrame &frame,
                                     CompositeOp op)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      builder(nest.getBuilder()), op(op), sort(*op.getOps<SortOp>().begin()),
      axis(int64_t(sort.getAxis())), length(shapeOf(sort)[axis]),
      keyType(getSortKeyType(sort)),
      lanes(frame.getVectorBytes() / getInfo(keyType).bytes),
      zero(builder.integer(0)), size(nest.evaluate(length)),
      positionBits(bitWidth(size)),
      positionMask((size.like(1) << positionBits) - 1),
      candidates{frame.getOwnScratch(countLineBytes(sort))},
      counts{builder.allocateLocal(word, int64_t(1) << mostDigitBits)} {
  keys = {candidates.from((size + spare) * 2).base, keyType};
}

std::pair<Val, Val> OrderingGenerator::findRange(Val count) {
  Val first = keys.load(select(count > 0, candidates.load(zero), zero));
  Vals ends =
      builder.loop(zero, count, {first, first}, [&](Val i, const Vals &x) {
        Val key = keys.load(candidates.load(i));
        return Vals{min(x[0], key), max(x[1], key)};
      });
  Val least = ends[0].to(word);
  return {least, bitWidth(ends[1].to(word) - least)};
}

void OrderingGenerator::countDigits(Val count, Val bits,
                                    function_ref<Val(Val)> getDigit) {
  constexpr unsigned cleared = 4;
  repeat(((bits.like(1) << bits) + (cleared - 1)) >> 2,
         [&](Val i) { counts.store(i * cleared, zero.splat(cleared)); });
  repeat(count, [&](Val i) {
    Val digit = getDigit(i);
    counts.store(digit, counts.load(digit) + 1);
  });
}

/// Deals the keys round-robin into at least `wanted` classes. The greatest of
/// the classes' minima is a bound, since each class has a key no greater than
/// it.
Val OrderingGenerator::findBound(Val wanted) {
  Val vectors = (wanted + (lanes - 1)) / lanes, classes = vectors * lanes,
      highest = builder.integer(getHighest(keyType), keyType);
  Array minima{candidates.base, keyType};
  return builder.when(classes * 4 <= size, highest, [&] {
    repeat(vectors,
           [&](Val i) { minima.store(i * lanes, highest.splat(lanes)); });
    repeat(size / max(classes, 1), [&](Val round) {
      repeat(vectors, [&](Val i) {
        minima.store(i * lanes,
                     min(minima.load(i * lanes, lanes),
                         keys.load(round * classes + i * lanes, lanes)));
      });
    });
    return builder.loop(zero, classes, ~highest, [&](Val i, const Vals &x) {
      return Vals{max(x[0], minima.load(i))};
    });
  })[0];
}

Val OrderingGenerator::filter(Val bound) {
  auto take = [&](Val begin, Val end, const Vals &count) {
    return builder.loop(begin, end, count, [&](Val i, const Vals &x) {
      candidates.store(x[0], i);
      return Vals{x[0] + (keys.load(i) <= bound).to(word)};
    });
  };
  Val vectors = size / lanes;
  Vals count = builder.loop(zero, vectors, zero, [&](Val i, const Vals &x) {
    Val first = i * lanes;
    return builder.when(anyLane(keys.load(first, lanes) <= bound), x,
                        [&] { return take(first, first + lanes, x); });
  });
  return take(vectors * lanes, size, count)[0];
}

/// Each candidate's place is the number of candidates that sort before it.
Val OrderingGenerator::sortByCounting(Val count) {
  Array own{builder.allocateLocal(keyType, mostCounted + lanes), keyType};
  Val other = size + spare, none = builder.integer(0, keyType),
      steps = nest.evaluate(nest.lane(lanes)).to(keyType);
  repeat(count, [&](Val i) { own.store(i, keys.load(candidates.load(i))); });
  own.store(count, builder.integer(getHighest(keyType), keyType).splat(lanes));
  repeat(count, [&](Val i) {
    Val key = own.load(i);
    Vals before =
        builder.loop(zero, (count + (lanes - 1)) / lanes,
                     {none.splat(lanes), steps}, [&](Val j, const Vals &x) {
                       Val others = own.load(j * lanes, lanes);
                       Val precedes = (others < key) | (eq(others, key) &
                                                        (x[1] < i.to(keyType)));
                       return Vals{x[0] + precedes.to(keyType), x[1] + lanes};
                     });
    candidates.store(
        other + emitter.reduceLanes(BinaryKind::Add, before[0]).to(word),
        candidates.load(i));
  });
  return other;
}

/// An LSD radix sort. Each candidate carries as many bits of its key as fit
/// above its position, so only one word has to move.
Val OrderingGenerator::sortByRadix(Val count) {
  constexpr int64_t leastDigitBits = 7;
  Val least, bits, other = size + spare;
  std::tie(least, bits) = findRange(count);
  Val widest = min(max(bitWidth(count) - 1, leastDigitBits), mostDigitBits);
  auto sortByDigit = [&](Val shift, Val digitBits, Val start) {
    Array source = candidates.from(start),
          target = candidates.from(other - start);
    Val digits = digitBits.like(1) << digitBits;
    auto getDigit = [&](Val i) {
      return shiftRight(source.load(i), shift) & (digits - 1);
    };
    countDigits(count, digitBits, getDigit);
    builder.loop(zero, digits, zero, [&](Val digit, const Vals &before) {
      Val own = counts.load(digit);
      counts.store(digit, before[0]);
      return Vals{before[0] + own};
    });
    repeat(count, [&](Val i) {
      Val digit = getDigit(i), place = counts.load(digit);
      target.store(place, source.load(i));
      counts.store(digit, place + 1);
    });
    return Vals{other - start};
  };
  // The state is the bits that are done, and where the candidates are.
  return builder.loopWhile(
      {zero, zero}, [&](const Vals &x) { return x[0] < bits; },
      [&](const Vals &x) {
        Array source = candidates.from(x[1]);
        repeat(count, [&](Val i) {
          Val position = source.load(i) & positionMask;
          source.store(i, shiftRight(keys.load(position).to(word) - least, x[0])
                                  << positionBits |
                              position);
        });
        Val taken = min(bits - x[0], 64 - positionBits),
            passes = (taken + widest - 1) / widest,
            digitBits = (taken + passes - 1) / passes;
        Vals start =
            builder.loop(zero, passes, x[1], [&](Val pass, const Vals &at) {
              return sortByDigit(positionBits + pass * digitBits, digitBits,
                                 at[0]);
            });
        return Vals{x[0] + taken, start[0]};
      })[1];
}

/// A radix select. It goes from the highest digit down, and keeps only the
/// candidates that share that digit with the wanted key.
Val OrderingGenerator::selectByRadix(Val place) {
  constexpr int64_t leastDigitBits = 3;
  auto [firstLeast, firstBits] = findRange(size);
  Vals last = builder.loopWhile(
      {size, max(min(place, size - 1), 0), firstLeast, firstBits},
      [&](const Vals &x) { return (x[3] > 0) & (x[0] > 1); },
      [&](const Vals &x) {
        Val count = x[0], wanted = x[1];
        Val digitBits =
                min(max(bitWidth(count) - 1, leastDigitBits), mostDigitBits),
            shift = max(x[3] - digitBits, 0);
        auto getDigit = [&](Val i) {
          return shiftRight(keys.load(candidates.load(i)).to(word) - x[2],
                            shift);
        };
        countDigits(count, digitBits, getDigit);
        Vals found = builder.loopWhile(
            {zero, wanted},
            [&](const Vals &y) { return counts.load(y[0]) <= y[1]; },
            [&](const Vals &y) {
              return Vals{y[0] + 1, y[1] - counts.load(y[0])};
            });
        Val kept = builder.loop(zero, count, zero, [&](Val i, const Vals &y) {
          Val stays = eq(getDigit(i), found[0]);
          candidates.store(y[0], candidates.load(i));
          return Vals{y[0] + stays.to(word)};
        })[0];
        auto [least, bits] = findRange(kept);
        return Vals{kept, found[1], least, bits};
      });
  return candidates.load(last[1]);
}

void OrderingGenerator::generate() {
  constexpr int64_t cyclesPerKey = 10;
  Shape lines = withSize(shapeOf(op), axis, 1);
  Size wanted = shapeOf(op)[axis];
  frame.parallelWithScratch(
      product(lines), product(lines) * length * cyclesPerKey, [&](Size task) {
        Index line = delinearize(task, lines);
        nest.vectorLoop(length, lanes, [&](Size i) {
          nest.store(keys.base, i,
                     toSortKey(sort, emitter.element(sort.getKeys(),
                                                     withSize(line, axis, i))));
        });
        bool selects = op.getName() == nthInOrderName;
        Val count = size;
        if (selects || wanted == length)
          nest.vectorLoop(
              length, emitter.getFrame().getVectorBytes() / getInfo(word).bytes,
              [&](Size i) {
                nest.store(candidates.base, i, nest.evaluate(i));
              });
        else
          count = filter(findBound(nest.evaluate(wanted)));
        if (selects)
          return emitter.finishAnchor(
              op, line,
              selectByRadix(emitter.element(op.getInputs()[1], line)));

        Val start = nest.when(count < mostCounted + 1, zero,
                              [&] { return Vals{sortByCounting(count)}; })[0];
        if (!isKnownAtMost(length, mostCounted))
          start = nest.when(count > mostCounted, start,
                            [&] { return Vals{sortByRadix(count)}; })[0];
        Value sorted = candidates.from(start).base;
        nest.vectorLoop(wanted, lanes, [&](Size i) {
          emitter.finishAnchor(op, withSize(line, axis, i),
                               nest.load(sorted, word, i) & positionMask);
        });
      });
}

void cpu::generateOrdering(ElementEmitter &emitter, CpuFrame &frame,
                           CompositeOp op) {
  OrderingGenerator(emitter, frame, op).generate();
}
