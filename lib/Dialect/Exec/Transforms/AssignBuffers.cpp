//===- AssignBuffers.cpp - From tensors to buffers ------------------------===//

#include "braze/Dialect/Exec/IR/Overwriting.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"

namespace braze::exec {
#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

namespace {
/// Where a tensor lives while it crosses an edge of control flow: in one
/// buffer, or in a segment of its own if its size changes there.
struct EdgeStorage {
  Value buffer;
  int64_t segment;
};

/// Builds a function's body anew, on buffers.
class BufferAssigner {
public:
  BufferAssigner(mlir::func::FuncOp function, mlir::SymbolTable &kernels)
      : function(function), kernels(kernels), builder(function.getContext()),
        loc(function.getLoc()) {}

  LogicalResult run();

private:
  /// Whether `use` is the base of an update that fills an undefined slice.
  bool isFilled(mlir::OpOperand &use);
  /// Whether `isFilled(use)` holds and the update can write to the base's own
  /// buffer.
  bool fillsInPlace(mlir::OpOperand &use);
  /// Whether the owner of `use` may overwrite the tensor's buffer: the buffer
  /// is the function's own, and nothing reads it afterwards.
  bool isLastUse(mlir::OpOperand &use);
  LogicalResult convertBlock(Block &block);
  /// The buffer for `result`. It reuses the buffer of an operand that dies here
  /// if the kernel may overwrite that and it is not in `taken`, and otherwise
  /// allocates one.
  Value findOutput(mlir::OpResult result, KernelOp kernel,
                   ArrayRef<Value> taken);
  /// The buffer of the argument that `result` replaces, if the kernel can
  /// compute it there.
  Value findHome(mlir::OpResult result, KernelOp kernel);
  /// The buffer of the expendable argument in which `tensor` is computed, if
  /// any.
  Value findExpendableBuffer(Value tensor);
  void commit();
  void convertDispatch(DispatchOp op);
  void convertCallOut(prim::CallOutOp op);
  LogicalResult convertIf(prim::IfOp op);
  LogicalResult convertLoop(prim::LoopOp op);
  /// Chooses the storage for each result of a branch or a loop.
  SmallVector<EdgeStorage> makeCrossings(Operation *op);
  Value open(const EdgeStorage &crossing, Value tensor);
  LogicalResult convertRegion(mlir::Region &source, mlir::Region &target,
                              ArrayRef<EdgeStorage> crossings);
  void convertReturn(mlir::func::ReturnOp op);

  Value allocate(Value tensor) {
    return AllocOp::create(builder, loc, prim::typeOf(tensor).getNumBytes());
  }
  Value copy(Value source, Value target, Value tensor) {
    CopyOp::create(builder, loc, source, target,
                   prim::typeOf(tensor).getNumBytes());
    return target;
  }
  /// A buffer with the operand's value, which its owner may overwrite.
  Value takeOver(mlir::OpOperand &use) {
    Value buffer = buffers.lookup(use.get());
    return fillsInPlace(use) || isLastUse(use)
               ? buffer
               : copy(buffer, allocate(use.get()), use.get());
  }

  mlir::func::FuncOp function;
  mlir::SymbolTable &kernels;
  OpBuilder builder;
  Location loc;
  Value weights;
  int64_t segments = 0;
  DenseMap<Value, Value> buffers;
  LateWrites lateWrites;
  /// The arguments that are written, and that a failed call need not preserve.
  llvm::DenseSet<Value> expendable;
  CommitOp commitOp;
};
} // namespace

bool BufferAssigner::isFilled(mlir::OpOperand &use) {
  auto dispatch = dyn_cast<DispatchOp>(use.getOwner());
  if (!dispatch || use.getOperandNumber() != 0)
    return false;
  auto update = llvm::dyn_cast_if_present<prim::UpdateSliceOp>(
      kernels.lookup<KernelOp>(dispatch.getKernel()).getRoot());
  return update && update.getFills();
}

bool BufferAssigner::fillsInPlace(mlir::OpOperand &use) {
  Value base = use.get();
  return isFilled(use) && base.getDefiningOp<DispatchOp>() &&
         base.getParentBlock() == use.getOwner()->getBlock() &&
         llvm::count_if(base.getUses(), [&](mlir::OpOperand &other) {
           return isFilled(other);
         }) == 1;
}

bool BufferAssigner::isLastUse(mlir::OpOperand &use) {
  Value tensor = use.get();
  Operation *user = use.getOwner();
  Block *block = user->getBlock();
  bool isOwned = tensor.getDefiningOp()
                     ? !tensor.getDefiningOp<PreparedOp>()
                     : isa<prim::LoopOp>(block->getParentOp());
  auto isEarlier = [&](mlir::OpOperand &other) {
    return &other == &use || block->findAncestorOpInBlock(*other.getOwner())
                                 ->isBeforeInBlock(user);
  };
  if (!isOwned || tensor.getParentBlock() != block ||
      findExpendableBuffer(tensor) ||
      llvm::any_of(tensor.getUses(),
                   [&](mlir::OpOperand &other) { return isFilled(other); }))
    return false;
  // A tensor that was filled in place shares its buffer with its base.
  for (; llvm::all_of(tensor.getUses(), isEarlier);
       tensor = tensor.getDefiningOp()->getOperand(0)) {
    Operation *producer = tensor.getDefiningOp();
    if (!producer || !producer->getNumOperands() ||
        !fillsInPlace(producer->getOpOperand(0)))
      return true;
  }
  return false;
}

LogicalResult BufferAssigner::run() {
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(),
                    llvm::IsaPred<prim::TensorType>))
    return function.emitError("needs one block whose arguments are tensors");
  auto body = std::make_unique<Block>();
  builder.setInsertionPointToEnd(body.get());
  // Set together, since each change of one would copy the attributes of all.
  SmallVector<mlir::DictionaryAttr> attributes;
  for (mlir::BlockArgument argument : function.getArguments()) {
    buffers[argument] =
        body->addArgument(builder.getType<BufferType>(), argument.getLoc());
    mlir::NamedAttrList own(function.getArgAttrDict(argument.getArgNumber()));
    own.set(tensorAttrName, mlir::TypeAttr::get(argument.getType()));
    attributes.push_back(own.getDictionary(builder.getContext()));
  }
  function.setAllArgAttrs(attributes);
  lateWrites = findLateWrites(function);
  for (unsigned i : llvm::seq(function.getNumResults()))
    if (auto target = function.getResultAttrOfType<mlir::IntegerAttr>(
            i, prim::writesAttrName);
        target &&
        function.getArgAttr(target.getInt(), prim::expendableAttrName))
      expendable.insert(function.getArgument(target.getInt()));
  weights = WeightsOp::create(builder, loc);
  if (failed(convertBlock(function.front())))
    return failure();
  convertReturn(cast<mlir::func::ReturnOp>(function.front().getTerminator()));

  function.removeResAttrsAttr();
  function.setType(builder.getFunctionType(body->getArgumentTypes(), {}));
  function.eraseBody();
  function.getBody().push_back(body.release());
  return success();
}

LogicalResult BufferAssigner::convertBlock(Block &block) {
  for (Operation &op : block.without_terminator()) {
    loc = op.getLoc();
    if (auto dispatch = dyn_cast<DispatchOp>(op)) {
      convertDispatch(dispatch);
    } else if (auto prepared = dyn_cast<PreparedOp>(op)) {
      buffers[prepared] =
          ViewOp::create(builder, loc, weights, int64_t(prepared.getOffset()));
    } else if (auto read = dyn_cast<prim::ToSizeOp>(op)) {
      ReadOp::create(builder, loc, buffers.lookup(read.getInput()),
                     read.getSymbol());
    } else if (auto call = dyn_cast<prim::CallOutOp>(op)) {
      convertCallOut(call);
    } else if (isa<prim::RequireOp>(op)) {
      builder.clone(op);
    } else if (auto loop = dyn_cast<prim::LoopOp>(op)) {
      if (failed(convertLoop(loop)))
        return failure();
    } else if (auto branch = dyn_cast<prim::IfOp>(op)) {
      if (failed(convertIf(branch)))
        return failure();
    } else {
      return op.emitOpError("is not part of a kernel");
    }
  }
  return success();
}

Value BufferAssigner::findOutput(mlir::OpResult result, KernelOp kernel,
                                 ArrayRef<Value> taken) {
  for (mlir::OpOperand &use : result.getOwner()->getOpOperands())
    if (use.get().getDefiningOp<DispatchOp>() && isLastUse(use) &&
        mayOverwrite(kernel, use.getOperandNumber(),
                     result.getResultNumber()) &&
        !llvm::is_contained(taken, buffers.lookup(use.get())))
      return buffers.lookup(use.get());
  return allocate(result);
}

Value BufferAssigner::findHome(mlir::OpResult result, KernelOp kernel) {
  Value argument = lateWrites.lookup(result);
  Operation *op = result.getOwner();
  auto isSafe = [&](mlir::OpOperand &use) {
    unsigned number = use.getOperandNumber();
    if (kernel.isInPlace())
      return (use.get() == argument) == (number == 0);
    return use.get() != argument ||
           mayOverwrite(kernel, number, result.getResultNumber());
  };
  return argument && llvm::all_of(op->getOpOperands(), isSafe)
             ? buffers.lookup(argument)
             : Value();
}

Value BufferAssigner::findExpendableBuffer(Value tensor) {
  if (expendable.empty())
    return {};
  Value argument = findUpdatedArgument(tensor, kernels);
  return argument && expendable.contains(argument) ? buffers.lookup(argument)
                                                   : Value();
}

void BufferAssigner::commit() {
  if (!commitOp)
    commitOp = CommitOp::create(builder, loc);
}

void BufferAssigner::convertDispatch(DispatchOp op) {
  SmallVector<Value> arguments = llvm::map_to_vector(
      op.getArguments(), [&](Value tensor) { return buffers.lookup(tensor); });
  auto kernel = kernels.lookup<KernelOp>(op.getKernel());
  SmallVector<Value> homes =
      llvm::map_to_vector(op->getOpResults(), [&](mlir::OpResult x) {
        return findHome(x, kernel);
      });
  if (llvm::any_of(homes, [](Value home) { return bool(home); }))
    commit();
  if (std::optional<Size> bytes = kernel.getScratchBytes())
    arguments.push_back(AllocOp::create(
        builder, loc,
        prim::substitute(*bytes, kernel.getParameters(), op.getSizes())));
  SmallVector<Value> outputs;
  for (auto [result, home] : llvm::zip(op->getOpResults(), homes)) {
    if (kernel.isInPlace() && findExpendableBuffer(result))
      buffers[result] = arguments[0];
    else if (kernel.isInPlace())
      buffers[result] = arguments[0] =
          home ? home : takeOver(op->getOpOperand(0));
    else
      buffers[result] = outputs.emplace_back(
          home ? home : findOutput(result, kernel, outputs));
  }
  llvm::append_range(arguments, outputs);
  LaunchOp::create(builder, loc, op.getKernelAttr(), op.getSizesAttr(),
                   arguments, op.getBlameAttr(), op.getMessageAttr());

  // The new value of an input must be copied back anyway, and doing so now
  // frees the temporary. State needs no copy, since the runtime swaps its
  // buffers.
  for (auto [result, home] : llvm::zip(op->getOpResults(), homes)) {
    mlir::BlockArgument written = lateWrites.lookup(result);
    if (!written || home ||
        function.getArgAttr(written.getArgNumber(), prim::stateAttrName))
      continue;
    commit();
    Value temporary = buffers.lookup(result);
    buffers[result] = copy(temporary, buffers.lookup(written), result);
  }
}

void BufferAssigner::convertCallOut(prim::CallOutOp op) {
  buffers[op] = allocate(op);
  SmallVector<Value> tensors(op.getInputs());
  tensors.push_back(op);
  CallOutOp::create(
      builder, loc, op.getKey(),
      llvm::map_to_vector(tensors, [&](Value x) { return buffers.lookup(x); }),
      builder.getTypeArrayAttr(ValueRange(tensors).getTypes()));
}

SmallVector<EdgeStorage> BufferAssigner::makeCrossings(Operation *op) {
  Shape symbols = prim::getBoundSymbols(op);
  SmallVector<EdgeStorage> crossings;
  for (mlir::OpResult result : op->getResults()) {
    bool varies = llvm::any_of(prim::shapeOf(result), [&](Size size) {
      return size.mentions(symbols);
    });
    if (Value own = findExpendableBuffer(result))
      crossings.push_back({own});
    else if (varies)
      crossings.push_back({{}, segments++});
    else if (isa<prim::LoopOp>(op))
      crossings.push_back(
          {takeOver(op->getOpOperand(result.getResultNumber()))});
    else
      crossings.push_back({allocate(result)});
  }
  return crossings;
}

Value BufferAssigner::open(const EdgeStorage &crossing, Value tensor) {
  if (crossing.buffer)
    return crossing.buffer;
  return SegmentOp::create(builder, loc, crossing.segment,
                           prim::typeOf(tensor).getNumBytes());
}

LogicalResult BufferAssigner::convertRegion(mlir::Region &source,
                                            mlir::Region &target,
                                            ArrayRef<EdgeStorage> crossings) {
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&target);
  SmallVector<Value> carried;
  for (auto [argument, crossing] : llvm::zip(source.getArguments(), crossings))
    buffers[argument] = carried.emplace_back(open(crossing, argument));
  if (failed(convertBlock(source.front())))
    return failure();

  // A value that moves from one carried buffer to another goes through a
  // temporary, since its own buffer may be overwritten first.
  auto yield = cast<prim::YieldOp>(source.front().getTerminator());
  SmallVector<Value> origins;
  for (auto [i, tensor] : llvm::enumerate(yield.getValues())) {
    Value origin = buffers.lookup(tensor);
    if (llvm::is_contained(carried, origin))
      origin = origin == carried[i] ? Value()
                                    : copy(origin, allocate(tensor), tensor);
    origins.push_back(origin);
  }
  for (size_t i = 0; i < origins.size(); ++i) {
    Value tensor = yield.getValues()[i];
    // A branch computes straight into its result's buffer, which saves a copy.
    auto temporary = origins[i] ? origins[i].getDefiningOp<AllocOp>() : nullptr;
    if (temporary && carried.empty() && crossings[i].buffer &&
        temporary->getBlock() == builder.getInsertionBlock()) {
      llvm::replace(origins, Value(temporary), crossings[i].buffer);
      temporary.replaceAllUsesWith(crossings[i].buffer);
      temporary.erase();
    } else if (origins[i] && origins[i] != crossings[i].buffer) {
      copy(origins[i], open(crossings[i], tensor), tensor);
    }
  }
  prim::YieldOp::create(builder, loc, ValueRange(), yield.getSizesAttr());
  return success();
}

LogicalResult BufferAssigner::convertIf(prim::IfOp op) {
  SmallVector<EdgeStorage> crossings = makeCrossings(op);
  auto branch = prim::IfOp::create(builder, loc, mlir::TypeRange(),
                                   op.getCondition(), op.getSymbols());
  for (auto [source, target] :
       llvm::zip(op->getRegions(), branch->getRegions()))
    if (failed(convertRegion(source, target, crossings)))
      return failure();
  for (auto [result, crossing] : llvm::zip(op.getResults(), crossings))
    buffers[result] = open(crossing, result);
  return success();
}

LogicalResult BufferAssigner::convertLoop(prim::LoopOp op) {
  SmallVector<EdgeStorage> crossings = makeCrossings(op);
  for (auto [init, crossing] : llvm::zip(op.getInitials(), crossings))
    if (!crossing.buffer)
      copy(buffers.lookup(init), open(crossing, init), init);
  auto loop =
      prim::LoopOp::create(builder, loc, mlir::TypeRange(), op.getCondition(),
                           op.getSymbols(), op.getStarts(), ValueRange());
  if (failed(convertRegion(op.getBody(), loop.getBody(), crossings)))
    return failure();
  for (auto [result, crossing] : llvm::zip(op.getResults(), crossings))
    buffers[result] = open(crossing, result);
  return success();
}

void BufferAssigner::convertReturn(mlir::func::ReturnOp op) {
  loc = op.getLoc();
  DenseMap<Operation *, Value> claimed;
  for (auto [index, tensor] : llvm::enumerate(op.getOperands())) {
    auto written = function.getResultAttrOfType<mlir::IntegerAttr>(
        index, prim::writesAttrName);
    if (written && buffers.lookup(tensor) ==
                       buffers.lookup(function.getArgument(written.getInt())))
      continue;

    Value target;
    if (auto offset = function.getResultAttrOfType<mlir::IntegerAttr>(
            index, offsetAttrName))
      target = ViewOp::create(builder, loc, weights, offset.getInt());
    else
      target = ResultOp::create(builder, loc, index, prim::typeOf(tensor));

    Value source = buffers.lookup(tensor);
    auto temporary = source.getDefiningOp<AllocOp>();
    if (temporary && claimed.try_emplace(temporary, target).second)
      target.getDefiningOp()->moveBefore(temporary);
    else
      copy(source, target, tensor);
  }
  mlir::func::ReturnOp::create(builder, loc);
  for (auto [temporary, target] : claimed) {
    temporary->getResult(0).replaceAllUsesWith(target);
    temporary->erase();
  }
  // Allocating a result can fail, so it must come before the commit.
  if (commitOp)
    for (Operation &late : llvm::make_early_inc_range(llvm::make_range(
             commitOp->getIterator(), commitOp->getBlock()->end())))
      if (isa<ResultOp>(late))
        late.moveBefore(commitOp);
}

namespace {
struct AssignBuffersPass
    : exec::impl::AssignBuffersPassBase<AssignBuffersPass> {
  void runOnOperation() override {
    mlir::SymbolTable kernels(getOperation());
    for (auto function : getOperation().getOps<mlir::func::FuncOp>())
      if (failed(BufferAssigner(function, kernels).run()))
        signalPassFailure();
  }
};
} // namespace
