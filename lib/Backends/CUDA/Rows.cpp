//===- Rows.cpp - Reductions and scans by teams of threads ----------------===//

#include "Generators.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

/// The threads for each row; 1 where the general generator does as well.
static int64_t chooseTeam(ReduceOp op) {
  // A GPU wants about this many threads, each with a few elements.
  constexpr int64_t enoughThreads = int64_t(1) << 15, elementsPerThread = 4;
  Size rows = op.getType().getNumElements(),
       length = product(pick(shapeOf(op.getInput()), op.getAxes()));
  bool hasFewRows = guess(op, rows) * warpLanes < enoughThreads;
  // With one thread for each column of a matrix, the loads are already
  // coalesced.
  if (!reducesRows(op) && (guess(op, rows) >= enoughThreads / 4 ||
                           guess(op, length) < 2 * warpLanes))
    return 1;
  if (length.isConstant()
          ? length.getValue() >=
                (hasFewRows ? 1 : 2 * elementsPerThread) * blockThreads
          : rows.isConstant() && hasFewRows)
    return blockThreads;
  return std::min<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(
                               guess(op, length) / elementsPerThread, 1)),
                           warpLanes);
}

bool cuda::generateRows(ElementEmitter &emitter, CudaFrame &frame) {
  exec::KernelOp kernel = emitter.getKernel();
  auto reductions = llvm::to_vector(kernel.getOps<ReduceOp>());
  if (reductions.empty())
    return false;
  Size rows = reductions.front().getType().getNumElements();
  int64_t team = chooseTeam(reductions.front());
  Value output = kernel.getOutput();
  Shape shape = shapeOf(output);
  // The output is a row, or one element, for each row of every reduction.
  size_t rank = 0;
  while (rank < shape.size() &&
         product(ArrayRef(shape).take_front(rank)) != rows)
    ++rank;
  Shape outer = ArrayRef(shape).take_front(rank),
        inner = ArrayRef(shape).drop_front(rank);
  if (team == 1 || product(shape) == 0 || product(outer) != rows ||
      llvm::any_of(reductions, [&](ReduceOp op) {
        return op.getType().getNumElements() != rows;
      }))
    return false;

  // A team past the last row repeats that row, since its warp waits for it.
  LoopNest &nest = emitter.getNest();
  ThreadBlock &threads = frame.getThreads();
  int64_t teams = blockThreads / team;
  Size wanted = frame.claimBlocks(ceilDiv(rows, teams)) * teams +
                floorDiv(threads.getThread(), team);
  Index row = delinearize(nest.bindClamped(nest.evaluate(wanted), rows), outer);
  Size member = mod(threads.getThread(), team);
  emitter.setTeam({member, team, [&](BinaryKind kind, Val x) {
                     return threads.reduce(x, team, [&](Val a, Val b) {
                       return emitter.combine(kind, a, b);
                     });
                   }});
  // The reductions depend only on the row, so they are hoisted out of this
  // branch and loop.
  nest.within(wanted, rows, [&](Size) {
    nest.stridedLoop(member, team, product(inner), [&](Size column) {
      Index index = join(row, delinearize(column, inner));
      emitter.storeOutput(index, emitter.element(output, index));
    });
  });
  return true;
}

void cuda::generateReducedParts(ElementEmitter &emitter, CudaFrame &frame,
                                CompositeOp op) {
  LoopNest &nest = emitter.getNest();
  ThreadBlock &threads = frame.getThreads();
  auto whole = cast<ReduceOp>(
      op.getBody().front().getTerminator()->getOperand(0).getDefiningOp());
  Value input = op.getInputs()[0];
  Shape result = shapeOf(op), shape = shapeOf(input);
  Axes axes = whole.getAxes().vec();
  for (int64_t &axis : axes)
    --axis;
  Axes order =
      invertPermutation(join(otherAxes(axes, std::ssize(shape)), axes));
  Shape terms = pick(shape, axes);
  int64_t team = matchSize(op.getInputs()[1])->getValue();
  BinaryKind kind = whole.getKind();
  DType dtype = dtypeOf(op), wide = kind == BinaryKind::Add && isFloat(dtype)
                                        ? DType::Float64
                                        : dtype;

  auto combine = [&](Val a, Val b) { return emitter.combine(kind, a, b); };
  auto reducePart = [&](const Index &index, Size member) {
    Index kept = ArrayRef(index).drop_front();
    return nest.stridedLoop(
        index[0] * team + member, result[0].getValue() * team, product(terms),
        emitter.identity(kind, wide), [&](Size i, const Vals &total) {
          Index source = pick(join(kept, delinearize(i, terms)), order);
          return Vals{
              combine(total[0], emitter.element(input, source).to(wide))};
        })[0];
  };
  if (team == 1)
    return frame.parallel(product(result), 0, [&](Size task) {
      Index index = delinearize(task, result);
      emitter.finishAnchor(op, index, reducePart(index, 0).to(dtype));
    });
  Index index = frame.claimGrid(result);
  Val total =
      threads.reduce(reducePart(index, threads.getThread()), team, combine);
  nest.when(eq(nest.evaluate(threads.getThread()), 0),
            [&] { emitter.finishAnchor(op, index, total.to(dtype)); });
}

bool cuda::generateScan(ElementEmitter &emitter, CudaFrame &frame) {
  // Short lines, or many, are better off with a thread each.
  constexpr int64_t leastLength = 64, mostLines = 4096;
  auto op = llvm::dyn_cast_if_present<ScanOp>(emitter.getKernel().getRoot());
  if (!op)
    return false;
  auto axis = int64_t(op.getAxis());
  Shape lines = withSize(shapeOf(op), axis, 1);
  Size length = shapeOf(op)[axis];
  if (guess(op, length) < leastLength ||
      guess(op, product(lines)) > mostLines || product(lines) == 0)
    return false;

  LoopNest &nest = emitter.getNest();
  ThreadBlock &threads = frame.getThreads();
  Index line = frame.claimGrid(lines);
  auto combine = [&](Val a, Val b) {
    return emitter.combine(op.getKind(), a, b);
  };
  Val identity = emitter.identity(op.getKind(), getScanType(op));
  nest.loop(ceilDiv(length, blockThreads), identity,
            [&](Size step, const Vals &before) {
              Size wanted = step * blockThreads + threads.getThread();
              Val position = nest.evaluate(wanted);
              Val own = emitter.element(
                  op.getInput(),
                  withSize(line, axis, nest.bindClamped(position, length)));
              auto [running, whole] =
                  threads.scan(select(position < nest.evaluate(length),
                                      own.to(getScanType(op)), identity),
                               combine);
              Val result = combine(before[0], running).to(dtypeOf(op));
              nest.within(wanted, length, [&](Size i) {
                emitter.storeOutput(withSize(line, axis, i), result);
              });
              return Vals{combine(before[0], whole)};
            });
  return true;
}
