//===- PackOperands.cpp - Lays out the operands of contractions -----------===//

#include "ConvolutionCosts.h"
#include "Generators.h"
#include "LoopInvariants.h"
#include "Panels.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/Backend.h"
#include "braze/Codegen/ContractionShape.h"
#include "braze/Codegen/LongSums.h"
#include "braze/Codegen/Padding.h"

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
  /// Like `rewrite`, for int32 operands that are widened from quantized values.
  Value packCodes();

private:
  /// The op on other operands. A convolution's input has been padded.
  Value rebuild(Value left, Value right) {
    return codegen::rebuildUnpadded(builder, op, left, right);
  }
  Value keep(StringRef name, Fusion fusion, ValueRange operands,
             function_ref<Value(ValueRange)> body);
  /// Padding the input first leaves the inner loops without a test.
  Value padInput(ConvolutionOp convolution, Value input) {
    return codegen::padInput(builder, convolution, input);
  }

  /// Rewrites a quantized convolution with few channels. Each image row is
  /// flattened and cut into new pixels of `run` channels, so that the channels
  /// need no padding.
  ConvolutionOp joinPixels(Value codes, Value weights, int64_t run);
  Value packRight();
  /// If the right side is a transposed embedding table, makes the table's
  /// look-ups read the packed panels, so that tied embeddings are stored once.
  void shareWithLookUps(int64_t width);
  /// Null unless there are too few columns to fill a vector.
  Value takeFewColumns();
  Value takePlanes(ConvolutionOp convolution);

  Operation *op;
  Builder builder;
  const Target &target;
  codegen::ContractionShape problem;
  SizeRanges ranges;
  Value lhs, rhs;
  DType dtype;
  int64_t lanes;
};
} // namespace

Value Packer::keep(StringRef name, Fusion fusion, ValueRange operands,
                   function_ref<Value(ValueRange)> body) {
  CompositeOp composite = builder.composite(name, operands, body);
  composite.setFusion(fusion);
  return composite;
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

ConvolutionOp Packer::joinPixels(Value codes, Value weights, int64_t run) {
  auto convolution = cast<ConvolutionOp>(op);
  auto cut = [&](Value x, int64_t axis) {
    Shape shape = shapeOf(x), flat = shape, zeros(shape.size(), 0);
    flat[axis] = shape[axis] * shape[axis + 1];
    flat[axis + 1] = 1;
    shape[axis] = ceilDiv(flat[axis], run);
    shape[axis + 1] = run;
    Value filled = builder.pad(builder.reshape(x, flat), zeros,
                               withSize(flat, axis, shape[axis] * run));
    return builder.convert(builder.reshape(filled, shape), dtype);
  };
  Axes strides = convolution.getStrides().vec();
  auto last = std::ssize(strides) - 1;
  strides.back() = strides.back() * shapeOf(codes).back().getValue() / run;
  return builder.emit<ConvolutionOp>(
      convolution.getType(), cut(padInput(convolution, codes), last + 1),
      cut(weights, last), strides, convolution.getDilations(),
      Axes(strides.size(), 0), 1);
}

/// A *word* is the run of terms that one 32-bit lane multiplies and sums. The
/// panels keep each column's word together.
Value Packer::packCodes() {
  auto wideLeft = lhs.getDefiningOp<ConvertOp>(),
       wideRight = rhs.getDefiningOp<ConvertOp>();
  std::optional<DType> fastest = target.getCodeType();
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (!fastest || !wideLeft || !wideRight || !isStatic(shapeOf(rhs)) ||
      dtypeOf(wideRight.getInput()) != DType::Int8 ||
      (!convolution && !problem.batchShape.empty()))
    return {};
  Value left = wideLeft.getInput();
  DType given = dtypeOf(left);
  if (given != DType::Int16 && given != DType::Int8 && given != DType::UInt8)
    return {};
  bool isBounded = given == DType::UInt8 && target.sumsInShorts() &&
                   op->hasAttr(codegen::boundedAttrName);
  DType codes = given == *fastest || isBounded ? given : DType::Int16;
  bool usesWinograd = convolution && op->hasAttr(codegen::narrowAttrName) &&
                      prefersIntegerWinograd(convolution, codes, target);
  if (!usesWinograd)
    left = builder.convert(left, codes);
  int64_t run = usesWinograd ? 2 : 4 / getInfo(codes).bytes;
  Shape filter = shapeOf(rhs);
  int64_t depthAxis = std::ssize(filter) - 2;
  Size channels = roundUp(filter[depthAxis], run);
  if (channels != filter[depthAxis] && problem.batches != 1)
    return {};
  if (convolution && channels != filter[depthAxis] &&
      isKnownAtMost(channels, 2 * run) &&
      convolution.getDilations().back() == 1 &&
      mod(filter[depthAxis] * convolution.getStrides().back(), run) == 0)
    return Packer(joinPixels(left, wideRight.getInput(), run), target)
        .packCodes();

  Shape whole = shapeOf(left);
  whole.back() = channels * problem.batches;
  left = convolution
             ? codegen::padInput(builder, convolution, left, {}, whole.back())
             : builder.pad(left, Shape(whole.size(), 0), whole);
  filter[depthAxis] = channels;
  Shape split{floorDiv(product(ArrayRef(filter).drop_back()), run), run,
              problem.batches, problem.columns},
      flat{problem.batches, split[0], problem.columns * run};
  Axes order{2, 0, 3, 1};
  Value right =
      builder.pad(wideRight.getInput(), Shape(filter.size(), 0), filter);
  right =
      builder.reshape(builder.transpose(builder.reshape(right, split), order),
                      convolution ? flat : Shape(flat.begin() + 1, flat.end()));
  int64_t width =
      lanes *
      (usesWinograd
           ? 2
           : target.choosePanelVectors(problem.rows, problem.columns, dtype));
  return keep(usesWinograd ? integerWinogradName : packedContractionName,
              Fusion::Contiguous,
              {left, packPanels(builder, right, width * run)},
              [&](ValueRange x) {
                Value words =
                    builder.reshape(unpackPanels(builder, x[1], shapeOf(right)),
                                    pick(split, order));
                Value matrix = builder.reshape(
                    builder.transpose(words, invertPermutation(order)), filter);
                return rebuild(builder.convert(x[0], dtype),
                               builder.convert(matrix, dtype));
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
            bool areCodes = rhs.getDType() == DType::Int32;
            if ((!isFloat(rhs.getDType()) && !areCodes) ||
                rhs.getNumElements() == 0 ||
                op.getType().getNumElements() == 0 ||
                op->template getParentOfType<CompositeOp>())
              return;
            Packer packer(op, *target);
            if (Value replacement =
                    areCodes ? packer.packCodes() : packer.rewrite(op))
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
