//===- Columns.cpp - Reductions that stream whole rows --------------------===//

#include "Columns.h"

#include "Generators.h"
#include "braze/Codegen/AccessPattern.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

ColumnReducer::ColumnReducer(ElementEmitter &emitter, BinaryKind kind,
                             DType dtype, bool isLong, Size columns,
                             int64_t mostTotals)
    : emitter(emitter), kind(kind), dtype(dtype),
      totalType(isLong ? DType::Float64 : dtype), columns(columns),
      mostTotals(mostTotals), lanes(emitter.getLanes()) {
  // A vector as wide as a cache line reads that line only once.
  if (columns.isConstant())
    lanes = std::max(lanes, std::min<int64_t>(2 * lanes, 16));
  constexpr int64_t mostColumns = 1024, mostElements = 4096;
  blockVectors = std::min(mostColumns, mostElements / mostTotals) / lanes;
}

Size ColumnReducer::countBlocks() const {
  return LoopNest::countBlocks(columns, lanes, blockVectors);
}

void ColumnReducer::reduce(Size block, Size rows, Size totalCount, Step step,
                           Finish finish) {
  // More streams than this would evict each other, if rows are 4 KB apart.
  constexpr int64_t rowsAtOnce = 4;
  LoopNest &nest = emitter.getNest();
  int64_t pitch = (blockVectors + 1) * lanes;
  Value totals = nest.getBuilder().allocateLocal(totalType, mostTotals * pitch);
  auto forEachTotal = [&](function_ref<void(Size, Size, Size)> body) {
    nest.loop(0, totalCount, mostTotals, [&](Size total) {
      nest.vectorLoop(columns, lanes, blockVectors, block, [&](Size column) {
        body(total, column,
             total * pitch + column - block * blockVectors * lanes);
      });
    });
  };
  auto addRows = [&](Size first, int64_t count) {
    forEachTotal([&](Size total, Size column, Size slot) {
      Val part;
      for (int64_t i = 0; i < count; ++i)
        part = step(part, total, first + i, column);
      nest.store(totals, slot,
                 emitter.combine(kind, nest.load(totals, totalType, slot),
                                 part.to(totalType)));
    });
  };

  forEachTotal([&](Size, Size, Size slot) {
    nest.store(totals, slot, emitter.identity(kind, totalType));
  });
  Size groups = floorDiv(rows, rowsAtOnce);
  nest.loop(groups, [&](Size i) { addRows(i * rowsAtOnce, rowsAtOnce); });
  nest.loop(mod(rows, rowsAtOnce),
            [&](Size i) { addRows(groups * rowsAtOnce + i, 1); });
  forEachTotal([&](Size total, Size column, Size slot) {
    finish(total, column, nest.load(totals, totalType, slot).to(dtype));
  });
}

bool cpu::generateColumns(ElementEmitter &emitter) {
  // Fewer rows are summed in registers.
  constexpr int64_t leastRows = 16, mostNarrowRows = 512, leastColumns = 4;
  exec::KernelOp kernel = emitter.getKernel();
  auto reductions = kernel.getOps<ReduceOp>();
  if (!llvm::hasSingleElement(reductions) || !kernel.getOps<GatherOp>().empty())
    return false;
  ReduceOp op = *reductions.begin();
  Shape shape = shapeOf(op.getInput()), result = shapeOf(op);
  Axes axes = op.getAxes().vec(), kept = otherAxes(axes, std::ssize(shape)),
       spread = nonUnitAxes(shape), order = invertPermutation(join(kept, axes));
  AccessPattern pattern(op.getInput());
  Shape loops = pattern.mergeAxes(kept), depth = pattern.mergeAxes(axes);
  if (spread.empty() || llvm::is_contained(axes, spread.back()) ||
      product(result) == 0 ||
      product(result) !=
          typeOf(emitter.getParts().front().value).getNumElements() ||
      emitter.guess(product(depth)) < leastRows ||
      emitter.guess(loops.back()) < leastColumns)
    return false;

  bool isLong = op.getKind() == BinaryKind::Add && isFloat(dtypeOf(op)) &&
                !emitter.getRanges().isAtMost(product(depth), mostNarrowRows);
  ColumnReducer reducer(emitter, op.getKind(), dtypeOf(op), isLong,
                        loops.back());
  int64_t last = std::ssize(loops) - 1;
  Shape tasks = withSize(loops, last, reducer.countBlocks());
  emitter.getFrame().parallel(
      product(tasks), emitter.estimateWork(), [&](Size task) {
        Index place = delinearize(task, tasks);
        auto locate = [&](Size column) {
          return reshapeIndex(withSize(place, last, column), loops, result);
        };
        reducer.reduce(
            place.back(), product(depth), 1,
            [&](Val part, Size, Size row, Size column) {
              Index inner = reshapeIndex(delinearize(row, depth), depth,
                                         pick(shape, axes));
              Val next = emitter.element(
                  op.getInput(), pick(join(locate(column), inner), order));
              return part ? emitter.combine(op.getKind(), part, next) : next;
            },
            [&](Size, Size column, Val total) {
              emitter.finishAnchor(op, locate(column), total);
            });
      });
  emitter.recordSteps();
  return true;
}
