//===- ThinContraction.cpp - Products with few rows or few columns --------===//

#include "Columns.h"
#include "Generators.h"
#include "braze/Codegen/ContractionShape.h"
#include "braze/Codegen/LongSums.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
/// One operand, the *long* one, is too large to be worth packing for the few
/// rows or columns of the *short* one. So the vectors run along whichever axis
/// of the long operand is contiguous.
class ThinGenerator {
public:
  ThinGenerator(ElementEmitter &emitter, CompositeOp anchor,
                const Target &target)
      : emitter(emitter), nest(emitter.getNest()), anchor(anchor),
        problem(anchor), isLhsLong(anchor.getName() == fewColumnsName),
        dtype(dtypeOf(anchor)), lanes(target.getLanes(dtype)),
        longCount(isLhsLong ? problem.rows : problem.columns),
        shortCount(isLhsLong ? problem.columns : problem.rows),
        work(floorDiv(problem.batches * longCount * (shortCount + 2) *
                          problem.depth,
                      lanes) +
             emitter.estimateWork()) {}

  void generate();

private:
  /// Loads term `k` from the long or the short operand. `far` is the result's
  /// index along the long side, and `near` its index along the short side.
  Val load(bool isLong, Size batch, Size far, Size near, const Index &k);
  void finish(Size batch, Size far, Size near, Val sum);
  /// The dot products of each of `fars` with each of `nears`.
  Vals takeDots(Size batch, const Index &fars, const Index &nears);
  void generateDots();
  void generateSumsOfRows();

  ElementEmitter &emitter;
  LoopNest &nest;
  CompositeOp anchor;
  ContractionShape problem;
  bool isLhsLong;
  DType dtype;
  int64_t lanes;
  Size longCount, shortCount, work;
};
} // namespace

Val ThinGenerator::load(bool isLong, Size batch, Size far, Size near,
                        const Index &k) {
  Size row = isLhsLong ? far : near, column = isLhsLong ? near : far;
  Val factor =
      isLong == isLhsLong
          ? emitter.element(problem.op->getOperand(0),
                            problem.getLhsIndex(batch, row, k))
          : emitter.rightFactor(problem.op,
                                problem.getResultIndex(batch, 0, column), k);
  return nest.at(nest.depthOf(factor), [&] { return factor.to(dtype); });
}

void ThinGenerator::finish(Size batch, Size far, Size near, Val sum) {
  emitter.finishAnchor(anchor,
                       isLhsLong ? problem.getResultIndex(batch, far, near)
                                 : problem.getResultIndex(batch, near, far),
                       sum);
}

Vals ThinGenerator::takeDots(Size batch, const Index &fars,
                             const Index &nears) {
  size_t count = fars.size() * nears.size();
  Val zero = nest.getBuilder().number(0, dtype);
  auto sumPiece = [&](const Shape &taps, Size firstTap, Size first,
                      Size length) {
    auto addTap = [&](Size tap, const Vals &start) {
      return nest.vectorLoop(length, lanes, start, [&](Size i, Vals sums) {
        Index k = join(delinearize(firstTap + tap,
                                   ArrayRef(problem.depthShape).drop_back()),
                       {first + i});
        Val *sum = sums.begin();
        for (Size far : fars) {
          for (Size near : nears) {
            *sum = multiplyAdd(load(true, batch, far, near, k).padLanes(lanes),
                               load(false, batch, far, near, k).padLanes(lanes),
                               *sum);
            ++sum;
          }
        }
        return sums;
      });
    };
    Vals sums =
        nest.loop(product(taps), Vals(count, zero.splat(lanes)), addTap);
    for (Val &sum : sums)
      sum = emitter.reduceLanes(BinaryKind::Add, sum);
    return sums;
  };
  Shape taps = ArrayRef(problem.depthShape).drop_back();
  Size length = problem.depthShape.back();
  if (!isLongContraction(dtype, floorDiv(problem.depth, lanes)))
    return sumPiece(taps, 0, 0, length);

  int64_t piece = termsInPiece * lanes;
  Shape pieces{product(taps), ceilDiv(length, piece)};
  Vals totals = nest.loop(product(pieces), Vals(count, zero.to(DType::Float64)),
                          [&](Size i, Vals sums) {
                            Index place = delinearize(i, pieces);
                            Size first = place[1] * piece;
                            Vals parts = sumPiece({}, place[0], first,
                                                  min(length - first, piece));
                            for (auto [sum, part] : llvm::zip(sums, parts))
                              sum = sum + part.to(DType::Float64);
                            return sums;
                          });
  return llvm::map_to_vector(totals, [&](Val x) { return x.to(dtype); });
}

/// A task is a few lines of the long side, which stay in the cache while they
/// are multiplied by each line of the short side.
void ThinGenerator::generateDots() {
  constexpr int64_t mostFars = 4, mostNears = 3;
  int64_t farCount =
      std::min(mostFars, longCount.getConstant().value_or(mostFars));
  int64_t nearCount = shortCount.isConstant() ? mostNears : 1;
  while (nearCount > 1 && shortCount.getValue() % nearCount)
    --nearCount;
  Shape tasks{problem.batches, ceilDiv(longCount, farCount)};
  Value spill = nest.getBuilder().allocateLocal(dtype, farCount * nearCount);
  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index place = delinearize(task, tasks), fars;
    Size firstFar = place[1] * farCount;
    bool isWhole = mod(longCount, farCount) == 0;
    for (int64_t i = 0; i < farCount; ++i)
      fars.push_back(
          isWhole ? firstFar + i
                  : nest.bindClamped(nest.evaluate(firstFar + i), longCount));
    nest.loop(floorDiv(shortCount, nearCount), [&](Size group) {
      Index nears;
      for (int64_t i = 0; i < nearCount; ++i)
        nears.push_back(group * nearCount + i);
      for (auto [i, sum] : llvm::enumerate(takeDots(place[0], fars, nears)))
        nest.store(spill, int64_t(i), sum);
      nest.loop(isWhole ? farCount : min(longCount - firstFar, farCount),
                [&](Size far) {
                  nest.loop(nearCount, [&](Size near) {
                    finish(place[0], firstFar + far, nears.front() + near,
                           nest.load(spill, dtype, far * nearCount + near));
                  });
                });
    });
  });
}

/// Each line of the result is a weighted sum of the long side's rows.
void ThinGenerator::generateSumsOfRows() {
  constexpr int64_t mostNears = 16;
  // The pixels of different images do not lie side by side.
  Size images =
      isLhsLong && problem.rowShape.size() > 1 ? problem.rowShape[0] : 1;
  Size length = images == 1 ? longCount
                            : product(ArrayRef(problem.rowShape).drop_front());
  int64_t nears = std::clamp<int64_t>(
      emitter.getRanges().get(shortCount).most.value_or(mostNears), 1,
      mostNears);
  ColumnReducer reducer(emitter, BinaryKind::Add, dtype,
                        isLongContraction(dtype, floorDiv(problem.depth, 4)),
                        length, nears);
  Shape tasks{problem.batches, images, ceilDiv(shortCount, nears),
              reducer.countBlocks()};
  emitter.getFrame().parallel(product(tasks), work, [&](Size task) {
    Index place = delinearize(task, tasks);
    Size firstFar = place[1] * length, firstNear = place[2] * nears;
    reducer.reduce(
        place[3], problem.depth, min(shortCount - firstNear, nears),
        [&](Val sum, Size near, Size term, Size far) {
          Index k = delinearize(term, problem.depthShape);
          Val x = load(true, place[0], firstFar + far, firstNear + near, k),
              weight =
                  load(false, place[0], firstFar + far, firstNear + near, k);
          return sum ? multiplyAdd(x, weight, sum) : x * weight;
        },
        [&](Size near, Size far, Val sum) {
          finish(place[0], firstFar + far, firstNear + near, sum);
        });
  });
}

void ThinGenerator::generate() {
  Value operand = anchor.getInputs()[isLhsLong ? 0 : 1];
  if (emitter.isContiguousAlong(operand, typeOf(operand).getRank() -
                                             (isLhsLong ? 1 : 2)))
    generateDots();
  else
    generateSumsOfRows();
}

void cpu::generateThinContraction(ElementEmitter &emitter, CompositeOp op,
                                  const Target &target) {
  ThinGenerator(emitter, op, target).generate();
}
