//===- QueryAttention.cpp - Attention for a query or a few ----------------===//

#include "Generators.h"
#include "RunningSoftmax.h"
#include "SharedTile.h"
#include "braze/Codegen/AttentionScores.h"

#include <numeric>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

constexpr DType real = DType::Float32;
/// The keys that a team has in flight.
constexpr int64_t keysInStep = 4;

/// A block has one query, and all of its keys or one part of them. Each *team*
/// of threads takes different keys, with a running softmax of its own, and
/// reads each key and value straight from global memory.
class QueryAttention {
public:
  QueryAttention(ElementEmitter &emitter, CudaFrame &frame, AttentionOp op);

  void generate();

private:
  /// This thread's pieces of a row, with zeros past its end.
  Vals loadRow(Value source, Size ownHead, Size row);
  Val score(Size key, const Vals &query);
  /// The state is that of a `RunningSoftmax`.
  Vals meetKeys(Size firstKey, Size end, const Vals &query, const Vals &state);
  void finish(const Vals &state);

  int64_t countPieces(Size width) const {
    return ceilDiv(width, lanes * team).getValue();
  }

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  AttentionOp op;
  /// Null unless the keys are divided into parts.
  CompositeOp parted;
  Val zero;
  Size keyCount, valueWidth;
  int64_t lanes, team, teams;
  Size member, batch, position, head, part;
};

} // namespace

QueryAttention::QueryAttention(ElementEmitter &emitter, CudaFrame &frame,
                               AttentionOp op)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      threads(frame.getThreads()), op(op),
      parted(dyn_cast<CompositeOp>(op->getParentOp())),
      zero(nest.getBuilder().number(0, real)),
      keyCount(shapeOf(op.getKey())[2]), valueWidth(shapeOf(op)[3]) {
  int64_t width = shapeOf(op.getKey())[3].getValue();
  lanes = std::gcd(getPieceLanes(dtypeOf(op.getKey())),
                   std::gcd(width, valueWidth.getValue()));
  team = std::min<int64_t>(int64_t(llvm::PowerOf2Ceil(
                               std::max(width, valueWidth.getValue()) / lanes)),
                           warpLanes);
  teams = blockThreads / team;
  member = mod(threads.getThread(), team);
}

Vals QueryAttention::loadRow(Value source, Size ownHead, Size row) {
  Size width = shapeOf(source)[3], count = floorDiv(width, lanes);
  Vals pieces;
  for (int64_t i = 0; i < countPieces(width); ++i) {
    Size wanted = member + i * team;
    bool isWhole = isKnownAtMost((i + 1) * team, count);
    Size column =
        isWhole ? wanted : nest.bindClamped(nest.evaluate(wanted), count);
    Val piece = emitter
                    .element(source, {batch, ownHead, row,
                                      column * lanes + nest.lane(lanes)})
                    .to(real)
                    .splat(lanes);
    pieces.push_back(isWhole
                         ? piece
                         : select(nest.evaluate(wanted) < nest.evaluate(count),
                                  piece, zero));
  }
  return pieces;
}

Val QueryAttention::score(Size key, const Vals &query) {
  Val sum = zero.splat(lanes);
  for (auto [left, right] :
       llvm::zip(query, loadRow(op.getKey(), op.getKeyHead(head), key)))
    sum = multiplyAdd(left, right, sum);
  Val result = threads.reduce(emitter.reduceLanes(BinaryKind::Add, sum), team,
                              [](Val a, Val b) { return a + b; });
  return finishScore(emitter, op, result, {batch, head, position, key});
}

Vals QueryAttention::meetKeys(Size firstKey, Size end, const Vals &query,
                              const Vals &state) {
  Vals scores;
  SmallVector<Vals> values;
  Val top = state[0];
  for (int64_t i = 0; i < keysInStep; ++i) {
    Val wanted = nest.evaluate(firstKey + i * teams),
        isMet = wanted < nest.evaluate(end);
    Size key = nest.bindClamped(wanted, keyCount);
    scores.push_back(select(isMet, score(key, query), zero.like(-HUGE_VAL)));
    top = max(top, scores.back());
    // Values past the end are zeroed, since a weight of zero times NaN is NaN.
    for (Val &piece :
         values.emplace_back(loadRow(op.getValue(), op.getKeyHead(head), key)))
      piece = select(isMet, piece, zero);
  }
  RunningSoftmax softmax(state, top);
  auto recent = softmax.getRecent();
  for (auto [own, pieces] : llvm::zip(scores, values)) {
    Val weight = softmax.weigh(own);
    recent[0] = recent[0] + weight;
    for (auto [sum, piece] : llvm::zip(recent.drop_front(), pieces))
      sum = multiplyAdd(weight, piece, sum);
  }
  return softmax.finish();
}

/// Combines the teams' sums through shared memory, as `[teams, columns]`.
void QueryAttention::finish(const Vals &state) {
  Val top = threads.reduce(state[0], blockThreads,
                           [](Val a, Val b) { return max(a, b); });
  Val isHidden = eq(top, -HUGE_VAL),
      decay = exp(state[0] - select(isHidden, zero, top));
  Val total = threads.reduce(state[1] * decay, blockThreads, [](Val a, Val b) {
    return a + b;
  }) / double(team);
  int64_t pieces = countPieces(valueWidth), pitch = pieces * team * lanes;
  Value shared = threads.allocateShared(teams * pitch * getInfo(real).bytes);
  for (int64_t i = 0; i < pieces; ++i)
    nest.store(shared,
               floorDiv(threads.getThread(), team) * pitch +
                   (member + i * team) * lanes + nest.lane(lanes),
               state[2 + i] * decay);
  threads.barrier();

  Val hasNoKeys = eq(nest.evaluate(keyCount), 0),
      factor = select(parted || op.getSafe() ? isHidden : hasNoKeys, zero,
                      1 / total);
  nest.within(threads.getThread(), valueWidth + (parted ? 2 : 0), [&](Size i) {
    Size column = nest.bindClamped(nest.evaluate(i), valueWidth);
    Val result = nest.loop(teams, zero, [&](Size own, const Vals &sum) {
      return Vals{sum[0] + nest.load(shared, real, own * pitch + column)};
    })[0] * factor;
    if (!parted)
      return emitter.finishAnchor(op, {batch, position, head, i}, result);
    Val past = nest.evaluate(i - valueWidth),
        weight = select(eq(past, 0), top, total);
    emitter.finishAnchor(
        parted, {batch, position, head, part, i},
        select(past < 0, result, select(hasNoKeys, zero.like(1), weight)));
  });
}

void QueryAttention::generate() {
  Shape grid = withSize(shapeOf(op), 3, parted ? shapeOf(parted)[3] : 1);
  Index place = frame.claimGrid(grid);
  batch = place[0];
  position = place[1];
  head = place[2];
  part = place[3];

  auto [begin, end] = op.getHiding() == Hiding::Skip
                          ? op.getBand(position)
                          : std::pair(Size(0), keyCount);
  int64_t stride = teams * keysInStep;
  Size steps = ceilDiv(ceilDiv(max(end - begin, 0), stride), grid[3]),
       first = begin + part * steps * stride;
  Vals query = loadRow(op.getQuery(), head, position),
       sums(1 + countPieces(valueWidth), zero.splat(lanes));
  sums[0] = zero;
  Vals state{zero.like(-HUGE_VAL)};
  state.append(sums);
  state.append(sums);
  // An extent of 1 would make the counter a constant, and let a step's loads be
  // hoisted out of the loop.
  finish(nest.loop(0, steps, ceilDiv(keyCount, stride) + 1, state,
                   [&](Size step, const Vals &carried) {
                     return meetKeys(first + step * stride +
                                         floorDiv(threads.getThread(), team),
                                     end, query, carried);
                   }));
}

bool cuda::hasFewQueries(AttentionOp op) {
  constexpr int64_t mostQueries = 4;
  return isKnownAtMost(shapeOf(op)[1], mostQueries);
}

void cuda::generateQueryAttention(ElementEmitter &emitter, CudaFrame &frame,
                                  AttentionOp op) {
  QueryAttention(emitter, frame, op).generate();
}
