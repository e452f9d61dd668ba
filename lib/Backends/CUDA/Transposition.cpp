//===- Transposition.cpp - Maps that read across their result's rows ------===//

#include "Generators.h"
#include "braze/Codegen/AccessPattern.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cuda;
using namespace braze::prim;

static bool isLoneMap(exec::KernelOp kernel) {
  return kernel.getOutputs().size() == 1 &&
         llvm::all_of(kernel.getBlock().without_terminator(),
                      [](Operation &op) { return exec::isMapOp(&op); });
}

bool cuda::generateTransposition(ElementEmitter &emitter, CudaFrame &frame) {
  constexpr int64_t side = warpLanes, leastSide = 8;
  if (!isLoneMap(emitter.getKernel()))
    return false;
  Value output = emitter.getKernel().getOutput();
  Shape shape = shapeOf(output);
  Axes axes = axisRange(0, std::ssize(shape));
  AccessPattern pattern(output);
  std::vector<Axes> groups =
      AccessPattern(emitter.getParts().front(), output).groupAxes(axes);
  if (groups.size() < 2 || product(shape) == 0)
    return false;

  // The number of elements whose loads are coalesced if threads run along this
  // group of axes.
  auto countAlong = [&](const Axes &group) {
    int64_t count = 0;
    for (const AccessPattern::Access &access : pattern.getAccesses())
      if (access.strides[group.back()] == 1)
        count += emitter.guess(access.count);
    return count;
  };
  int64_t last = std::ssize(groups) - 1,
          read =
              std::ranges::max_element(groups, {}, countAlong) - groups.begin();
  Shape loops;
  for (const Axes &group : groups)
    loops.push_back(product(pick(shape, group)));
  if (countAlong(groups[read]) <= countAlong(groups[last]) ||
      2 * countAlong(groups[read]) < emitter.guess(product(shape)) ||
      std::min(emitter.guess(loops[read]), emitter.guess(loops[last])) <
          leastSide)
    return false;

  LoopNest &nest = emitter.getNest();
  ThreadBlock &threads = frame.getThreads();
  Shape grid = loops;
  for (int64_t axis : {read, last})
    grid[axis] = ceilDiv(loops[axis], side);
  Index tile = frame.claimGrid(grid);
  // Narrow elements are spaced 4 bytes apart, so that no two share a bank's
  // word.
  DType dtype = dtypeOf(output);
  int64_t spacing = std::max<int64_t>(4 / getInfo(dtype).bytes, 1);
  // Runs over the tile with neighbouring threads along `inner`. The padding of
  // its rows in shared memory spreads a column over the banks.
  auto visit = [&](int64_t outer, int64_t inner, const auto &body) {
    threads.forEachInTile(
        {side, side}, {tile[outer] * side, tile[inner] * side},
        {loops[outer], loops[inner]},
        [&](const Index &inTile, const Index &place) {
          Index position =
              withSize(withSize(tile, outer, place[0]), inner, place[1]);
          body(reshapeIndex(position, loops, shape),
               (inTile[inner == last] * (side + 1) + inTile[inner != last]) *
                   spacing);
        });
  };
  Value shared = threads.allocateShared(side * (side + 1) * spacing *
                                        getInfo(dtype).bytes);
  visit(last, read, [&](const Index &index, Size offset) {
    nest.store(shared, offset, emitter.element(output, index));
  });
  threads.barrier();
  visit(read, last, [&](const Index &index, Size offset) {
    emitter.storeOutput(index, nest.load(shared, dtype, offset));
  });
  return true;
}
