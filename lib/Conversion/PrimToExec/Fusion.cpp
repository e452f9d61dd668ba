//===- Fusion.cpp - Which primitives share a kernel -----------------------===//

#include "Fusion.h"

#include "braze/Dialect/Exec/IR/Exec.h"

using namespace braze;
using namespace braze::prim;

namespace {
/// How a kernel reads a value. Each kind admits less fusion than the last.
enum class Reading : uint8_t {
  /// At the index that the kernel writes.
  Aligned,
  /// At the same row-major position.
  Reshaped,
  /// Anywhere, but each element once.
  Once,
  /// Several times, so that only a view is worth recomputing.
  Repeated,
  /// In a contraction's inner loop, where the index must need no division.
  Strided,
  /// As `Strided`, and also in vectors along the last axis.
  Contiguous,
  /// As plain row-major memory.
  Dense,
};

struct Access {
  Operation *root;
  /// The nearest op between the value and the root that changes the index. Two
  /// accesses with the same `root` and `via` read the same elements.
  Operation *via;
  Reading reading;
  /// The number of ops between the value and the root.
  int depth;
};

/// What fusion has put into a kernel so far.
struct KernelSize {
  /// The values that it reads but does not compute, other than constants.
  llvm::DenseSet<Value> operands;
  int64_t ops = 0;
};

class RootChooser {
public:
  void visit(Block &block);

  llvm::DenseSet<Operation *> roots;

private:
  bool canFuse(Operation *op, const Access &access);
  void read(Value value, Access access);
  void readAsBuffer(mlir::OpOperand &use);
  void readOperands(Operation *op, Access access);

  DenseMap<Value, Access> accesses;
  llvm::DenseSet<Operation *> anchored;
  /// By root.
  DenseMap<Operation *, KernelSize> sizes;
};
} // namespace

bool braze::isFusible(Operation *op) {
  return isa_and_present<PrimDialect>(op->getDialect()) &&
         !op->hasTrait<RunsOnHost>() && !isa<WeightOp, YieldOp>(op);
}

static bool isFree(Operation *op) {
  return isGenerated(op) || op->hasTrait<View>() || isa<DequantizeOp>(op);
}

static bool worksOnRows(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  return composite && !composite.hasGenerator();
}

/// Whether the op only says where in a larger tensor a value is stored, so that
/// its kernel is that of the value.
static bool isPlacement(Operation *op) {
  auto update = dyn_cast<UpdateSliceOp>(op);
  return isa<PadOp>(op) || (update && update.getFills());
}

/// How a generator of the back end's reads an operand of its composite.
static Reading getReading(Fusion fusion, bool isFirst) {
  if (fusion == Fusion::Once || fusion == Fusion::Strided)
    return fusion == Fusion::Once ? Reading::Once : Reading::Strided;
  if (!isFirst)
    return Reading::Dense;
  return fusion == Fusion::Anchor ? Reading::Strided : Reading::Contiguous;
}

static bool movesLastAxis(Operation *op) {
  auto transpose = dyn_cast<TransposeOp>(op);
  if (!transpose)
    return false;
  Axes axes = pick(transpose.getPermutation(), nonUnitAxes(shapeOf(transpose)));
  return !axes.empty() && axes.back() != *llvm::max_element(axes);
}

/// Whether `value` is a transpose from outside the loop around `user`. Storing
/// it once then serves every iteration.
static bool isTransposedBeforeLoop(Value value, Operation *user) {
  auto loop = user->getParentOfType<LoopOp>();
  auto transpose = value.getDefiningOp<TransposeOp>();
  return loop && transpose && !loop->isAncestor(transpose);
}

bool RootChooser::canFuse(Operation *op, const Access &access) {
  // Code generation recurses over the fused ops, so their depth is limited.
  constexpr int mostDepth = 200;
  // Devices limit the arguments of a launch.
  constexpr size_t mostOperands = 256;
  // LLVM's time grows faster than the length of a block.
  constexpr int64_t mostOps = 2048;
  if (access.depth > mostDepth)
    return isGenerated(op);
  if (access.reading == Reading::Contiguous && movesLastAxis(op))
    return false;
  if (isFree(op))
    return access.reading != Reading::Dense || isa<ReshapeOp>(op);
  const KernelSize &size = sizes[access.root];
  if (access.root->getBlock() != op->getBlock() ||
      size.operands.size() > mostOperands || size.ops > mostOps)
    return false;
  if (op->hasTrait<Elementwise>() || isa<GatherOp>(op))
    return access.reading <= Reading::Once;
  // A generator with scratch memory may read its own output back.
  if (auto composite = dyn_cast<CompositeOp>(op);
      composite && composite.getScratch())
    return false;
  Reading loosest = worksOnRows(op) ? Reading::Aligned : Reading::Reshaped;
  return exec::isAnchor(op) && access.reading <= loosest &&
         anchored.insert(access.root).second;
}

static bool isConstant(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  Value source = broadcast ? broadcast.getInput() : value;
  return isa_and_present<ConstantOp>(source.getDefiningOp());
}

void RootChooser::read(Value value, Access access) {
  if (!isConstant(value))
    sizes[access.root].operands.insert(value);
  auto [entry, isFirst] = accesses.try_emplace(value, access);
  Access &merged = entry->second;
  if (merged.root != access.root || merged.via != access.via)
    access.reading = std::max(access.reading, Reading::Repeated);
  merged.reading = std::max(merged.reading, access.reading);
  merged.depth = std::max(merged.depth, access.depth);
}

void RootChooser::readAsBuffer(mlir::OpOperand &use) {
  Operation *source = use.get().getDefiningOp();
  if (source && isFree(source)) {
    OpBuilder builder(use.getOwner());
    source = ReshapeOp::create(builder, source->getLoc(), use.get().getType(),
                               use.get());
    use.set(source->getResult(0));
  }
  if (source && isFusible(source))
    roots.insert(source);
}

void RootChooser::readOperands(Operation *op, Access access) {
  ++access.depth;
  KernelSize &size = sizes[access.root];
  size.ops += int64_t(!isFree(op));
  for (Value result : op->getResults())
    size.operands.erase(result);
  auto readAs = [&](Value value, Reading reading) {
    read(value,
         {access.root, op, std::max(reading, access.reading), access.depth});
  };
  auto readAllAs = [&](ValueRange values, Reading reading) {
    for (Value value : values)
      readAs(value, reading);
  };

  ValueRange operands = op->getOperands();
  if (op->hasTrait<Elementwise>()) {
    for (Value operand : operands)
      read(operand, access);
  } else if (isa<ReshapeOp>(op)) {
    bool divides = access.reading >= Reading::Strided && !isAffineView(op);
    if (op == access.root &&
        op->getResult(0).getType() == operands[0].getType())
      read(operands[0], access);
    else
      readAs(operands[0], divides ? Reading::Dense : Reading::Reshaped);
  } else if (isa<BroadcastOp, DequantizeOp, ReduceWindowOp, SortOp>(op) ||
             worksOnRows(op)) {
    readAllAs(operands, Reading::Repeated);
  } else if (isa<MatmulOp, ConvolutionOp>(op)) {
    readAllAs(operands, Reading::Strided);
  } else if (isa<AttentionOp>(op)) {
    readAllAs(operands.take_front(3), Reading::Strided);
    readAllAs(operands.drop_front(3), Reading::Once);
  } else if (auto composite = dyn_cast<CompositeOp>(op)) {
    for (auto [i, operand] : llvm::enumerate(operands))
      readAs(operand,
             isTransposedBeforeLoop(operand, op)
                 ? Reading::Dense
                 : getReading(composite.getFusion().value_or(Fusion::Once),
                              i == 0));
  } else if (isPlacement(op)) {
    if (isa<UpdateSliceOp>(op))
      readAsBuffer(op->getOpOperand(0));
    for (Value operand : operands.drop_front(isa<UpdateSliceOp>(op)))
      read(operand, access);
  } else if (isa<GatherOp>(op)) {
    readAs(operands.front(), Reading::Repeated);
    readAllAs(operands.drop_front(), Reading::Once);
  } else if (isa<UpdateSliceOp, ScatterOp>(op)) {
    readAsBuffer(op->getOpOperand(0));
    readAllAs(operands.drop_front(), Reading::Once);
  } else {
    readAllAs(operands, Reading::Once);
  }
}

void RootChooser::visit(Block &block) {
  // Walk backwards, so that all users of an op are decided before the op.
  // `readAsBuffer` inserts ops during the walk.
  for (Operation *op = &block.back(); op; op = op->getPrevNode()) {
    if (op->hasTrait<RunsOnHost>() ||
        op->hasTrait<mlir::OpTrait::IsTerminator>()) {
      for (mlir::Region &region : op->getRegions())
        visit(region.front());
      for (mlir::OpOperand &use : op->getOpOperands())
        readAsBuffer(use);
      continue;
    }
    if (!isFusible(op))
      continue;

    if (!roots.contains(op) && !isa<AssertOp>(op)) {
      auto found = accesses.find(op->getResult(0));
      if (found == accesses.end())
        continue;
      if (canFuse(op, found->second)) {
        readOperands(op, found->second);
        continue;
      }
    }
    roots.insert(op);
    if (exec::isAnchor(op))
      anchored.insert(op);
    readOperands(op, {op, nullptr, Reading::Aligned, 0});
  }
}

/// A broadcast that repeats each element a few times, and that pattern many
/// times, would be gathered lane by lane. This splits off the short repetition,
/// and returns it so that it can be stored. Gives null for other broadcasts.
static Operation *storeShortRepetition(BroadcastOp op) {
  constexpr int64_t lanes = 16, leastRepeats = 64;
  Shape shape = shapeOf(op);
  ArrayRef<int64_t> axes = op.getAxes();
  if (axes.empty() || !llvm::is_sorted(axes))
    return nullptr;
  Axes inner = axisRange(axes.back() + 1, std::ssize(shape)),
       stored = join(axes.vec(), inner);
  std::optional<int64_t> run = product(pick(shape, inner)).getConstant();
  if (!run || *run == 1 || *run % lanes == 0 || *run > 4 * lanes ||
      guess(op, product(pick(shape, otherAxes(stored, std::ssize(shape))))) <
          leastRepeats)
    return nullptr;
  OpBuilder builder(op);
  auto first = BroadcastOp::create(
      builder, op.getLoc(), op.getType().withShape(pick(shape, stored)),
      op.getInput(), axisRange(0, std::ssize(axes)));
  op.getInputMutable().set(first);
  op.setAxes(stored);
  return first;
}

llvm::DenseSet<Operation *> braze::chooseKernelRoots(Block &body) {
  RootChooser chooser;
  body.walk([&](BroadcastOp op) {
    if (!op->getParentOfType<CompositeOp>())
      if (Operation *stored = storeShortRepetition(op))
        chooser.roots.insert(stored);
  });
  chooser.visit(body);
  return std::move(chooser.roots);
}
