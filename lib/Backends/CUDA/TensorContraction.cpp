//===- TensorContraction.cpp - Matmul and convolution on tensor cores -----===//

#include "Generators.h"
#include "TileSource.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

/// The part of the result that a block computes, and that of each warp.
struct TileShape {
  int64_t rows, columns, warpRows, warpColumns;
};

struct Side {
  TileSource source;
  /// The side's tile in the first stage of shared memory.
  SharedTile tile;
};

/// Shared memory has several *stages*, each with one step of the depth from
/// both sides. The warps multiply one stage while the others are being filled.
class TensorContraction {
public:
  TensorContraction(ElementEmitter &emitter, CudaFrame &frame,
                    const TiledContraction &problem);

  void generate();

private:
  Side makeSide(bool isLeft);
  TileSource::Place locateInImage(Size row, const Index &term, Val isInDepth,
                                  bool isInPieces);
  TileSource::Place locate(bool isLeft, Size position, Size k, int64_t lanes);

  TileSource::Pending fetch(Size step, Size stage);
  Vals multiply(Size stage, Vals sums);
  /// The state is the sums, and then the stage that the step finds its tiles
  /// in.
  Vals takeStep(Size step, Vals state);
  Vals accumulate(const Vals &zeros);
  void finish(const Vals &sums);

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  const TiledContraction &problem;
  DType dtype;
  TileShape shape;
  int64_t stepDepth, stageElements, stages;
  Value memory;
  std::array<Side, 2> sides;
  /// Whether the code is being built for sizes that leave both sides aligned.
  bool assumesAlignment = false;
  /// The block's place in the result, and the warp's in the block.
  Size batch, firstRow, firstColumn, warpRow, warpColumn;
};

} // namespace

/// The bytes of depth in one step, which span all banks of shared memory once.
constexpr int64_t stepBytes = 128;

static TileShape chooseShape(const TiledContraction &problem) {
  constexpr std::array<TileShape, 6> candidates = {{{128, 128, 64, 32},
                                                    {256, 64, 64, 32},
                                                    {128, 64, 32, 32},
                                                    {64, 64, 32, 16},
                                                    {128, 32, 16, 32},
                                                    {32, 64, 16, 16}}};
  // A step's cycles go to its sums, to the lines that it fetches, and to its
  // barrier.
  constexpr double sumsPerCycle = 16, bytesPerCycle = 48, barrierCycles = 150;
  return chooseTile(
      candidates, problem.wantedTile, [&](const TileShape &shape) {
        return std::ceil(problem.guessTiles(shape.rows, shape.columns) /
                         typicalProcessors) *
               (double(shape.rows * shape.columns) / sumsPerCycle +
                double((shape.rows + shape.columns) * stepBytes) /
                    bytesPerCycle +
                barrierCycles);
      });
}

TensorContraction::TensorContraction(ElementEmitter &emitter, CudaFrame &frame,
                                     const TiledContraction &problem)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      threads(frame.getThreads()), problem(problem), dtype(problem.operandType),
      shape(chooseShape(problem)), stepDepth(stepBytes / getInfo(dtype).bytes),
      stageElements((shape.rows + shape.columns) * stepDepth),
      stages(std::min<int64_t>(mostLaunchSharedBytes /
                                   ((shape.rows + shape.columns) * stepBytes),
                               isHalf(dtype) ? 4 : 2)),
      // At the end, the sums reuse the operands' shared memory.
      memory(threads.allocateAtLaunch(
          std::max(stages * stageElements * getInfo(dtype).bytes,
                   SpilledSums::countBytes(shape.rows, shape.columns)))),
      sides{makeSide(true), makeSide(false)} {}

/// A tile's lines run the way that its operand lies in memory.
Side TensorContraction::makeSide(bool isLeft) {
  Value operand = problem.anchor->getOperand(isLeft ? 0 : 1);
  int64_t last = typeOf(operand).getRank() - 1,
          widthAxis = isLeft ? last - 1 : last,
          depthAxis = isLeft ? last : last - 1,
          width = isLeft ? shape.rows : shape.columns;
  Size start = isLeft ? 0 : shape.rows * stepDepth;
  // The rows of a convolution are not an axis of its image.
  bool mayRunAlongWidth =
      !isLeft || (isa<MatmulOp>(problem.op) && !problem.rowShape.empty());
  if (mayRunAlongWidth && !emitter.isContiguousAlong(operand, depthAxis) &&
      emitter.isContiguousAlong(operand, widthAxis))
    return {{emitter, operand, widthAxis,
             isLeft ? problem.rowShape.back() : problem.columns},
            {threads, memory, dtype, stepDepth, width, false, start}};
  return {{emitter, operand, depthAxis, problem.depthShape.back()},
          {threads, memory, dtype, width, stepDepth, true, start}};
}

/// The index in `extents` of the first element of part number `part`.
static Index findPart(Size part, Shape extents, int64_t lanes) {
  if (lanes == 1)
    return delinearize(part, extents);
  extents.back() = floorDiv(extents.back(), lanes);
  Index index = delinearize(part, extents);
  index.back() = index.back() * lanes;
  return index;
}

TileSource::Place TensorContraction::locateInImage(Size row, const Index &term,
                                                   Val isInDepth,
                                                   bool isInPieces) {
  auto op = cast<ConvolutionOp>(problem.op);
  Index pixel = delinearize(row, problem.rowShape);
  Shape image = shapeOf(op.getInput()),
        filter = ArrayRef(problem.depthShape).drop_back();
  auto visit = [&](ArrayRef<Size> tap, Val isInside) -> TileSource::Place {
    Index index{pixel.front()};
    for (size_t i = 0; i < filter.size(); ++i) {
      index.push_back(pixel[i + 1] * op.getStrides()[i] +
                      tap[i] * op.getDilations()[i] - op.getPadding()[i]);
      isInside = isInside & unsignedLess(nest.evaluate(index.back()),
                                         nest.evaluate(image[i + 1]));
    }
    index.push_back(batch * problem.depthShape.back() + term.back());
    return {index, isInside};
  };
  TileSource::Place place = visit(term, isInDepth);
  constexpr DType word = DType::Int32;
  if (!isInPieces || !isKnownLess(product(filter), 32))
    return place;

  // Before the loop, each of the thread's pixels gets a bit for each tap that
  // falls inside the image. A step then tests a pixel in one instruction.
  CodeBuilder &builder = nest.getBuilder();
  auto getBit = [&](Size tap, Val isSet) {
    return select(isSet, 1 << nest.evaluate(tap).to(word),
                  builder.integer(0, word));
  };
  Val taps = nest.memoize(this, row, [&] {
    return nest.at(nest.depthOf(row), [&] {
      Val yes = builder.integer(1, DType::Bool);
      return nest.loop(
          product(filter), builder.integer(0, word),
          [&](Size tap, const Vals &bits) {
            return Vals{
                bits[0] |
                getBit(tap, visit(delinearize(tap, filter), yes).isInside)};
          })[0];
    });
  });
  Size tap = linearize(ArrayRef(term).drop_back(), filter);
  return {place.index, ne(taps & getBit(tap, isInDepth), 0)};
}

/// Of `position` and `k`, the one along the tile's lines is counted in units of
/// `lanes` elements. Past the operand's width, a tile repeats the edge, whose
/// sums are dropped. Past the depth, it is zero.
TileSource::Place TensorContraction::locate(bool isLeft, Size position, Size k,
                                            int64_t lanes) {
  int64_t depthLanes = sides[!isLeft].tile.runsAlongDepth ? lanes : 1,
          widthLanes = lanes / depthLanes;
  position = nest.bindClamped(
      nest.evaluate(floorDiv(isLeft ? firstRow : firstColumn, widthLanes) +
                    position),
      floorDiv(isLeft ? problem.rows : problem.columns, widthLanes));
  Val isInDepth =
      nest.evaluate(k) < nest.evaluate(floorDiv(problem.depth, depthLanes));
  Index term = findPart(k, problem.depthShape, depthLanes);

  if (isa<ConvolutionOp>(problem.op)) {
    if (isLeft)
      return locateInImage(position, term, isInDepth, lanes > 1);
    return {join(term, {batch * problem.columns + position * widthLanes}),
            isInDepth};
  }
  Index matrix = delinearize(batch, problem.batchShape);
  if (isLeft)
    return {join(join(matrix, findPart(position, problem.rowShape, widthLanes)),
                 term),
            isInDepth};
  return {join(join(matrix, term), {position * widthLanes}), isInDepth};
}

TileSource::Pending TensorContraction::fetch(Size step, Size stage) {
  TileSource::Pending pending;
  for (bool isLeft : {true, false}) {
    Side &side = sides[!isLeft];
    Size misalignment = side.source.getMisalignment();
    side.source.copy(
        side.tile + stage * stageElements,
        misalignment == 0 ||
            (assumesAlignment && !isKnownLess(0, misalignment)),
        [&](Size line, Size column, int64_t lanes) {
          return side.tile.runsAlongDepth
                     ? locate(isLeft, line, step * (stepDepth / lanes) + column,
                              lanes)
                     : locate(isLeft, column, step * stepDepth + line, lanes);
        },
        pending);
  }
  threads.commitCopies();
  return pending;
}

Vals TensorContraction::multiply(Size stage, Vals sums) {
  SharedTile left = sides[0].tile + stage * stageElements,
             right = sides[1].tile + stage * stageElements;
  for (int64_t k = 0; k < stepDepth; k += getFragmentDepth(dtype)) {
    SmallVector<Vals> columns;
    for (int64_t i = 0; i < shape.warpColumns; i += 2 * fragmentColumns)
      columns.push_back(right.loadFragments(false, warpColumn + i, k));
    llvm::MutableArrayRef<Val> rest = sums;
    for (int64_t i = 0; i < shape.warpRows; i += fragmentRows) {
      Vals rows = left.loadFragments(true, warpRow + i, k);
      for (const Vals &pair : columns) {
        multiplyFragments(dtype, rows, pair, rest.take_front(2 * fragmentSums));
        rest = rest.drop_front(2 * fragmentSums);
      }
    }
  }
  return sums;
}

Vals TensorContraction::takeStep(Size step, Vals state) {
  Val stage = state.pop_back_val(), last = stage.like(double(stages - 1));
  threads.waitForCopies(stages - 2);
  // After this barrier, every warp is also done with the previous step's stage.
  threads.barrier();
  TileSource::Pending pending =
      fetch(step + stages - 1,
            nest.bind(select(eq(stage, 0), last, stage - 1), stages));
  state = multiply(nest.bind(stage, stages), state);
  TileSource::store(sides[0].tile, pending);
  state.push_back(select(eq(stage, last), stage.like(0), stage + 1));
  return state;
}

Vals TensorContraction::accumulate(const Vals &zeros) {
  nest.loop(stages - 1, [&](Size step) {
    TileSource::store(sides[0].tile, fetch(step, step));
  });
  auto step = [&](Size i, Vals state) { return takeStep(i, std::move(state)); };
  Size steps = ceilDiv(problem.depth, stepDepth);
  Vals state = zeros;
  state.push_back(nest.evaluate(0));
  // Up to this many terms, the sum's rounding error is small compared with that
  // of the operands.
  constexpr int64_t terms = 16 * termsInPiece;
  if (emitter.getRanges().isAtMost(problem.depth, terms))
    return Vals(ArrayRef(nest.loop(steps, state, step)).drop_back());
  return sumInPieces(nest, steps, terms / stepDepth, state, zeros, step);
}

void TensorContraction::finish(const Vals &sums) {
  // The last steps have started copies of zeros.
  threads.waitForCopies(0);
  threads.barrier();
  SpilledSums spilled(threads, memory, shape.columns);
  int64_t count = shape.warpColumns / fragmentColumns * fragmentSums;
  for (int64_t i = 0; i < shape.warpRows / fragmentRows; ++i)
    spilled.store(warpRow + i * fragmentRows, warpColumn,
                  ArrayRef(sums).slice(i * count, count));
  threads.barrier();
  threads.forEachInTile({shape.rows, shape.columns}, {firstRow, firstColumn},
                        {problem.rows, problem.columns},
                        [&](const Index &inTile, const Index &place) {
                          emitter.finishAnchor(
                              problem.anchor->getResult(0),
                              problem.getResultIndex(batch, place[0], place[1]),
                              spilled.load(inTile));
                        });
}

void TensorContraction::generate() {
  Shape grid{problem.batches, ceilDiv(problem.rows, shape.rows),
             ceilDiv(problem.columns, shape.columns)};
  Index place = frame.claimGrid(grid);
  batch = place[0];
  firstRow = place[1] * shape.rows;
  firstColumn = place[2] * shape.columns;
  place = delinearize(
      floorDiv(threads.getThread(), warpLanes),
      Shape{shape.rows / shape.warpRows, shape.columns / shape.warpColumns});
  warpRow = place[0] * shape.warpRows;
  warpColumn = place[1] * shape.warpColumns;

  Vals zeros(shape.warpRows * shape.warpColumns / warpLanes,
             nest.getBuilder().number(0, DType::Float32));
  Size doubt = 0;
  for (const Side &side : sides)
    if (!isKnownLess(0, side.source.getMisalignment()))
      doubt = doubt + side.source.getMisalignment();
  if (doubt == 0)
    return finish(accumulate(zeros));

  // Where the alignment depends on the sizes, there is a loop for either case.
  Val isAligned = eq(nest.evaluate(doubt), 0);
  Vals sums = nest.when(~isAligned, zeros, [&] { return accumulate(zeros); });
  assumesAlignment = true;
  finish(nest.when(isAligned, sums, [&] { return accumulate(zeros); }));
}

void cuda::generateTensorContraction(ElementEmitter &emitter, CudaFrame &frame,
                                     const TiledContraction &problem) {
  TensorContraction(emitter, frame, problem).generate();
}
