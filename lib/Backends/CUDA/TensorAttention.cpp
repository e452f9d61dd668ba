//===- TensorAttention.cpp - Attention on tensor cores --------------------===//

#include "Generators.h"
#include "Intrinsics.h"
#include "TileSource.h"
#include "braze/Codegen/AttentionScores.h"

#include <numbers>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

constexpr DType real = DType::Float32, word = DType::Int32;
constexpr int64_t queries = blockThreads / warpLanes * fragmentRows, keys = 64;

/// What a thread knows of its two queries, which are the rows of its fragments.
struct Progress {
  explicit Progress(ArrayRef<Val> all)
      : tops(all.take_front(2)), totals(all.slice(2, 2)), flaws(all[4]),
        mixed(all.drop_front(5)) {}
  Vals flatten() const {
    Vals all = tops;
    all.append(totals);
    all.push_back(flaws);
    all.append(mixed);
    return all;
  }

  /// The greatest scores so far. The sums are relative to these.
  Vals tops;
  /// The sums of the weights of this thread's keys.
  Vals totals;
  /// Is not 0 if a value that is not finite has been left out of `mixed`.
  Val flaws;
  /// Fragments of the weighted values.
  Vals mixed;
};

/// Each warp has one fragment's rows of queries, whose scores never leave its
/// registers. The block processes one tile of keys and values while it fetches
/// the next. *Inner* tiles, which all its queries see whole, come first and
/// need no test of the band.
class TensorAttention {
public:
  TensorAttention(ElementEmitter &emitter, CudaFrame &frame, AttentionOp op);

  void generate();

private:
  /// The thread's query for sum `i` of a row of fragments, and its key's offset
  /// from the thread's first.
  static int64_t getRow(int64_t i) { return i % fragmentSums / 2; }
  static int64_t getKeyOffset(int64_t i) {
    return i / fragmentSums * fragmentColumns + i % 2;
  }
  Size getQuery(int64_t row) const {
    return firstQuery + warpQuery + getFragmentGroup(threads.getThread()) +
           row * (fragmentRows / 2);
  }
  /// Whether a hidden value may lie in the same tile as a visible one, and yet
  /// must have no effect.
  bool dropsFlaws() {
    return op.getHiding() == Hiding::Skip && (op.getAhead() || op.getBehind());
  }

  SharedTile makeTile(Value source, int64_t lines, bool runsAlongDepth) const;
  void chooseTiles();
  /// The first key of the tile that is processed in this turn.
  Size getFirstKey(Size turn);
  void copy(Value source, const SharedTile &tile, Size ownHead, Size first,
            Size end);
  void fetch(Size turn);

  Vals score(Size stage, Size firstKey, bool isInner);
  void hide(Vals &scores, Size firstKey);
  /// Turns the scores into weights, and returns the factors by which the
  /// earlier sums must be rescaled.
  Vals weigh(Vals &scores, Progress &progress);
  /// Zeroes the stage's values that are not finite, and notes them in `flaws`.
  /// Otherwise a hidden one would show, since a weight of zero times NaN is
  /// NaN.
  Val dropFlaws(Size stage, Val flaws);
  void mix(Size stage, const Vals &weights, const Vals &decay,
           Progress &progress);
  Vals takeTurn(Size turn, bool isInner, const Vals &state);

  Val addFlaws(Val result, Size query, Size column);
  void finish(Progress progress);

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  AttentionOp op;
  DType dtype;
  Val zero;
  Size length, keyCount;
  int64_t width, valueWidth;
  /// The keys and the values have two stages, this many elements apart.
  SharedTile queryTile, keyTile, valueTile;
  int64_t stageElements;

  Size batch, head, firstQuery, warpQuery;
  /// The block processes `turns` tiles from `firstTile` on, of which
  /// `innerTurns` from `firstInner` on are inner. It reads no key from `keyEnd`
  /// on.
  Size turns, firstTile, innerTurns, firstInner, keyEnd;
};

} // namespace

TensorAttention::TensorAttention(ElementEmitter &emitter, CudaFrame &frame,
                                 AttentionOp op)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      threads(frame.getThreads()), op(op), dtype(dtypeOf(op.getQuery())),
      zero(nest.getBuilder().number(0, real)), length(shapeOf(op)[1]),
      keyCount(shapeOf(op.getKey())[2]),
      width(shapeOf(op.getQuery())[3].getValue()),
      valueWidth(shapeOf(op)[3].getValue()),
      queryTile(makeTile(op.getQuery(), queries, true)),
      keyTile(makeTile(op.getKey(), keys, true) + queryTile.countElements()),
      valueTile(makeTile(op.getValue(), keys, false) + keyTile.start +
                keyTile.countElements()),
      stageElements(keyTile.countElements() + valueTile.countElements()),
      warpQuery(floorDiv(threads.getThread(), warpLanes) * fragmentRows) {
  // At the end, the results reuse the operands' shared memory.
  queryTile.memory = keyTile.memory = valueTile.memory =
      threads.allocateAtLaunch(
          std::max((queryTile.countElements() + 2 * stageElements) *
                       getInfo(dtype).bytes,
                   SpilledSums::countBytes(queries, valueTile.length)));
}

SharedTile TensorAttention::makeTile(Value source, int64_t lines,
                                     bool runsAlongDepth) const {
  auto padded = int64_t(llvm::PowerOf2Ceil(shapeOf(source)[3].getValue()));
  return {threads,
          {},
          dtype,
          lines,
          std::max(padded, blockThreads / keys * getPieceLanes(dtype)),
          runsAlongDepth};
}

void TensorAttention::chooseTiles() {
  Size tiles = ceilDiv(keyCount, keys);
  auto clamp = [&](Size tile, Size least, Size most) {
    tile = min(max(tile, least), most);
    return tile.isConstant() ? tile : nest.bind(nest.evaluate(tile), tiles + 1);
  };
  auto [firstBegin, firstEnd] = op.getBand(firstQuery);
  auto [lastBegin, lastEnd] = op.getBand(min(firstQuery + queries, length) - 1);
  bool skips = op.getHiding() == Hiding::Skip;
  keyEnd = skips ? lastEnd : keyCount;
  Size endTile = clamp(ceilDiv(keyEnd, keys), 0, tiles);
  firstTile = clamp(skips ? floorDiv(firstBegin, keys) : 0, 0, endTile);
  firstInner = clamp(ceilDiv(lastBegin, keys), firstTile, endTile);
  turns = endTile - firstTile;
  innerTurns =
      clamp(floorDiv(firstEnd, keys), firstInner, endTile) - firstInner;
}

Size TensorAttention::getFirstKey(Size turn) {
  if (!op.getBehind())
    return turn * keys;
  // The inner tiles trade places with those before them.
  Val own = nest.evaluate(firstTile + turn);
  Val tile = select(nest.evaluate(turn) < nest.evaluate(innerTurns),
                    nest.evaluate(firstInner + turn),
                    select(own < nest.evaluate(firstInner + innerTurns),
                           own - nest.evaluate(innerTurns), own));
  return nest.bind(tile, ceilDiv(keyCount, keys) + 2) * keys;
}

void TensorAttention::copy(Value source, const SharedTile &tile, Size ownHead,
                           Size first, Size end) {
  Size own = shapeOf(source)[3];
  TileSource reader(emitter, source, 3, own);
  // Halves are copied asynchronously, so nothing is pending in registers.
  TileSource::Pending none;
  reader.copy(
      tile, reader.getMisalignment() == 0,
      [&](Size line, Size column, int64_t lanes) -> TileSource::Place {
        Val isInside = nest.evaluate(first + line) < nest.evaluate(end);
        if (own != tile.length)
          isInside =
              isInside & (nest.evaluate(column * lanes) < nest.evaluate(own));
        return {{batch, ownHead, first + line, column * lanes}, isInside};
      },
      none);
}

void TensorAttention::fetch(Size turn) {
  Size stage = mod(turn, 2) * stageElements, first = getFirstKey(turn);
  copy(op.getKey(), keyTile + stage, op.getKeyHead(head), first, keyEnd);
  copy(op.getValue(), valueTile + stage, op.getKeyHead(head), first, keyEnd);
  threads.commitCopies();
}

Vals TensorAttention::score(Size stage, Size firstKey, bool isInner) {
  Vals scores(keys / fragmentColumns * fragmentSums, zero);
  for (int64_t k = 0; k < width; k += getFragmentDepth(dtype)) {
    // Kept in registers, wide queries would leave too few for the sums.
    Vals left = queryTile.loadFragments(true, warpQuery, k);
    for (int64_t i = 0; i < std::ssize(scores); i += 2 * fragmentSums)
      multiplyFragments(
          dtype, left,
          (keyTile + stage).loadFragments(false, getKeyOffset(i), k),
          llvm::MutableArrayRef(scores).slice(i, 2 * fragmentSums));
  }

  firstKey = firstKey + getFragmentMember(threads.getThread()) * 2;
  for (auto [i, own] : llvm::enumerate(scores)) {
    own = capScore(op, own * emitter.element(op.getScale(), {}));
    if (!op.getBias() && !op.getMask())
      continue;
    Size key = firstKey + getKeyOffset(int64_t(i));
    Index index{
        batch, head,
        nest.bindClamped(nest.evaluate(getQuery(getRow(int64_t(i)))), length),
        isInner ? key : nest.bindClamped(nest.evaluate(key), keyCount)};
    if (op.getBias())
      own = own + emitter.element(op.getBias(), index);
    if (op.getMask())
      own = hideScore(op, emitter.element(op.getMask(), index), own);
  }
  if (!isInner)
    hide(scores, firstKey);
  return scores;
}

/// Applies the band, and the end of the keys. `firstKey` is the thread's.
void TensorAttention::hide(Vals &scores, Size firstKey) {
  // Positions are clamped relative to `firstKey`, so that they fit 32 bits.
  auto narrow = [&](Size key) {
    return nest.evaluate(min(max(key - firstKey, 0), keys)).to(word);
  };
  for (auto [i, own] : llvm::enumerate(scores)) {
    auto offset = double(getKeyOffset(int64_t(i)));
    if (op.hasBand()) {
      auto [begin, end] = op.getBand(getQuery(getRow(int64_t(i))));
      Val isVisible = offset < narrow(end);
      if (op.getBehind())
        isVisible = isVisible & (offset >= narrow(begin));
      own = hideScore(op, isVisible, own);
    }
    if (!op.hasBand() || op.getHiding() != Hiding::Skip)
      own = select(offset < narrow(keyCount), own, zero.like(-HUGE_VAL));
  }
}

/// A maximum that ignores NaN. That is safe, since a NaN score's weight is NaN
/// anyway.
static Val maxOfNumbers(Val a, Val b) {
  CodeBuilder &builder = a.getBuilder();
  return {builder,
          builder.callIntrinsic("llvm.maxnum", builder.getF32Type(),
                                {a.get(), b.get()}),
          real};
}

/// The hardware's approximate exponential, whose error is far below a half's
/// last place.
static Val approximateExp(Val x) {
  CodeBuilder &builder = x.getBuilder();
  return {builder,
          builder.callIntrinsic(nvvm::exp2, builder.getF32Type(),
                                (x * std::numbers::log2e).get()),
          real};
}

Vals TensorAttention::weigh(Vals &scores, Progress &progress) {
  Vals tops = progress.tops, origins, decay;
  for (auto [i, own] : llvm::enumerate(scores))
    tops[getRow(int64_t(i))] = maxOfNumbers(tops[getRow(int64_t(i))], own);
  for (auto [top, before, total] :
       llvm::zip(tops, progress.tops, progress.totals)) {
    top = threads.reduce(top, 4, maxOfNumbers);
    // While every key is hidden, the weights are zeros and not NaNs.
    origins.push_back(select(eq(top, -HUGE_VAL), zero, top));
    decay.push_back(approximateExp(before - origins.back()));
    total = total * decay.back();
  }
  progress.tops = tops;
  for (auto [i, own] : llvm::enumerate(scores)) {
    int64_t row = getRow(int64_t(i));
    own = approximateExp(own - origins[row]);
    progress.totals[row] = progress.totals[row] + own;
  }
  return decay;
}

Val TensorAttention::dropFlaws(Size stage, Val flaws) {
  constexpr int64_t lanes = 4;
  Size first = floorDiv(valueTile.start + stage, 2) +
               threads.getThread() * lanes + nest.lane(lanes);
  // An exponent with every bit set carries into the sign's place.
  double exponent = dtype == DType::Float16 ? 0x7c00 : 0x7f80, both = 0x10001;
  for (int64_t i = 0; i < valueTile.countElements() / 2;
       i += blockThreads * lanes) {
    Val pairs = nest.load(valueTile.memory, word, first + i);
    Val found =
        shiftRight((pairs & exponent * both) + (0x8000 - exponent) * both,
                   pairs.like(15)) &
        both;
    nest.store(valueTile.memory, first + i, pairs & ~(found * 0xffff));
    flaws = flaws | emitter.reduceLanes(BinaryKind::Or, found);
  }
  threads.barrier();
  return flaws;
}

void TensorAttention::mix(Size stage, const Vals &weights, const Vals &decay,
                          Progress &progress) {
  // Two accumulator fragments have the same layout as one left fragment.
  constexpr int64_t leftWords = fragmentSums;
  Vals left;
  for (int64_t i = 0; i < std::ssize(weights); i += 2)
    left.push_back(packHalves(dtype, weights[i], weights[i + 1]));

  for (int64_t first = 0; first < std::ssize(progress.mixed);
       first += 2 * fragmentSums) {
    // Tensor cores may truncate, so they sum only one tile's keys.
    Vals sums(2 * fragmentSums, zero);
    for (int64_t step = 0; step < std::ssize(left) / leftWords; ++step) {
      Vals right =
          (valueTile + stage)
              .loadFragments(false, first / fragmentSums * fragmentColumns,
                             step * getFragmentDepth(dtype));
      multiplyFragments(dtype,
                        ArrayRef(left).slice(step * leftWords, leftWords),
                        right, sums);
    }
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      progress.mixed[first + i] =
          multiplyAdd(progress.mixed[first + i], decay[getRow(i)], sums[i]);
  }
}

Vals TensorAttention::takeTurn(Size turn, bool isInner, const Vals &state) {
  threads.waitForCopies(0);
  // After this barrier, every warp is also done with the other stage.
  threads.barrier();
  fetch(turn + 1);
  Val hasQueries =
      nest.evaluate(firstQuery + warpQuery) < nest.evaluate(length);
  Progress progress(state);
  Size stage = mod(turn, 2) * stageElements;
  if (!isInner && dropsFlaws())
    progress.flaws = dropFlaws(stage, progress.flaws);
  return nest.when(hasQueries, progress.flatten(), [&] {
    Vals scores = score(stage, getFirstKey(turn), isInner);
    Vals decay = weigh(scores, progress);
    mix(stage, scores, decay, progress);
    return progress.flatten();
  });
}

/// Adds the values in the query's band that are not finite.
Val TensorAttention::addFlaws(Val result, Size query, Size column) {
  auto [begin, end] = op.getBand(query);
  return nest.loop(
      begin, end, keyCount, result, [&](Size key, const Vals &sum) {
        Val x = emitter
                    .element(op.getValue(),
                             {batch, op.getKeyHead(head), key, column})
                    .to(real);
        return Vals{select(abs(x) < HUGE_VAL, sum[0], sum[0] + x)};
      })[0];
}

void TensorAttention::finish(Progress progress) {
  Vals factors;
  for (auto [top, part] : llvm::zip(progress.tops, progress.totals)) {
    Val total = threads.reduce(part, 4, [](Val a, Val b) { return a + b; });
    Val givesZero =
        op.getSafe() ? eq(top, -HUGE_VAL) : eq(nest.evaluate(keyCount), 0);
    factors.push_back(select(givesZero, zero, 1 / total));
  }
  for (auto [i, sum] : llvm::enumerate(progress.mixed))
    sum = sum * factors[getRow(int64_t(i))];
  Val flaws = dropsFlaws() ? threads.reduce(progress.flaws, blockThreads,
                                            [](Val a, Val b) { return a | b; })
                           : Val();

  // The last turn has started copies of zeros.
  threads.waitForCopies(0);
  threads.barrier();
  SpilledSums spilled(threads, valueTile.memory, valueTile.length);
  spilled.store(warpQuery, 0, progress.mixed);
  threads.barrier();
  threads.forEachInTile(
      {queries, valueTile.length}, {firstQuery, 0}, {length, valueWidth},
      [&](const Index &inTile, const Index &place) {
        Val result = spilled.load(inTile);
        if (flaws)
          result = nest.when(ne(flaws, 0), result, [&] {
            return Vals{addFlaws(result, place[0], place[1])};
          })[0];
        emitter.finishAnchor(op, {batch, place[0], head, place[1]}, result);
      });
}

void TensorAttention::generate() {
  Shape result = shapeOf(op),
        grid{result[0], result[2], ceilDiv(length, queries)};
  Index place = frame.claimGrid(grid);
  batch = place[0];
  head = place[1];
  // Later queries may have more keys, so their blocks start first.
  firstQuery =
      nest.bind(nest.evaluate(grid[2] - 1 - place[2]), grid[2]) * queries;
  chooseTiles();

  copy(op.getQuery(), queryTile, head, firstQuery, length);
  fetch(0);

  Val lowest = zero.like(-HUGE_VAL);
  Vals state{lowest, lowest, zero, zero, zero.bitcast(word)};
  state.append(llvm::divideCeil(valueWidth, 2 * fragmentColumns) * 2 *
                   fragmentSums,
               zero);
  // An extent of 1 would make the counter a constant, and let a turn's loads be
  // hoisted out of the loop.
  for (bool isInner : {true, false})
    state = nest.loop(isInner ? 0 : innerTurns, isInner ? innerTurns : turns,
                      ceilDiv(keyCount, keys) + 1, state,
                      [&](Size turn, const Vals &carried) {
                        return takeTurn(turn, isInner, carried);
                      });
  finish(Progress(state));
}

void cuda::generateTensorAttention(ElementEmitter &emitter, CudaFrame &frame,
                                   AttentionOp op) {
  TensorAttention(emitter, frame, op).generate();
}
