//===- Maps.cpp - Loops that follow the order of memory -------------------===//

#include "Generators.h"
#include "braze/Codegen/AccessPattern.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

/// Lanes up to this far apart are shuffled out of a few loads.
static constexpr int64_t mostNear = 4;

static bool isFar(Size stride) {
  return !stride.isConstant() || std::abs(stride.getValue()) > mostNear;
}

namespace {
/// Stores one part of the output, in vectors along its last axis. If a large
/// operand is contiguous along another axis, the *cross* axis, both axes are
/// cut into blocks.
class MapGenerator {
public:
  MapGenerator(ElementEmitter &emitter, const OutputPart &part)
      : emitter(emitter), nest(emitter.getNest()), part(part),
        pattern(part, emitter.getKernel().getOutput()),
        shape(shapeOf(part.value)),
        groups(pattern.groupAxes(axisRange(0, std::ssize(shape)))),
        loops(pattern.mergeAxes(axisRange(0, std::ssize(shape)))),
        last(std::ssize(loops) - 1) {}

  void generate(Size work);

private:
  /// Finds a large operand whose stride along the last loop `fits`, and returns
  /// the loop along which its stride is `wanted`.
  std::optional<int64_t> findCross(function_ref<bool(Size)> fits, Size wanted);
  unsigned chooseLanes() const;
  void generateTransposed(int64_t cross, Size work);
  void generateRows(std::optional<int64_t> cross, Size work);
  void store(const Index &position);

  static constexpr int64_t taskElements = 1024;

  ElementEmitter &emitter;
  LoopNest &nest;
  const OutputPart &part;
  AccessPattern pattern;
  Shape shape;
  /// The axes that each loop covers, and its extent.
  std::vector<Axes> groups;
  Shape loops;
  int64_t last;
};
} // namespace

void MapGenerator::store(const Index &position) {
  emitter.storePart(part, reshapeIndex(position, loops, shape));
}

std::optional<int64_t> MapGenerator::findCross(function_ref<bool(Size)> fits,
                                               Size wanted) {
  constexpr int64_t leastExtent = 4, leastShare = 4;
  for (const AccessPattern::Access &access : pattern.getAccesses()) {
    std::optional<Size> along =
        last > 0 ? access.strides[groups.back().back()] : std::nullopt;
    if (!along || !fits(*along) ||
        emitter.guess(access.count) * leastShare <
            emitter.guess(product(shape)))
      continue;
    for (int64_t loop = 0; loop < last; ++loop)
      if (access.strides[groups[loop].back()] == wanted &&
          emitter.guess(loops[loop]) >= leastExtent)
        return loop;
  }
  return std::nullopt;
}

/// Several vectors side by side hide the latency of a long computation, and
/// fill a register with narrow elements.
unsigned MapGenerator::chooseLanes() const {
  constexpr int64_t leastVaryingLength = 1024, mostOps = 100;
  bool hasSums = false, isLong = false, gathers = false;
  int64_t widestBytes = 1, count = 0;
  emitter.getKernel().getBlock().walk([&](Operation *op) {
    hasSums |= isa<MatmulOp, ConvolutionOp>(op);
    isLong |= isElementary(op);
    gathers |= isa<GatherOp, ReduceWindowOp>(op);
    count += op->hasTrait<Elementwise>();
    for (Value operand : op->getOperands())
      widestBytes = std::max(widestBytes, getInfo(dtypeOf(operand)).bytes);
  });
  unsigned lanes = emitter.getLanes();
  // What is left of a row whose length varies is taken one element at a time.
  if (!loops.back().isConstant() &&
      emitter.guess(loops.back()) < leastVaryingLength)
    return hasSums ? 2 * lanes : lanes;
  if (gathers || count > mostOps)
    return lanes;
  if (hasSums || widestBytes == 1)
    return 4 * lanes;
  return isLong || count > 8 ? 2 * lanes : lanes;
}

/// A tile spans a cache line both ways, so no line is needed twice.
void MapGenerator::generateTransposed(int64_t cross, Size work) {
  constexpr int64_t crossTiles = 4, lastTiles = 8;
  int64_t side = std::min<int64_t>(2 * int64_t(emitter.getLanes()), 16);
  // A short cross axis, such as a filter's taps, is merged with the loop that
  // continues it in the operand's memory.
  std::optional<int64_t> outer;
  if (isKnownLess(loops[cross], side))
    outer = findCross(isFar, loops[cross]);
  // `findCross` may have matched another operand, along the cross axis itself.
  if (outer == cross)
    outer.reset();
  Size run = loops[cross] * (outer ? loops[*outer] : 1);
  int64_t rows = side, extent = emitter.guess(run);
  while (rows > 4 && extent % rows * 4 > extent)
    rows /= 2;
  Shape tasks = outer ? withSize(loops, *outer, 1) : loops;
  tasks[cross] = LoopNest::countBlocks(run, rows, crossTiles);
  tasks[last] = LoopNest::countBlocks(loops[last], side, lastTiles);
  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index place = delinearize(task, tasks);
    nest.vectorLoop(run, rows, crossTiles, place[cross], [&](Size tile) {
      int64_t count = nest.countLanes(tile);
      Size first = nest.inLane(tile, 0);
      nest.vectorLoop(loops[last], side, lastTiles, place[last], [&](Size i) {
        auto storeRow = [&](Size row) {
          Index position = withSize(place, last, i);
          position[cross] = first + row;
          if (outer) {
            position[*outer] = floorDiv(first + row, loops[cross]);
            position[cross] = mod(first + row, loops[cross]);
          }
          store(position);
        };
        if (count == rows)
          nest.tileLoop(rows, storeRow);
        else
          nest.loop(count, storeRow);
      });
    });
  });
}

/// A task is a part of a long row, or many short rows.
void MapGenerator::generateRows(std::optional<int64_t> cross, Size work) {
  constexpr int64_t crossRows = 8;
  unsigned lanes = chooseLanes();
  int64_t vectors = taskElements / lanes;
  SmallVector<std::pair<int64_t, int64_t>> blocks;
  if (last > 0)
    blocks.emplace_back(
        last - 1,
        std::max<int64_t>(taskElements / emitter.guess(loops[last]), 1));
  if (cross)
    blocks.emplace_back(*cross, crossRows);
  Shape tasks = loops;
  for (auto [loop, block] : blocks)
    tasks[loop] = ceilDiv(loops[loop], block);
  tasks[last] = LoopNest::countBlocks(loops[last], lanes, vectors);

  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index place = delinearize(task, tasks), position = place;
    auto descend = [&](auto &self, size_t level) -> void {
      if (level == blocks.size())
        return nest.vectorLoop(
            loops[last], lanes, vectors, place[last],
            [&](Size i) { store(withSize(position, last, i)); });
      int64_t loop = blocks[level].first, block = blocks[level].second;
      Size first = place[loop] * block;
      nest.loop(first, block == 1 ? first + 1 : min(first + block, loops[loop]),
                loops[loop], [&](Size i) {
                  position[loop] = i;
                  self(self, level + 1);
                });
    };
    descend(descend, 0);
  });
}

void MapGenerator::generate(Size work) {
  constexpr int64_t mostShortRow = 64;
  if (product(shape) == 0)
    return;
  int64_t length = emitter.guess(loops[last]);
  if (std::optional<int64_t> cross = findCross(isFar, 1);
      cross && length >= mostNear)
    return generateTransposed(*cross, work);
  std::optional<int64_t> cross =
      findCross([](Size stride) { return stride == 1; }, loops[last]);
  generateRows(
      length <= mostShortRow && cross != last - 1 ? cross : std::nullopt, work);
}

bool cpu::generateMaps(ElementEmitter &emitter) {
  exec::KernelOp kernel = emitter.getKernel();
  if (isa_and_present<ScatterOp, ScanOp, SortOp, AssertOp>(kernel.getRoot()))
    return false;
  for (auto reduce : kernel.getOps<ReduceOp>())
    if (reducesLastAxis(reduce) ||
        reduce.getType().getNumElements() !=
            typeOf(emitter.getParts().front().value).getNumElements())
      return false;
  Size work = emitter.estimateWork();
  for (auto composite : kernel.getOps<CompositeOp>())
    for (auto convolution : composite.getOps<ConvolutionOp>())
      work = work + floorDiv(convolution.getType().getNumElements() *
                                 product(getDepthShape(convolution)),
                             int64_t(emitter.getLanes()));
  for (const OutputPart &part : emitter.getParts())
    MapGenerator(emitter, part).generate(std::exchange(work, 0));
  if (kernel.getOps<CompositeOp>().empty())
    emitter.recordSteps();
  return true;
}
