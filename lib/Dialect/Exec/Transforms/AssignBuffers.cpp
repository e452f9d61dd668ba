//===- AssignBuffers.cpp - From tensors to buffers ------------------------===//

#include "braze/Dialect/Exec/IR/Exec.h"
#include "braze/Dialect/Exec/Transforms/Passes.h"

namespace braze::exec {
#define GEN_PASS_DEF_ASSIGNBUFFERSPASS
#include "braze/Dialect/Exec/Transforms/Passes.h.inc"
} // namespace braze::exec

using namespace braze;
using namespace braze::exec;

/// Whether the owner of `use` may overwrite the tensor's buffer: the buffer is
/// the function's own, and nothing reads it afterwards.
static bool isLastUse(mlir::OpOperand &use) {
  Value tensor = use.get();
  Operation *user = use.getOwner();
  Block *block = user->getBlock();
  bool isOwned = tensor.getDefiningOp()
                     ? !tensor.getDefiningOp<PreparedOp>()
                     : isa<prim::ForOp>(block->getParentOp());
  return isOwned && tensor.getParentBlock() == block &&
         llvm::all_of(tensor.getUses(), [&](mlir::OpOperand &other) {
           return &other == &use ||
                  block->findAncestorOpInBlock(*other.getOwner())
                      ->isBeforeInBlock(user);
         });
}

namespace {
/// Builds a function's body anew, on buffers.
class BufferAssigner {
public:
  BufferAssigner(mlir::func::FuncOp function, mlir::SymbolTable &kernels)
      : function(function), kernels(kernels), builder(function.getContext()),
        loc(function.getLoc()) {}

  LogicalResult run();

private:
  LogicalResult convertBlock(Block &block);
  void convertDispatch(DispatchOp op);
  LogicalResult convertFor(prim::ForOp op);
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
    return isLastUse(use) ? buffer
                          : copy(buffer, allocate(use.get()), use.get());
  }

  mlir::func::FuncOp function;
  mlir::SymbolTable &kernels;
  OpBuilder builder;
  Location loc;
  Value weights;
  DenseMap<Value, Value> buffers;
};
} // namespace

LogicalResult BufferAssigner::run() {
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(),
                    llvm::IsaPred<prim::TensorType>))
    return function.emitError("needs one block whose arguments are tensors");
  auto body = std::make_unique<Block>();
  builder.setInsertionPointToEnd(body.get());
  for (mlir::BlockArgument argument : function.getArguments()) {
    buffers[argument] =
        body->addArgument(builder.getType<BufferType>(), argument.getLoc());
    function.setArgAttr(argument.getArgNumber(), tensorAttrName,
                        mlir::TypeAttr::get(argument.getType()));
  }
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
    } else if (isa<prim::RequireOp>(op)) {
      builder.clone(op);
    } else if (auto loop = dyn_cast<prim::ForOp>(op)) {
      if (failed(convertFor(loop)))
        return failure();
    } else {
      return op.emitOpError("is not part of a kernel");
    }
  }
  return success();
}

void BufferAssigner::convertDispatch(DispatchOp op) {
  SmallVector<Value> arguments = llvm::map_to_vector(
      op.getArguments(), [&](Value tensor) { return buffers.lookup(tensor); });
  if (Value result = op.getResult()) {
    if (kernels.lookup<KernelOp>(op.getKernel()).isInPlace())
      buffers[result] = arguments[0] = takeOver(op->getOpOperand(0));
    else
      buffers[result] = arguments.emplace_back(allocate(result));
  }
  LaunchOp::create(builder, loc, op.getKernelAttr(), op.getSizesAttr(),
                   arguments, op.getBlameAttr(), op.getMessageAttr());
}

LogicalResult BufferAssigner::convertFor(prim::ForOp op) {
  Block &body = op.getBody().front();
  SmallVector<Value> carried;
  for (auto [init, argument, result] :
       llvm::zip(op->getOpOperands(), body.getArguments(), op.getResults())) {
    carried.push_back(takeOver(init));
    buffers[argument] = carried.back();
    buffers[result] = carried.back();
  }
  auto loop = prim::ForOp::create(builder, loc, mlir::TypeRange(),
                                  op.getSymbol(), op.getCount(), ValueRange());
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&loop.getBody());
  if (failed(convertBlock(body)))
    return failure();

  // A value that moves to another carried buffer is set aside first.
  ValueRange yielded = body.getTerminator()->getOperands();
  SmallVector<Value> sources;
  for (auto [tensor, target] : llvm::zip(yielded, carried)) {
    Value source = buffers.lookup(tensor);
    bool moves = source != target && llvm::is_contained(carried, source);
    sources.push_back(moves ? copy(source, allocate(tensor), tensor) : source);
  }
  for (auto [tensor, source, target] : llvm::zip(yielded, sources, carried))
    if (source != target)
      copy(source, target, tensor);
  prim::YieldOp::create(builder, loc, ValueRange());
  return success();
}

void BufferAssigner::convertReturn(mlir::func::ReturnOp op) {
  loc = op.getLoc();
  DenseMap<Operation *, Value> claimed;
  for (auto [index, tensor] : llvm::enumerate(op.getOperands())) {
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
