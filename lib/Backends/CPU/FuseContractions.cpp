//===- FuseContractions.cpp - Joins contractions with their users ---------===//

#include "Channelwise.h"
#include "Generators.h"
#include "LoopInvariants.h"
#include "Panels.h"
#include "braze/Backends/CPU/Passes.h"
#include "braze/Codegen/ContractionShape.h"
#include "braze/Codegen/LongSums.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace braze::cpu {
#define GEN_PASS_DEF_FUSECONTRACTIONSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::cpu;
using namespace braze::prim;

/// A contraction and some later ops, in the order of their block.
using Chain = llvm::SmallSetVector<Operation *, 32>;

static constexpr size_t mostOps = 48;

/// Whether the op multiplies short rows of float32 by one matrix of weights.
static bool isPlainProduct(Operation *op) {
  if (!isa<MatmulOp, ConvolutionOp>(op) || op->getParentOfType<CompositeOp>())
    return false;
  codegen::ContractionShape problem(op);
  Value rhs = op->getOperand(1);
  auto convolution = dyn_cast<ConvolutionOp>(op);
  if (convolution && shapeOf(convolution.getInput()) !=
                         join(problem.rowShape, {problem.depth}))
    return false;
  return dtypeOf(rhs) == DType::Float32 && problem.batches == 1 &&
         problem.depth == problem.depthShape.back() && isStatic(shapeOf(rhs)) &&
         typeOf(rhs).getNumElements() != 0 && problem.rows != 0 &&
         !codegen::isLongContraction(DType::Float32, problem.depth) &&
         (!convolution ||
          llvm::all_of(
              llvm::zip(convolution.getStrides(), convolution.getPadding()),
              [](auto axis) { return axis == std::tuple(1, 0); })) &&
         (dependsOnWeightsAlone(rhs) || isLoopInvariant(rhs, op));
}

/// Builds a composite from the chain, with its results concatenated along their
/// first axis. Its operands are the left side, `parts` sets of panels, and the
/// other values that the chain reads.
static CompositeOp outline(Builder &builder, StringRef name, const Chain &chain,
                           ValueRange results, int64_t parts,
                           const Target &target) {
  Operation *contraction = chain.front();
  codegen::ContractionShape problem(contraction);
  Value rhs = contraction->getOperand(1);
  Shape split{problem.depth, parts, floorDiv(problem.columns, parts)};
  Value matrices = builder.transpose(builder.reshape(rhs, split), {1, 0, 2});
  llvm::SetVector<Value> others;
  for (Operation *op : chain.getArrayRef().drop_front())
    for (Value operand : op->getOperands())
      if (!chain.contains(operand.getDefiningOp()) && !matchFloat(operand))
        others.insert(operand);
  SmallVector<Value> operands{
      contraction->getOperand(0),
      packPanels(builder, matrices, 2 * target.getLanes(DType::Float32))};
  llvm::append_range(operands, others);

  CompositeOp composite = builder.composite(name, operands, [&](ValueRange x) {
    Value weights = builder.reshape(
        builder.transpose(unpackPanels(builder, x[1], shapeOf(matrices)),
                          {1, 0, 2}),
        shapeOf(rhs));
    mlir::IRMapping copies;
    copies.map(others, x.drop_front(2));
    for (Operation *op : chain) {
      for (Value operand : op->getOperands())
        if (std::optional<double> number = matchFloat(operand))
          copies.map(operand, builder.broadcast(builder.floatConstant(
                                                    *number, dtypeOf(operand)),
                                                shapeOf(operand), {}));
      Operation *copy = builder.clone(*op, copies);
      if (op == contraction)
        copy->setOperands({x[0], weights});
    }
    return builder.concat(
        llvm::map_to_vector(results, [&](Value y) { return copies.lookup(y); }),
        0);
  });
  composite.setFusion(Fusion::Strided);
  return composite;
}

/// Collects the contraction and the later ops that use it, directly or not, for
/// as long as they `mayJoin`. Also returns the op at which the search stopped.
static std::pair<Chain, Operation *>
growChain(Operation *contraction, function_ref<bool(Operation *)> mayJoin) {
  constexpr int mostSkipped = 256;
  Chain chain;
  chain.insert(contraction);
  Operation *op = contraction->getNextNode();
  for (int skipped = 0; op->getNextNode() && skipped < mostSkipped;
       op = op->getNextNode()) {
    bool usesChain = llvm::any_of(op->getOperands(), [&](Value operand) {
      return chain.contains(operand.getDefiningOp());
    });
    if (op->getNumRegions() && !isa<CompositeOp>(op))
      break;
    if (usesChain && (chain.size() == mostOps || !mayJoin(op)))
      break;
    if (usesChain)
      chain.insert(op);
    else
      ++skipped;
  }
  return {chain, op};
}

static SmallVector<Value> findResults(const Chain &chain) {
  SmallVector<Value> results;
  for (Operation *op : chain)
    if (!llvm::all_of(op->getUsers(),
                      [&](Operation *user) { return chain.contains(user); }))
      results.push_back(op->getResult(0));
  return results;
}

static void erase(const Chain &chain) {
  for (Operation *op : llvm::reverse(chain))
    op->erase();
}

/// Fuses a pointwise convolution with the depthwise one that alone uses its
/// result, if that result would outgrow the cache.
static bool fuseDepthwise(Operation *contraction, const Target &target) {
  auto [chain, next] = growChain(contraction, [](Operation *op) {
    return op->hasTrait<Elementwise>() &&
           dtypeOf(op->getResult(0)) != DType::Float64;
  });
  auto depthwise = dyn_cast<ConvolutionOp>(next);
  if (!depthwise || chain.contains(depthwise.getFilter().getDefiningOp()) ||
      !dependsOnWeightsAlone(depthwise.getFilter()) ||
      dtypeOf(depthwise.getInput()) != DType::Float32 ||
      guess(next, typeOf(depthwise.getInput()).getNumBytes()) <
          target.cacheBytes / 2)
    return false;
  chain.insert(depthwise);
  int64_t rows = countStagedRows(depthwise, target);
  if (rows == 0 || findResults(chain) != SmallVector<Value>{depthwise})
    return false;
  Builder builder(next->getContext());
  builder.moveBefore(next);
  CompositeOp both = outline(builder, stagedChannelwiseName, chain,
                             depthwise.getResult(), 1, target);
  both->setAttr(tileAttrName, builder.getI64IntegerAttr(rows));
  depthwise.replaceAllUsesWith(both.getResult());
  erase(chain);
  return true;
}

/// Fuses a product of few rows with the elementwise ops that combine equal
/// slices of its columns, its *gates*. Recurrent cells are of this kind.
static bool fuseGates(Operation *contraction, const Target &target) {
  constexpr int64_t mostGates = 8, mostRows = 64;
  Shape whole = shapeOf(contraction->getResult(0)), gate;
  int64_t last = std::ssize(whole) - 1, columns = whole.back().getValue();
  auto isGate = [&](SliceOp op) {
    Size width = shapeOf(op).back();
    if (gate.empty() && width.isConstant() && width != 0)
      gate = withSize(whole, last, width);
    Size start = op.getStarts().back();
    return shapeOf(op.getInput()) == whole && shapeOf(op) == gate &&
           op.getSteps().vec() == Axes(whole.size(), 1) && start.isConstant() &&
           mod(start, width) == 0;
  };
  auto [chain, next] = growChain(contraction, [&](Operation *op) {
    return isa<SliceOp>(op) ? isGate(cast<SliceOp>(op))
                            : op->hasTrait<Elementwise>();
  });
  SmallVector<Value> results = findResults(chain);
  auto isCombined = [&](Value result) {
    return shapeOf(result) == gate && dtypeOf(result) == DType::Float32 &&
           !result.getDefiningOp<SliceOp>();
  };
  if (last == 0 || results.empty() || !llvm::all_of(results, isCombined))
    return false;
  int64_t width = gate.back().getValue(), gates = columns / width;
  // With more rows, the cache blocking of the usual generator is faster.
  if (columns % width || gates > mostGates || std::ssize(results) >= gates ||
      width < 2 * target.getLanes(DType::Float32) ||
      (guess(next, product(gate)) / width > mostRows &&
       !contraction->getParentOfType<LoopOp>()))
    return false;

  Builder builder(next->getContext());
  builder.moveBefore(next);
  builder.setLoc(contraction->getLoc());
  Value joined =
      outline(builder, gatedContractionName, chain, results, gates, target);
  Shape starts(gate.size(), 0);
  for (Value result : results) {
    result.replaceAllUsesWith(builder.slice(joined, starts, gate));
    starts[0] = starts[0] + gate[0];
  }
  erase(chain);
  return true;
}

namespace {
struct FuseContractionsPass
    : cpu::impl::FuseContractionsPassBase<FuseContractionsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> target = Target::parseFor(getOperation(), arch);
    if (failed(target))
      return signalPassFailure();
    SmallVector<Operation *> products;
    getOperation().walk([&](Operation *op) {
      if (isPlainProduct(op))
        products.push_back(op);
    });
    // If two products feed one recurrent cell, the later one is in the cell's
    // loop, so it goes first.
    for (Operation *op : llvm::reverse(products))
      if (!fuseDepthwise(op, *target))
        fuseGates(op, *target);
  }
};
} // namespace
