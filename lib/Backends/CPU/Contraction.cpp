//===- Contraction.cpp - Register-tiled matmul and convolution ------------===//

#include "Generators.h"
#include "IntegerDots.h"
#include "TileChoices.h"
#include "braze/Codegen/ContractionShape.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;

namespace {
/// The part of the output that one run over `k` keeps in registers.
struct Tile {
  Size batch, panel;
  /// With an unknown number of rows, the last tile repeats its last row.
  Index rows;
  Size firstRow, rowCount;
  int64_t vectors;
  /// Unknown if the number of columns is.
  std::optional<int64_t> columnCount;
  /// The tile's position in its task, and whether it has all `tileRows`.
  Size ordinal;
  bool isWhole;
  /// If the depth is blocked: the current piece of the depth, and the panel's
  /// index in its task.
  Size piece, member;
};

class ContractionGenerator {
public:
  ContractionGenerator(ElementEmitter &emitter, prim::CompositeOp anchor,
                       const Target &target);

  void generate();

private:
  Size countWholeTiles() const;
  void chooseBlocks();
  void generateBlockedTask(Size batch, Size block, Size group);
  void generatePanel(Tile tile, Size block);
  void generateTiles(Tile tile, Size block);
  void generateTile(const Tile &tile);
  /// Sums a part of the depth. Its leading indices are fixed at `outer`, the
  /// next runs over [first, first + count), and the rest run over their whole
  /// axes.
  Vals sum(const Tile &tile, const Index &outer, Size first, Size count);
  void sumInPieces(const Tile &tile);
  /// Adds one piece of a blocked depth to the tile's totals.
  void addPiece(const Tile &tile);
  void spillSums(const Tile &tile, const Vals &sums);
  Vals multiply(const Tile &tile, const Index &k, Vals sums);
  /// Adds the terms of `count` words from `k` on, in int16 and then to `sums`.
  Vals multiplyInShorts(const Tile &tile, Index k, int64_t count, Vals sums);
  void prefetchNextPanel(const Tile &tile, const Index &k);
  void prefetchOwnPanel(const Tile &tile, const Index &k);
  void finish(const Tile &tile);
  void finishInRegisters(const Tile &tile, const Vals &sums);
  /// Loads row `k` of the tile's panel.
  Vals loadColumns(const Tile &tile, const Index &k);
  /// Broadcasts the 32-bit word of quantized inputs at `index` to a whole
  /// vector.
  Val loadWord(Index index);
  Index getPackedIndex(const Tile &tile, const Index &k, Size column) const;

  static constexpr int64_t depthUnroll = 4, mostShortTiles = 2;

  ElementEmitter &emitter;
  LoopNest &nest;
  CodeBuilder &builder;
  prim::CompositeOp anchor;
  const Target &target;
  /// For quantized operands, the depth is counted in 32-bit words of the input.
  ContractionShape problem;
  DType dtype;
  /// The terms in a word; 1 for floats.
  int64_t run;
  /// A type as large as a column's word in the panels.
  DType stored;
  /// Whether the weights are bounded so that two words are summed in int16.
  bool sumsInShorts;
  unsigned lanes;
  int64_t panelWidth, tileRows;
  /// A task is one panel against one block of this many tiles.
  int64_t blockTiles;
  Size blocks;
  /// Whether the panels are likely not in the cache, and so are prefetched.
  bool streamsPanels = false;
  /// Where a block's rows would outgrow the cache, the depth is cut into pieces
  /// of this length. A task is then a group of panels, which share each piece.
  int64_t pieceDepth = 0, pieces = 1, groupPanels = 1;
  /// The offset from a panel's piece to the one that is multiplied next.
  Size nextPanel;
  /// The stack buffer that holds a finished tile for the epilogue.
  Value spill;
  /// The sums of the pieces: of one tile, or of a task's if the depth is
  /// blocked.
  Value totals;
  DType totalType;
};
} // namespace

static ContractionShape inWords(ContractionShape problem, int64_t run) {
  problem.depthShape.back() = floorDiv(problem.depthShape.back(), run);
  problem.depth = product(problem.depthShape);
  return problem;
}

static int64_t countRun(prim::CompositeOp anchor) {
  DType left = prim::dtypeOf(anchor.getInputs()[0]);
  return isFloat(left) ? 1 : 4 / getInfo(left).bytes;
}

ContractionGenerator::ContractionGenerator(ElementEmitter &emitter,
                                           prim::CompositeOp anchor,
                                           const Target &target)
    : emitter(emitter), nest(emitter.getNest()), builder(nest.getBuilder()),
      anchor(anchor), target(target),
      problem(inWords(ContractionShape(anchor), countRun(anchor))),
      dtype(prim::dtypeOf(anchor)), run(countRun(anchor)),
      stored(run == 1   ? prim::dtypeOf(anchor.getInputs()[1])
             : run == 2 ? DType::Int16
                        : DType::Int32),
      sumsInShorts(run == 4 && target.sumsInShorts()),
      lanes(target.getLanes(dtype)),
      panelWidth(prim::shapeOf(anchor.getInputs()[1]).back().getValue() / run),
      // Two words of the panel are in registers at once.
      tileRows(std::max<int64_t>(
          target.getTileRows(panelWidth / lanes) - sumsInShorts, 1)),
      nextPanel(problem.depth * panelWidth),
      spill(builder.allocateLocal(dtype, tileRows * panelWidth)),
      totalType(isLongContraction(dtype, problem.depth) ? DType::Float64
                                                        : dtype) {
  chooseBlocks();
  if (pieces > 1 || totalType != dtype)
    totals = builder.allocateLocal(
        totalType,
        (pieces > 1 ? groupPanels * (blockTiles + mostShortTiles) : 1) *
            tileRows * panelWidth);
}

/// A tile with few accumulators stalls on the latency of each multiply-add. So
/// if few rows are left over, they and the last whole tile make two short
/// tiles.
Size ContractionGenerator::countWholeTiles() const {
  constexpr int64_t sumsInFlight = 8;
  Size tiles = floorDiv(problem.rows, tileRows);
  if (!tiles.isConstant() || tiles == 0)
    return tiles;
  int64_t sums =
      (problem.rows - tiles * tileRows).getValue() * panelWidth / lanes;
  return sums > 0 && sums < sumsInFlight ? tiles - 1 : tiles;
}

/// Each panel passes over a block of rows, which should stay in the cache.
/// Large weights call for few blocks, since each block reads all panels again.
void ContractionGenerator::chooseBlocks() {
  constexpr int64_t mostTiles = 48, mostBlockedTiles = 24, leastTiles = 8,
                    cachedTiles = 16, mostTotals = 16384, enoughTasks = 16;
  int64_t bytes = getInfo(dtype).bytes, cache = target.cacheBytes,
          rowElements = emitter.guess(problem.depthShape.back()),
          tileBytes = std::max<int64_t>(tileRows * rowElements * bytes, 1),
          rows = emitter.guess(problem.rows),
          weights =
              emitter.guess(problem.depth) * emitter.guess(problem.columns);
  bool arePanelsHeavy = weights >= rows * rowElements;
  streamsPanels = arePanelsHeavy || weights * bytes > cache / 2;
  if (arePanelsHeavy && rows <= mostTiles * tileRows)
    blockTiles = mostTiles;
  else if (streamsPanels)
    blockTiles = std::clamp(cache / 2 / tileBytes, leastTiles, mostTiles);
  else
    blockTiles = std::clamp(cache / 4 / tileBytes, leastTiles / 2, cachedTiles);

  int64_t panels = emitter.guess(ceilDiv(problem.columns, panelWidth));
  bool isBlocked =
      problem.depth.isConstant() &&
      problem.depth == problem.depthShape.back() && panels >= 4 &&
      std::min(blockTiles, rows / tileRows) * tileBytes > cache * 7 / 8;
  if (isBlocked)
    blockTiles = mostBlockedTiles;
  Size tiles = countWholeTiles();
  blocks = max(ceilDiv(tiles, blockTiles), 1);
  if (tiles.isConstant())
    blockTiles = max(ceilDiv(tiles, blocks), 1).getValue();
  if (!isBlocked)
    return;

  int64_t longest = std::clamp<int64_t>(
      cache / 2 / (blockTiles * tileRows * bytes), 64, termsInPiece);
  pieces = std::max<int64_t>(ceilDiv(rowElements, longest).getValue(), 2);
  pieceDepth =
      ceilDiv(rowElements, pieces * depthUnroll).getValue() * depthUnroll;
  pieces = ceilDiv(rowElements, pieceDepth).getValue();
  groupPanels = std::clamp<int64_t>(
      std::min(emitter.guess(problem.batches * blocks) * panels / enoughTasks,
               mostTotals / (blockTiles * tileRows * panelWidth)),
      2, 6);
}

void ContractionGenerator::generate() {
  Shape tasks{problem.batches, blocks,
              ceilDiv(problem.columns, groupPanels * panelWidth)};
  // A cycle multiplies two vectors. The 4 extra rows stand for the time that
  // loading the panels takes.
  Size work = floorDiv(problem.batches * (problem.rows + 4) * problem.columns *
                           problem.depth,
                       2 * int64_t(lanes));
  emitter.getFrame().parallel(
      product(tasks), work + emitter.estimateWork(), [&](Size task) {
        Index index = delinearize(task, tasks);
        if (pieces > 1)
          generateBlockedTask(index[0], index[1], index[2]);
        else
          generatePanel({index[0], index[2]}, index[1]);
      });
}

void ContractionGenerator::generateBlockedTask(Size batch, Size block,
                                               Size group) {
  Size panels = ceilDiv(problem.columns, panelWidth),
       first = group * groupPanels, members = min(panels - first, groupPanels);
  nest.vectorLoop(
      groupPanels * (blockTiles + mostShortTiles) * tileRows * panelWidth,
      lanes,
      [&](Size i) { nest.store(totals, i, builder.number(0, totalType)); });
  nest.loop(pieces, [&](Size piece) {
    nest.loop(0, members, groupPanels, [&](Size member) {
      Tile tile{batch, nest.bindInScope(nest.evaluate(first + member), panels)};
      tile.piece = piece;
      tile.member = member;
      // After the group's last panel comes its first, or that of the next
      // group.
      Val isLast = eq(nest.evaluate(member + 1), nest.evaluate(members));
      Val steps =
          select(isLast,
                 select(nest.evaluate(piece) < double(pieces - 1),
                        nest.evaluate(pieceDepth - member * problem.depth),
                        nest.evaluate(problem.depth - piece * pieceDepth)),
                 nest.evaluate(problem.depth));
      nextPanel =
          (nest.bindInScope(steps + nest.evaluate(groupPanels * problem.depth),
                            (groupPanels + 2) * problem.depth) -
           groupPanels * problem.depth + piece * pieceDepth) *
          panelWidth;
      generatePanel(tile, block);
    });
  });
}

void ContractionGenerator::generatePanel(Tile tile, Size block) {
  tile.vectors = panelWidth / lanes;
  std::optional<int64_t> columns = problem.columns.getConstant();
  if (!columns)
    return generateTiles(tile, block);

  choosePanel(nest, tile.panel, *columns, panelWidth,
              [&](Size panel, int64_t count) {
                tile.panel = panel;
                tile.columnCount = count;
                tile.vectors = int64_t(llvm::divideCeil(count, lanes));
                generateTiles(tile, block);
              });
}

void ContractionGenerator::generateTiles(Tile tile, Size block) {
  Size tiles = countWholeTiles(), first = block * blockTiles;
  auto generateRows = [&](Size firstRow, Size count, int64_t height) {
    tile.firstRow = firstRow;
    tile.rowCount = count;
    tile.isWhole = height == tileRows;
    tile.rows.clear();
    for (int64_t i = 0; i < height; ++i) {
      Size row = firstRow + i;
      // The row is bound in this scope, so that its loads are not hoisted to
      // where there may be no rows.
      if (!count.isConstant())
        row = nest.bindInScope(nest.evaluate(min(row, problem.rows - 1)),
                               problem.rows);
      tile.rows.push_back(row);
    }
    generateTile(tile);
  };
  nest.loop(first, min(first + blockTiles, tiles), tiles, {},
            [&](Size i, const Vals &) {
              tile.ordinal = i - first;
              generateRows(i * tileRows, tileRows, tileRows);
              return Vals();
            });

  Size rest = problem.rows - tiles * tileRows;
  if (rest == 0)
    return;
  Val isLast = eq(nest.evaluate(block), nest.evaluate(blocks - 1));
  tile.ordinal = blockTiles;
  if (std::optional<int64_t> count = rest.getConstant())
    return nest.when(isLast, [&] {
      int64_t height = *count > tileRows ? (*count + 1) / 2 : *count;
      nest.blockLoop(*count, height, [&](Size start, int64_t own) {
        tile.ordinal = blockTiles + floorDiv(start, height);
        generateRows(tiles * tileRows + start, own, own);
      });
    });
  // Two tile heights cover any remainder with little wasted work.
  nest.when(isLast, [&] {
    chooseHeight(
        nest, rest, {std::min<int64_t>(tileRows - 1, 2), tileRows - 1},
        [&](int64_t height) { generateRows(tiles * tileRows, rest, height); });
  });
}

Index ContractionGenerator::getPackedIndex(const Tile &tile, const Index &k,
                                           Size column) const {
  return join(delinearize(tile.batch, problem.batchShape),
              {tile.panel, linearize(k, problem.depthShape), column});
}

Val ContractionGenerator::loadWord(Index index) {
  index.back() = index.back() * run + nest.lane(run);
  Val codes = emitter.element(anchor.getInputs()[0], index).splat(run);
  return repeatWord(target, codes);
}

Vals ContractionGenerator::loadColumns(const Tile &tile, const Index &k) {
  Vals right;
  for (int64_t v = 0; v < tile.vectors; ++v) {
    Val vector = emitter.element(
        anchor.getInputs()[1],
        getPackedIndex(tile, k, v * lanes * run + nest.lane(lanes * run)));
    right.push_back(run == 4 ? vector : vector.to(run == 2 ? stored : dtype));
  }
  return right;
}

Vals ContractionGenerator::multiply(const Tile &tile, const Index &k,
                                    Vals sums) {
  Vals right = loadColumns(tile, k);
  Val *sum = sums.begin();
  for (Size row : tile.rows) {
    Index index = problem.getLhsIndex(tile.batch, row, k);
    Val left = run > 1
                   ? loadWord(index)
                   : emitter.element(anchor.getInputs()[0], index).splat(lanes);
    for (Val vector : right) {
      *sum = run > 1 ? addProducts(target, *sum, left, vector)
                     : multiplyAdd(left, vector, *sum);
      ++sum;
    }
  }
  return sums;
}

Vals ContractionGenerator::multiplyInShorts(const Tile &tile, Index k,
                                            int64_t count, Vals sums) {
  std::vector<Index> words;
  std::vector<Vals> right;
  for (; std::ssize(words) < count; k.back() = k.back() + 1)
    right.push_back(loadColumns(tile, words.emplace_back(k)));
  Val *sum = sums.begin();
  for (Size row : tile.rows) {
    Vals shorts(tile.vectors,
                builder.integer(0, DType::Int16).splat(2 * lanes));
    for (auto [word, vectors] : llvm::zip(words, right)) {
      Val left = loadWord(problem.getLhsIndex(tile.batch, row, word));
      for (auto [part, vector] : llvm::zip(shorts, vectors))
        part = addProducts(target, part, left, vector);
    }
    for (Val part : shorts) {
      *sum = addProducts(target, *sum, part, part.like(1).splat(2 * lanes));
      ++sum;
    }
  }
  return sums;
}

/// The tiles of a task each prefetch a part of the next task's panel, so that
/// it arrives evenly while they compute.
void ContractionGenerator::prefetchNextPanel(const Tile &tile, const Index &k) {
  // A lone tile reads its panel as fast as the processor can fetch it anyway.
  int64_t rows = emitter.guess(problem.rows);
  if (!streamsPanels || !tile.isWhole || rows <= tileRows)
    return;
  int64_t tiles = std::clamp<int64_t>(rows / tileRows, 1, blockTiles);
  int64_t line = exec::bufferAlignment / getInfo(stored).bytes;
  int64_t stride = int64_t(llvm::divideCeil(panelWidth, tiles));
  Size step = linearize(k, problem.depthShape) - tile.piece * pieceDepth,
       depth = pieces > 1 ? pieceDepth : problem.depth;
  Size ahead = nextPanel + (tile.ordinal * depth + step) * stride;
  Value panel = emitter.addressOf(anchor.getInputs()[1],
                                  getPackedIndex(tile, Index(k.size(), 0), 0));
  for (int64_t offset = 0; offset < stride * depthUnroll; offset += line)
    builder.prefetch(nest.address(panel, stored, ahead + offset));
}

/// If the number of rows varies, a short tile may be the only one. It would
/// stall on memory unless it prefetched its own panel.
void ContractionGenerator::prefetchOwnPanel(const Tile &tile, const Index &k) {
  if (!streamsPanels || tile.rowCount.isConstant())
    return;
  Value start =
      emitter.addressOf(anchor.getInputs()[1], getPackedIndex(tile, k, 0));
  int64_t bytes = depthUnroll * panelWidth * getInfo(stored).bytes;
  for (int64_t offset = 0; offset < bytes; offset += exec::bufferAlignment)
    builder.prefetch(
        builder.advance(start, DType::Int8, bytesInFlight + offset));
}

Vals ContractionGenerator::sum(const Tile &tile, const Index &outer, Size first,
                               Size count) {
  Shape extents = withSize(problem.depthShape, std::ssize(outer), count);
  Index k = join(outer, Index(extents.size() - outer.size(), 0));
  auto descend = [&](auto &self, size_t level, const Vals &sums) -> Vals {
    Size start = level == outer.size() ? first : 0;
    auto visit = [&](Size i, const Vals &carried) {
      k[level] = start + i;
      if (level + 1 < k.size())
        return self(self, level + 1, carried);
      return sumsInShorts ? multiplyInShorts(tile, k, 1, carried)
                          : multiply(tile, k, carried);
    };
    if (level + 1 < k.size())
      return nest.loop(extents[level], sums, visit);

    Size groups = floorDiv(extents[level], depthUnroll);
    Vals result = nest.loop(groups, sums, [&](Size group, Vals carried) {
      Index place = withSize(k, int64_t(level), start + group * depthUnroll);
      prefetchNextPanel(tile, place);
      prefetchOwnPanel(tile, place);
      for (int64_t i = 0; i < depthUnroll; i += sumsInShorts ? 2 : 1)
        carried =
            sumsInShorts
                ? multiplyInShorts(
                      tile, withSize(place, int64_t(level), place.back() + i),
                      2, carried)
                : visit(group * depthUnroll + i, carried);
      return carried;
    });
    Size done = groups * depthUnroll;
    return nest.loop(
        extents[level] - done, result,
        [&](Size i, const Vals &carried) { return visit(done + i, carried); },
        depthUnroll);
  };
  return descend(descend, outer.size(),
                 Vals(tile.rows.size() * tile.vectors,
                      builder.number(0, dtype).splat(lanes)));
}

void ContractionGenerator::spillSums(const Tile &tile, const Vals &sums) {
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    builder.store(builder.advance(spill, dtype,
                                  i / tile.vectors * panelWidth +
                                      i % tile.vectors * lanes),
                  sums[i]);
}

/// Sums each piece of a long depth in registers, and adds the pieces in
/// float64. The depth is cut along the outermost axis whose single step has at
/// most `termsInPiece` terms.
void ContractionGenerator::sumInPieces(const Tile &tile) {
  ArrayRef<Size> shape = problem.depthShape;
  size_t axis = 0;
  while (!isKnownAtMost(product(shape.drop_front(axis + 1)), termsInPiece))
    ++axis;
  int64_t steps = std::max<int64_t>(
      termsInPiece / emitter.guess(product(shape.drop_front(axis + 1))), 1);
  Shape counts =
      join(shape.take_front(axis).vec(), {max(ceilDiv(shape[axis], steps), 1)});

  // A dynamic depth is often a single piece, which skips the float64 totals.
  Val hasSeveral = nest.evaluate(product(counts)) > 1;
  auto forEachVector = [&](function_ref<void(Size)> body) {
    nest.when(hasSeveral, [&] {
      nest.loop(std::ssize(tile.rows), [&](Size row) {
        for (int64_t v = 0; v < tile.vectors; ++v)
          body(row * panelWidth + v * lanes + nest.lane(lanes));
      });
    });
  };
  forEachVector([&](Size i) {
    nest.store(totals, i, builder.number(0, DType::Float64));
  });
  nest.loop(product(counts), [&](Size piece) {
    Index place = delinearize(piece, counts);
    Size first = place.back() * steps;
    place.pop_back();
    spillSums(tile, sum(tile, place, first, min(shape[axis] - first, steps)));
    forEachVector([&](Size i) {
      nest.store(totals, i,
                 nest.load(totals, DType::Float64, i) +
                     nest.load(spill, dtype, i).to(DType::Float64));
    });
  });
  forEachVector([&](Size i) {
    nest.store(spill, i, nest.load(totals, DType::Float64, i).to(dtype));
  });
}

void ContractionGenerator::addPiece(const Tile &tile) {
  Size first = tile.piece * pieceDepth;
  Vals sums = sum(tile, Index(problem.depthShape.size() - 1, 0), first,
                  min(problem.depth - first, pieceDepth));
  Size place = tile.member * (blockTiles + mostShortTiles) + tile.ordinal;
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    Size slot = (place * tileRows + i / tile.vectors) * panelWidth +
                i % tile.vectors * lanes + nest.lane(lanes);
    Val total = nest.load(totals, totalType, slot) + sums[i].to(totalType);
    nest.store(totals, slot, total);
    sums[i] = total.to(dtype);
  }
  nest.when(eq(nest.evaluate(tile.piece), double(pieces - 1)), [&] {
    spillSums(tile, sums);
    finish(tile);
  });
}

void ContractionGenerator::generateTile(const Tile &tile) {
  if (pieces > 1)
    return addPiece(tile);
  if (totals) {
    sumInPieces(tile);
    return finish(tile);
  }
  Vals sums = sum(tile, {}, 0, problem.depthShape.front());
  // With a shallow depth, spilling the sums would take much of a tile's time.
  constexpr int64_t mostShallowDepth = 256;
  if (emitter.guess(problem.depth) <= mostShallowDepth && tile.columnCount &&
      tile.rowCount.isConstant() && emitter.hasShortEpilogue())
    return finishInRegisters(tile, sums);
  spillSums(tile, sums);
  finish(tile);
}

void ContractionGenerator::finishInRegisters(const Tile &tile,
                                             const Vals &sums) {
  for (int64_t v = 0; v < tile.vectors; ++v) {
    int64_t count = std::min<int64_t>(lanes, *tile.columnCount - v * lanes);
    Size column = tile.panel * panelWidth + v * lanes + nest.lane(count);
    for (auto [i, row] : llvm::enumerate(tile.rows))
      emitter.finishAnchor(anchor,
                           problem.getResultIndex(tile.batch, row, column),
                           sums[i * tile.vectors + v].lanes(0, count));
  }
}

/// The epilogue is a loop over the spilled tile, so however long it is, it is
/// compiled about once and takes no register from the multiplication.
void ContractionGenerator::finish(const Tile &tile) {
  Size firstColumn = tile.panel * panelWidth;
  nest.loop(tile.rowCount, [&](Size row) {
    auto finishAt = [&](Size column) {
      emitter.finishAnchor(
          anchor,
          problem.getResultIndex(tile.batch, tile.firstRow + row, column),
          nest.load(spill, dtype, row * panelWidth + column - firstColumn));
    };
    Size count = tile.columnCount
                     ? Size(*tile.columnCount)
                     : min(problem.columns - firstColumn, panelWidth);
    // Two vectors side by side hide some of a long epilogue's latency.
    nest.vectorLoop(count, tile.columnCount ? 2 * lanes : lanes,
                    [&](Size i) { finishAt(firstColumn + i); });
  });
}

void cpu::generateContraction(ElementEmitter &emitter, prim::CompositeOp anchor,
                              const Target &target) {
  ContractionGenerator(emitter, anchor, target).generate();
}
