//===- PackOperands.cpp - Lays out the operands of contractions -----------===//

#include "ContractionShape.h"
#include "Generators.h"
#include "Panels.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/LongSums.h"

namespace braze::cpu {
#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;
using namespace braze::prim;

namespace {
/// Chooses the generator of one contraction, and gives it the layout it needs.
class Packer {
public:
  Packer(Operation *op, const Target &target)
      : op(op), builder(op->getContext()), target(target), problem(op),
        ranges(getSizeRanges(op)), lhs(op->getOperand(0)),
        rhs(op->getOperand(1)), dtype(dtypeOf(op->getResult(0))),
        lanes(target.getLanes(dtype)) {
    builder.moveBefore(op);
  }

  /// Null if the op is best left to the general generator.
  Value rewrite(MatmulOp);
  Value rewrite(ConvolutionOp convolution);

private:
  /// The op on other operands. A convolution's input has been padded.
  Value rebuild(Value left, Value right);
  Value keep(StringRef name, Fusion fusion, ValueRange operands,
             function_ref<Value(ValueRange)> body);
  /// Padding the input first leaves the inner loops without a test.
  Value padInput(ConvolutionOp convolution, Value input);

  Value packRight();
  /// Has the look-ups in a table read the panels of its transpose, so that tied
  /// embeddings are stored once.
  void shareWithLookUps(int64_t width);
  /// Null unless there are too few columns to fill a vector.
  Value takeFewColumns();
  Value takePlanes(ConvolutionOp convolution);

  Operation *op;
  Builder builder;
  const Target &target;
  ContractionShape problem;
  SizeRanges ranges;
  Value lhs, rhs;
  DType dtype;
  int64_t lanes;
};
} // namespace

Value Packer::rebuild(Value left, Value right) {
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!convolution)
    return builder.matmul(left, right);
  return builder.emit<ConvolutionOp>(
      convolution.getType(), left, right, convolution.getStrides(),
      convolution.getDilations(), Axes(convolution.getPadding().size(), 0),
      convolution.getGroups());
}

Value Packer::keep(StringRef name, Fusion fusion, ValueRange operands,
                   function_ref<Value(ValueRange)> body) {
  CompositeOp composite = builder.composite(name, operands, body);
  composite.setFusion(fusion);
  return composite;
}

Value Packer::padInput(ConvolutionOp convolution, Value input) {
  Shape filter = shapeOf(rhs), result = shapeOf(convolution),
        kept = shapeOf(input);
  Shape padded = kept, starts(kept.size(), 0), skipped = starts;
  for (auto [i, padding] : llvm::enumerate(convolution.getPadding())) {
    Size reach = (result[i + 1] - 1) * convolution.getStrides()[i] +
                 (filter[i] - 1) * convolution.getDilations()[i] + 1;
    starts[i + 1] = std::max<int64_t>(padding, 0);
    skipped[i + 1] = min(std::max<int64_t>(-padding, 0), kept[i + 1]);
    kept[i + 1] = kept[i + 1] - skipped[i + 1];
    padded[i + 1] = max(kept[i + 1] + starts[i + 1], reach);
  }
  return builder.pad(builder.slice(input, skipped, kept), starts, padded);
}

void Packer::shareWithLookUps(int64_t width) {
  auto transpose = rhs.getDefiningOp<TransposeOp>();
  if (!transpose || transpose.getType().getRank() != 2 ||
      !transpose.getInput().getDefiningOp<WeightOp>())
    return;
  Value table = transpose.getInput();
  for (Operation *user : llvm::to_vector(table.getUsers())) {
    auto gather = dyn_cast<GatherOp>(user);
    if (!gather || gather.getSource() != table || dependsOnWeightsAlone(gather))
      continue;
    Builder there(builder, gather);
    Value panels = packPanels(there, there.transpose(table, {1, 0}), width);
    gather->setOperands({DequantizeOp::emit(there, typeOf(rhs), panels),
                         gather.getIndices()[1], gather.getIndices()[0]});
  }
}

Value Packer::packRight() {
  // With many panels, it pays to copy a left side that is transposed.
  constexpr int64_t leastColumnsToCopy = 48;
  Value matrix = rhs;
  Shape filter = shapeOf(rhs), flat = filter;
  int64_t depthRank = 1;
  // Halves are widened once on the left, and as they stream in on the right.
  Value left = builder.convert(lhs, dtype);
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (convolution) {
    left = padInput(convolution, left);
    depthRank = std::ssize(problem.depthShape);
    matrix = builder.transpose(
        builder.reshape(
            rhs, join(problem.depthShape, {problem.batches, problem.columns})),
        join(join({depthRank}, axisRange(0, depthRank)), {depthRank + 1}));
    flat = {problem.batches, problem.depth, problem.columns};
  }
  int64_t width =
      target.choosePanelVectors(problem.rows, problem.columns, dtype) * lanes;
  shareWithLookUps(width);
  return keep(
      packedContractionName,
      ranges.guess(problem.columns) >= leastColumnsToCopy ? Fusion::Contiguous
                                                          : Fusion::Anchor,
      {left, packPanels(builder, matrix, width, depthRank)}, [&](ValueRange x) {
        Value right = builder.convert(unpackPanels(builder, x[1], flat), dtype);
        if (convolution)
          right = builder.reshape(builder.transpose(right, {1, 0, 2}), filter);
        return rebuild(x[0], right);
      });
}

Value Packer::takeFewColumns() {
  constexpr int64_t leastRun = 16, leastDepth = 128, mostSummedRows = 8;
  std::optional<int64_t> columns = problem.columns.getConstant();
  auto convolution = dyn_cast<ConvolutionOp>(op);
  int64_t rank = typeOf(lhs).getRank();
  if (!columns || (convolution && convolution.getGroups() != 1))
    return {};
  // A left side that is transposed is read along its rows.
  bool hasLongRows = problem.depth == problem.depthShape.back() &&
                     !isContiguousAlong(lhs, rank - 1) &&
                     isContiguousAlong(lhs, rank - 2) &&
                     ranges.guess(shapeOf(lhs)[rank - 2]) >= leastRun &&
                     *columns <= mostSummedRows;
  bool hasLongDots =
      ranges.guess(problem.depthShape.back()) >= leastRun &&
      (*columns <= 2 ||
       (2 * *columns <= lanes && ranges.guess(problem.depth) >= leastDepth));
  if (!hasLongRows && !hasLongDots)
    return {};

  Value left = convolution ? padInput(convolution, lhs) : lhs;
  int64_t last = typeOf(rhs).getRank() - 1,
          first = last - std::ssize(problem.depthShape);
  Axes columnsFirst =
      join(join(axisRange(0, first), {last}), axisRange(first, last));
  return keep(fewColumnsName, hasLongRows ? Fusion::Anchor : Fusion::Contiguous,
              {left, builder.transpose(rhs, columnsFirst)}, [&](ValueRange x) {
                return rebuild(
                    x[0],
                    builder.transpose(x[1], invertPermutation(columnsFirst)));
              });
}

/// With channels first, the vectors run along the rows of the image.
Value Packer::takePlanes(ConvolutionOp convolution) {
  int64_t last = typeOf(lhs).getRank() - 1;
  Axes channelsFirst = join({0, last}, axisRange(1, last));
  Value planes = padInput(convolution, lhs);
  if (auto padding = planes.getDefiningOp<UpdateSliceOp>();
      padding && planes != lhs)
    planes = builder.pad(builder.transpose(padding.getUpdate(), channelsFirst),
                         pick(padding.getStarts(), channelsFirst),
                         pick(shapeOf(planes), channelsFirst));
  else
    planes = builder.transpose(planes, channelsFirst);
  Value result =
      keep(planarName, Fusion::Contiguous, {planes, rhs}, [&](ValueRange x) {
        Value image = builder.transpose(x[0], invertPermutation(channelsFirst));
        return builder.transpose(rebuild(image, x[1]), channelsFirst);
      });
  return builder.transpose(result, invertPermutation(channelsFirst));
}

Value Packer::rewrite(MatmulOp) {
  constexpr int64_t leastToChoose = int64_t(1) << 16;
  if (Value thin = takeFewColumns())
    return thin;
  if (dependsOnWeightsAlone(rhs) || isLoopInvariant(rhs, op))
    return packRight();

  // Packing costs two passes over the right side, which few rows do not repay.
  int64_t bytes = ranges.guess(typeOf(rhs).getNumBytes()),
          mostFew = bytes > target.cacheBytes ? 16 : 8;
  auto build = [&](bool areMany) {
    return areMany ? packRight()
                   : keep(fewRowsName, Fusion::Strided, {lhs, rhs},
                          [&](ValueRange x) { return rebuild(x[0], x[1]); });
  };
  if (ranges.isAtMost(problem.rows, mostFew))
    return build(false);
  if (ranges.isAtLeast(problem.rows, mostFew + 1) || bytes < leastToChoose)
    return build(true);
  return builder.branch(problem.rows - mostFew, build);
}

Value Packer::rewrite(ConvolutionOp convolution) {
  constexpr int64_t mostPlanes = 3, leastChannels = 8, leastWidth = 16;
  int64_t features = problem.columns.getValue(),
          channels = problem.depthShape.back().getValue();
  if (features * problem.batches.getValue() <= mostPlanes &&
      channels < leastChannels && convolution.getStrides().back() <= 2 &&
      ranges.guess(problem.rowShape.back()) >= leastWidth)
    return takePlanes(convolution);
  // Narrow groups, depthwise ones above all, vectorise better across groups.
  if (problem.batches != 1 && 2 * features <= lanes &&
      channels <= 4 * features) {
    if (codegen::isLongContraction(dtype, problem.depth))
      return {};
    return keep(channelwiseName, Fusion::Contiguous, {lhs, rhs},
                [&](ValueRange x) {
                  return builder.emit<ConvolutionOp>(
                      convolution.getType(), x[0], x[1],
                      convolution.getStrides(), convolution.getDilations(),
                      convolution.getPadding(), convolution.getGroups());
                });
  }
  Value thin = takeFewColumns();
  return thin ? thin : packRight();
}

namespace {
struct PackOperandsPass : cpu::impl::PackOperandsPassBase<PackOperandsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> target = Target::parseFor(getOperation(), arch);
    if (failed(target))
      return signalPassFailure();
    getOperation().walk([&](Operation *operation) {
      TypeSwitch<Operation *>(operation).Case<MatmulOp, ConvolutionOp>(
          [&](auto op) {
            TensorType rhs = typeOf(op->getOperand(1));
            if (!isFloat(rhs.getDType()) || rhs.getNumElements() == 0 ||
                op.getType().getNumElements() == 0 ||
                op->template getParentOfType<CompositeOp>())
              return;
            if (Value replacement = Packer(op, *target).rewrite(op))
              op.replaceAllUsesWith(replacement);
          });
    });
    getOperation().walk([&](CompositeOp op) {
      if (op.getName() == packedContractionName ||
          op.getName() == gatedContractionName)
        hoistFromLoops(op.getInputs()[1]);
    });
  }
};
} // namespace
