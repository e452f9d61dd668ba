//===- ScalarAttention.cpp - Attention on each thread's FMAs --------------===//

#include "Generators.h"
#include "RunningSoftmax.h"
#include "braze/Codegen/AttentionScores.h"
#include "braze/Codegen/VectorMath.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

constexpr DType real = DType::Float32;
/// A team of threads has one query, and processes the keys a tile at a time.
constexpr int64_t team = 16, queries = blockThreads / team, keys = 32;
constexpr int64_t lanes = 4;
/// Wider heads do not fit in shared memory.
constexpr int64_t mostWidth = 128;

/// Rows of an operand in shared memory, filled up with zeros.
struct Staged {
  Staged(ThreadBlock &threads, Value source, int64_t rows, int64_t multiple,
         int64_t padding)
      : source(source), rows(rows),
        width(int64_t(
            llvm::alignTo(shapeOf(source).back().getValue(), multiple))),
        stride(width + padding),
        memory(threads.allocateShared(rows * stride * getInfo(real).bytes)) {}

  Value source;
  int64_t rows, width, stride;
  Value memory;
};

class ScalarAttention {
public:
  ScalarAttention(ElementEmitter &emitter, CudaFrame &frame, AttentionOp op)
      : emitter(emitter), frame(frame), nest(emitter.getNest()),
        threads(frame.getThreads()), op(op),
        zero(nest.getBuilder().number(0, real)), length(shapeOf(op)[1]),
        keyCount(shapeOf(op.getKey())[2]),
        own(floorDiv(threads.getThread(), team)),
        member(mod(threads.getThread(), team)),
        query(threads, op.getQuery(), queries, lanes, 0),
        // The padding lets a team read its keys from different banks.
        key(threads, op.getKey(), keys, 2 * lanes, lanes),
        value(threads, op.getValue(), keys, team, 0),
        weights(threads.allocateShared(queries * keys * getInfo(real).bytes)) {}

  void generate();

private:
  void stage(const Staged &tile, Size ownHead, Size firstRow);
  /// The range of keys that can affect the block's query `row`.
  std::pair<Size, Size> findKeys(Size row) {
    return op.getHiding() == Hiding::Skip ? op.getBand(firstQuery + row)
                                          : std::pair(Size(0), keyCount);
  }
  Val score(Size firstKey, Size offset);
  /// The state is that of a `RunningSoftmax`.
  Vals meetKeys(Size firstKey, const Vals &state);

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  AttentionOp op;
  Val zero;
  Size length, keyCount;
  /// This thread's query in the block, and its place in that query's team.
  Size own, member;
  Staged query, key, value;
  Value weights;
  Size batch, head, firstQuery;
};

} // namespace

void ScalarAttention::stage(const Staged &tile, Size ownHead, Size firstRow) {
  Shape shape = shapeOf(tile.source);
  nest.stridedLoop(
      threads.getThread(), blockThreads, tile.rows * tile.width, [&](Size i) {
        Index place = delinearize(i, Shape{tile.rows, tile.width});
        Val row = nest.evaluate(firstRow + place[0]),
            column = nest.evaluate(place[1]);
        Val element = emitter.element(
            tile.source, {batch, ownHead, nest.bindClamped(row, shape[2]),
                          nest.bindClamped(column, shape[3])});
        Val isInside = (row < nest.evaluate(shape[2])) &
                       (column < nest.evaluate(shape[3]));
        nest.store(tile.memory, place[0] * tile.stride + place[1],
                   select(isInside, element.to(real), zero));
      });
}

Val ScalarAttention::score(Size firstKey, Size offset) {
  Val sums =
      nest.loop(query.width / lanes, zero.splat(lanes),
                [&](Size i, const Vals &sum) {
                  Size column = i * lanes + nest.lane(lanes);
                  Val left = nest.load(query.memory, real,
                                       own * query.stride + column);
                  return Vals{multiplyAdd(
                      left,
                      nest.load(key.memory, real, offset * key.stride + column),
                      sum[0])};
                })
          .front();
  Val position = nest.evaluate(firstKey + offset);
  Index index{batch, head,
              nest.bindClamped(nest.evaluate(firstQuery + own), length),
              nest.bindClamped(position, keyCount)};
  Val result = finishScore(emitter, op,
                           emitter.reduceLanes(BinaryKind::Add, sums), index);
  return select(position < nest.evaluate(keyCount), result,
                zero.like(-HUGE_VAL));
}

Vals ScalarAttention::meetKeys(Size firstKey, const Vals &state) {
  stage(key, op.getKeyHead(head), firstKey);
  stage(value, op.getKeyHead(head), firstKey);
  threads.barrier();

  Vals scores;
  Val top = state[0];
  for (int64_t first = 0; first < keys; first += team)
    top = max(top, scores.emplace_back(score(firstKey, member + first)));
  top = threads.reduce(top, team, [](Val a, Val b) { return max(a, b); });
  RunningSoftmax softmax(state, top);
  auto parts = softmax.getRecent();
  for (auto [i, each] : llvm::enumerate(scores)) {
    Val weight = softmax.weigh(each);
    nest.store(weights, own * keys + member + int64_t(i) * team, weight);
    parts[0] = parts[0] + weight;
  }
  threads.barrier();

  // A skipped value must be left out, since a weight of zero times NaN is NaN.
  Size first = 0, end = keys;
  if (op.getHiding() == Hiding::Skip) {
    first = max(findKeys(own).first - firstKey, 0);
    end = min(findKeys(own).second - firstKey, keys);
  }
  Vals mixed =
      nest.loop(first, end, keys, parts.drop_front(), [&](Size row, Vals sums) {
        Val weight = nest.load(weights, real, own * keys + row);
        for (auto [i, sum] : llvm::enumerate(sums))
          sum = multiplyAdd(
              weight,
              nest.load(value.memory, real,
                        row * value.stride + member + int64_t(i) * team),
              sum);
        return sums;
      });
  threads.barrier();
  llvm::copy(mixed, parts.begin() + 1);
  return softmax.finish();
}

void ScalarAttention::generate() {
  Shape result = shapeOf(op),
        grid{result[0], result[2], ceilDiv(length, queries)};
  Index place = frame.claimGrid(grid);
  batch = place[0];
  head = place[1];
  firstQuery = place[2] * queries;

  stage(query, head, firstQuery);
  int64_t columns = value.width / team;
  Vals state(1 + 2 * (1 + columns), zero);
  state[0] = zero.like(-HUGE_VAL);
  state = nest.loop(floorDiv(findKeys(0).first, keys),
                    ceilDiv(findKeys(queries - 1).second, keys),
                    ceilDiv(keyCount, keys) + 1, state,
                    [&](Size tile, const Vals &carried) {
                      return meetKeys(tile * keys, carried);
                    });

  Val total =
      threads.reduce(state[1], team, [](Val a, Val b) { return a + b; });
  Val givesZero =
      op.getSafe() ? eq(state[0], -HUGE_VAL) : eq(nest.evaluate(keyCount), 0);
  Val factor = select(givesZero, zero, 1 / total);
  nest.within(firstQuery + own, length, [&](Size row) {
    for (auto [i, sum] : llvm::enumerate(ArrayRef(state).slice(2, columns))) {
      nest.within(member + int64_t(i) * team, result[3], [&](Size column) {
        emitter.finishAnchor(op, {batch, row, head, column}, sum * factor);
      });
    }
  });
}

bool cuda::isFusedAttention(AttentionOp op) {
  return op.hasFixedWidths(mostWidth);
}

void cuda::generateScalarAttention(ElementEmitter &emitter, CudaFrame &frame,
                                   AttentionOp op) {
  ScalarAttention(emitter, frame, op).generate();
}
