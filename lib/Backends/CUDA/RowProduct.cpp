//===- RowProduct.cpp - A matmul of one row or a few ----------------------===//

#include "Generators.h"
#include "SharedTile.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

namespace {

/// The right side is read once, in vectors along its contiguous axis. A block
/// has a few columns, and *slices* of its threads divide the depth.
class RowProduct {
public:
  RowProduct(ElementEmitter &emitter, CudaFrame &frame,
             const TiledContraction &problem);

  void generate();

private:
  /// A sum for each row, with the lanes of a piece.
  Vals accumulate();
  void finish(const Vals &sums);

  ElementEmitter &emitter;
  CudaFrame &frame;
  LoopNest &nest;
  ThreadBlock &threads;
  const TiledContraction &problem;
  DType dtype;
  int64_t rows, depthLanes = 1, columnLanes = 1;
  /// A block has `members` threads across the columns and `slices` along the
  /// depth.
  int64_t members = blockThreads / warpLanes, slices;
  Size batch, firstColumn, member, slice;
};

} // namespace

RowProduct::RowProduct(ElementEmitter &emitter, CudaFrame &frame,
                       const TiledContraction &problem)
    : emitter(emitter), frame(frame), nest(emitter.getNest()),
      threads(frame.getThreads()), problem(problem),
      dtype(dtypeOf(problem.op->getResult(0))), rows(problem.rows.getValue()) {
  constexpr int64_t sectorBytes = 32;
  Value right = problem.op->getOperand(1);
  int64_t last = typeOf(right).getRank() - 1,
          lanes = getPieceLanes(problem.operandType);
  Size thread = threads.getThread();
  if (emitter.isContiguousAlong(right, last - 1)) {
    depthLanes = mod(problem.depth, lanes) == 0 ? lanes : 1;
    slices = warpLanes;
    member = floorDiv(thread, slices);
    slice = mod(thread, slices);
    return;
  }
  columnLanes = mod(problem.columns, lanes) == 0 ? lanes : 1;
  // Narrower blocks make a larger grid, but each must still read whole sectors.
  int64_t bytes = columnLanes * getInfo(problem.operandType).bytes;
  members = 4 * sectorBytes / bytes;
  while (members * bytes > sectorBytes &&
         problem.guessTiles(rows, members * columnLanes) <
             2 * typicalProcessors)
    members /= 2;
  slices = blockThreads / members;
  member = mod(thread, members);
  slice = floorDiv(thread, members);
}

Vals RowProduct::accumulate() {
  constexpr int64_t unroll = 4;
  Size pieces = floorDiv(problem.depth, depthLanes),
       steps = ceilDiv(pieces, slices);
  Size column = nest.bindClamped(
                    nest.evaluate(floorDiv(firstColumn, columnLanes) + member),
                    floorDiv(problem.columns, columnLanes)) *
                    columnLanes +
                nest.lane(columnLanes);
  Val zero = nest.getBuilder().number(0, dtype).splat(depthLanes * columnLanes);
  // A long sum uses Kahan's method. The state is then the totals, followed by
  // the partial sums.
  bool isLong = isLongContraction(dtype, steps * 4);
  Vals sums = nest.unrolledLoop(
      steps, unroll, Vals(isLong ? 2 * rows : rows, zero),
      [&](Size step, Vals state) {
        Val wanted = nest.evaluate(step * slices + slice);
        Index term{nest.bindClamped(wanted, pieces) * depthLanes +
                   nest.lane(depthLanes)};
        Val right =
            emitter
                .rightFactor(problem.op,
                             problem.getResultIndex(batch, 0, column), term)
                .to(dtype);
        for (int64_t row = 0; row < rows; ++row) {
          Val &sum = state[state.size() - rows + row];
          Val next = multiplyAdd(
              emitter
                  .leftFactor(problem.op, problem.getResultIndex(batch, row, 0),
                              term)
                  .to(dtype),
              right, sum);
          sum = mod(pieces, slices) == 0
                    ? next
                    : select(wanted < nest.evaluate(pieces), next, sum);
          if (isLong)
            carryOver(sum, state[row]);
        }
        return state;
      });
  sums.resize(rows);
  return sums;
}

/// Combines the slices' sums through shared memory, as `[slices, rows,
/// columns]`.
void RowProduct::finish(const Vals &sums) {
  int64_t width = members * columnLanes;
  Value shared =
      threads.allocateShared(slices * rows * width * getInfo(dtype).bytes);
  auto locate = [&](Size ownSlice, Size row, Size column) {
    return (ownSlice * rows + row) * width + column;
  };
  for (auto [row, sum] : llvm::enumerate(sums))
    nest.store(shared,
               locate(slice, int64_t(row),
                      member * columnLanes + nest.lane(columnLanes)),
               emitter.reduceLanes(BinaryKind::Add, sum, columnLanes));
  threads.barrier();
  threads.forEachInTile(
      {rows, width}, {0, firstColumn}, {rows, problem.columns},
      [&](const Index &inTile, const Index &place) {
        Vals total = nest.unrolledLoop(
            slices, 8, nest.getBuilder().number(0, dtype),
            [&](Size i, const Vals &sum) {
              return Vals{sum[0] + nest.load(shared, dtype,
                                             locate(i, inTile[0], inTile[1]))};
            });
        emitter.finishAnchor(problem.anchor->getResult(0),
                             problem.getResultIndex(batch, place[0], place[1]),
                             total[0]);
      });
}

void RowProduct::generate() {
  int64_t width = members * columnLanes;
  Shape grid{problem.batches, ceilDiv(problem.columns, width)};
  Index place = frame.claimGrid(grid);
  batch = place[0];
  firstColumn = place[1] * width;
  finish(accumulate());
}

void cuda::generateRowProduct(ElementEmitter &emitter, CudaFrame &frame,
                              const TiledContraction &problem) {
  RowProduct(emitter, frame, problem).generate();
}
