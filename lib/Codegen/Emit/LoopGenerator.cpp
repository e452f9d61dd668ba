//===- LoopGenerator.cpp - Plain loops for any kernel ---------------------===//

#include "braze/Codegen/AccessPattern.h"
#include "braze/Codegen/ElementEmitter.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

namespace {
using Visitor = function_ref<void(const Index &)>;

class LoopGenerator {
public:
  explicit LoopGenerator(ElementEmitter &emitter)
      : emitter(emitter), kernel(emitter.getKernel()),
        frame(emitter.getFrame()), nest(emitter.getNest()),
        work(emitter.estimateWork()) {}

  void generate();

private:
  /// Visits every index below `shape`, in parallel, and in vectors of `lanes`
  /// along its last axis.
  void forEachIndex(const Shape &shape, unsigned lanes, Visitor visit);

  void generatePart(const OutputPart &part);
  void generateRows(const OutputPart &part, const AccessPattern &pattern);
  void generateScatter(ScatterOp op);
  void generateScan(ScanOp op);
  void generateSort(SortOp op);
  void generateCheck(AssertOp op);

  ElementEmitter &emitter;
  exec::KernelOp kernel;
  KernelFrame &frame;
  LoopNest &nest;
  /// The estimated cycles that have not been passed to `parallel` yet.
  Size work;
};
} // namespace

void LoopGenerator::forEachIndex(const Shape &shape, unsigned lanes,
                                 Visitor visit) {
  if (product(shape) == 0)
    return;
  Axes axes = nonUnitAxes(shape);
  if (axes.empty() || lanes == 1) {
    frame.parallel(product(shape), std::exchange(work, 0),
                   [&](Size task) { visit(delinearize(task, shape)); });
    return;
  }
  int64_t last = axes.back(), taskVectors = frame.getTaskVectors();
  Shape tasks = withSize(
      shape, last, LoopNest::countBlocks(shape[last], lanes, taskVectors));
  frame.parallel(product(tasks), std::exchange(work, 0), [&](Size task) {
    Index index = delinearize(task, tasks);
    nest.vectorLoop(shape[last], lanes, taskVectors, index[last],
                    [&](Size i) { visit(withSize(index, last, i)); });
  });
}

/// Whether `value` is used only at the index where it is computed.
static bool isUsedInPlace(Value value) {
  return llvm::all_of(value.getUsers(), [](Operation *user) {
    return isa<ReduceOp, YieldOp, PadOp, UpdateSliceOp>(user) ||
           (user->hasTrait<Elementwise>() && user->hasOneUse() &&
            isUsedInPlace(user->getResult(0)));
  });
}

/// Generates a task for each row, which is a set of elements that share the
/// results of the reductions. The reductions are thus computed once, before the
/// task's loops.
void LoopGenerator::generateRows(const OutputPart &part,
                                 const AccessPattern &pattern) {
  Shape shape = shapeOf(part.value);
  Axes outer = pattern.getReducedAxes(),
       inner = otherAxes(outer, std::ssize(shape));
  Shape tasks = pick(shape, outer), loops = pattern.mergeAxes(inner);
  Axes order = invertPermutation(join(outer, inner));
  frame.parallel(product(tasks), std::exchange(work, 0), [&](Size task) {
    // Softmax would otherwise compute each exponential twice.
    for (auto reduce : kernel.getOps<ReduceOp>()) {
      Value input = reduce.getInput();
      if (input.getType() == part.value.getType() && !input.hasOneUse() &&
          input.getDefiningOp() && isElementary(input.getDefiningOp()) &&
          isUsedInPlace(input))
        emitter.keepInputOf(reduce);
    }
    Index row = delinearize(task, tasks);
    Shape lines = ArrayRef(loops).drop_back();
    nest.loop(product(lines), [&](Size line) {
      nest.vectorLoop(loops.back(), emitter.getLanes(), [&](Size i) {
        Index position = join(delinearize(line, lines), {i});
        Index index =
            pick(join(row, reshapeIndex(position, loops, pick(shape, inner))),
                 order);
        emitter.storePart(part, index);
      });
    });
  });
}

void LoopGenerator::generatePart(const OutputPart &part) {
  Shape shape = shapeOf(part.value);
  if (product(shape) == 0)
    return;
  AccessPattern pattern(part, kernel.getOutput());
  bool reducesRows = false;
  for (auto reduce : kernel.getOps<ReduceOp>()) {
    if (pattern.getReducedAxes() != nonUnitAxes(shape))
      return generateRows(part, pattern);
    reducesRows |= reducesLastAxis(reduce);
  }

  // Where each element is the sum of a row, the vectors run along that row.
  Shape loops = pattern.mergeAxes(axisRange(0, std::ssize(shape)));
  forEachIndex(loops, reducesRows ? 1 : emitter.getLanes(),
               [&](const Index &position) {
                 emitter.storePart(part, reshapeIndex(position, loops, shape));
               });
}

/// Updates that differ along a *carried* axis, one that an iota indexes, never
/// collide. Tasks divide the first such axis and each runs the rest in order,
/// so the result needs no atomics and is the same on any number of threads.
void LoopGenerator::generateScatter(ScatterOp op) {
  // A task that shares its rows with others writes at least this much of each.
  constexpr int64_t leastRunBytes = 256;
  Shape shape = shapeOf(op.getUpdates()), base = shapeOf(op.getBase());
  Axes axes = nonUnitAxes(shape), carried;
  for (Value indices : op.getIndices())
    if (std::optional<int64_t> axis = matchIotaAxis(indices))
      carried.push_back(*axis);
  auto lanesAlong = [&](int64_t axis) {
    bool isVector = axis == axes.back() && llvm::is_contained(carried, axis);
    return isVector ? emitter.getLanes() : 1;
  };

  int64_t split = carried.empty() ? -1 : *llvm::min_element(carried);
  int64_t blockSize = 1;
  Size tasks = 1;
  if (split >= 0) {
    Size run = product(ArrayRef(shape).drop_front(split + 1)) *
               lanesAlong(split) * getInfo(dtypeOf(op)).bytes;
    blockSize =
        ceilDiv(leastRunBytes, run.getConstant().value_or(leastRunBytes))
            .getValue();
    tasks = LoopNest::countBlocks(shape[split], lanesAlong(split), blockSize);
  }

  Index index(shape.size(), 0);
  auto update = [&] {
    Index target;
    for (auto [indices, extent] : llvm::zip(op.getIndices(), base))
      target.push_back(emitter.indexElement(indices, index, extent));
    Val value = emitter.element(op.getUpdates(), index);
    if (std::optional<BinaryKind> kind = op.getKind())
      value = emitter.combine(*kind, emitter.loadOutput(target), value);
    emitter.storeOutput(target, value);
  };
  frame.parallel(tasks, work, [&](Size task) {
    auto descend = [&](auto &self, size_t level) -> void {
      if (level == axes.size())
        return update();
      int64_t axis = axes[level];
      auto visit = [&](Size i) {
        index[axis] = i;
        self(self, level + 1);
      };
      if (axis == split)
        nest.vectorLoop(shape[axis], lanesAlong(axis), blockSize, task, visit);
      else
        nest.vectorLoop(shape[axis], lanesAlong(axis), visit);
    };
    descend(descend, 0);
  });
}

void LoopGenerator::generateScan(ScanOp op) {
  auto axis = int64_t(op.getAxis());
  Shape shape = shapeOf(op);
  bool isInnermost = product(ArrayRef(shape).drop_front(axis + 1)) == 1;
  forEachIndex(
      withSize(shape, axis, 1), isInnermost ? 1 : emitter.getLanes(),
      [&](const Index &line) {
        Val start = emitter.identity(op.getKind(), getScanType(op))
                        .splat(nest.countLanes(line));
        nest.loop(shape[axis], start, [&](Size i, const Vals &total) {
          Index index = withSize(line, axis, i);
          Val next = emitter.combine(
              op.getKind(), total[0],
              emitter.element(op.getInput(), index).to(getScanType(op)));
          emitter.storeOutput(index, next.to(dtypeOf(op)));
          return Vals{next};
        });
      });
}

/// A heap sort of each line's positions, which needs no memory but its output.
/// Ties go to the earlier position, which makes it stable.
void LoopGenerator::generateSort(SortOp op) {
  auto axis = int64_t(op.getAxis());
  Size count = shapeOf(op)[axis];
  if (count == 0)
    return;
  forEachIndex(withSize(shapeOf(op), axis, 1), 1, [&](const Index &line) {
    auto at = [&](Val i) { return withSize(line, axis, nest.bind(i, count)); };
    auto precedes = [&](Val first, Val second) {
      Val a = emitter.element(op.getKeys(), at(first));
      Val b = emitter.element(op.getKeys(), at(second));
      if (op.getDescending())
        std::swap(a, b);
      auto isLess = [](Val x, Val y) {
        return (x < y) | (eq(x, x) & ne(y, y));
      };
      return isLess(a, b) | (~isLess(b, a) & (first < second));
    };
    // Sifts `position` down from the vacant `root` of the heap that ends at
    // `end`.
    auto sink = [&](Val position, Val root, Val end) {
      Vals last = nest.loopWhile(
          {root, root * 2 + 1}, [&](const Vals &x) { return x[1] < end; },
          [&](const Vals &x) {
            Val hole = x[0], left = x[1], right = min(left + 1, end - 1);
            Val a = emitter.loadOutput(at(left)),
                b = emitter.loadOutput(at(right));
            Val goesRight = precedes(a, b), greater = select(goesRight, b, a);
            Val child = select(goesRight, right, left);
            Val descends = precedes(position, greater);
            emitter.storeOutput(at(hole), greater);
            return Vals{select(descends, child, hole),
                        select(descends, child * 2 + 1, end)};
          });
      emitter.storeOutput(at(last[0]), position);
    };

    nest.loop(count, [&](Size i) {
      Val root = nest.evaluate(count - 1 - i);
      sink(root, root, nest.evaluate(count));
    });
    nest.loop(count - 1, [&](Size i) {
      Val end = nest.evaluate(count - 1 - i), top = nest.evaluate(0);
      Val displaced = emitter.loadOutput(at(end));
      emitter.storeOutput(at(end), emitter.loadOutput(at(top)));
      sink(displaced, top, end);
    });
  });
}

/// One task tests all elements in vectors, and searches for the first failing
/// element only if there is one.
void LoopGenerator::generateCheck(AssertOp op) {
  Value condition = op.getCondition();
  Shape shape = shapeOf(condition);
  frame.parallel(1, work, [&](Size) {
    Shape loops =
        AccessPattern(condition).mergeAxes(axisRange(0, std::ssize(shape)));
    Val allHold = emitter.reduce(
        {BinaryKind::And, DType::Bool, loops, 1, /*mayVectorize=*/true},
        [&](Val all, const Index &position) {
          return all & emitter.element(condition,
                                       reshapeIndex(position, loops, shape));
        });
    nest.when(~allHold, [&] {
      nest.loop(product(shape), [&](Size position) {
        emitter.checkElement(op, delinearize(position, shape));
      });
    });
  });
}

void LoopGenerator::generate() {
  Operation *root = kernel.getRoot();
  if (auto scatter = llvm::dyn_cast_if_present<ScatterOp>(root))
    return generateScatter(scatter);
  if (auto scan = llvm::dyn_cast_if_present<ScanOp>(root))
    return generateScan(scan);
  if (auto sort = llvm::dyn_cast_if_present<SortOp>(root))
    return generateSort(sort);
  if (auto check = llvm::dyn_cast_if_present<AssertOp>(root))
    return generateCheck(check);
  for (const OutputPart &part : emitter.getParts())
    generatePart(part);
  emitter.fillMargins();
}

bool codegen::reducesLastAxis(ReduceOp op) {
  constexpr int64_t leastLength = 4;
  Shape input = shapeOf(op.getInput());
  Axes spread = nonUnitAxes(input);
  return !spread.empty() && llvm::is_contained(op.getAxes(), spread.back()) &&
         !isKnownLess(input[spread.back()], leastLength);
}

void codegen::generateLoops(ElementEmitter &emitter) {
  LoopGenerator(emitter).generate();
  emitter.recordSteps();
}
