//===- LegalizeForDevice.cpp - Rewrites what a device lacks ---------------===//

#include "../DevicePass.h"
#include "Rewrites.h"
#include "braze/Codegen/ElementEmitter.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Support/Diagnostics.h"
#include "braze/Transforms/Passes.h"

#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Transforms/DialectConversion.h"

namespace braze {
#define GEN_PASS_DEF_LEGALIZEFORDEVICEPASS
#define GEN_PASS_DEF_VERIFYLEGALPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;
using mlir::func::FuncOp;

static bool lacksOp(const Capabilities &device, Operation *op) {
  if (auto composite = dyn_cast<CompositeOp>(op)) {
    StringRef name = composite.getName();
    name.consume_front("safe_");
    return !composite.getFusion() &&
           (!device.has("composite") || !device.has(name));
  }
  if (isa<AttentionOp>(op) && !device.has("composite"))
    return true;
  if (isa<DequantizeOp>(op) &&
      !(device.has(DType::Int8) && device.has(DType::UInt8)))
    return true;
  if (auto scan = dyn_cast<ScanOp>(op); scan && !device.has(getScanType(scan)))
    return true;
  if (isa<ConcatOp>(op) && op->getNumOperands() > mostConcatInputs)
    return true;
  return !device.has(op->getName().stripDialect());
}

/// Visits the ops that will become code. That excludes the body of a composite
/// that has its own generator.
static void forEachLiveOp(FuncOp function,
                          function_ref<void(Operation *)> visit) {
  SmallVector<Operation *> ops;
  function.front().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    auto composite = dyn_cast<CompositeOp>(op);
    return composite && composite.hasGenerator() ? mlir::WalkResult::skip()
                                                 : mlir::WalkResult::advance();
  });
  llvm::for_each(ops, visit);
}

namespace {
/// What one device can run, and the rewrites that lead there.
class Legalizer {
public:
  Legalizer(MLIRContext *context, const Backend &backend);

  void legalize(FuncOp function) const;
  LogicalResult reportMissing(FuncOp function) const;

private:
  /// Expands the attention and the packed weights that the device lacks.
  void settleStructured(FuncOp function) const;
  void settleComposites(FuncOp function) const;
  void rewriteIllegal(FuncOp function) const;

  const Backend &backend;
  Capabilities device;
  mlir::ConversionTarget target;
  /// The back end's patterns, which are tried first, and then the generic ones.
  std::array<mlir::FrozenRewritePatternSet, 2> rewrites;
};
} // namespace

static mlir::RewritePatternSet listRewrites(MLIRContext *context,
                                            const Capabilities &device) {
  mlir::RewritePatternSet patterns(context);
  if (device.has("concat"))
    patterns.add<ConcatInGroups>(context, /*benefit=*/2);
  patterns.add<ConcatByUpdates, UpdateByGather, ConvolutionByMatmul,
               MatmulByReduce, WindowByGather, GatherByComparing>(context);
  if (device.has("gather"))
    patterns.add<ScatterBySorting, SortByNetwork, ScanByDoubling>(context);
  else
    patterns.add<ScatterByComparing, SortByCounting, ScanByMasking>(context);
  return patterns;
}

Legalizer::Legalizer(MLIRContext *context, const Backend &backend)
    : backend(backend), device(backend.getCapabilities()), target(*context) {
  // Legality is registered for each op name, and not for the dialect, so that a
  // back end's own callback for an op can defer to this one.
  for (mlir::OperationName name : context->getRegisteredOperationsByDialect(
           PrimDialect::getDialectNamespace()))
    target.addDynamicallyLegalOp(
        name, [this](Operation *op) { return !lacksOp(device, op); });
  mlir::RewritePatternSet own(context);
  backend.addRewrites(target, own);
  rewrites = {std::move(own), listRewrites(context, device)};
}

void Legalizer::settleStructured(FuncOp function) const {
  auto expand = [](auto op) {
    Builder builder(op.getContext());
    builder.moveBefore(op);
    op.replaceAllUsesWith(op.expand(builder));
    op.erase();
  };
  function.walk([&](AttentionOp op) {
    if (target.isIllegal(op) || !backend.keeps(op))
      expand(op);
  });
  forEachLiveOp(function, [&](Operation *op) {
    if (isa<DequantizeOp>(op) && target.isIllegal(op))
      expand(cast<DequantizeOp>(op));
  });
}

void Legalizer::settleComposites(FuncOp function) const {
  function.walk([&](CompositeOp op) {
    auto outer = op->getParentOfType<CompositeOp>();
    if (op.getFusion() || (outer && outer.hasGenerator()))
      return;
    bool isWhole =
        !op.walk([&](Operation *inner) {
             return mlir::WalkResult(failure(target.isIllegal(inner)));
           }).wasInterrupted();
    if (std::optional<Fusion> fusion =
            isWhole ? backend.getFusion(op) : std::nullopt)
      op.setFusion(fusion);
    else
      op.expand();
  });
}

/// Each kind of op is rewritten in a single sweep, so legalization ends
/// whatever the patterns do. An op that a rewrite creates is itself rewritten
/// only if its kind comes later.
void Legalizer::rewriteIllegal(FuncOp function) const {
  mlir::PatternRewriter rewriter(function.getContext());
  std::array applicators{mlir::PatternApplicator(rewrites[0]),
                         mlir::PatternApplicator(rewrites[1])};
  for (mlir::PatternApplicator &applicator : applicators)
    applicator.applyDefaultCostModel();

  using llvm::IsaPred;
  using Turn = function_ref<bool(Operation *)>;
  auto isSimple = [](Operation *op) {
    return op->hasTrait<Elementwise>() || op->hasTrait<View>() ||
           isGenerated(op);
  };
  for (Turn hasTurn : std::initializer_list<Turn>{
           IsaPred<ConcatOp>, IsaPred<UpdateSliceOp>, IsaPred<ConvolutionOp>,
           IsaPred<MatmulOp>, IsaPred<ReduceWindowOp>, IsaPred<ScatterOp>,
           IsaPred<SortOp>, IsaPred<ScanOp>, IsaPred<GatherOp>,
           IsaPred<ReduceOp>, isSimple}) {
    forEachLiveOp(function, [&](Operation *op) {
      if (!hasTurn(op) || !target.isIllegal(op))
        return;
      for (mlir::PatternApplicator &applicator : applicators)
        if (succeeded(applicator.matchAndRewrite(op, rewriter)))
          return;
    });
  }
}

void Legalizer::legalize(FuncOp function) const {
  settleStructured(function);
  settleComposites(function);
  rewriteIllegal(function);

  // 16-bit floats are widened last, since a rewrite may add arithmetic on
  // values that the original op only moved.
  WidenHalves widen(function.getContext(), device);
  mlir::PatternRewriter rewriter(function.getContext());
  forEachLiveOp(function, [&](Operation *op) {
    (void)widen.matchAndRewrite(op, rewriter);
  });
}

LogicalResult Legalizer::reportMissing(FuncOp function) const {
  bool isLegal = true;
  auto report = [&](Operation *op, const Twine &what) {
    emitProblem(op->getLoc(), Problem::Kind::Unsupported,
                op->getName().getStringRef(),
                ("the device '" + Twine(backend.getOptions().device) +
                 "' lacks " + what + ", and there is no rewrite")
                    .str());
    isLegal = false;
  };
  forEachLiveOp(function, [&](Operation *op) {
    if (target.isIllegal(op))
      return report(op, "this primitive");
    // Ops that compute nothing are skipped: a missing dtype is reported at
    // their users.
    if (op->hasTrait<View>() || isGenerated(op) || isa<exec::PreparedOp>(op) ||
        op->hasTrait<mlir::OpTrait::IsTerminator>())
      return;
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (DType dtype = dtypeOf(value); !isHalf(dtype) && !device.has(dtype))
        return report(op, StringRef(getInfo(dtype).name));
  });
  return success(isLegal);
}

namespace {
struct LegalizeForDevicePass
    : DevicePass<
          braze::impl::LegalizeForDevicePassBase<LegalizeForDevicePass>> {
  using DevicePass::DevicePass;

  LogicalResult runFor(FuncOp function, const Backend &backend) override {
    if (function.getName() != exec::prepareName)
      Legalizer(&getContext(), backend).legalize(function);
    return success();
  }
};

struct VerifyLegalPass
    : DevicePass<braze::impl::VerifyLegalPassBase<VerifyLegalPass>> {
  using DevicePass::DevicePass;

  LogicalResult runFor(FuncOp function, const Backend &backend) override {
    return function.getName() == exec::prepareName
               ? success()
               : Legalizer(&getContext(), backend).reportMissing(function);
  }
};
} // namespace
