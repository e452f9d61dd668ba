//===- HoistWeights.cpp - Splits off the work on weights ------------------===//

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Prim/IR/Builder.h"
#include "braze/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"

namespace braze {
#define GEN_PASS_DEF_HOISTWEIGHTSPASS
#include "braze/Transforms/Passes.h.inc"
} // namespace braze

using namespace braze;

namespace {
class WeightHoister {
public:
  explicit WeightHoister(MLIRContext *context)
      : builder(context),
        prepare(mlir::func::FuncOp::create(builder.getUnknownLoc(),
                                           exec::prepareName,
                                           builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToEnd(prepare.addEntryBlock());
  }

  void hoistFrom(mlir::func::FuncOp function);
  /// Returns `@prepare`, which the caller then owns.
  mlir::func::FuncOp finish();

private:
  std::optional<int64_t> getFootprint(Operation *op) const;
  void copyIntoPrepare(Operation *op);
  void noteSources(Operation *op);
  /// Whether the value is a large 8-bit weight converted to a wider type.
  /// Storing it would take more room than storing the weight.
  bool isWidened(Value value) const;

  prim::Builder builder;
  mlir::func::FuncOp prepare;
  mlir::IRMapping copies;
  /// For each value that depends only on weights, the number of elements that
  /// must be stored to provide it.
  DenseMap<Value, int64_t> footprints;
  /// The element counts of the largest weights that a value is computed from:
  /// `codes` among 8-bit weights, and `others` among the rest.
  struct Sources {
    int64_t codes = 0, others = 0;
  };
  DenseMap<Value, Sources> sources;
  llvm::StringMap<Value> weights;
  SmallVector<StringRef> names;
  /// Where each result of `@prepare` is stored.
  llvm::MapVector<Value, int64_t> offsets;
  int64_t bytes = 0;
};
} // namespace

/// The op's entry for `footprints`; none if the op must run in each call.
std::optional<int64_t> WeightHoister::getFootprint(Operation *op) const {
  // A result may outgrow its operands this much before storing it costs more
  // than computing it.
  constexpr int64_t mostGrowth = 64, smallCount = int64_t(1) << 16;

  bool isCheck =
      isa<prim::AssertOp>(op) && isa<mlir::func::FuncOp>(op->getParentOp());
  if (!isCheck &&
      (op->getNumResults() != 1 || op->hasTrait<prim::RunsOnHost>() ||
       isa<prim::DequantizeOp>(op)))
    return std::nullopt;
  bool isFixed = true;
  op->walk([&](Operation *inner) {
    prim::forEachUnknown(inner, [&](const Size::Atom *) { isFixed = false; });
  });
  if (!isFixed)
    return std::nullopt;

  int64_t behind = 0;
  for (Value operand : op->getOperands()) {
    auto found = footprints.find(operand);
    if (found == footprints.end())
      return std::nullopt;
    behind += found->second;
  }
  if (isCheck || prim::isGenerated(op) || op->hasTrait<prim::View>())
    return behind;
  int64_t count = prim::typeOf(op->getResult(0)).getNumElements().getValue();
  if (isa<prim::WeightOp>(op))
    return std::max<int64_t>(count, 1);
  if (count > std::max(behind * mostGrowth, smallCount))
    return std::nullopt;
  return std::max<int64_t>(count, 1);
}

void WeightHoister::noteSources(Operation *op) {
  for (Value result : op->getResults()) {
    Sources own;
    DType dtype = prim::dtypeOf(result);
    if (isa<prim::WeightOp>(op))
      (isByte(dtype) ? own.codes : own.others) =
          prim::typeOf(result).getNumElements().getValue();
    for (Value operand : op->getOperands()) {
      Sources theirs = sources.lookup(operand);
      own = {std::max(own.codes, theirs.codes),
             std::max(own.others, theirs.others)};
    }
    sources[result] = own;
  }
}

/// An 8-bit weight that meets an equally large weight of another type is taken
/// to be a mask, and not quantized codes.
bool WeightHoister::isWidened(Value value) const {
  auto [codes, others] = sources.lookup(value);
  return codes >= leastKeptCodes && others < codes &&
         getInfo(prim::dtypeOf(value)).bytes > 1 &&
         prim::typeOf(value).getNumElements().getValue() >= codes;
}

void WeightHoister::copyIntoPrepare(Operation *op) {
  auto weight = dyn_cast<prim::WeightOp>(op);
  if (!weight) {
    // Entry points that prepare a weight alike then share the result.
    copies.map(op->getResults(),
               builder.insertUnique(op->clone(copies))->getResults());
    return;
  }
  Value &argument = weights[weight.getName()];
  if (!argument) {
    argument = prepare.front().addArgument(weight.getType(), weight.getLoc());
    names.push_back(weight.getName());
  }
  copies.map(weight.getResult(), argument);
}

void WeightHoister::hoistFrom(mlir::func::FuncOp function) {
  SmallVector<Operation *> frozen;
  function.front().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (std::optional<int64_t> footprint = getFootprint(op)) {
      for (Value result : op->getResults())
        footprints[result] = *footprint;
      noteSources(op);
      copyIntoPrepare(op);
      frozen.push_back(op);
    }
    return isa<prim::CompositeOp>(op) ? mlir::WalkResult::skip()
                                      : mlir::WalkResult::advance();
  });

  // Users are erased first, so an op that still has a use is needed in each
  // call.
  SmallVector<std::pair<exec::PreparedOp, Value>> stored;
  for (Operation *op : llvm::reverse(frozen)) {
    if (!op->use_empty()) {
      Value value = op->getResult(0);
      if (footprints[value] == 0 ||
          isa<prim::BroadcastOp, prim::ReshapeOp>(op) || isWidened(value))
        continue;
      OpBuilder here(op);
      auto prepared =
          exec::PreparedOp::create(here, op->getLoc(), value.getType(), 0);
      stored.emplace_back(prepared, copies.lookup(value));
      value.replaceAllUsesWith(prepared);
    }
    op->erase();
  }
  footprints.clear();
  sources.clear();
  copies.clear();

  // Offsets follow the order of use, so that a call reads them front to back.
  for (auto [prepared, result] : llvm::reverse(stored)) {
    auto [entry, isNew] = offsets.try_emplace(result, bytes);
    prepared.setOffset(entry->second);
    if (isNew)
      bytes += int64_t(llvm::alignTo(
          prepared.getType().getNumBytes().getValue(), exec::bufferAlignment));
  }
}

mlir::func::FuncOp WeightHoister::finish() {
  SmallVector<Value> results(offsets.keys());
  mlir::func::ReturnOp::create(builder, prepare.getLoc(), results);
  prim::eraseDeadOps(prepare.front());
  prepare.setType(builder.getFunctionType(prepare.front().getArgumentTypes(),
                                          ValueRange(results).getTypes()));
  auto entry = [&](StringRef key, Attribute value) {
    return builder.getDictionaryAttr(builder.getNamedAttr(key, value));
  };
  prepare.setAllArgAttrs(llvm::map_to_vector(names, [&](StringRef name) {
    return entry(prim::nameAttrName, builder.getStringAttr(name));
  }));
  prepare.setAllResultAttrs(
      llvm::map_to_vector(offsets.values(), [&](int64_t offset) {
        return entry(exec::offsetAttrName, builder.getI64IntegerAttr(offset));
      }));
  prepare->setAttr(exec::bytesAttrName, builder.getI64IntegerAttr(bytes));
  return prepare;
}

namespace {
struct HoistWeightsPass : braze::impl::HoistWeightsPassBase<HoistWeightsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (Operation *taken = module.lookupSymbol(exec::prepareName)) {
      taken->emitError("has a name that is reserved");
      signalPassFailure();
      return;
    }
    WeightHoister hoister(&getContext());
    for (auto function : module.getOps<mlir::func::FuncOp>())
      hoister.hoistFrom(function);
    module.push_back(hoister.finish());
  }
};
} // namespace
