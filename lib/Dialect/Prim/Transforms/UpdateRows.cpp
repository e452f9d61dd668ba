//===- UpdateRows.cpp - Updates only the rows that a scatter reaches ------===//

#include "braze/Dialect/Prim/Transforms/Passes.h"
#include "braze/Dialect/Prim/Transforms/RowScatter.h"
#include "mlir/IR/IRMapping.h"

#include <limits>

namespace braze::prim {
#define GEN_PASS_DEF_UPDATEROWSPASS
#include "braze/Dialect/Prim/Transforms/Passes.h.inc"
} // namespace braze::prim

using namespace braze;
using namespace braze::prim;

/// The scalar that `value` repeats, if it is a constant or one of Python's
/// floats. Else null.
static Value matchFactor(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast || !broadcast.getAxes().empty())
    return {};
  Value scalar = broadcast.getInput();
  auto narrowed = scalar.getDefiningOp<ConvertOp>();
  bool isPythons = narrowed && dtypeOf(narrowed.getInput()) == DType::Float64;
  return isPythons || matchFloat(scalar) ? scalar : Value();
}

/// Matches a sum of scaled scatters into zeros, whose values have no other use.
/// Appends its ops to `terms`, each after its operands.
static bool collectTerms(Value value, Block *block,
                         llvm::SmallVectorImpl<Operation *> &terms) {
  if (!value.hasOneUse() || value.getParentBlock() != block)
    return false;
  bool isSparse = false;
  if (auto op = value.getDefiningOp<ScatterOp>()) {
    isSparse =
        op.getKind() == BinaryKind::Add && matchFloat(op.getBase()) == 0.0;
  } else if (auto op = value.getDefiningOp<BinaryOp>()) {
    isSparse = op.getKind() == BinaryKind::Mul
                   ? matchFactor(op.getRhs()) &&
                         collectTerms(op.getLhs(), block, terms)
                   : op.getKind() == BinaryKind::Add &&
                         collectTerms(op.getLhs(), block, terms) &&
                         collectTerms(op.getRhs(), block, terms);
  }
  if (isSparse)
    terms.push_back(value.getDefiningOp());
  return isSparse;
}

/// A factor that is not finite would make NaNs of the rows that are left alone.
static void expectFinite(Builder &builder, Value factor) {
  Value infinity = builder.floatConstant(
      std::numeric_limits<double>::infinity(), dtypeOf(factor));
  builder.assertAll(Blame::Execution,
                    builder.compare(Predicate::Lt,
                                    builder.unary(UnaryKind::Abs, factor),
                                    infinity),
                    "a factor, such as a learning rate, is not finite");
}

/// Evaluates `terms` on a compact matrix with one row for each scattered
/// update. Updates with equal keys share a row, so every sum rounds as it did
/// before. Returns null unless few of the table's rows change.
static Value updateRows(Builder &builder, BinaryOp update,
                        ArrayRef<Operation *> terms) {
  constexpr int64_t leastSparsity = 8;
  Value table = update.getLhs();
  Shape whole = shapeOf(table);
  SmallVector<RowScatter, 2> scatters;
  SmallVector<Value> allKeys;
  for (Operation *term : terms)
    if (auto op = dyn_cast<ScatterOp>(term)) {
      const RowScatter &rows = scatters.emplace_back(builder, op);
      if (!rows.isOfPlainRows())
        return {};
      allKeys.push_back(rows.keys);
    }
  Value keys = builder.concat(allKeys, 0);
  Shape shape{shapeOf(keys)[0], whole[1]};
  if (guess(update, shape[0]) * leastSparsity > guess(update, whole[0]))
    return {};

  Value slots =
      builder.scatter(BinaryKind::Max, builder.zeros(whole[0], DType::Int64),
                      builder.iota(shape[0], 0), keys);
  auto indexRows = [&](Value rows) -> SmallVector<Value, 2> {
    Shape part{shapeOf(rows)[0], whole[1]};
    return {builder.broadcast(rows, part, 0), builder.iota(part, 1)};
  };
  mlir::IRMapping compact;
  const RowScatter *rows = scatters.begin();
  for (Operation *term : terms) {
    Value result;
    if (isa<ScatterOp>(term)) {
      result = builder.scatter(
          BinaryKind::Add, builder.zeros(shape, dtypeOf(table)), rows->updates,
          indexRows(builder.gather(slots, rows->keys)));
      ++rows;
    } else {
      Value rhs = compact.lookupOrNull(term->getOperand(1));
      if (!rhs) {
        Value factor = matchFactor(term->getOperand(1));
        expectFinite(builder, factor);
        rhs = builder.broadcast(factor, shape, {});
      }
      result =
          builder.elementwise(term, {compact.lookup(term->getOperand(0)), rhs});
    }
    compact.map(term->getResult(0), result);
  }
  Value changes = builder.gather(compact.lookup(update.getRhs()),
                                 indexRows(builder.gather(slots, keys)));
  Value updated = builder.elementwise(
      update, {builder.gather(table, indexRows(keys)), changes});
  return builder.scatter(std::nullopt, table, updated, indexRows(keys));
}

/// Whether `update` is the new value of the argument that it starts from.
static bool overwritesOperand(BinaryOp update) {
  auto table = dyn_cast<mlir::BlockArgument>(update.getLhs());
  auto function = update->getParentOfType<mlir::func::FuncOp>();
  return table && llvm::any_of(update->getUses(), [&](mlir::OpOperand &use) {
           if (!isa<mlir::func::ReturnOp>(use.getOwner()))
             return false;
           auto written = function.getResultAttrOfType<mlir::IntegerAttr>(
               use.getOperandNumber(), writesAttrName);
           return written && written.getInt() == table.getArgNumber();
         });
}

namespace {
struct UpdateRowsPass : prim::impl::UpdateRowsPassBase<UpdateRowsPass> {
  void runOnOperation() override {
    Builder builder(&getContext());
    for (auto op : getOperation().getOps<BinaryOp>()) {
      bool isStep =
          op.getKind() == BinaryKind::Add || op.getKind() == BinaryKind::Sub;
      SmallVector<Operation *> terms;
      if (!isStep || !overwritesOperand(op) || op.getType().getRank() != 2 ||
          !collectTerms(op.getRhs(), op->getBlock(), terms))
        continue;
      builder.moveBefore(op);
      if (Value replacement = updateRows(builder, op, terms))
        op.replaceAllUsesWith(replacement);
    }
  }
};
} // namespace
