//===- AttentionRows.cpp - Attention for few queries ----------------------===//

#include "AttentionRows.h"

#include "SettledSums.h"
#include "braze/Codegen/AttentionScores.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
constexpr DType real = DType::Float32;

/// Vectors run along a head's width, so keys and values are read where they
/// lie. A task has the queries of all the heads that share a key head, its
/// *rows*, which meet each block of keys while that is in the cache.
class RowGenerator {
public:
  RowGenerator(ElementEmitter &emitter, AttentionOp op);

  void generate(Size isChosen);

private:
  Size locate(Size row) const { return row * (2 + width + valueWidth); }
  /// Where in `state` a row has its greatest score so far, the sum of its
  /// weights, its query, and its weighted values.
  Size locateTop(Size row) const { return locate(row); }
  Size locateTotal(Size row) const { return locate(row) + 1; }
  Size locateQuery(Size row) const { return locate(row) + 2; }
  Size locateMixed(Size row) const { return locate(row) + 2 + width; }

  /// Runs `body` with `head` and `position` set for each of the task's rows.
  void forEachRow(function_ref<void(Size row)> body);
  // These take the `keys` keys from `first` on.
  void score(Size row, Size first, Size keys);
  /// Turns the scores into weights, and gives the factor by which the earlier
  /// weights have shrunk.
  Val weigh(Size row, Size first, Size keys);
  void mix(Size row, Size first, Size keys, Val decay);
  /// The rows that share a key head take turns to fetch the next block.
  void prefetch(Value source, Size first, Size i);
  void meetBlock(Size row, Size block);
  void settle(Size row, SettledSums &sums);
  void finish(Size row);

  ElementEmitter &emitter;
  LoopNest &nest;
  AttentionOp op;
  /// Null unless the keys are divided into parts.
  CompositeOp parted;
  Shape query, key;
  int64_t lanes, width, valueWidth, blockKeys, taskRows;
  Size share, rows;
  Val zero;
  Value state, scores;
  Size batch, keyHead, part, firstRow, head, position;
};
} // namespace

RowGenerator::RowGenerator(ElementEmitter &emitter, AttentionOp op)
    : emitter(emitter), nest(emitter.getNest()), op(op),
      parted(dyn_cast<CompositeOp>(op->getParentOp())),
      query(shapeOf(op.getQuery())), key(shapeOf(op.getKey())),
      lanes(emitter.getFrame().getVectorBytes() / getInfo(real).bytes),
      width(query[3].getValue()), valueWidth(shapeOf(op)[3].getValue()),
      blockKeys(width > 64 ? 32 : 64), taskRows(key[0] * key[1] == 1 ? 4 : 16),
      share(query[1] == key[1] ? 1 : floorDiv(query[1], key[1])),
      rows(share * query[2]), zero(nest.getBuilder().number(0, real)),
      state(nest.getBuilder().allocateLocal(real, locate(taskRows).getValue())),
      scores(nest.getBuilder().allocateLocal(real, blockKeys)) {}

void RowGenerator::forEachRow(function_ref<void(Size)> body) {
  nest.loop(0, min(rows - firstRow, taskRows), taskRows, [&](Size row) {
    Index place =
        delinearize(nest.bindInScope(nest.evaluate(firstRow + row), rows),
                    Shape{share, query[2]});
    head = keyHead * share + place[0];
    position = place[1];
    body(row);
  });
}

void RowGenerator::prefetch(Value source, Size first, Size i) {
  if (!share.isConstant() || !emitter.isContiguousAlong(source, 3))
    return;
  Size next = first + blockKeys +
              floorDiv((head - keyHead * share) * blockKeys + i, share);
  int64_t line = exec::bufferAlignment / getInfo(dtypeOf(source)).bytes;
  for (int64_t k = 0; k < shapeOf(source)[3].getValue(); k += line)
    emitter.prefetch(source, {batch, keyHead, next, k}, /*isGathered=*/false);
}

void RowGenerator::score(Size row, Size first, Size keys) {
  constexpr int64_t group = 4;
  nest.loop(0, ceilDiv(keys, group), blockKeys / group, [&](Size i) {
    Index own;
    for (int64_t j = 0; j < group; ++j) {
      own.push_back(
          nest.bindClamped(nest.evaluate(first + i * group + j), key[2]));
      prefetch(op.getKey(), first, i * group + j);
    }
    Vals sums = nest.vectorLoop(
        width, lanes, Vals(group, zero.splat(lanes)),
        [&](Size k, Vals carried) {
          Val x = nest.load(state, real, locateQuery(row) + k).padLanes(lanes);
          for (auto [sum, each] : llvm::zip(carried, own))
            sum = multiplyAdd(
                x,
                emitter.element(op.getKey(), {batch, keyHead, each, k})
                    .to(real)
                    .padLanes(lanes),
                sum);
          return carried;
        });
    for (Val &sum : sums)
      sum = emitter.reduceLanes(BinaryKind::Add, sum, group);
    sums = transpose(sums);
    nest.store(scores, i * group + nest.lane(group),
               (sums[0] + sums[1]) + (sums[2] + sums[3]));
  });
}

Val RowGenerator::weigh(Size row, Size first, Size keys) {
  ElementEmitter::Reduction overKeys{BinaryKind::Max, real, {keys}, 1, true};
  Val before = nest.load(state, real, locateTop(row));
  Val top = emitter.reduce(overKeys, [&](Val greatest, const Index &i) {
    Index index{batch, head, position, first + i[0]};
    Val own = capScore(op, nest.load(scores, real, i[0]));
    if (op.getBias())
      own = own + emitter.element(op.getBias(), index);
    if (op.getMask())
      own = hideScore(op, emitter.element(op.getMask(), index), own);
    if (op.hasBand() && op.getHiding() != Hiding::Skip) {
      auto [begin, end] = op.getBand(position);
      Val place = nest.evaluate(index[3]);
      own = hideScore(
          op, (nest.evaluate(begin) <= place) & (place < nest.evaluate(end)),
          own);
    }
    nest.store(scores, i[0], own);
    return max(greatest, own);
  });
  top = max(top, before);
  // While every key is hidden, the weights are zeros and not NaNs.
  Val origin = select(eq(top, -HUGE_VAL), zero, top),
      decay = expOfNonPositive(before - origin);
  overKeys.kind = BinaryKind::Add;
  Val total = emitter.reduce(overKeys, [&](Val sum, const Index &i) {
    Val weight = expOfNonPositive(nest.load(scores, real, i[0]) - origin);
    nest.store(scores, i[0], weight);
    return sum + weight;
  });
  nest.store(state, locateTop(row), top);
  nest.store(
      state, locateTotal(row),
      multiplyAdd(nest.load(state, real, locateTotal(row)), decay, total));
  return decay;
}

void RowGenerator::mix(Size row, Size first, Size keys, Val decay) {
  constexpr int64_t vectors = 8;
  nest.blockLoop(valueWidth, vectors * lanes, [&](Size start, int64_t run) {
    Size column = start + nest.lane(run), slot = locateMixed(row) + column;
    Val sum = nest.loop(
        0, keys, blockKeys, zero.splat(run), [&](Size i, const Vals &x) {
          if (start == 0 || !start.isConstant())
            prefetch(op.getValue(), first, i);
          return Vals{multiplyAdd(
              nest.load(scores, real, i),
              emitter
                  .element(op.getValue(), {batch, keyHead, first + i, column})
                  .to(real),
              x[0])};
        })[0];
    nest.store(state, slot,
               multiplyAdd(nest.load(state, real, slot), decay, sum));
  });
}

void RowGenerator::meetBlock(Size row, Size block) {
  Size first = block * blockKeys, end = min(first + blockKeys, key[2]);
  if (op.getHiding() == Hiding::Skip) {
    first = max(first, op.getBand(position).first);
    end = min(end, op.getBand(position).second);
  }
  Val keys = nest.evaluate(end - first);
  nest.when(keys > 0, [&] {
    Size start = nest.bindInScope(nest.evaluate(first), key[2] + 1),
         count = nest.bindInScope(keys, blockKeys + 1);
    score(row, start, count);
    mix(row, start, count, weigh(row, start, count));
  });
}

void RowGenerator::settle(Size row, SettledSums &sums) {
  Size first = row * (2 + valueWidth);
  Val decay = sums.raiseTop(first, nest.load(state, real, locateTop(row)));
  sums.settle(first + 1, decay, state, locateTotal(row));
  nest.vectorLoop(valueWidth, lanes, [&](Size k) {
    sums.settle(first + 2 + k, decay, state, locateMixed(row) + k);
  });
}

void RowGenerator::finish(Size row) {
  Val total = nest.load(state, real, locateTotal(row)),
      factor = parted ? select(eq(total, 0), zero, 1 / total)
                      : getNormalizer(nest, op, total);
  auto store = [&](Size column, Val x) {
    if (parted)
      emitter.finishAnchor(parted, {batch, position, head, part, column}, x);
    else
      emitter.finishAnchor(op, {batch, position, head, column}, x);
  };
  nest.vectorLoop(valueWidth, lanes, [&](Size k) {
    store(k, nest.load(state, real, locateMixed(row) + k) * factor);
  });
  if (parted) {
    store(valueWidth, nest.load(state, real, locateTop(row)));
    store(valueWidth + 1, total);
  }
}

void RowGenerator::generate(Size isChosen) {
  Size parts = parted ? shapeOf(parted)[3] : 1,
       blocks = ceilDiv(key[2], blockKeys);
  Shape tasks{key[0], key[1], parts, ceilDiv(rows, taskRows)};
  Size work = floorDiv(
      key[0] * key[1] * (rows + 2) * key[2] * (width + valueWidth), lanes);
  SettledSums sums(emitter, key[2], blockKeys, taskRows * (2 + valueWidth));
  emitter.getFrame().parallel(
      product(tasks) * isChosen, work * isChosen, [&](Size task) {
        Index place =
            delinearize(nest.bind(nest.evaluate(task), product(tasks)), tasks);
        batch = place[0];
        keyHead = place[1];
        part = place[2];
        firstRow = place[3] * taskRows;
        forEachRow([&](Size row) {
          nest.store(state, locateTop(row), zero.like(-HUGE_VAL));
          nest.store(state, locateTotal(row), zero);
          nest.vectorLoop(width, lanes, [&](Size k) {
            nest.store(
                state, locateQuery(row) + k,
                emitter.element(op.getQuery(), {batch, head, position, k})
                        .to(real) *
                    emitter.element(op.getScale(), {}));
          });
          nest.vectorLoop(valueWidth, lanes, [&](Size k) {
            nest.store(state, locateMixed(row) + k, zero);
          });
        });

        sums.forEachBlock(
            floorDiv(part * blocks, max(parts, 1)),
            floorDiv((part + 1) * blocks, max(parts, 1)),
            [&](Size block) {
              forEachRow([&](Size row) { meetBlock(row, block); });
            },
            [&] { forEachRow([&](Size row) { settle(row, sums); }); });

        forEachRow([&](Size row) { finish(row); });
      });
}

Val cpu::getNormalizer(LoopNest &nest, AttentionOp op, Val total) {
  Val givesZero = op.getSafe() ? eq(total, 0)
                               : eq(nest.evaluate(shapeOf(op.getKey())[2]), 0);
  return select(givesZero, total.like(0), 1 / total);
}

void cpu::generateAttentionRows(ElementEmitter &emitter, AttentionOp op,
                                Size isChosen) {
  RowGenerator(emitter, op).generate(isChosen);
}
