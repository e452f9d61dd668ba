//===- Attention.cpp - Attention with a running softmax -------------------===//

#include "AttentionRows.h"
#include "Generators.h"
#include "RegisterTile.h"
#include "SettledSums.h"
#include "braze/Codegen/AccessPattern.h"
#include "braze/Codegen/AttentionScores.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {

/// The widest head, which bounds a task's use of the stack.
constexpr int64_t mostWidth = 512;

/// The bias or the mask, for one group of queries and one block of keys.
struct Overlay {
  Value source, buffer;
  /// Whether all queries have the same values, so that the buffer holds one
  /// row.
  bool isShared = false;
};

/// Every vector runs along a *group* of queries, so the softmax needs no work
/// across lanes. A task is several groups of one head. It copies each block of
/// keys and values to its stack, where all its groups use it.
class TileGenerator {
public:
  TileGenerator(ElementEmitter &emitter, AttentionOp op, const Target &target);

  void generate(Size isChosen);

private:
  Value allocate(int64_t count) {
    return nest.getBuilder().allocateLocal(real, count);
  }
  Overlay makeOverlay(Value source);
  /// The offset of a vector in one of the arrays that have a column per query.
  Size at(Size row, int64_t vector) const {
    return row * queries + vector * lanes + nest.lane(lanes);
  }
  /// Runs `body` with `group` and `firstQuery` set for each of the task's
  /// groups.
  void forEachGroup(function_ref<void()> body);
  Size getQuery(Size offset) {
    return nest.bindClamped(nest.evaluate(firstQuery + offset), length);
  }
  /// Copies between `rows`, which has a row per query, and an array that has a
  /// column per query.
  void transposeRows(Size count, Value columns, Size firstRow, bool isToRows);

  void start();
  /// Copies the block of keys and values to the stack. Returns whether any
  /// query, key or value is not finite.
  Val stageKeys();
  /// Copies the overlay's block to its buffer. Returns whether it leaves any
  /// key visible.
  Val stage(const Overlay &overlay);
  Val load(const Overlay &overlay, Size key, int64_t vector);
  /// Whether each query of a vector has the key in its band.
  Val isInBand(Size key, int64_t vector);
  /// Runs over the keys in [begin, end) of the block.
  void forEachKey(function_ref<void(Size key, int64_t vector)> body);

  void meetBlock(Val isSpoilt);
  void score();
  void adjustScores(Val crossesBand);
  /// Turns the scores into weights, and returns the factor by which the earlier
  /// sums must be rescaled.
  Vals weigh();
  void mix(const Vals &decay);
  /// Like `mix`, but skips the keys outside the band. Their weight is zero, but
  /// zero times a NaN value is still NaN.
  void mixInBand(const Vals &decay);
  void settle(SettledSums &sums);
  void finish();

  static constexpr int64_t vectors = 2;

  ElementEmitter &emitter;
  LoopNest &nest;
  AttentionOp op;
  int64_t lanes, queries, tileRows, side, width, valueWidth, blockKeys;
  /// The rows that a group has in `packedQueries` and in `mixed`, and the
  /// lengths of a row of `values` and of `rows`.
  int64_t queryRows, mixedRows, valuePitch, rowPitch;
  Size length, keyCount;
  int64_t groups;
  Val zero;
  /// `state` has each query's greatest score so far, and then the sum of its
  /// weights relative to that.
  Value packedQueries, mixed, state, keys, values, scores, rows;
  /// Is not 0 if any of the task's queries is not finite.
  Value queryFlaws;
  Overlay bias, mask;

  Size batch, head, taskQuery, group, firstQuery;
  /// The block's first key and length, and the range in it that the group
  /// attends to.
  Size firstKey, count, begin, end;
};

} // namespace

TileGenerator::TileGenerator(ElementEmitter &emitter, AttentionOp op,
                             const Target &target)
    : emitter(emitter), nest(emitter.getNest()), op(op),
      lanes(target.getLanes(real)), queries(vectors * lanes),
      tileRows(target.getTileRows(vectors)), side(std::min<int64_t>(lanes, 8)),
      width(shapeOf(op.getQuery())[3].getValue()),
      valueWidth(shapeOf(op)[3].getValue()),
      blockKeys(std::max(width, valueWidth) <= 128 ? 96 : 48),
      queryRows(int64_t(llvm::alignTo(width, side))),
      mixedRows(int64_t(llvm::alignTo(valueWidth, side))),
      // The odd multiple of 16 spreads a column of the values over the cache's
      // sets.
      valuePitch(int64_t(llvm::alignTo(valueWidth, 16)) | 16),
      rowPitch(std::max({queryRows, mixedRows, blockKeys})),
      length(shapeOf(op)[1]), keyCount(shapeOf(op.getKey())[2]),
      zero(nest.getBuilder().number(0, real).splat(lanes)) {
  // More groups share the cost of staging, and fewer make more tasks.
  constexpr int64_t mostElements = 8192, enoughTasks = 24;
  int64_t all = emitter.guess(ceilDiv(length, queries)),
          heads = emitter.guess(shapeOf(op)[0] * shapeOf(op)[2]);
  groups = std::clamp<int64_t>(
      std::min(mostElements / (queries * std::max(width, valueWidth)),
               std::max<int64_t>(all * heads / enoughTasks, 2)),
      1, 8);
  if (length.isConstant())
    groups = ceilDiv(all, ceilDiv(all, groups)).getValue();
  packedQueries = allocate(groups * queryRows * queries);
  mixed = allocate(groups * mixedRows * queries);
  state = allocate(groups * 2 * queries);
  keys = allocate(blockKeys * width);
  values = allocate(blockKeys * valuePitch);
  scores = allocate(blockKeys * queries);
  rows = allocate(queries * rowPitch);
  queryFlaws = allocate(lanes);
  bias = makeOverlay(op.getBias());
  mask = makeOverlay(op.getMask());
}

Overlay TileGenerator::makeOverlay(Value source) {
  if (!source)
    return {};
  return {source, allocate(blockKeys * queries),
          AccessPattern(source).isConstantAlong(2)};
}

void TileGenerator::forEachGroup(function_ref<void()> body) {
  nest.loop(0, min(ceilDiv(length - taskQuery, queries), groups), groups,
            [&](Size i) {
              group = i;
              firstQuery = taskQuery + i * queries;
              body();
            });
}

void TileGenerator::transposeRows(Size extent, Value columns, Size firstRow,
                                  bool isToRows) {
  nest.loop(ceilDiv(extent, side), [&](Size i) {
    nest.loop(queries / side, [&](Size j) {
      auto inRows = [&](int64_t k) {
        return (j * side + k) * rowPitch + i * side + nest.lane(side);
      };
      auto inColumns = [&](int64_t k) {
        return (firstRow + i * side + k) * queries + j * side + nest.lane(side);
      };
      Vals square;
      for (int64_t k = 0; k < side; ++k)
        square.push_back(isToRows ? nest.load(columns, real, inColumns(k))
                                  : nest.load(rows, real, inRows(k)));
      square = transpose(square);
      for (int64_t k = 0; k < side; ++k)
        nest.store(isToRows ? rows : columns,
                   isToRows ? inRows(k) : inColumns(k), square[k]);
    });
  });
}

void TileGenerator::start() {
  nest.loop(queries, [&](Size i) {
    Size query = getQuery(i);
    nest.vectorLoop(width, lanes, [&](Size k) {
      nest.store(
          rows, i * rowPitch + k,
          emitter.element(op.getQuery(), {batch, head, query, k}).to(real) *
              emitter.element(op.getScale(), {}));
    });
  });
  transposeRows(width, packedQueries, group * queryRows, /*isToRows=*/false);
  Vals flaws = nest.loop(
      width * vectors, nest.load(queryFlaws, DType::Int32, nest.lane(lanes)),
      [&](Size i, const Vals &bits) {
        Val x = nest.load(packedQueries, real,
                          at(group * queryRows, 0) + i * lanes);
        return Vals{bits[0] | (x - x).bitcast(DType::Int32)};
      });
  nest.store(queryFlaws, nest.lane(lanes), flaws[0]);
  for (int64_t v = 0; v < vectors; ++v) {
    nest.loop(valueWidth, [&](Size i) {
      nest.store(mixed, at(group * mixedRows + i, v), zero);
    });
    nest.store(state, at(group * 2, v), zero.like(-HUGE_VAL));
    nest.store(state, at(group * 2 + 1, v), zero);
  }
}

Val TileGenerator::stageKeys() {
  // The last tile of scores may reach past the block, and repeats its last key.
  Size padded = roundUp(count, tileRows);
  Vals flaws = nest.loop(
      0, padded, blockKeys,
      nest.load(queryFlaws, DType::Int32, nest.lane(lanes)),
      [&](Size i, Vals carried) {
        Size key = nest.bindClamped(nest.evaluate(firstKey + i), keyCount);
        auto copy = [&](Value source, Value target, int64_t pitch) {
          carried = nest.vectorLoop(
              shapeOf(source)[3], lanes, carried,
              [&](Size k, const Vals &bits) {
                Val x =
                    emitter
                        .element(source, {batch, op.getKeyHead(head), key, k})
                        .to(real);
                nest.store(target, i * pitch + k, x);
                return Vals{bits[0] |
                            (x - x).bitcast(DType::Int32).padLanes(lanes)};
              });
        };
        copy(op.getKey(), keys, width);
        copy(op.getValue(), values, valuePitch);
        return carried;
      });
  return anyLane(ne(flaws[0], 0));
}

Val TileGenerator::stage(const Overlay &overlay) {
  Val isVisible = emitter.reduce(
      {BinaryKind::Or,
       DType::Bool,
       {overlay.isShared ? 1 : queries, count},
       1,
       true},
      [&](Val any, const Index &i) {
        Val x = emitter.element(overlay.source,
                                {batch, head, getQuery(i[0]), firstKey + i[1]});
        nest.store(overlay.isShared ? overlay.buffer : rows,
                   i[0] * rowPitch + i[1], x.to(real));
        return any | (x.getDType() == DType::Bool ? x : ne(x, -HUGE_VAL));
      });
  if (!overlay.isShared)
    transposeRows(count, overlay.buffer, 0, /*isToRows=*/false);
  return isVisible;
}

Val TileGenerator::load(const Overlay &overlay, Size key, int64_t vector) {
  return nest
      .load(overlay.buffer, real, overlay.isShared ? key : at(key, vector))
      .splat(lanes);
}

Val TileGenerator::isInBand(Size key, int64_t vector) {
  // Positions are clamped relative to the group's first query, so that they fit
  // 32 bits.
  auto narrow = [&](Size distance) {
    return min(max(nest.evaluate(distance - firstQuery), -1), double(queries))
        .to(DType::Int32);
  };
  Val own = nest.evaluate(at(0, vector)).to(DType::Int32);
  Val isInside = nest.evaluate(firstKey + key) <
                 nest.evaluate(op.getKeyLength().value_or(keyCount));
  if (std::optional<Size> ahead = op.getAhead())
    isInside = isInside & (narrow(firstKey + key - *ahead) <= own);
  if (std::optional<Size> behind = op.getBehind())
    isInside = isInside & (own <= narrow(firstKey + key + *behind));
  return isInside;
}

void TileGenerator::forEachKey(function_ref<void(Size, int64_t)> body) {
  nest.loop(begin, end, blockKeys, [&](Size key) {
    for (int64_t v = 0; v < vectors; ++v)
      body(key, v);
  });
}

void TileGenerator::score() {
  nest.loop(
      floorDiv(begin, tileRows), ceilDiv(end, tileRows), blockKeys / tileRows,
      [&](Size tile) {
        Vals sums = multiplyTile(
            nest, width, vectors, Vals(tileRows * vectors, zero),
            [&](int64_t row, Size k) {
              return nest.load(keys, real, (tile * tileRows + row) * width + k);
            },
            [&](Size k, int64_t v) {
              return nest.load(packedQueries, real,
                               at(group * queryRows + k, v));
            });
        for (int64_t i = 0; i < std::ssize(sums); ++i)
          nest.store(scores, at(tile * tileRows + i / vectors, i % vectors),
                     sums[i]);
      });
}

void TileGenerator::adjustScores(Val crossesBand) {
  if (op.getSoftCap() || bias.source || mask.source)
    forEachKey([&](Size key, int64_t v) {
      Val own = capScore(op, nest.load(scores, real, at(key, v)));
      if (bias.source)
        own = own + load(bias, key, v);
      if (mask.source)
        own = hideScore(op, load(mask, key, v) > 0, own);
      nest.store(scores, at(key, v), own);
    });
  if (op.hasBand())
    nest.when(crossesBand, [&] {
      forEachKey([&](Size key, int64_t v) {
        nest.store(scores, at(key, v),
                   hideScore(op, isInBand(key, v),
                             nest.load(scores, real, at(key, v))));
      });
    });
}

Vals TileGenerator::weigh() {
  Vals before, origins, decay;
  for (int64_t v = 0; v < vectors; ++v)
    before.push_back(nest.load(state, real, at(group * 2, v)));
  Vals tops =
      nest.loop(begin, end, blockKeys, before, [&](Size key, Vals carried) {
        for (int64_t v = 0; v < vectors; ++v) {
          // This maximum may ignore a NaN, since that score's weight is NaN
          // anyway.
          Val own = nest.load(scores, real, at(key, v));
          carried[v] = select(own > carried[v], own, carried[v]);
        }
        return carried;
      });
  for (int64_t v = 0; v < vectors; ++v) {
    // While every key is hidden, the weights are zeros and not NaNs.
    origins.push_back(select(eq(tops[v], -HUGE_VAL), zero, tops[v]));
    decay.push_back(expOfNonPositive(before[v] - origins[v]));
  }
  // Here and in `mix`, a block is summed by itself, so that long sums stay
  // accurate. A vector of double width interleaves the instructions of its two
  // halves.
  Axes all = axisRange(0, queries);
  Val origin = shuffle(origins, all);
  Val total = nest.loop(begin, end, blockKeys, zero.padLanes(queries),
                        [&](Size key, const Vals &sum) {
                          Size slot = key * queries + nest.lane(queries);
                          Val weight = expOfNonPositive(
                              nest.load(scores, real, slot) - origin);
                          nest.store(scores, slot, weight);
                          return Vals{sum[0] + weight};
                        })[0];
  for (int64_t v = 0; v < vectors; ++v) {
    Size slot = at(group * 2 + 1, v);
    nest.store(state, at(group * 2, v), tops[v]);
    nest.store(state, slot,
               multiplyAdd(nest.load(state, real, slot), decay[v],
                           total.lanes(v * lanes, lanes)));
  }
  return decay;
}

void TileGenerator::mix(const Vals &decay) {
  nest.blockLoop(valueWidth, tileRows, [&](Size first, int64_t height) {
    Vals sums = multiplyTile(
        nest, end - begin, vectors, Vals(height * vectors, zero),
        [&](int64_t row, Size key) {
          return nest.load(values, real,
                           (begin + key) * valuePitch + first + row);
        },
        [&](Size key, int64_t v) {
          return nest.load(scores, real, at(begin + key, v));
        });
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      Size slot = at(group * mixedRows + first + i / vectors, i % vectors);
      nest.store(mixed, slot,
                 multiplyAdd(nest.load(mixed, real, slot), decay[i % vectors],
                             sums[i]));
    }
  });
}

void TileGenerator::mixInBand(const Vals &decay) {
  nest.loop(valueWidth, [&](Size column) {
    auto slot = [&](int64_t v) { return at(group * mixedRows + column, v); };
    for (int64_t v = 0; v < vectors; ++v)
      nest.store(mixed, slot(v), nest.load(mixed, real, slot(v)) * decay[v]);
    forEachKey([&](Size key, int64_t v) {
      Val term = nest.load(values, real, key * valuePitch + column) *
                 nest.load(scores, real, at(key, v));
      nest.store(mixed, slot(v),
                 nest.load(mixed, real, slot(v)) +
                     select(isInBand(key, v), term, zero));
    });
  });
}

/// Attends to one block of keys. Hidden keys are skipped if the op allows that,
/// or if the block has no infinity or NaN that they would propagate. `isSpoilt`
/// says that it has one.
void TileGenerator::meetBlock(Val isSpoilt) {
  bool skips = op.getHiding() == Hiding::Skip;
  auto [firstBegin, firstEnd] = op.getBand(firstQuery);
  auto [lastBegin, lastEnd] = op.getBand(firstQuery + queries - 1);
  Val from = nest.evaluate(max(firstBegin - firstKey, 0)),
      to = nest.evaluate(min(lastEnd - firstKey, count));
  if (!skips && op.hasBand()) {
    from = select(isSpoilt, from.like(0), from);
    to = select(isSpoilt, nest.evaluate(count), to);
  }
  Val crossesBand = (from < nest.evaluate(lastBegin - firstKey)) |
                    (to > nest.evaluate(firstEnd - firstKey));
  nest.when(from < to, [&] {
    begin = op.getBehind() ? nest.bindInScope(from, blockKeys) : 0;
    end = nest.bindInScope(to, blockKeys + 1);
    Val matters = nest.getBuilder().integer(1, DType::Bool);
    for (const Overlay &overlay : {bias, mask})
      if (Val isVisible = overlay.source ? stage(overlay) : Val();
          isVisible && !op.getFiller())
        matters = matters & (isVisible | isSpoilt);
    nest.when(matters, [&] {
      score();
      adjustScores(crossesBand);
      Vals decay = weigh();
      if (!skips || !op.hasBand())
        return mix(decay);
      Val isRisky = crossesBand & isSpoilt;
      nest.when(~isRisky, [&] { mix(decay); });
      nest.when(isRisky, [&] { mixInBand(decay); });
    });
  });
}

void TileGenerator::settle(SettledSums &sums) {
  Size first = group * (2 + valueWidth);
  for (int64_t v = 0; v < vectors; ++v) {
    Val decay =
        sums.raiseTop(at(first, v), nest.load(state, real, at(group * 2, v)));
    sums.settle(at(first + 1, v), decay, state, at(group * 2 + 1, v));
    nest.loop(valueWidth, [&](Size i) {
      sums.settle(at(first + 2 + i, v), decay, mixed,
                  at(group * mixedRows + i, v));
    });
  }
}

void TileGenerator::finish() {
  transposeRows(valueWidth, mixed, group * mixedRows, /*isToRows=*/true);
  nest.loop(0, min(length - firstQuery, queries), queries, [&](Size i) {
    Val factor = getNormalizer(
        nest, op, nest.load(state, real, (group * 2 + 1) * queries + i));
    Size query = nest.bindInScope(nest.evaluate(firstQuery + i), length);
    nest.vectorLoop(valueWidth, lanes, [&](Size k) {
      emitter.finishAnchor(op, {batch, query, head, k},
                           nest.load(rows, real, i * rowPitch + k) * factor);
    });
  });
}

void TileGenerator::generate(Size isChosen) {
  Shape result = shapeOf(op),
        tasks{result[0], result[2], ceilDiv(length, groups * queries)};
  Size work = product(tasks) * groups * keyCount * (width + valueWidth);
  SettledSums sums(emitter, keyCount, blockKeys,
                   groups * (2 + valueWidth) * queries);
  emitter.getFrame().parallel(
      product(tasks) * isChosen, work * isChosen, [&](Size task) {
        Index place =
            delinearize(nest.bind(nest.evaluate(task), product(tasks)), tasks);
        batch = place[0];
        head = place[1];
        taskQuery = place[2] * groups * queries;
        nest.store(queryFlaws, nest.lane(lanes), zero.bitcast(DType::Int32));
        forEachGroup([&] { start(); });

        Size first = 0, last = keyCount;
        if (op.getHiding() == Hiding::Skip) {
          first = op.getBand(taskQuery).first;
          last = op.getBand(taskQuery + groups * queries - 1).second;
        }
        sums.forEachBlock(
            floorDiv(first, blockKeys), ceilDiv(last, blockKeys),
            [&](Size block) {
              firstKey = block * blockKeys;
              count = nest.bindInScope(
                  nest.evaluate(min(last - firstKey, blockKeys)),
                  blockKeys + 1);
              Val isSpoilt = stageKeys();
              forEachGroup([&] { meetBlock(isSpoilt); });
            },
            [&] { forEachGroup([&] { settle(sums); }); });
        forEachGroup([&] { finish(); });
      });
}

bool cpu::isFusedAttention(AttentionOp op) {
  return op.hasFixedWidths(mostWidth);
}

/// If the number of queries may be small or large, both generators emit code,
/// and only the one that suits the actual size gets tasks.
void cpu::generateAttention(ElementEmitter &emitter, AttentionOp op,
                            const Target &target) {
  int64_t mostFew = countFewQueries(target);
  Size length = shapeOf(op)[1], areMany = min(max(length - mostFew, 0), 1);
  if (emitter.getRanges().isAtMost(length, mostFew))
    areMany = 0;
  else if (emitter.getRanges().isAtLeast(length, mostFew + 1))
    areMany = 1;
  if (areMany != 0)
    TileGenerator(emitter, op, target).generate(areMany);
  if (areMany != 1)
    generateAttentionRows(emitter, op, 1 - areMany);
}
