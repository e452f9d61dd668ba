//===- PanelProduct.cpp - Rows times quantized or grouped weights ---------===//
//
// A task multiplies a block of rows by one panel, in tiles that stay in
// registers. Each group of terms is summed by itself, in integers if the codes
// are, and is then scaled and added to the tile's totals. One row and many read
// the same layout, and differ only in the height of a tile.
//
//===----------------------------------------------------------------------===//

#include "Generators.h"
#include "IntegerDots.h"
#include "RegisterTile.h"
#include "TileChoices.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
/// Each group's step is divided by this, and the final scale multiplied by it,
/// so that the running totals stay small.
constexpr double stepUnit = 256;

/// The composite's operands, and its sizes.
struct Operands {
  explicit Operands(CompositeOp op);

  Value rowScales, rowCodes, rowSums, codes, scales, steps, zeros, ends;
  int64_t bits, depth, columns, width;
  Size rows, matrices;
};

class PanelProductGenerator : Operands {
public:
  PanelProductGenerator(ElementEmitter &emitter, CompositeOp op,
                        const Target &target);

  void generate();

private:
  /// The index of a packed operand's element in the task's panel.
  Index inPanel(const Index &rest) const {
    return join(ends ? Index{matrix, panel} : Index{panel}, rest);
  }
  Size inVector(int64_t vector) const {
    return vector * lanes + nest.lane(lanes);
  }
  /// The codes of a vector of columns, which start at `word` of the depth.
  Val loadCodes(Size word, int64_t vector);
  /// The four bytes of a row's codes from `term` on, in every word of a vector.
  Val loadTerms(Size row, Size group, Size term);
  /// Prefetches `distance` bytes ahead of the `count` elements at `index`.
  void prefetch(Value operand, const Index &index, int64_t count,
                int64_t distance);

  // Each gives the sums of one group, row by row.
  Vals sumBytes(const Index &tile, Size group);
  Vals sumNibbles(const Index &tile, Size group);
  /// For a left side of int16.
  Vals sumWideNibbles(const Index &tile, Size group);
  /// Adds the products of `right` with each row's word from `term` on.
  void addWord(const Index &tile, Size group, Size term, const Vals &right,
               Vals &sums);

  void addFloats(const Index &tile);
  void addIntegers(const Index &tile);
  void multiplyRows(Size first, Size end);
  void finishRows(Size first, Size count);
  void clearTotals(int64_t height);

  ElementEmitter &emitter;
  LoopNest &nest;
  CodeBuilder &builder;
  CompositeOp op;
  const Target &target;
  int64_t lanes, vectors, tileRows;
  Value totals;
  Size matrix, panel;
};
} // namespace

Operands::Operands(CompositeOp op) {
  DequantizeOp packed = *op.getOps<DequantizeOp>().begin();
  size_t leftCount =
      cast<mlir::BlockArgument>(packed.getCodes()).getArgNumber();
  SmallVector<Value *> places{&rowScales, &rowCodes, &rowSums};
  places.resize(leftCount);
  if (leftCount == 1)
    places = {&rowCodes};
  places.append({&codes, &scales, &steps, &zeros});
  places.resize(leftCount + packed->getNumOperands());
  places.push_back(&ends);
  for (auto [place, input] : llvm::zip(places, op.getInputs()))
    *place = input;

  Shape shape = shapeOf(packed);
  bits = packed.getBits();
  depth = shape[shape.size() - 2].getValue();
  columns = shape.back().getValue();
  width = shapeOf(codes)[shape.size()].getValue();
  rows = shapeOf(op)[0];
  matrices = ends ? shape[0] : 1;
}

PanelProductGenerator::PanelProductGenerator(ElementEmitter &emitter,
                                             CompositeOp op,
                                             const Target &target)
    : Operands(op), emitter(emitter), nest(emitter.getNest()),
      builder(nest.getBuilder()), op(op), target(target),
      lanes(target.getLanes(real)), vectors(width / lanes) {
  // Besides the sums, registers hold the panel's weights, a word of the left
  // side, a product, and the mask for nibbles.
  int64_t spare = target.registers - vectors - 3;
  tileRows = std::clamp<int64_t>(spare / vectors, 1, 6);
  totals = builder.allocateLocal(real, tileRows * width);
}

Val PanelProductGenerator::loadCodes(Size word, int64_t vector) {
  int64_t bytes = shapeOf(codes).back().getValue();
  return builder.load(
      emitter.addressOf(codes, inPanel({word, vector * lanes, 0})),
      dtypeOf(codes), lanes * bytes);
}

Val PanelProductGenerator::loadTerms(Size row, Size group, Size term) {
  Val word = builder.load(emitter.addressOf(rowCodes, {row, group, term}),
                          DType::Int32);
  return regroup(word.splat(lanes), dtypeOf(rowCodes));
}

void PanelProductGenerator::prefetch(Value operand, const Index &index,
                                     int64_t count, int64_t distance) {
  Value start = emitter.addressOf(operand, inPanel(index));
  for (int64_t offset = 0; offset < count * getInfo(dtypeOf(operand)).bytes;
       offset += exec::bufferAlignment)
    builder.prefetch(builder.advance(start, DType::Int8, distance + offset));
}

void PanelProductGenerator::addWord(const Index &tile, Size group, Size term,
                                    const Vals &right, Vals &sums) {
  Val *sum = sums.begin();
  for (Size row : tile) {
    Val left = loadTerms(row, group, term);
    for (Val own : right) {
      *sum = addProducts(target, *sum, own, left);
      ++sum;
    }
  }
}

Vals PanelProductGenerator::sumBytes(const Index &tile, Size group) {
  constexpr int64_t unrolled = 4;
  int64_t words = DequantizeOp::getGroupTerms(bits) / 2;
  Vals zeroed(tile.size() * vectors,
              builder.integer(0, DType::Int32).splat(lanes));
  return nest.loop(words / unrolled, zeroed, [&](Size step, Vals sums) {
    Size first = step * unrolled;
    prefetch(codes, {group * words + first, 0, 0}, unrolled * width * 2,
             bytesInFlight);
    for (int64_t i = 0; i < unrolled; ++i) {
      Vals right;
      for (int64_t v = 0; v < vectors; ++v)
        right.push_back(
            loadCodes(group * words + first + i, v).to(DType::Int16));
      addWord(tile, group, (first + i) * 2, right, sums);
    }
    return sums;
  });
}

/// Without VNNI, the sums are int16. That holds 16 products of a nibble and a
/// byte without overflow.
Vals PanelProductGenerator::sumNibbles(const Index &tile, Size group) {
  int64_t words = DequantizeOp::getGroupTerms(bits) / 8;
  Val zero = builder.integer(0, DType::Int32).splat(lanes);
  Vals zeroed(tile.size() * vectors,
              target.hasVnni ? zero : regroup(zero, DType::Int16));
  auto step = [&](Size i, Vals sums) {
    prefetch(codes, {group * words + i, 0, 0}, width * 4, bytesInFlight);
    for (int64_t half : {0, 1}) {
      Vals right;
      for (int64_t v = 0; v < vectors; ++v) {
        Val pairs = regroup(loadCodes(group * words + i, v), DType::Int16);
        right.push_back(
            regroup(shiftRight(pairs, pairs.like(double(4 * half))) & 0x0f0f,
                    DType::UInt8));
      }
      addWord(tile, group, i * 8 + half * 4, right, sums);
    }
    return sums;
  };
  Vals sums = nest.loop(words, zeroed, step,
                        /*mostUnrolled=*/tile.size() == 1 ? words : 1);
  if (!target.hasVnni)
    for (Val &sum : sums)
      sum = addProducts(target, zero, sum, sum.like(1).splat(2 * lanes));
  return sums;
}

Vals PanelProductGenerator::sumWideNibbles(const Index &tile, Size group) {
  int64_t words = DequantizeOp::getGroupTerms(bits) / 8;
  Vals zeroed(tile.size() * vectors,
              builder.integer(0, DType::Int32).splat(lanes));
  return nest.loop(words, zeroed, [&](Size i, Vals sums) {
    prefetch(codes, {group * words + i, 0, 0}, width * 4, bytesInFlight);
    for (int64_t nibble = 0; nibble < 4; ++nibble) {
      Vals right;
      for (int64_t v = 0; v < vectors; ++v) {
        Val fours = regroup(loadCodes(group * words + i, v), DType::Int16);
        right.push_back(shiftRight(fours, fours.like(double(4 * nibble))) & 15);
      }
      addWord(tile, group, i * 8 + nibble * 2, right, sums);
    }
    return sums;
  });
}

void PanelProductGenerator::addIntegers(const Index &tile) {
  nest.loop(shapeOf(rowCodes)[1], [&](Size group) {
    for (Value operand : {steps, zeros})
      if (operand)
        prefetch(operand, {group, 0}, width, bytesInFlight / 8);
    Vals sums = bits == 8 ? sumBytes(tile, group)
                : dtypeOf(rowCodes) == DType::Int8
                    ? sumNibbles(tile, group)
                    : sumWideNibbles(tile, group);
    for (int64_t v = 0; v < vectors; ++v) {
      auto ofGroup = [&](Value operand) {
        Val x = emitter.element(operand, inPanel({group, inVector(v)}));
        return x.getDType() == real ? x : x.to(DType::Int32).to(real);
      };
      Val step = ofGroup(steps) *
                 (1 / (stepUnit * double(getHighest(dtypeOf(rowCodes))))),
          shift = zeros ? ofGroup(zeros) * (-1.0 / DequantizeOp::zeroFractions)
                        : Val();
      for (auto [i, row] : llvm::enumerate(tile)) {
        Val sum = sums[i * vectors + v].to(real);
        if (shift)
          sum = multiplyAdd(shift, emitter.element(rowSums, {row, group}), sum);
        Size slot = int64_t(i) * width + inVector(v);
        nest.store(totals, slot,
                   multiplyAdd(sum * step,
                               emitter.element(rowScales, {row, group}),
                               nest.load(totals, real, slot)));
      }
    }
  });
}

void PanelProductGenerator::addFloats(const Index &tile) {
  constexpr int64_t groupTerms = 256;
  nest.blockLoop(depth, groupTerms, [&](Size first, int64_t count) {
    Vals sums = multiplyTile(
        nest, count, vectors,
        Vals(tile.size() * vectors, builder.number(0, real).splat(lanes)),
        [&](int64_t i, Size k) {
          return emitter.element(rowCodes, {tile[i], first + k});
        },
        [&](Size k, int64_t v) {
          if (v == 0)
            prefetch(codes, {first + k, 0}, width, bytesInFlight);
          return emitter.element(codes, inPanel({first + k, inVector(v)}))
              .to(real);
        });
    for (auto [i, sum] : llvm::enumerate(sums)) {
      Size slot = inVector(int64_t(i));
      nest.store(totals, slot, nest.load(totals, real, slot) + sum);
    }
  });
}

void PanelProductGenerator::clearTotals(int64_t height) {
  for (int64_t i = 0; i < height * vectors; ++i)
    nest.store(totals, inVector(i), builder.number(0, real).splat(lanes));
}

void PanelProductGenerator::finishRows(Size first, Size count) {
  auto finishPanel = [&](Size own, int64_t filled) {
    nest.loop(0, count, tileRows, [&](Size i) {
      Size row = nest.bindInScope(nest.evaluate(first + i), rows);
      nest.vectorLoop(filled, lanes, [&](Size k) {
        Val total = nest.load(totals, real, i * width + k);
        if (scales)
          total = total * (emitter.element(scales, inPanel({k})) * stepUnit);
        emitter.finishAnchor(op, {row, own * width + k}, total);
      });
    });
  };
  choosePanel(nest, panel, columns, width, finishPanel);
}

/// A tile that is taller than what is left repeats its last row.
void PanelProductGenerator::multiplyRows(Size first, Size end) {
  SmallVector<int64_t> heights{1};
  for (int64_t height : {(tileRows + 1) / 2, tileRows})
    if (!emitter.getRanges().isAtMost(rows, heights.back()))
      heights.push_back(height);
  nest.loop(0, ceilDiv(end - first, tileRows), rows + 1, [&](Size number) {
    Size start = first + number * tileRows, count = min(end - start, tileRows);
    chooseHeight(nest, count, heights, [&](int64_t height) {
      Index tile = bindRows(nest, start, height, end, rows);
      clearTotals(height);
      if (scales)
        addIntegers(tile);
      else
        addFloats(tile);
    });
    finishRows(start, count);
  });
}

void PanelProductGenerator::generate() {
  constexpr int64_t leastTiles = 4, mostTiles = 48;
  int64_t rowBytes = depth * getInfo(dtypeOf(rowCodes)).bytes,
          blockRows = tileRows *
                      std::clamp(target.cacheBytes / 2 / (tileRows * rowBytes),
                                 leastTiles, mostTiles);
  Size panels = ceilDiv(columns, width);
  // In a `grouped_matmul`, each group's rows are one block. The 4 extra rows in
  // `work` stand for the time that loading the weights takes.
  Shape tasks{ends ? matrices : ceilDiv(rows, blockRows), panels};
  Size work = (rows + 4) * (columns * depth / (2 * lanes));
  emitter.getFrame().parallel(
      product(tasks), work + emitter.estimateWork(), [&](Size task) {
        Index place = delinearize(task, tasks);
        matrix = place[0];
        panel = place[1];
        if (!ends)
          return multiplyRows(place[0] * blockRows,
                              min((place[0] + 1) * blockRows, rows));
        // The ends are clamped, since this kernel may still run after their
        // check has failed.
        auto findEnd = [&](Size group) {
          return nest.bindClamped(emitter.element(ends, {group}), rows + 1);
        };
        Val before = nest.evaluate(findEnd(max(matrix - 1, 0)));
        Size end = findEnd(matrix);
        multiplyRows(nest.bindInScope(select(eq(nest.evaluate(matrix), 0),
                                             before.like(0), before),
                                      rows + 1),
                     end);
        nest.when(eq(nest.evaluate(matrix + 1), nest.evaluate(matrices)), [&] {
          clearTotals(1);
          nest.loop(end, rows, rows, [&](Size row) { finishRows(row, 1); });
        });
      });
}

void cpu::generatePanelProduct(ElementEmitter &emitter, CompositeOp op,
                               const Target &target) {
  PanelProductGenerator(emitter, op, target).generate();
}
