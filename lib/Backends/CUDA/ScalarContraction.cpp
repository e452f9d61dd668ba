//===- ScalarContraction.cpp - Tiled products on each thread's FMAs -------===//

#include "Generators.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

/// The part of a product that a block computes in one step. Each thread keeps a
/// part of the sums. Where there are more threads than parts, they form
/// *slices* that divide the depth.
struct TileShape {
  int64_t countSlices() const {
    return blockThreads / (rows / partRows * (columns / partColumns));
  }
  /// In shared memory a side is `[depth, width]`, so that a thread reads its
  /// rows and its columns as vectors. The padding spreads a column over the
  /// banks, and keeps the vectors aligned.
  static int64_t getPitch(int64_t width) {
    return width == 4 ? width : width + 4;
  }
  /// The elements of shared memory. The final sums reuse the operands' space.
  int64_t countShared() const {
    return std::max(depth * (getPitch(rows) + getPitch(columns)),
                    countSlices() * rows * columns);
  }

  int64_t rows, columns, depth;
  int64_t partRows, partColumns;
};

/// How a block's threads fetch one operand's tile: in pieces of `lanes`, side
/// by side along the axis that is contiguous in memory.
struct Side {
  bool isLeft;
  /// The rows (left side) or columns (right side) of the tile, and of the whole
  /// operand.
  int64_t width;
  Size extent;
  bool runsAlongDepth;
  int64_t lanes;
  Value staged;
};

class ScalarContraction {
public:
  ScalarContraction(ElementEmitter &emitter, CudaFrame &frame,
                    const TiledContraction &problem);

  void generate();

private:
  Side describeSide(bool isLeft);
  /// The position and the depth in the tile of each piece that this thread
  /// fetches. The contiguous axis is counted in pieces.
  SmallVector<std::pair<Size, Size>> listPieces(const Side &side) const;
  Vals fetch(Size step);
  Val fetchPiece(const Side &side, Size position, Size k);
  void stage(ArrayRef<Val> pieces);
  Vals multiply(const Vals &sums);
  Vals accumulate(Size firstStep, const Vals &sums);
  void finish(Value shared, const Vals &sums);

  static constexpr int64_t vectorLanes = 4;

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  const TiledContraction &problem;
  DType dtype;
  TileShape tile;
  std::array<Side, 2> sides{};
  /// The block's place in the result, and the thread's in the block.
  Size batch, firstRow, firstColumn, slice, partRow, partColumn;
};

} // namespace

static TileShape chooseShape(const TiledContraction &problem, DType dtype) {
  constexpr std::array<TileShape, 5> candidates = {{{128, 64, 16, 8, 4},
                                                    {64, 64, 16, 4, 4},
                                                    {32, 32, 64, 4, 4},
                                                    {16, 16, 128, 4, 4},
                                                    {4, 16, 256, 4, 4}}};
  // In cycles: a multiprocessor runs a few blocks at once, and each step waits
  // for memory.
  constexpr double residentBlocks = 3, stepLatency = 500,
                   elementsFetchedPerCycle = 8, productsPerCycle = 90;
  return chooseTile(
      candidates, problem.wantedTile, [&](const TileShape &shape) {
        if (shape.countShared() * getInfo(dtype).bytes > mostSharedBytes)
          return HUGE_VAL;
        double waves =
            problem.guessTiles(shape.rows, shape.columns) / typicalProcessors;
        double step =
            double(shape.depth) *
            (double(shape.rows * shape.columns) / productsPerCycle +
             double(shape.rows + shape.columns) / elementsFetchedPerCycle);
        return std::ceil(double(guess(problem.op, problem.depth)) /
                         double(shape.depth)) *
               (std::ceil(waves) * step +
                std::ceil(waves / residentBlocks) * stepLatency);
      });
}

ScalarContraction::ScalarContraction(ElementEmitter &emitter, CudaFrame &frame,
                                     const TiledContraction &problem)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      threads(frame.getThreads()), problem(problem),
      dtype(dtypeOf(problem.op->getResult(0))),
      tile(chooseShape(problem, dtype)) {}

Side ScalarContraction::describeSide(bool isLeft) {
  Value operand = problem.op->getOperand(isLeft ? 0 : 1);
  int64_t last = typeOf(operand).getRank() - 1;
  bool alongDepth =
      emitter.isContiguousAlong(operand, isLeft ? last : last - 1);
  bool alongWidth =
      emitter.isContiguousAlong(operand, isLeft ? last - 1 : last);
  bool isVector = alongDepth ? mod(problem.depthShape.back(), vectorLanes) == 0
                             : alongWidth && !isLeft &&
                                   mod(problem.columns, vectorLanes) == 0;
  return {isLeft, isLeft ? tile.rows : tile.columns,
          isLeft ? problem.rows : problem.columns, alongDepth || !alongWidth,
          isVector ? vectorLanes : 1};
}

SmallVector<std::pair<Size, Size>>
ScalarContraction::listPieces(const Side &side) const {
  int64_t run = (side.runsAlongDepth ? tile.depth : side.width) / side.lanes;
  SmallVector<std::pair<Size, Size>> pieces;
  for (int64_t first = 0; first < side.width * tile.depth / side.lanes;
       first += blockThreads) {
    Size along = mod(threads.getThread(), run),
         across = floorDiv(threads.getThread(), run) + first / run;
    pieces.push_back(side.runsAlongDepth ? std::pair(across, along)
                                         : std::pair(along, across));
  }
  return pieces;
}

/// Past the operand's width, the edge is repeated and its sums are dropped.
/// Past the depth, the piece is zero.
Val ScalarContraction::fetchPiece(const Side &side, Size position, Size k) {
  int64_t depthLanes = side.runsAlongDepth ? side.lanes : 1,
          widthLanes = side.lanes / depthLanes;
  Size origin = side.isLeft ? firstRow : firstColumn;
  position =
      nest.bindClamped(nest.evaluate(floorDiv(origin, widthLanes) + position),
                       floorDiv(side.extent, widthLanes)) *
          widthLanes +
      nest.lane(widthLanes);

  Shape depthShape = problem.depthShape;
  depthShape.back() = floorDiv(depthShape.back(), depthLanes);
  Val wanted = nest.evaluate(k);
  Index term =
      delinearize(nest.bindClamped(wanted, product(depthShape)), depthShape);
  term.back() = term.back() * depthLanes + nest.lane(depthLanes);

  Val piece =
      side.isLeft
          ? emitter.leftFactor(problem.op,
                               problem.getResultIndex(batch, position, 0), term)
          : emitter.rightFactor(
                problem.op, problem.getResultIndex(batch, 0, position), term);
  if (mod(problem.depth, tile.depth) != 0)
    piece = select(wanted < nest.evaluate(product(depthShape)), piece,
                   piece.like(0));
  return piece.splat(side.lanes);
}

Vals ScalarContraction::fetch(Size step) {
  Vals pieces;
  for (const Side &side : sides)
    for (auto [position, k] : listPieces(side))
      pieces.push_back(fetchPiece(
          side, position,
          step * (tile.depth / (side.runsAlongDepth ? side.lanes : 1)) + k));
  return pieces;
}

void ScalarContraction::stage(ArrayRef<Val> pieces) {
  for (const Side &side : sides) {
    for (auto [position, k] : listPieces(side)) {
      Size &spread = side.runsAlongDepth ? k : position;
      spread = spread * side.lanes + nest.lane(side.lanes);
      nest.store(side.staged, k * TileShape::getPitch(side.width) + position,
                 pieces.consume_front().to(dtype));
    }
  }
}

Vals ScalarContraction::multiply(const Vals &sums) {
  constexpr int64_t unroll = 4;
  int64_t slices = tile.countSlices();
  // Neighbouring slices take neighbouring steps, which lie in different banks.
  return nest.unrolledLoop(
      tile.depth / slices, unroll, sums, [&](Size i, Vals carried) {
        auto load = [&](const Side &side, Size first, int64_t count) {
          return nest.load(side.staged, dtype,
                           (i * slices + slice) *
                                   TileShape::getPitch(side.width) +
                               first + nest.lane(count));
        };
        Val columns = load(sides[1], partColumn, tile.partColumns),
            rows = load(sides[0], partRow, tile.partRows);
        for (auto [row, sum] : llvm::enumerate(carried))
          sum = multiplyAdd(rows.lane(row), columns, sum);
        return carried;
      });
}

/// Each step fetches the next one's pieces into registers before it multiplies.
Vals ScalarContraction::accumulate(Size firstStep, const Vals &sums) {
  Size steps = ceilDiv(problem.depth, tile.depth);
  size_t count = sums.size();
  // The state is the sums, and then the pieces that have been fetched.
  auto takeStep = [&](Size step, const Vals &state) {
    ArrayRef<Val> pieces = ArrayRef(state).drop_front(count);
    stage(pieces);
    threads.barrier();
    Vals ahead = steps == 1 ? Vals(pieces) : fetch(step + 1);
    Vals next = multiply(Vals(ArrayRef(state).take_front(count)));
    threads.barrier();
    next.append(ahead);
    return next;
  };
  Vals state = sums;
  state.append(fetch(firstStep));
  if (!isLongContraction(dtype, problem.depth))
    return Vals(ArrayRef(nest.loop(steps, state, takeStep)).take_front(count));
  return sumInPieces(nest, steps, termsInPiece / tile.depth, state, sums,
                     takeStep);
}

/// The sums pass through shared memory, as `[slices, rows, columns]`.
void ScalarContraction::finish(Value shared, const Vals &sums) {
  auto locate = [&](Size ownSlice, Size row, Size column) {
    return (ownSlice * tile.rows + row) * tile.columns + column;
  };
  for (auto [i, sum] : llvm::enumerate(sums))
    nest.store(shared,
               locate(slice, partRow + int64_t(i),
                      partColumn + nest.lane(tile.partColumns)),
               sum);
  threads.barrier();
  threads.forEachInTile(
      {tile.rows, tile.columns}, {firstRow, firstColumn},
      {problem.rows, problem.columns},
      [&](const Index &inTile, const Index &place) {
        auto load = [&](Size each) {
          return nest.load(shared, dtype, locate(each, inTile[0], inTile[1]));
        };
        Vals sum = nest.loop(
            tile.countSlices() - 1, load(0),
            [&](Size i, const Vals &total) {
              return Vals{total[0] + load(i + 1)};
            },
            /*mostUnrolled=*/7);
        emitter.finishAnchor(problem.anchor->getResult(0),
                             problem.getResultIndex(batch, place[0], place[1]),
                             sum[0]);
      });
}

void ScalarContraction::generate() {
  Shape grid{problem.batches, ceilDiv(problem.rows, tile.rows),
             ceilDiv(problem.columns, tile.columns)};
  Index place = frame.claimGrid(grid);
  batch = place[0];
  firstRow = place[1] * tile.rows;
  firstColumn = place[2] * tile.columns;
  place = delinearize(threads.getThread(),
                      Shape{tile.countSlices(), tile.rows / tile.partRows,
                            tile.columns / tile.partColumns});
  slice = place[0];
  partRow = place[1] * tile.partRows;
  partColumn = place[2] * tile.partColumns;

  Value shared =
      threads.allocateShared(tile.countShared() * getInfo(dtype).bytes);
  sides = {describeSide(true), describeSide(false)};
  sides[0].staged = shared;
  sides[1].staged = nest.getBuilder().advance(
      shared, dtype, tile.depth * TileShape::getPitch(tile.rows));

  Vals sums(tile.partRows,
            nest.getBuilder().number(0, dtype).splat(tile.partColumns));
  if (isKnownLess(0, problem.depth)) {
    sums = accumulate(0, sums);
  } else {
    // If the depth is 0, nothing may be fetched. This loop runs at most once,
    // and its index keeps the first fetch from being hoisted out.
    sums = nest.loop(
        0, min(problem.depth, 1), problem.depth, sums,
        [&](Size zero, const Vals &start) { return accumulate(zero, start); });
  }
  finish(shared, sums);
}

void cuda::generateScalarContraction(ElementEmitter &emitter, CudaFrame &frame,
                                     const TiledContraction &problem) {
  ScalarContraction(emitter, frame, problem).generate();
}
