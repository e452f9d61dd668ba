//===- AttentionRows.cpp - Attention for few queries ----------------------===//

#include "AttentionRows.h"

#include "SettledSums.h"
#include "Target.h"
#include "braze/Codegen/AttentionScores.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {

/// Vectors run along a head's width, so keys and values are read in place. A
/// task has the queries of all the heads that share a key head, its *rows*,
/// which use each block of keys while that is in the cache. The rows of a
/// *tile* have the same query position, and share each load.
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

  /// Runs `body` with `head` and `position` set for each `step`th of the task's
  /// rows.
  void forEachRow(function_ref<void(Size row)> body, int64_t step = 1);
  /// Prefetches `count` columns of one key or value of the next block. The
  /// tiles of a key head divide that block among them.
  void prefetch(Value source, Size first, Size i, Size column, int64_t count);
  // These functions process `keys` keys from `first` on, for a tile or for its
  // row `r`.
  void score(Size tile, Size first, Size keys);
  void adjustScores(Size r, Size first, Size keys);
  /// Turns the scores into weights, and rescales the row's earlier sums.
  void weigh(Size tile, Size r, Size keys);
  void mix(Size tile, Size first, Size keys);
  void meetBlock(Size tile, Size block);
  void settle(Size row, SettledSums &sums);
  void finish(Size row);

  ElementEmitter &emitter;
  LoopNest &nest;
  AttentionOp op;
  /// Null unless the keys are divided into parts.
  CompositeOp parted;
  Shape query, key;
  int64_t lanes, width, valueWidth, blockKeys;
  Size share, rows;
  int64_t tileRows, taskRows;
  Val zero;
  Value state, scores;
  Size batch, keyHead, part, firstRow, head, position;
};
} // namespace

/// A tile keeps four vectors for each row in registers.
static int64_t chooseTileRows(Size share, int64_t lanes) {
  int64_t rows = lanes > 8 ? 6 : 3;
  while (mod(share, rows) != 0)
    --rows;
  return rows;
}

RowGenerator::RowGenerator(ElementEmitter &emitter, AttentionOp op)
    : emitter(emitter), nest(emitter.getNest()), op(op),
      parted(dyn_cast<CompositeOp>(op->getParentOp())),
      query(shapeOf(op.getQuery())), key(shapeOf(op.getKey())),
      lanes(emitter.getFrame().getVectorBytes() / getInfo(real).bytes),
      width(query[3].getValue()), valueWidth(shapeOf(op)[3].getValue()),
      blockKeys(width > 64 ? 32 : 64),
      share(query[1] == key[1] ? 1 : floorDiv(query[1], key[1])),
      rows(share * query[2]), tileRows(chooseTileRows(share, lanes)),
      taskRows(int64_t(
          llvm::alignTo(key[0] * key[1] == 1 && !parted ? 4 : 16, tileRows))),
      zero(nest.getBuilder().number(0, real)),
      state(nest.getBuilder().allocateLocal(real, locate(taskRows).getValue())),
      scores(nest.getBuilder().allocateLocal(real, tileRows * blockKeys)) {}

void RowGenerator::forEachRow(function_ref<void(Size)> body, int64_t step) {
  Size count = floorDiv(min(rows - firstRow, taskRows), step),
       perPosition = floorDiv(share, step);
  nest.loop(0, count, taskRows / step, [&](Size i) {
    Index place = delinearize(
        nest.bindInScope(nest.evaluate(floorDiv(firstRow, step) + i),
                         query[2] * perPosition),
        Shape{query[2], perPosition});
    position = place[0];
    head = keyHead * share + place[1] * step;
    body(i * step);
  });
}

void RowGenerator::prefetch(Value source, Size first, Size i, Size column,
                            int64_t count) {
  if (!share.isConstant() || !emitter.isContiguousAlong(source, 3))
    return;
  Size next =
      first + blockKeys +
      floorDiv((head - keyHead * share) * blockKeys + i * tileRows, share);
  int64_t line = exec::bufferAlignment / getInfo(dtypeOf(source)).bytes;
  for (int64_t k = 0; k < count; k += line)
    emitter.prefetch(source, {batch, keyHead, next, column + k},
                     /*isGathered=*/false);
}

void RowGenerator::score(Size tile, Size first, Size keys) {
  constexpr int64_t group = 4;
  nest.loop(0, ceilDiv(keys, group), blockKeys / group, [&](Size i) {
    Index own;
    for (int64_t j = 0; j < group; ++j) {
      own.push_back(
          nest.bindClamped(nest.evaluate(first + i * group + j), key[2]));
      prefetch(op.getKey(), first, i * group + j, 0, width);
    }
    Vals sums = nest.vectorLoop(
        width, lanes, Vals(tileRows * group, zero.splat(lanes)),
        [&](Size k, Vals carried) {
          Vals queries;
          for (int64_t r = 0; r < tileRows; ++r)
            queries.push_back(nest.load(state, real, locateQuery(tile + r) + k)
                                  .padLanes(lanes));
          for (int64_t j = 0; j < group; ++j) {
            Val x = emitter.element(op.getKey(), {batch, keyHead, own[j], k})
                        .to(real)
                        .padLanes(lanes);
            for (int64_t r = 0; r < tileRows; ++r)
              carried[r * group + j] =
                  multiplyAdd(queries[r], x, carried[r * group + j]);
          }
          return carried;
        });
    for (int64_t r = 0; r < tileRows; ++r) {
      Vals square;
      for (Val sum : ArrayRef(sums).slice(r * group, group))
        square.push_back(emitter.reduceLanes(BinaryKind::Add, sum, group));
      square = transpose(square);
      nest.store(scores, r * blockKeys + i * group + nest.lane(group),
                 (square[0] + square[1]) + (square[2] + square[3]));
    }
  });
}

void RowGenerator::adjustScores(Size r, Size first, Size keys) {
  Size start = r * blockKeys;
  if (op.getSoftCap() || op.getBias() || op.getMask())
    nest.vectorLoop(keys, lanes, [&](Size i) {
      Index index{batch, head + r, position, first + i};
      Val own = capScore(op, nest.load(scores, real, start + i));
      if (op.getBias())
        own = own + emitter.element(op.getBias(), index);
      if (op.getMask())
        own = hideScore(op, emitter.element(op.getMask(), index), own);
      nest.store(scores, start + i, own);
    });
  auto hide = [&](Size from, Size to) {
    nest.loop(max(from, 0), min(to, keys), blockKeys, [&](Size i) {
      nest.store(scores, start + i,
                 hideScore(op, nest.getBuilder().integer(0, DType::Bool),
                           nest.load(scores, real, start + i)));
    });
  };
  if (op.hasBand() && op.getHiding() != Hiding::Skip) {
    auto [begin, end] = op.getBand(position);
    hide(0, begin - first);
    hide(end - first, keys);
  }
  // The scores are padded with minus infinity, so that later steps need only
  // whole vectors.
  nest.loop(keys, roundUp(keys, lanes), blockKeys, [&](Size i) {
    nest.store(scores, start + i, zero.like(-HUGE_VAL));
  });
}

void RowGenerator::weigh(Size tile, Size r, Size keys) {
  auto fold = [&](BinaryKind kind, function_ref<Val(Val, Size)> step) {
    return emitter.reduceLanes(
        kind, nest.loop(0, ceilDiv(keys, lanes), blockKeys / lanes,
                        emitter.identity(kind, real).splat(lanes),
                        [&](Size v, const Vals &x) {
                          return Vals{step(x[0], r * blockKeys + v * lanes +
                                                     nest.lane(lanes))};
                        })[0]);
  };
  Size row = tile + r;
  Val before = nest.load(state, real, locateTop(row));
  Val top = max(before, fold(BinaryKind::Max, [&](Val greatest, Size slot) {
                  // This maximum may ignore a NaN, since that score's weight is
                  // NaN anyway.
                  Val own = nest.load(scores, real, slot);
                  return select(own > greatest, own, greatest);
                }));
  // While every key is hidden, the weights are zeros and not NaNs.
  Val origin = select(eq(top, -HUGE_VAL), zero, top),
      decay = expOfNonPositive(before - origin);
  Val total = fold(BinaryKind::Add, [&](Val sum, Size slot) {
    Val weight = expOfNonPositive(nest.load(scores, real, slot) - origin);
    nest.store(scores, slot, weight);
    return sum + weight;
  });
  nest.store(state, locateTop(row), top);
  nest.store(
      state, locateTotal(row),
      multiplyAdd(nest.load(state, real, locateTotal(row)), decay, total));
  nest.vectorLoop(valueWidth, lanes, [&](Size k) {
    Size slot = locateMixed(row) + k;
    nest.store(state, slot, nest.load(state, real, slot) * decay);
  });
}

void RowGenerator::mix(Size tile, Size first, Size keys) {
  int64_t vectors = tileRows == 1 ? 8 : 4;
  nest.blockLoop(valueWidth, vectors * lanes, [&](Size start, int64_t run) {
    Size column = start + nest.lane(run);
    Vals sums = nest.loop(
        0, keys, blockKeys, Vals(tileRows, zero.splat(run)),
        [&](Size i, Vals carried) {
          prefetch(op.getValue(), first, i, start, run);
          Val x =
              emitter
                  .element(op.getValue(), {batch, keyHead, first + i, column})
                  .to(real);
          for (int64_t r = 0; r < tileRows; ++r)
            carried[r] = multiplyAdd(nest.load(scores, real, r * blockKeys + i),
                                     x, carried[r]);
          return carried;
        });
    for (int64_t r = 0; r < tileRows; ++r) {
      Size slot = locateMixed(tile + r) + column;
      nest.store(state, slot, nest.load(state, real, slot) + sums[r]);
    }
  });
}

void RowGenerator::meetBlock(Size tile, Size block) {
  Size first = block * blockKeys, end = min(first + blockKeys, key[2]);
  if (op.getHiding() == Hiding::Skip) {
    first = max(first, op.getBand(position).first);
    end = min(end, op.getBand(position).second);
  }
  Val keys = nest.evaluate(end - first);
  nest.when(keys > 0, [&] {
    Size start = nest.bindInScope(nest.evaluate(first), key[2] + 1),
         count = nest.bindInScope(keys, blockKeys + 1);
    score(tile, start, count);
    nest.loop(tileRows, [&](Size r) {
      adjustScores(r, start, count);
      weigh(tile, r, count);
    });
    mix(tile, start, count);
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
              forEachRow([&](Size tile) { meetBlock(tile, block); }, tileRows);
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
