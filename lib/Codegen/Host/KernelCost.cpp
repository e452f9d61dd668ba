//===- KernelCost.cpp - What a kernel computes and moves ------------------===//

#include "KernelCost.h"

#include "braze/Codegen/ElementEmitter.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace braze;
using namespace braze::codegen;
using namespace braze::prim;

static Size count(Value value) { return typeOf(value).getNumElements(); }

/// Whether `op` is a convolution that gets its results from a last operand that
/// its body ignores, as with Winograd's method. Another kernel has done the
/// work.
static bool isGivenProducts(Operation *op) {
  auto composite = dyn_cast<CompositeOp>(op);
  return composite && isa<ConvolutionOp>(composite.getBody().front().front()) &&
         composite.getBody().getArguments().back().use_empty();
}

static Size countOperations(Operation *op) {
  if (isGivenProducts(op->getParentOp()))
    return 0;
  if (isa<MatmulOp, ConvolutionOp>(op))
    return count(op->getResult(0)) * product(getDepthShape(op)) * 2;
  if (auto scatter = dyn_cast<ScatterOp>(op); scatter && scatter.getKind())
    return count(scatter.getUpdates());
  // A generator is free to do the rest of its composite's body in fewer steps.
  if (op->getParentOfType<CompositeOp>())
    return 0;
  if (auto window = dyn_cast<ReduceWindowOp>(op))
    return count(window) *
           product(Shape(window.getWindow().begin(), window.getWindow().end()));
  return isa<UnaryOp, BinaryOp, CompareOp, ReduceOp, ScanOp>(op)
             ? count(op->getOperand(0))
             : 0;
}

/// The elements of `value` that its users may touch.
static Size countTouched(Value value) {
  Size touched = 0;
  for (mlir::OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (isGivenProducts(user) && value != user->getOperands().back())
      continue;
    if (user->hasTrait<View>())
      touched = touched + countTouched(user->getResult(0));
    else if (use.getOperandNumber() == 0 && isa<GatherOp>(user))
      touched = touched + count(user->getResult(0));
    else if (use.getOperandNumber() == 0 && isa<ScatterOp, UpdateSliceOp>(user))
      touched = touched + count(user->getOperand(1));
    else
      return count(value);
  }
  return min(touched, count(value));
}

/// Names a tuned contraction `matmul` or `convolution`, since users do not know
/// the generators' names.
static StringRef nameComposite(CompositeOp composite) {
  if (composite.hasGenerator())
    for (Operation &op : composite.getBody().front())
      if (isa<MatmulOp, ConvolutionOp>(op))
        return op.getName().stripDialect();
  return composite.getName();
}

static std::string listFusedOps(exec::KernelOp kernel) {
  llvm::SetVector<StringRef> names;
  for (Operation &op : kernel.getBlock().without_terminator())
    if (!op.hasTrait<View>() && !isa<ConstantOp, IotaOp, FromSizeOp>(op))
      names.insert(TypeSwitch<Operation *, StringRef>(&op)
                       .Case<UnaryOp, BinaryOp>([](auto map) {
                         return stringifyEnum(map.getKind());
                       })
                       .Case<CompositeOp>(nameComposite)
                       .Default(op.getName().stripDialect()));
  return llvm::join(names, ", ");
}

KernelCost::KernelCost(exec::KernelOp kernel) : fusedOps(listFusedOps(kernel)) {
  kernel.getBlock().walk(
      [&](Operation *op) { operations = operations + countOperations(op); });
  for (Value argument : kernel.getBlock().getArguments())
    bytes = bytes + countTouched(argument) * getInfo(dtypeOf(argument)).bytes;
  if (!kernel.isInPlace())
    for (Value output : kernel.getOutputs())
      bytes = bytes + typeOf(output).getNumBytes();
}
