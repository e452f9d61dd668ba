//===- Exec.cpp - The exec dialect ----------------------------------------===//

#include "braze/Dialect/Exec/IR/Exec.h"

#include "mlir/IR/DialectImplementation.h"

using namespace braze;
using namespace braze::exec;

#include "braze/Dialect/Exec/IR/ExecDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "braze/Dialect/Exec/IR/ExecTypes.cpp.inc"
#define GET_OP_CLASSES
#include "braze/Dialect/Exec/IR/ExecOps.cpp.inc"

void ExecDialect::initialize() {
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "braze/Dialect/Exec/IR/ExecOps.cpp.inc"
      >();
}

FailureOr<SmallVector<prim::TensorType>>
exec::getArgumentTensors(mlir::FunctionOpInterface function) {
  SmallVector<prim::TensorType> tensors;
  for (unsigned i = 0; i < function.getNumArguments(); ++i) {
    auto held = function.getArgAttrOfType<mlir::TypeAttr>(i, tensorAttrName);
    if (!held || !isa<prim::TensorType>(held.getValue()))
      return function.emitError("does not say what argument ") << i << " holds";
    tensors.push_back(cast<prim::TensorType>(held.getValue()));
  }
  return tensors;
}

Value KernelOp::getOutput() {
  return getOutputs().empty() ? Value() : getOutputs().front();
}

Operation *KernelOp::getRoot() {
  if (Value output = getOutput())
    return output.getDefiningOp();
  return getBlock().getTerminator()->getPrevNode();
}

bool KernelOp::isInPlace() {
  return isa_and_present<prim::UpdateSliceOp, prim::ScatterOp>(getRoot());
}

std::optional<Size> KernelOp::getScratchBytes() {
  auto composites = getOps<prim::CompositeOp>();
  return composites.empty() ? std::nullopt : (*composites.begin()).getScratch();
}

unsigned KernelOp::getNumBuffers() {
  return getBlock().getNumArguments() + getScratchBytes().has_value() +
         (isInPlace() ? 0 : getOutputs().size());
}

LogicalResult KernelOp::verifyRegions() {
  Block &block = getBlock();
  if (!isa<prim::YieldOp>(block.back()) ||
      (!getOutput() && !isa_and_present<prim::AssertOp>(getRoot())))
    return emitOpError("must yield a tensor or end in an assertion");
  if (getOutputs().size() > 1 &&
      (!llvm::all_equal(llvm::map_range(getOutputs(), prim::shapeOf)) ||
       !llvm::all_of(llvm::make_pointer_range(block.without_terminator()),
                     isMapOp)))
    return emitOpError(
        "has several outputs, and so must be a map of one shape");
  if (isInPlace()) {
    auto base = dyn_cast<mlir::BlockArgument>(getRoot()->getOperand(0));
    if (!base || base.getArgNumber() != 0 || !base.hasOneUse())
      return emitOpError("must update its first argument, and not read it");
  }

  const Size::Atom *unbound = nullptr;
  for (Operation &op : block) {
    if (&op != getRoot() &&
        isa<prim::UpdateSliceOp, prim::PadOp, prim::ScatterOp, prim::ConcatOp,
            prim::ScanOp, prim::SortOp, prim::AssertOp>(op))
      return op.emitOpError("must be the last op of its kernel");
    if (!isa<prim::PrimDialect>(op.getDialect()) ||
        op.hasTrait<prim::RunsOnHost>() || isa<prim::WeightOp>(op))
      return op.emitOpError("cannot be part of a kernel");
    prim::forEachUnknown(&op, [&](const Size::Atom *atom) {
      if (!llvm::is_contained(getParameters(), Size::of(atom)))
        unbound = atom;
    });
  }
  if (unbound)
    return emitOpError("uses '") << unbound->text << "', which is no parameter";
  return success();
}

template <typename Op>
static LogicalResult verifyCall(Op op, mlir::SymbolTableCollection &symbols,
                                function_ref<size_t(KernelOp)> countArguments) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(op, op.getKernelAttr());
  if (!kernel)
    return op.emitOpError("names no kernel");
  if (op.getSizes().size() != kernel.getParameters().size() ||
      op.getArguments().size() != countArguments(kernel))
    return op.emitOpError("does not match its kernel's sizes and arguments");
  if (bool(kernel.getOutput()) == (op.getBlame() && op.getMessage()))
    return op.emitOpError("needs a message exactly if its kernel is a check");
  return success();
}

LogicalResult
DispatchOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  return verifyCall(*this, symbols, [](KernelOp kernel) {
    return kernel.getBlock().getNumArguments();
  });
}

LogicalResult LaunchOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  return verifyCall(*this, symbols,
                    [](KernelOp kernel) { return kernel.getNumBuffers(); });
}

LogicalResult CallOutOp::verify() {
  if (getBuffers().empty() || getBuffers().size() != getTensors().size())
    return emitOpError("needs a result, and a type for each buffer");
  return success();
}
