//===- PlaceResults.cpp - Stores results inside larger tensors ------------===//

#include "braze/Backends/CPU/Passes.h"
#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Prim/IR/Builder.h"
#include "llvm/ADT/SetVector.h"

namespace braze::cpu {
#define GEN_PASS_DEF_PLACERESULTSPASS
#include "braze/Backends/CPU/Passes.h.inc"
} // namespace braze::cpu

using namespace braze;
using namespace braze::prim;

/// Whether an anchor's kernel will compute `value` as its epilogue.
static bool isEpilogue(Value value, int depthLeft = 8) {
  Operation *op = value.getDefiningOp();
  if (!op || exec::isAnchor(op))
    return op;
  return depthLeft > 0 && (op->hasTrait<Elementwise>() || isa<ReshapeOp>(op)) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return isEpilogue(operand, depthLeft - 1);
         });
}

/// Whether a kernel in `block` would store `value` by itself, to be copied.
static bool wouldBeCopied(Value value, Block *block) {
  Operation *op = value.getDefiningOp();
  return op && op->getBlock() == block &&
         (isEpilogue(value) ||
          (op->hasTrait<Elementwise>() && !value.hasOneUse()));
}

/// Makes the users of `part` read it as a slice of `placement`'s result, except
/// for `placement` itself and the exempt ones.
static void readFromPlace(Builder &builder, Value part, Operation *placement,
                          ArrayRef<Size> starts,
                          function_ref<bool(Operation *)> isExempt) {
  Value view = builder.slice(placement->getResult(0), starts, shapeOf(part));
  part.replaceUsesWithIf(view, [&](mlir::OpOperand &use) {
    return use.getOwner() != placement && !isExempt(use.getOwner());
  });
}

namespace {
/// Turns a concatenation into a tensor whose parts are filled in turn.
class ConcatPlacer {
public:
  explicit ConcatPlacer(ConcatOp op)
      : op(op), axis(int64_t(op.getAxis())), parts(op.getInputs()) {}

  bool isWorthPlacing();
  /// Also replaces each of `others` that joins a run of the same parts.
  void place(ArrayRef<ConcatOp> others);

private:
  Shape getStarts(size_t part);
  /// The first of the parts that `other` joins, if it joins a run of them.
  std::optional<size_t> findRun(ConcatOp other);

  ConcatOp op;
  int64_t axis;
  SmallVector<Value> parts;
};
} // namespace

bool ConcatPlacer::isWorthPlacing() {
  // With smaller parts, a launch costs more than the copy. With shorter
  // contiguous runs, the stores would be scattered.
  constexpr int64_t leastBytes = 32768, leastRun = 8;
  auto isLong = [&](Value part) {
    ArrayRef<Size> shape = typeOf(part).getDims();
    return shape[axis].isConstant() &&
           guess(op, product(shape.drop_front(axis))) >= leastRun;
  };
  return !op->use_empty() && parts.size() > 1 &&
         guess(op, op.getType().getNumBytes()) >=
             leastBytes * std::ssize(parts) / 2 &&
         llvm::all_of(parts, isLong) && llvm::any_of(parts, [&](Value part) {
           return wouldBeCopied(part, op->getBlock());
         });
}

Shape ConcatPlacer::getStarts(size_t part) {
  Shape starts(op.getType().getRank(), 0);
  for (Value earlier : ArrayRef(parts).take_front(part))
    starts[axis] = starts[axis] + shapeOf(earlier)[axis];
  return starts;
}

std::optional<size_t> ConcatPlacer::findRun(ConcatOp other) {
  auto found =
      std::ranges::search(parts, llvm::to_vector_of<Value>(other.getInputs()));
  if (found.empty() || other->getBlock() != op->getBlock() ||
      other.getAxis() != op.getAxis())
    return std::nullopt;
  return found.begin() - parts.begin();
}

void ConcatPlacer::place(ArrayRef<ConcatOp> others) {
  Block *block = op->getBlock();
  // Each part is placed after its producer, but no earlier than the first part
  // whose copy is saved.
  Operation *earliest = op;
  for (Value part : parts)
    if (wouldBeCopied(part, block) &&
        part.getDefiningOp()->isBeforeInBlock(earliest))
      earliest = part.getDefiningOp();
  SmallVector<std::pair<Operation *, size_t>> order;
  SmallVector<bool> gains;
  for (auto [i, part] : llvm::enumerate(parts)) {
    Operation *producer = part.getDefiningOp();
    bool isLater = producer && producer->getBlock() == block &&
                   earliest->isBeforeInBlock(producer);
    order.emplace_back(isLater ? producer : earliest, i);
    gains.push_back(wouldBeCopied(part, block) &&
                    llvm::count(parts, part) == 1);
  }
  llvm::sort(order, [](auto lhs, auto rhs) {
    return lhs.first == rhs.first ? lhs.second < rhs.second
                                  : lhs.first->isBeforeInBlock(rhs.first);
  });

  Builder builder(op.getContext());
  auto isRun = [&](Operation *user) {
    return isa<ConcatOp>(user) && findRun(cast<ConcatOp>(user));
  };
  Operation *whole = nullptr;
  SmallVector<Operation *> placements(parts.size());
  for (auto [after, i] : order) {
    builder.setInsertionPointAfter(
        whole && after->isBeforeInBlock(whole) ? whole : after);
    builder.setLoc(parts[i].getLoc());
    Shape starts = getStarts(i);
    if (whole)
      whole = UpdateSliceOp::create(builder, builder.getLoc(), op.getType(),
                                    whole->getResult(0), parts[i], starts,
                                    Axes(starts.size(), 1), /*fills=*/true);
    else
      whole = PadOp::create(builder, builder.getLoc(), op.getType(), parts[i],
                            Value(), starts);
    placements[i] = whole;
    if (gains[i])
      readFromPlace(builder, parts[i], whole, starts, isRun);
  }

  for (ConcatOp other : others) {
    std::optional<size_t> first = findRun(other);
    if (!first)
      continue;
    Operation *last = *llvm::max_element(
        ArrayRef(placements).slice(*first, other->getNumOperands()),
        [](Operation *lhs, Operation *rhs) {
          return lhs->isBeforeInBlock(rhs);
        });
    if (!last->isBeforeInBlock(other))
      continue;
    Builder here(op.getContext());
    here.moveBefore(other);
    other.replaceAllUsesWith(
        here.slice(last->getResult(0), getStarts(*first), shapeOf(other)));
  }
}

/// Turns an update of a tensor that is filled with one number into a
/// `prim.pad`, if the margins are thin. A pad writes each element only once.
static void placeInMargins(UpdateSliceOp op) {
  auto base = op.getBase().getDefiningOp<BroadcastOp>();
  Operation *filler = base ? base.getInput().getDefiningOp() : nullptr;
  Value input = op.getUpdate();
  if (!isa_and_present<ConstantOp, exec::PreparedOp>(filler) ||
      !base.getAxes().empty() ||
      op.getSteps().vec() != Axes(op.getSteps().size(), 1) ||
      guess(op, op.getType().getNumElements()) >
          2 * guess(op, typeOf(input).getNumElements()))
    return;
  // The pad can move up to the input's producer only with fixed sizes, since no
  // check of the sizes then stands between them.
  bool isShared = !input.hasOneUse() && wouldBeCopied(input, op->getBlock()) &&
                  isStatic(shapeOf(op)) && isStatic(shapeOf(input)) &&
                  isStatic(op.getStarts()) &&
                  llvm::all_of(op->getUsers(), llvm::IsaPred<CompositeOp>);
  Builder builder(op.getContext());
  builder.moveBefore(isShared ? input.getDefiningOp()->getNextNode() : op);
  builder.setLoc(op.getLoc());
  Value number = builder.clone(*filler)->getResult(0);
  auto pad = PadOp::create(builder, op.getLoc(), op.getType(), input, number,
                           op.getStarts());
  op.replaceAllUsesWith(pad.getResult());
  op.erase();
  builder.setInsertionPointAfter(pad);
  if (isShared)
    readFromPlace(builder, input, pad, pad.getStarts(),
                  [](Operation *) { return false; });
}

namespace {
struct PlaceResultsPass : cpu::impl::PlaceResultsPassBase<PlaceResultsPass> {
  template <typename Op>
  SmallVector<Op> listOps() {
    SmallVector<Op> ops;
    getOperation().walk([&](Op op) {
      if (!op->template getParentOfType<CompositeOp>())
        ops.push_back(op);
    });
    return ops;
  }

  void runOnOperation() override {
    if (getOperation().getName() == exec::prepareName)
      return;
    // The order is backwards, since in a growing series of concatenations the
    // last one has the parts of all the others.
    SmallVector<ConcatOp> concats = listOps<ConcatOp>();
    for (ConcatOp op : llvm::reverse(concats)) {
      ConcatPlacer placer(op);
      if (!placer.isWorthPlacing())
        continue;
      llvm::SmallSetVector<ConcatOp, 8> others;
      for (Value part : op.getInputs())
        for (Operation *user : part.getUsers())
          if (auto other = dyn_cast<ConcatOp>(user))
            others.insert(other);
      placer.place(others.getArrayRef());
    }
    eraseDeadOps(getOperation().front());
    llvm::for_each(listOps<UpdateSliceOp>(), placeInMargins);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
