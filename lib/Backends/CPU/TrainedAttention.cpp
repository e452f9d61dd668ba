//===- TrainedAttention.cpp - Attention's dropout and its gradients -------===//
//
// A task takes one head, and a group of its queries at a time. The group's
// scores for all keys lie in scratch memory, so no square matrix is stored, and
// the backward pass needs nothing of the forward pass's softmax.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "RegisterTile.h"
#include "braze/Codegen/VectorMath.h"
#include "braze/Support/SplitMix.h"

#include <cmath>

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {

/// The usual heights of a register tile all divide this.
constexpr int64_t groupQueries = 48;
/// Rows are padded for any target, since scratch memory is planned without one.
constexpr int64_t mostLanes = 16, mostPanelKeys = 64;

/// The composite's operands, in their order, and its sizes.
struct Operands {
  explicit Operands(CompositeOp op);

  Value query, key, value, scale, draws, keepChance, gradient, mean, bias;
  bool isCausal, drops;
  Size queries, keys, width, valueWidth;
};

/// A row-major matrix in a task's scratch memory.
struct Matrix {
  Size at(Size row, Size column) const { return start + row * pitch + column; }

  Size start, pitch;
};

struct Layout {
  explicit Layout(const Operands &operands);

  /// The keys or the values of a whole head. `columns` has the transpose of
  /// `rows`, in panels.
  struct Staged {
    Matrix rows, columns;
  } keys, values;
  /// The matrices of one group of queries. `mixed` is its result, or the
  /// gradient of its queries.
  Matrix queries, gradients, weights, ofScores, mixed;
  /// The gradients of the keys and the values. `ofValues` reuses `values.rows`,
  /// since the backward pass reads only their transpose.
  Matrix ofKeys, ofValues;
  Size bytes;
};

class TrainedAttentionGenerator : Operands {
public:
  TrainedAttentionGenerator(ElementEmitter &emitter, CpuFrame &frame,
                            CompositeOp op, const Target &target);

  void generate();

private:
  Val load(Size offset) { return nest.load(scratch, real, offset); }
  void store(Size offset, Val x) { nest.store(scratch, offset, x); }
  Size inVector(Size vector) const { return vector * lanes + nest.lane(lanes); }
  Size inPanels(const Matrix &columns, Size row, Size vector) const {
    return columns.at(floorDiv(vector, panelVectors),
                      (row * panelVectors + mod(vector, panelVectors)) * lanes);
  }
  /// Binds `count`, which must be at most `most`, to an index.
  Size bindCount(Size count, Size most) {
    return count.isConstant()
               ? count
               : nest.bindInScope(nest.evaluate(count), most + 1);
  }
  /// Like `LoopNest::blockLoop`, but the remainder of a dynamic extent runs in
  /// blocks of 1.
  void forEachBlock(Size extent, int64_t size,
                    function_ref<void(Size, int64_t)> body);
  /// Stores a product of `rows` rows and `vectors` vectors in `result`, or adds
  /// it if `adds`. `left` and `right` give the offsets of the factors in
  /// scratch memory.
  void multiply(const Matrix &result, bool adds, Size rows, Size vectors,
                Size depth, function_ref<Size(Size row, Size k)> left,
                function_ref<Size(Size k, Size vector)> right);

  void clear(const Matrix &matrix, Size first, Size end);
  void stageRows(const Matrix &matrix, Value source, Size first, Size count,
                 Val factor = {});
  void stageColumns(const Layout::Staged &staged, Value source);
  /// Stores rows of the part of the result that starts at offset `part`. That
  /// part has the batch, heads and width of `model`, and `length` positions.
  void storeRows(const Matrix &matrix, Size part, Value model, Size length,
                 Size first, Size count, Val factor = {});

  /// Whether the first `count` rows have an infinity or a NaN.
  Val hasFlaws(const Matrix &matrix, Size count, Size columns);
  /// The number of keys that the queries before `end` must process.
  Size countSeen(Size end);

  /// Leaves the exponentials in a row of the weights, and gives the inverse of
  /// their sum.
  Val exponentiate(Size row, Size position, Size seen);
  Val getDropoutFactors(Size position, Size vector);
  void weigh(Size row, Size position, Size groupVectors);
  void takeGroup(Size first, Size count);

  ElementEmitter &emitter;
  CpuFrame &frame;
  LoopNest &nest;
  CompositeOp op;
  const Target &target;
  Layout layout;
  int64_t lanes, panelVectors;
  Value scratch;
  Val zero;
  Size batch, head;
  /// Whether the head, and the current group, has an infinity or a NaN. Both
  /// are null unless such a value would propagate from behind the causal mask.
  Val isHeadSpoilt, isSpoilt;
};

} // namespace

static bool hasFlag(CompositeOp op, StringRef name) {
  return op->getAttrOfType<mlir::DenseI64ArrayAttr>(name)[0] != 0;
}

Operands::Operands(CompositeOp op)
    : isCausal(hasFlag(op, "causal")), drops(hasFlag(op, "drops")) {
  SmallVector<Value *> places{&query, &key,   &value,
                              &scale, &draws, &keepChance};
  if (op.getName() == attentionGradientName)
    places.append({&gradient, &mean});
  places.push_back(&bias);
  for (auto [place, input] : llvm::zip(places, op.getInputs()))
    *place = input;
  queries = shapeOf(query)[2];
  keys = shapeOf(key)[2];
  width = shapeOf(key)[3];
  valueWidth = shapeOf(value)[3];
}

Layout::Layout(const Operands &operands) {
  Size end = 0, capacity = roundUp(operands.keys, mostPanelKeys),
       width = roundUp(operands.width, mostLanes),
       valueWidth = roundUp(operands.valueWidth, mostLanes);
  auto add = [&](Size rows, Size pitch) {
    return Matrix{std::exchange(end, end + rows * pitch), pitch};
  };
  // The extra vector also spreads a column over the cache's sets.
  Size scorePitch = capacity + mostLanes;
  keys = {add(capacity, width), add(capacity, width)};
  values.rows = add(capacity, valueWidth);
  queries = add(groupQueries, width);
  weights = add(groupQueries, scorePitch);
  mixed = add(groupQueries, operands.gradient ? width : valueWidth);
  if (operands.gradient) {
    values.columns = add(capacity, valueWidth);
    gradients = add(groupQueries, valueWidth);
    ofScores = add(groupQueries, scorePitch);
    ofKeys = add(capacity, width);
    ofValues = values.rows;
  }
  bytes = end * getInfo(real).bytes;
}

TrainedAttentionGenerator::TrainedAttentionGenerator(ElementEmitter &emitter,
                                                     CpuFrame &frame,
                                                     CompositeOp op,
                                                     const Target &target)
    : Operands(op), emitter(emitter), frame(frame), nest(emitter.getNest()),
      op(op), target(target), layout(*this), lanes(target.getLanes(real)),
      panelVectors(target.registers / 8),
      scratch(frame.getOwnScratch(layout.bytes)),
      zero(nest.getBuilder().number(0, real).splat(lanes)) {
  for (Layout::Staged *staged : {&layout.keys, &layout.values})
    staged->columns.pitch = staged->rows.pitch * panelVectors * lanes;
}

void TrainedAttentionGenerator::forEachBlock(
    Size extent, int64_t size, function_ref<void(Size, int64_t)> body) {
  if (extent.isConstant())
    return nest.blockLoop(extent.getValue(), size, body);
  Size whole = floorDiv(extent, size);
  nest.loop(whole, [&](Size i) { body(i * size, size); });
  nest.loop(whole * size, extent, extent, [&](Size i) { body(i, 1); });
}

void TrainedAttentionGenerator::multiply(const Matrix &result, bool adds,
                                         Size rows, Size vectors, Size depth,
                                         function_ref<Size(Size, Size)> left,
                                         function_ref<Size(Size, Size)> right) {
  forEachBlock(vectors, panelVectors, [&](Size vector, int64_t count) {
    forEachBlock(rows, target.getTileRows(count), [&](Size row, int64_t tall) {
      Vals sums = multiplyTile(
          nest, depth, count, Vals(tall * count, zero),
          [&](int64_t i, Size k) { return load(left(row + i, k)); },
          [&](Size k, int64_t v) {
            return load(right(k, vector + v) + nest.lane(lanes));
          });
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        Size slot = result.at(row + i / count, inVector(vector + i % count));
        store(slot, adds ? load(slot) + sums[i] : sums[i]);
      }
    });
  });
}

void TrainedAttentionGenerator::clear(const Matrix &matrix, Size first,
                                      Size end) {
  nest.loop(first, end, end, [&](Size row) {
    nest.vectorLoop(matrix.pitch, lanes,
                    [&](Size k) { store(matrix.at(row, k), zero); });
  });
}

void TrainedAttentionGenerator::stageRows(const Matrix &matrix, Value source,
                                          Size first, Size count, Val factor) {
  Shape shape = shapeOf(source);
  nest.loop(count, [&](Size row) {
    if (mod(shape[3], lanes) != 0)
      store(matrix.at(row, inVector(floorDiv(shape[3], lanes))), zero);
    Size position = nest.bindInScope(nest.evaluate(first + row), shape[2]);
    nest.vectorLoop(shape[3], lanes, [&](Size k) {
      Val x = emitter.element(source, {batch, head, position, k}).to(real);
      store(matrix.at(row, k), factor ? x * factor : x);
    });
  });
}

void TrainedAttentionGenerator::stageColumns(const Layout::Staged &staged,
                                             Value source) {
  stageRows(staged.rows, source, 0, keys);
  clear(staged.rows, keys, roundUp(keys, lanes));
  int64_t side = std::min<int64_t>(lanes, 8);
  nest.loop(ceilDiv(keys, lanes), [&](Size vector) {
    nest.loop(ceilDiv(shapeOf(source)[3], side), [&](Size block) {
      for (int64_t part = 0; part < lanes; part += side) {
        Vals square;
        for (int64_t i = part; i < part + side; ++i)
          square.push_back(load(staged.rows.at(
              vector * lanes + i, block * side + nest.lane(side))));
        for (auto [i, line] : llvm::enumerate(transpose(square)))
          store(inPanels(staged.columns, block * side + int64_t(i), vector) +
                    part + nest.lane(side),
                line);
      }
    });
  });
}

void TrainedAttentionGenerator::storeRows(const Matrix &matrix, Size part,
                                          Value model, Size length, Size first,
                                          Size count, Val factor) {
  Shape own = shapeOf(model), shape{own[0], length, own[1], own[3]};
  nest.loop(count, [&](Size row) {
    nest.vectorLoop(shape[3], lanes, [&](Size k) {
      Val x = load(matrix.at(row, k));
      emitter.finishAnchor(
          op, part + linearize(Index{batch, first + row, head, k}, shape),
          factor ? x * factor : x);
    });
  });
}

Val TrainedAttentionGenerator::hasFlaws(const Matrix &matrix, Size count,
                                        Size columns) {
  Vals flaws = nest.loop(count, zero, [&](Size row, const Vals &before) {
    return nest.loop(ceilDiv(columns, lanes), before,
                     [&](Size v, const Vals &sum) {
                       Val x = load(matrix.at(row, inVector(v)));
                       return Vals{sum[0] + (x - x)};
                     });
  });
  return anyLane(ne(flaws[0], 0));
}

Size TrainedAttentionGenerator::countSeen(Size end) {
  if (!isCausal)
    return keys;
  if (!isSpoilt)
    return bindCount(min(end, keys), keys);
  return nest.bindInScope(
      select(isSpoilt, nest.evaluate(keys), nest.evaluate(min(end, keys))),
      keys + 1);
}

Val TrainedAttentionGenerator::exponentiate(Size row, Size position,
                                            Size seen) {
  const Matrix &scores = layout.weights;
  if (bias)
    nest.vectorLoop(keys, lanes, [&](Size k) {
      store(scores.at(row, k),
            load(scores.at(row, k)) +
                emitter.element(bias, {batch, head, position, k}).to(real));
    });
  Val hidden = zero.like(-HUGE_VAL).splat(lanes);
  if (isSpoilt)
    nest.loop(min(position + 1, seen), seen, keys, [&](Size k) {
      store(scores.at(row, k), load(scores.at(row, k)) - HUGE_VAL);
    });
  if (mod(seen, lanes) != 0)
    store(scores.at(row, seen + nest.lane(lanes)), hidden);
  Size vectors = ceilDiv(seen, lanes);
  Val top = emitter.reduceLanes(
      BinaryKind::Max,
      nest.loop(vectors, hidden, [&](Size v, const Vals &most) {
        // This maximum may ignore a NaN, since that score's weight is NaN
        // anyway.
        Val own = load(scores.at(row, inVector(v)));
        return Vals{select(own > most[0], own, most[0])};
      })[0]);
  // Where every key is hidden, the weights are zeros and not NaNs.
  Val origin = select(eq(top, -HUGE_VAL), top.like(0), top);
  Val total = emitter.reduceLanes(
      BinaryKind::Add, nest.loop(vectors, zero, [&](Size v, const Vals &sum) {
        Size slot = scores.at(row, inVector(v));
        Val weight = expOfNonPositive(load(slot) - origin);
        store(slot, weight);
        return Vals{sum[0] + weight};
      })[0]);
  return select(eq(total, 0), total, 1 / total);
}

/// Draws with SplitMix64, and must match the draws in the composite's body.
Val TrainedAttentionGenerator::getDropoutFactors(Size position, Size vector) {
  auto word = [&](uint64_t bits) {
    return nest.getBuilder().integer(int64_t(bits));
  };
  Size first = linearize(Index{batch, head, position, vector * lanes},
                         withSize(shapeOf(query), 3, keys));
  Val step = word(splitMixStep);
  Val x = (emitter.element(draws, {}) + nest.evaluate(first)) * step +
          nest.evaluate(nest.lane(lanes)) * step;
  x = mixBits(x, word,
              [&](Val y, int shift) { return shiftRight(y, word(shift)); });
  constexpr double range = 1 << FLT_MANT_DIG;
  Val drawn = (x.to(DType::Int32) & (range - 1)).to(real),
      chance = emitter.element(keepChance, {});
  return select(drawn < chance * range, (1 / chance).splat(lanes), zero);
}

void TrainedAttentionGenerator::weigh(Size row, Size position,
                                      Size groupVectors) {
  Size seen = countSeen(position + 1);
  Val inverse = exponentiate(row, position, seen);
  nest.loop(ceilDiv(seen, lanes), [&](Size v) {
    Size slot = layout.weights.at(row, inVector(v));
    Val weight = load(slot) * inverse,
        factors = drops ? getDropoutFactors(position, v) : zero.like(1);
    store(slot, weight * factors);
    if (!gradient)
      return;
    slot = layout.ofScores.at(row, inVector(v));
    store(slot, weight * (load(slot) * factors -
                          emitter.element(mean, {batch, head, position, 0})));
  });
  nest.loop(ceilDiv(seen, lanes), groupVectors, groupVectors, [&](Size v) {
    store(layout.weights.at(row, inVector(v)), zero);
    if (gradient)
      store(layout.ofScores.at(row, inVector(v)), zero);
  });
}

void TrainedAttentionGenerator::takeGroup(Size first, Size count) {
  Val factor = emitter.element(scale, {});
  stageRows(layout.queries, query, first, count, factor);
  if (gradient)
    stageRows(layout.gradients, gradient, first, count);
  if (isHeadSpoilt) {
    isSpoilt = isHeadSpoilt | hasFlaws(layout.queries, count, width);
    if (gradient)
      isSpoilt = isSpoilt | hasFlaws(layout.gradients, count, valueWidth);
  }
  Size seen = countSeen(first + count);
  auto vectorsOf = [&](const Matrix &matrix) {
    return [&](Size k, Size vector) { return matrix.at(k, vector * lanes); };
  };
  auto compare = [&](const Matrix &result, const Matrix &rows,
                     const Layout::Staged &staged, Size depth) {
    multiply(
        result, /*adds=*/false, count, ceilDiv(seen, lanes), depth,
        [&](Size row, Size k) { return rows.at(row, k); },
        [&](Size k, Size v) { return inPanels(staged.columns, k, v); });
  };
  // A block of keys stays in the cache, and is summed by itself for accuracy.
  auto mix = [&](const Matrix &factors, const Matrix &rows, Size columns) {
    constexpr int64_t blockKeys = 128;
    clear(layout.mixed, 0, count);
    nest.loop(ceilDiv(seen, blockKeys), [&](Size block) {
      Size start = block * blockKeys;
      multiply(
          layout.mixed, /*adds=*/true, count, ceilDiv(columns, lanes),
          bindCount(min(seen - start, blockKeys), blockKeys),
          [&](Size row, Size k) { return factors.at(row, start + k); },
          [&](Size k, Size v) { return rows.at(start + k, v * lanes); });
    });
  };
  auto addToKeys = [&](const Matrix &result, const Matrix &factors,
                       const Matrix &rows, Size columns) {
    multiply(
        result, /*adds=*/true, seen, ceilDiv(columns, lanes), count,
        [&](Size row, Size k) { return factors.at(k, row); }, vectorsOf(rows));
  };

  compare(layout.weights, layout.queries, layout.keys, width);
  if (gradient)
    compare(layout.ofScores, layout.gradients, layout.values, valueWidth);
  nest.loop(count, [&](Size row) {
    weigh(row, nest.bindInScope(nest.evaluate(first + row), queries),
          ceilDiv(seen, lanes));
  });
  if (!gradient) {
    mix(layout.weights, layout.values.rows, valueWidth);
    return storeRows(layout.mixed, 0, value, queries, first, count);
  }
  addToKeys(layout.ofValues, layout.weights, layout.gradients, valueWidth);
  addToKeys(layout.ofKeys, layout.ofScores, layout.queries, width);
  mix(layout.ofScores, layout.keys.rows, width);
  storeRows(layout.mixed, 0, query, queries, first, count, factor);
}

static Shape getHeads(CompositeOp op) {
  return pick(shapeOf(op.getInputs()[0]), Axes{0, 1});
}

void TrainedAttentionGenerator::generate() {
  Shape heads = getHeads(op);
  Size work = floorDiv(product(heads) * (queries + lanes) * keys *
                           (width + valueWidth + 2 * lanes),
                       gradient ? lanes : 2 * lanes);
  frame.parallelWithScratch(product(heads), work, [&](Size task) {
    Index place =
        delinearize(nest.bind(nest.evaluate(task), product(heads)), heads);
    batch = place[0];
    head = place[1];
    stageColumns(layout.keys, key);
    if (gradient)
      stageColumns(layout.values, value);
    else
      stageRows(layout.values.rows, value, 0, keys);
    if (isCausal && drops)
      isHeadSpoilt = hasFlaws(layout.keys.rows, keys, width) |
                     hasFlaws(layout.values.rows, keys, valueWidth);
    if (gradient) {
      clear(layout.ofKeys, 0, keys);
      clear(layout.ofValues, 0, keys);
    }
    nest.loop(ceilDiv(queries, groupQueries), [&](Size group) {
      Size first = group * groupQueries;
      takeGroup(first,
                bindCount(min(queries - first, groupQueries), groupQueries));
    });
    if (!gradient)
      return;
    Size part = typeOf(query).getNumElements();
    storeRows(layout.ofKeys, part, key, keys, 0, keys);
    storeRows(layout.ofValues, part + typeOf(key).getNumElements(), value, keys,
              0, keys);
  });
}

bool cpu::isTrainedAttention(CompositeOp op) {
  if (op.getName() != droppedAttentionName &&
      op.getName() != attentionGradientName)
    return false;
  // With fewer heads, the expanded composite divides its work among threads
  // better.
  constexpr int64_t leastTasks = 4;
  Operands operands(op);
  return dtypeOf(op) == real &&
         isStatic(Shape{operands.width, operands.valueWidth}) &&
         operands.queries * operands.keys * operands.width *
                 operands.valueWidth !=
             0 &&
         !isKnownLess(product(getHeads(op)), leastTasks);
}

Size cpu::countTrainedAttentionScratch(CompositeOp op) {
  return CpuFrame::countScratch(product(getHeads(op)),
                                Layout(Operands(op)).bytes);
}

void cpu::generateTrainedAttention(ElementEmitter &emitter, CpuFrame &frame,
                                   CompositeOp op, const Target &target) {
  TrainedAttentionGenerator(emitter, frame, op, target).generate();
}
